"""Checkpoints and the run loop, through both trainers."""

import errno
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import multiview
import spectrum_vae
from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint, restore_weights, save_checkpoint
from spectrum_vae.box.training import VAETask

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMMANDS = {
    "vae": "train-vae --model box --epochs 6 --train-size 300 --latent-dim 16 --epsilon 4",
    "classifier": "train-multiview --views light,heavy --epochs 6 --train-size 60 --batch-size 16 --latent-dim 8 "
    "--fresh-views --prior-noise 0.01",
}
# Kills the process at the given call of a function.
KILL = """
import itertools, signal
from spectrum_core import run_loop
original, calls = {owner}.{name}, itertools.count(1)
def killing(*arguments, **options):
    if next(calls) == {call}:
        signal.raise_signal(signal.SIGKILL)
    return original(*arguments, **options)
{owner}.{name} = killing
"""


def assert_same(first, second):
    torch.testing.assert_close(load_checkpoint(first).weights, load_checkpoint(second).weights, rtol=0, atol=0)


@pytest.mark.parametrize("trainer", COMMANDS)
def test_a_kill_in_every_epoch_changes_nothing(tmp_path, cli, spawn, trainer):
    command = [*COMMANDS[trainer].split(), "--data", "digits", "--device", "cpu", "--resume", "--out"]
    assert cli(*command, tmp_path / "whole").code == 0
    path, steps_each = tmp_path / "broken" / "ckpt.pt", load_checkpoint(tmp_path / "whole").step // 6
    for life in range(1, 6):
        # Each life saves one epoch. It dies in the next, or with the next checkpoint written but not yet in place.
        if life % 3:
            moment = {"owner": "run_loop._RunState", "name": "step", "call": steps_each + 1 + life % steps_each}
        else:
            moment = {"owner": "os", "name": "fsync", "call": 2}
        process = spawn([*command, path.parent], tmp_path / "log", prelude=KILL.format(**moment))
        process.join()
        assert (process.exitcode, load_checkpoint(path).step) == (-signal.SIGKILL, life * steps_each)
    assert not load_checkpoint(path).finished
    assert cli(*command, path.parent).code == 0
    assert_same(tmp_path / "whole", path)


@pytest.mark.parametrize(
    ("train", "config", "steps"),
    [
        (
            spectrum_vae.train,
            spectrum_vae.VAEConfig(
                model="box", data="digits", out="", epochs=2, decoder="conv", train_size=200, latent_dim=8, epsilon=4
            ),
            (15, 95),
        ),
        (
            multiview.train,
            multiview.MultiviewConfig(
                data="digits", out="", epochs=2, regularizer="cdvib", train_size=200, batch_size=16
            ),
            (3, 14),
        ),
    ],
)
def test_ctrl_c_saves_in_mid_epoch(tmp_path, ctrl_c, train, config, steps):
    config = replace(config, out=tmp_path / "broken", resume=True, device="cpu")
    for step in steps:
        with pytest.raises(KeyboardInterrupt, match="--resume"):
            train(config, ctrl_c(step))
        assert load_checkpoint(config.out).step == step + 1
    assert_same(train(config), train(replace(config, out=tmp_path / "whole")))


def test_nan_stops_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    step = VAETask.step
    monkeypatch.setattr(VAETask, "step", lambda *a: step(*a) * (torch.nan if a[1:] == (1, 4) else 1))
    with pytest.raises(InputError, match="step 45"):
        spectrum_vae.train(spectrum_vae.VAEConfig(model="box", data="digits", out=tmp_path, epochs=3))
    assert load_checkpoint(tmp_path).step == 40


def test_a_full_disk_leaves_the_checkpoint_whole(tmp_path, vae_path, monkeypatch):
    checkpoint = load_checkpoint(vae_path)
    save_checkpoint(checkpoint, tmp_path / "ckpt.pt")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space"):
        save_checkpoint(replace(checkpoint, step=1), tmp_path / "ckpt.pt")
    assert load_checkpoint(tmp_path).step == checkpoint.step
    assert os.listdir(tmp_path) == ["ckpt.pt"]


def test_wrapped_weights_and_odd_numbers_load(tmp_path, vae_path):
    checkpoint = load_checkpoint(vae_path)
    weights = {f"module._orig_mod.{key}": value for key, value in checkpoint.weights.items()}
    config = checkpoint.config | {"out": tmp_path, "epsilon": np.float32(2), "seed": np.int64(0)}
    save_checkpoint(replace(checkpoint, weights=weights, config=config), tmp_path / "ckpt.pt")
    assert spectrum_vae.load(tmp_path).decoder.basis.equal(checkpoint.weights["decoder.synthesis.basis"])


def test_a_users_attribute_named_module_is_no_wrapper(tmp_path, vae_path):
    def model():
        own = nn.ModuleDict({"module": nn.Linear(2, 2), "rest": nn.Linear(2, 2)})
        own.weight = nn.Parameter(torch.randn(2, 2))  # `module.weight`, less `module`, would fall on this
        return nn.ModuleDict(
            {"encoder": own, "head": nn.ModuleDict({"module": nn.Linear(2, 1)}), "tail": nn.Linear(1, 1)}
        )

    saved = model().state_dict()
    wrapped = {f"module.{key.replace('tail.', 'tail.module._orig_mod.')}": value for key, value in saved.items()}
    for weights in (saved, wrapped):
        save_checkpoint(replace(load_checkpoint(vae_path), weights=weights), tmp_path / "ckpt.pt")
        restore_weights(loaded := model(), load_checkpoint(tmp_path).weights)
        torch.testing.assert_close(loaded.state_dict(), saved, rtol=0, atol=0)


def test_bad_checkpoints_say_which(tmp_path, vae_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path, whole = tmp_path / "ckpt.pt", vae_path.read_bytes()
    largest = max(load_checkpoint(vae_path).weights.values(), key=torch.numel)
    altered = bytearray(whole)
    altered[whole.index(largest.numpy().tobytes("A"))] ^= 1  # a fixed offset could fall between two entries
    for data, words in (
        (b"", "empty"),
        (whole[:5000], "truncated"),
        (altered, "damaged"),
        (b"hello", "not a spectrum"),
    ):
        path.write_bytes(data)
        with pytest.raises(InputError, match=words):
            spectrum_vae.load(path)
    newer = torch.load(vae_path, weights_only=True) | {"version": 99}
    for stored, words in (
        ({"w": torch.ones(1)}, "not a spectrum"),
        (Payload(), "not a spectrum"),
        (newer, "newer"),
    ):
        torch.save(stored, path)
        with pytest.raises(InputError, match=words):
            spectrum_vae.load(path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(InputError, match="holds a classifier"):
        spectrum_vae.load(FIXTURES / "v1-classifier.pt")


def test_files_of_version_1_still_open(digits, rough_fits):
    """These fixtures are never made again: later releases must read them as they are."""
    model, x = spectrum_vae.load(FIXTURES / "v1-vae.pt"), digits.test.samples[:40]
    assert spectrum_vae.measure(FIXTURES / "v1-vae.pt").compatible
    for code in ("entropy", "fixed"):
        decoded = spectrum_vae.decompress(model, (FIXTURES / f"v1-{code}.smdl").read_bytes())
        assert (decoded.samples - x).flatten(1).norm(dim=1).max() <= decoded.epsilon <= model.epsilon
    assert multiview.measure(FIXTURES / "v1-classifier.pt").accuracy.test > 0.9


def test_a_checkpoint_had_the_default_of_an_option_that_it_lacks(tmp_path):
    shutil.copy(FIXTURES / "v1-classifier.pt", tmp_path / "ckpt.pt")
    config = replace(multiview.load(tmp_path).config, out=tmp_path, resume=True, overwrite=False)
    assert multiview.train(config).read_bytes() == (FIXTURES / "v1-classifier.pt").read_bytes()
    with pytest.raises(InputError, match=r"--least-sigma was 0\.0"):
        multiview.train(replace(config, least_sigma=1.0))
