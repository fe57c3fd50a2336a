"""What the user docs of a release showed is still there, and what it stored still opens.

In tests/fixtures, v1-* were written by the release ae5a7ca, b664386-* by that release, and v2-* by the commit that
added them. None is ever made again.
"""

import json
import pkgutil
import re
import shutil
from pathlib import Path

import pandas
import pytest
import torch

import multiview
import spectrum_studies
import spectrum_vae
from spectrum_core.checkpoint import load_checkpoint

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = json.loads((FIXTURES / "v1-outputs.json").read_text("utf-8"))
SECOND = json.loads((FIXTURES / "b664386-figures.json").read_text("utf-8"))
# Each name in the reference, the other user docs and the examples of commit b664386, by its module.
DOCUMENTED = {
    "mdl_tools": """Criteria Grid InputError MaxMin RefusalError certify_predictions certify_table
        check_compatibility complexity count_patterns description_length dominant_ratio gap_bounds
        register_rule share_interval spiked_kl summarize_patterns worst_deviation""",
    "mdl_tools.description": "certified_curve",
    "multiview": "Classifier GPMPrior MultiviewConfig Observer draw_views load measure train",
    "spectrum_cli.reports.vae": "patterns_picture",
    "spectrum_core.data": "as_float batches load_data",
    "spectrum_core.failures": "FallbackWarning",
    "spectrum_core.options": "DataOptions",
    "spectrum_core.samples": "Batch Samples",
    "spectrum_studies": """Activity Certificate Comparison Label Observer Outcomes Run RunRecord SampleTable SweepResult
        certify compare encode load_record predict read_table record_of run_record save_record sweep""",
    "spectrum_vae": """Autoencoder DataOptions Gates NeuralVAE Observer SpectrumVAE VAEConfig blend_spectra compress
        decompress differentiable_bits load load_data load_report measure measure_autoencoder
        measure_model rank sample_spectra spike train worst_sample_loss""",
}


def key_paths(value, start=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, start)}
    if isinstance(value, dict):
        named = {f"{start}/{key}": item for key, item in value.items()}
        return set(named) | {path for name, item in named.items() for path in key_paths(item, name)}
    return set()


def flags(help_text):
    return set(re.findall(r"--[a-z][a-z0-9-]*[a-z0-9]", help_text))


@pytest.mark.parametrize("module", DOCUMENTED)
def test_every_documented_name_imports(module):
    """tests/test_docs.py runs the examples that use them."""
    for name in DOCUMENTED[module].split():
        assert callable(pkgutil.resolve_name(f"{module}:{name}"))


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_is_there(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "400")
    assert set(RELEASED["flags"][command]) <= flags(cli(command, "--help").out)


@pytest.mark.parametrize("name", RELEASED["json"])
def test_every_json_key_is_there(example, name):
    assert set(RELEASED["json"][name]) - key_paths(example(name).json) == set()


@pytest.mark.parametrize(("name", "conv", "gates"), [("vae-conv", True, "codebook"), ("vae-free", False, "free")])
def test_stored_vaes_give_their_figures(name, conv, gates):
    architecture = spectrum_vae.load(FIXTURES / f"v1-{name}.pt").architecture
    assert (architecture.conv, architecture.gates) == (conv, gates)
    report, released = spectrum_vae.measure(FIXTURES / f"v1-{name}.pt"), RELEASED["figures"][name]
    assert report.patterns.count == released["patterns"]
    assert report.error.max == pytest.approx(released["worst_error"], rel=1e-4)
    assert report.bits.certified <= released["certified_bits"] + 1e-9


@pytest.mark.parametrize(("name", "coded"), [("vae-conv", "conv-fixed"), ("vae-free", "free-entropy")])
def test_stored_coded_files_decode(digits, name, coded):
    model = spectrum_vae.load(FIXTURES / f"v1-{name}.pt")
    decoded = spectrum_vae.decompress(model, (FIXTURES / f"v1-{coded}.smdl").read_bytes())
    assert (decoded.samples - digits.test.samples[:40]).flatten(1).norm(dim=1).max() <= decoded.epsilon


def test_a_stored_low_rank_prior_and_stored_parts_give_their_accuracy(cli, tmp_path, rough_fits):
    shutil.copytree(FIXTURES / "v1-parts", tmp_path, dirs_exist_ok=True)
    assert cli("merge", tmp_path).code == 0
    for name, path in (("classifier-low-rank", FIXTURES / "v1-classifier-low-rank.pt"), ("parts", tmp_path)):
        accuracy = multiview.measure(path, components=1).accuracy.test
        assert accuracy == pytest.approx(RELEASED["figures"][name]["accuracy"], abs=0.003)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("vae-unfinished", "train-vae --epochs 5 --epsilon 3.2"),
        ("vae-conv-unfinished", "train-vae --epochs 3 --decoder conv --latent-dim 16 --epsilon 3.2"),
        ("classifier-unfinished", "train-multiview --epochs 8 --latent-dim 8"),
    ],
)
def test_stored_unfinished_runs_resume_to_the_end(cli, tmp_path, name, command):
    """Another processor rounds differently, so the last loss is the release's only roughly."""
    shutil.copy(FIXTURES / f"v1-{name}.pt", tmp_path / "ckpt.pt")
    before = load_checkpoint(tmp_path)
    result = cli(*command.split(), "--data", "digits", "--device", "cpu", "--out", tmp_path, "--resume")
    assert result.code == 0, result.err
    after, released = load_checkpoint(tmp_path), RELEASED["figures"][name]
    assert (before.finished, after.finished, after.step) == (False, True, released["steps"])
    assert after.history[: len(before.history)] == before.history
    assert after.history[-1]["loss"] == pytest.approx(released["loss"], rel=0.25)


def test_files_of_version_2_open(digits):
    path, coded = FIXTURES / "v2-vae-neural.pt", (FIXTURES / "v2-neural-fixed.smdl").read_bytes()
    assert (torch.load(path)["version"], coded[4]) == (2, 2)
    report = spectrum_vae.measure(path)
    assert (report.patterns.count, report.error.max) == (5, pytest.approx(1.5951, abs=1e-3))
    assert report.bits.certified <= 17.215
    decoded = spectrum_vae.decompress(spectrum_vae.load(path), coded)
    assert (decoded.samples - digits.test.samples[:40]).flatten(1).norm(dim=1).max() <= decoded.epsilon


def test_a_classifier_of_version_2_measures_as_it_did(rough_fits):
    """Its views and its noise are drawn as they were."""
    report, then = multiview.measure(FIXTURES / "b664386-classifier.pt", components=1), SECOND["classifier"]
    assert vars(report.accuracy) == pytest.approx(then["accuracy"], abs=0.003)
    assert (report.samples, report.test_samples, report.copies) == (then["samples"], then["test_samples"], 0)
    found = spectrum_studies.certify(FIXTURES / "b664386-classifier.pt")
    then = json.loads((FIXTURES / "b664386-certificate.json").read_text("utf-8"))
    assert (found.n, found.bound, found.head.bound) == pytest.approx(
        (then["n"], then["bound"], then["head"]["bound"]), abs=0.005
    )


def test_a_checkpoint_of_version_2_needs_its_unchanged_data(cli, tmp_path, rough_fits):
    path, data, then = FIXTURES / "b664386-table.pt", FIXTURES / "b664386-table.csv", SECOND["table"]
    assert cli("measure", path, "--data", data, "--json").json["accuracy"] == pytest.approx(then["accuracy"])
    frame = pandas.read_csv(data)
    frame.iloc[::-1, ::-1].to_csv(changed := tmp_path / "reversed.csv", index=False)
    cli("measure", path, "--data", changed).refuses("earlier release", "--training-data")
    report = cli("measure", path, "--data", changed, "--training-data", data, "--json").json
    assert report["accuracy"] == pytest.approx(then["accuracy"])
    by_name = spectrum_studies.encode(path, changed)["spectra"][::-1]
    assert by_name == pytest.approx(spectrum_studies.encode(path, data)["spectra"], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("vae-unfinished", "train-vae --epochs 4 --epsilon 3.2"),
        ("classifier-unfinished", "train-multiview --epochs 3 --latent-dim 4"),
    ],
)
def test_unfinished_runs_of_version_2_resume_and_gain_their_rows(cli, tmp_path, name, command):
    shutil.copy(FIXTURES / f"b664386-{name}.pt", tmp_path / "ckpt.pt")
    result = cli(*command.split(), "--data", "digits", "--device", "cpu", "--out", tmp_path, "--resume")
    assert result.code == 0, result.err
    after = load_checkpoint(tmp_path)
    assert (after.finished, after.step, len(after.schema.rows.digests)) == (True, SECOND[name]["steps"], 1797)
    assert after.history[-1]["loss"] == pytest.approx(SECOND[name]["loss"], rel=0.25)


def test_a_saved_report_and_a_record_of_the_second_release_open():
    then = spectrum_vae.load_report(FIXTURES / "b664386-neural-report.json")
    now = spectrum_vae.measure(FIXTURES / "b664386-neural.pt")
    assert (now.patterns.count, now.held_out.samples) == (then.patterns.count, then.held_out.samples)
    assert now.error.max == pytest.approx(then.error.max, rel=1e-4)
    assert now.bits.certified <= then.bits.certified + 0.01
    (run,) = spectrum_studies.compare(FIXTURES / "b664386.run.npz").runs
    assert (run.data_digest, run.measures["pattern_count"] > 0) == (None, True)
