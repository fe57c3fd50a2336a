"""What release 0.1.0 (commit ae5a7ca) offered is still there, and what it stored still opens.

The files tests/fixtures/v1-* were written by that commit, and v2-* by the one that added them. None is ever made again.
"""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import multiview
import spectrum_vae
from spectrum_core.checkpoint import load_checkpoint

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = json.loads((FIXTURES / "v1-surface.json").read_text("utf-8"))


def parameters(function):
    """Each parameter's kind, and whether it may be left out."""
    found = inspect.signature(function).parameters.values()
    return {p.name: [p.kind.name, p.default is not p.empty or p.kind.name.startswith("VAR")] for p in found}


def assert_takes_the_same_calls(function, released):
    now = parameters(function)
    positional = [name for name, (kind, _) in released.items() if kind == "POSITIONAL_OR_KEYWORD"]
    assert [name for name, (kind, _) in now.items() if kind == "POSITIONAL_OR_KEYWORD"][: len(positional)] == positional
    assert set(released) <= set(now)
    required = {name for name, (_, optional) in now.items() if not optional}
    assert required <= {name for name, (_, optional) in released.items() if not optional}


def has_member(kind, name):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return hasattr(kind, name) or name in fields or any(name in inspect.get_annotations(c) for c in kind.__mro__)


def key_paths(value, start=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, start)}
    if isinstance(value, dict):
        named = {f"{start}/{key}": item for key, item in value.items()}
        return set(named) | {path for name, item in named.items() for path in key_paths(item, name)}
    return set()


def flags(help_text):
    return set(re.findall(r"--[a-z][a-z0-9-]*[a-z0-9]", help_text))


def test_every_module_imports():
    for name in RELEASED["modules"]:
        importlib.import_module(name)


@pytest.mark.parametrize("package", RELEASED["exports"])
def test_every_export_takes_the_same_calls(package):
    module = importlib.import_module(package)
    for name, released in RELEASED["exports"][package].items():
        assert name in module.__all__
        export = getattr(module, name)
        if released["parameters"] is not None:
            assert_takes_the_same_calls(export, released["parameters"])
        for member, taken in released["members"].items():
            assert has_member(export, member), f"{name}.{member}"
            if taken is not None:
                assert_takes_the_same_calls(getattr(export, member), taken)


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


def test_a_stored_low_rank_prior_and_stored_parts_give_their_accuracy(cli, tmp_path):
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
