"""Results in a notebook, and curves in TensorBoard."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import multiview
import spectrum_vae
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.pages import Plot

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    "measure",
    [
        lambda: spectrum_vae.measure(FIXTURES / "v1-vae.pt"),
        lambda: multiview.measure(FIXTURES / "v1-classifier.pt", components=1),
    ],
    ids=["vae", "classifier"],
)
def test_a_report_is_one_line_and_shows_as_its_page(measure, tmp_path, monkeypatch, rough_fits):
    monkeypatch.setattr(Plot, "render", lambda plot, suffix: plot.name.encode())  # other tests draw the plots
    report = replace(measure(), path="<b>run</b>")
    assert len(repr(report)) < 120 and f"{report.patterns.count:,} patterns" in repr(report)
    shown = report._repr_html_()
    assert ("<table>" in shown, "&lt;b&gt;run" in shown, "<b>" in shown, "<body" in shown) == (True, True, False, False)
    selectors = ",".join(re.findall(r"^ +(.*?) \{", shown, re.MULTILINE)).split(",")
    assert {selector.split()[0] for selector in selectors} == {".spectrum-mdl"}
    report.write_page(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.startswith("<!doctype html>") and shown[shown.index("<div") :].strip() in page


class Stop(spectrum_vae.Observer):
    def advance(self, done, total, figures):
        if figures:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("package", "config_class"), [(spectrum_vae, spectrum_vae.VAEConfig), (multiview, multiview.MultiviewConfig)]
)
def test_the_curves_of_a_resumed_run_hold_each_epoch_once(package, config_class, tmp_path):
    config = config_class(
        data="digits", out=tmp_path, epochs=2, train_size=100, latent_dim=4, tensorboard=True, resume=True
    )
    with pytest.raises(KeyboardInterrupt):
        package.train(config, Stop())
    history = load_checkpoint(package.train(config)).history
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == {name for row in history for name in row} - {"epoch"}
    assert [event.step for event in events.Scalars("loss")] == [row["epoch"] for row in history]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([row["loss"] for row in history])


def test_without_the_package_the_flag_says_what_to_install(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    train = "train-multiview", "--data", "digits", "--train-size", 50, "--tensorboard", "--out", tmp_path
    cli(*train).refuses("pip install tensorboard")
