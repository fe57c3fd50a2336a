"""A checkpoint loads and resumes under the defaults that it was made with."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import multiview
import spectrum_vae
from mdl_tools import InputError
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import load_checkpoint, save_checkpoint
from spectrum_core.migrations import VERSION_1_DEFAULTS
from spectrum_core.options import runtime_options

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_version_1_gains_its_defaults_and_is_saved_in_the_present_version(tmp_path):
    stored = torch.load(FIXTURES / "v1-vae.pt", weights_only=True)
    loaded = load_checkpoint(FIXTURES / "v1-vae.pt")
    assert (stored["version"], "model" in stored["config"]) == (1, False)
    assert loaded.config == stored["config"] | {"model": "box", "margin_rule": "worst"}
    save_checkpoint(loaded, tmp_path / "ckpt.pt")
    assert torch.load(tmp_path / "ckpt.pt", weights_only=True)["version"] == 3
    assert load_checkpoint(tmp_path).defaults == VERSION_1_DEFAULTS["vae"]


def test_version_1s_defaults_cover_every_setting_that_it_stored():
    for name, kind in (("vae-unfinished", spectrum_vae.VAEConfig), ("classifier-low-rank", multiview.MultiviewConfig)):
        stored = torch.load(FIXTURES / f"v1-{name}.pt", weights_only=True)
        assert set(stored["config"]) - runtime_options(kind) <= set(VERSION_1_DEFAULTS[stored["kind"]])


@dataclass(frozen=True, kw_only=True)
class LaterVAE(spectrum_vae.VAEConfig):
    margin_rule: str = "steady"
    coverage: float = 0.5


@dataclass(frozen=True, kw_only=True)
class LaterClassifier(multiview.MultiviewConfig):
    batch_size: int = 16


class Stopping(Observer):
    """Keeps the notes, and stops the run once its next checkpoint is written."""

    def __init__(self, path):
        self.notes, self.path, self.before = [], path, path.stat().st_ino

    def note(self, message):
        self.notes.append(message)

    def advance(self, done, total, figures):
        if self.path.stat().st_ino != self.before:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("name", "train", "later", "named", "kept"),
    [
        (
            "vae",
            spectrum_vae.train,
            LaterVAE,
            {"epochs": 5, "epsilon": 3.2},
            {"margin_rule": "worst", "coverage": 0.99},
        ),
        ("classifier", multiview.train, LaterClassifier, {"epochs": 8, "latent_dim": 8}, {"batch_size": 128}),
    ],
)
def test_the_command_that_started_a_run_resumes_it_after_defaults_change(tmp_path, name, train, later, named, kept):
    def config(folder, **options):
        (tmp_path / folder).mkdir()
        shutil.copy(FIXTURES / f"v1-{name}-unfinished.pt", tmp_path / folder / "ckpt.pt")
        return later(data="digits", out=tmp_path / folder, resume=True, device="cpu", **named | options)

    unnamed, heard = config("unnamed"), Stopping(tmp_path / "unnamed" / "ckpt.pt")
    with pytest.raises(KeyboardInterrupt):
        train(unnamed, heard)
    assert all(f"--{option.replace('_', '-')} {value}" in heard.notes[0] for option, value in kept.items())
    resumed, reference = load_checkpoint(train(unnamed)), load_checkpoint(train(config("named", **kept)))
    assert resumed.finished
    assert kept.items() <= resumed.config.items()
    torch.testing.assert_close(resumed.weights, reference.weights, rtol=0, atol=0)

    with pytest.raises(InputError, match=r"--bound was 3\.0"):
        train(config("other", bound=4.0))
    del named["epochs"]  # today's default is no excuse where the run had named its value
    with pytest.raises(InputError, match="--epochs was"):
        train(config("dropped"))


def test_each_field_says_whether_it_is_a_runtime_option():
    shared = {"data", "data_root", "memory_limit", "out", "device", "capture", "tensorboard", "resume", "overwrite"}
    assert runtime_options(spectrum_vae.VAEConfig) == shared
    assert runtime_options(multiview.MultiviewConfig) == shared | {"timeout", "batch_encoders"}


def test_a_neural_run_of_version_2_keeps_its_training():
    stored = load_checkpoint(FIXTURES / "b664386-neural.pt")
    assert not spectrum_vae.VAEConfig.from_values(stored.config).projects
    assert [stored.defaults[name] for name in ("values", "remainder", "encoder")] == ["network", "box", "mlp"]
