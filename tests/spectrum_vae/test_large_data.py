"""Data that is not in memory goes by the batch, and gives the results of data that is."""

import errno
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import spectrum_studies
import spectrum_vae
from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import LazyView, load_data
from spectrum_core.options import DataOptions
from spectrum_core.strict_json import to_json
from spectrum_vae import VAEConfig, margin, passes, subspace
from spectrum_vae.box.training import VAETask
from spectrum_vae.codec import lattice
from spectrum_vae.neural import first_kinds
from spectrum_vae.neural.training import NeuralTask

STEPS = 2


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """Several batches in a pass, a subsample that leaves samples out, and no way to load a split."""
    monkeypatch.setattr(NeuralTask, "steps_per_epoch", STEPS)
    monkeypatch.setattr(VAETask, "steps_per_epoch", STEPS)
    monkeypatch.setattr(first_kinds, "RESTARTS", 1)
    monkeypatch.setattr(passes, "STATISTIC_SAMPLES", 200)
    monkeypatch.setattr(subspace, "BATCH", 256)
    monkeypatch.setattr(lattice, "BATCH", 32)
    monkeypatch.setattr(LazyView, "loaded", lambda view: pytest.fail("a split was read whole"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, digits):
    folder, images = tmp_path_factory.mktemp("mapped"), digits.train.samples[:, 0, 2:6, 2:6].numpy()
    np.save(folder / "x_train.npy", images[:600])
    np.save(folder / "x_test.npy", images[600:700])
    return folder


def config(folder, out, **options):
    small = {"epochs": 2, "patterns": 2, "epsilon": 1.5, "device": "cpu"}
    return VAEConfig(data=str(folder), out=out, **small | options)


def unread(x):
    return LazyView(lambda rows: x[rows], np.arange(len(x)), tuple(x.shape[1:]), x.dtype)


def own_networks():
    torch.manual_seed(0)
    return {"encoder": nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(16, 3)), "decoder": nn.Linear(3, 16)}


@pytest.mark.parametrize(
    ("options", "networks", "stop"),
    [
        ({"model": "box", "decoder": "conv", "margin_rule": "worst"}, dict, 4),
        ({"model": "neural", "kinds": 2}, dict, 8),
        ({"model": "neural", "kinds": 2, "remainder": "none"}, own_networks, 1),
    ],
)
def test_training_and_resuming_give_the_weights_of_data_in_memory(folder, tmp_path, ctrl_c, options, networks, stop):
    held = config(folder, tmp_path / "held", **options)
    mapped = replace(held, out=tmp_path / "mapped", memory_limit=0, resume=True)
    with pytest.raises(KeyboardInterrupt):
        spectrum_vae.train(mapped, ctrl_c(stop), **networks())
    first, second = (load_checkpoint(spectrum_vae.train(run, **networks())) for run in (held, mapped))
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)


def test_measure_encode_and_compress_give_the_results_of_data_in_memory(folder, tmp_path):
    path = spectrum_vae.train(config(folder, tmp_path, memory_limit=0))
    model, both = spectrum_vae.load(path), [DataOptions(data=str(folder), memory_limit=limit) for limit in (1, 0)]
    held, mapped = (spectrum_vae.measure(path, data, evidence=True, device="cpu") for data in both)
    assert to_json(held) == to_json(mapped)
    assert mapped.samples == 600 and mapped.error.max <= mapped.epsilon / 2  # every sample, and not the subsample's
    for name in ("means", "originals", "quantized", "held_out_errors"):
        assert getattr(held.evidence, name).equal(getattr(mapped.evidence, name))

    tables = [spectrum_studies.encode(path, data, device="cpu") for data in both]
    np.testing.assert_equal(tables[0].columns, tables[1].columns)

    splits = [load_data(data).test for data in both]
    assert [split.in_memory for split in splits] == [True, False]
    for code in ("entropy", "fixed"):
        assert len({spectrum_vae.compress(model, split, code=code).data for split in splits}) == 1


def test_the_axes_cover_a_sample_that_the_subsample_lacks():
    x = torch.randn(600, 12) * 0.5 ** torch.arange(12)
    x[passes.statistic_rows(600)[1][0], 9] = 3
    frame = subspace.principal_frame(unread(x))
    assert frame.mean.allclose(x[passes.statistic_rows(600)[0]].mean(0), atol=1e-6)
    residuals = [frame.leading(k).split(x)[1].max().sqrt() for k in range(13)]
    needed = next(k for k, worst in enumerate(residuals) if worst <= 0.5)
    assert subspace.axes_within(frame, passes.subsample(x), 0.5) < needed
    assert subspace.axes_within(frame, unread(x), 0.5) == needed


def test_the_validation_share_is_of_all_samples():
    fit, aside = margin.spread_by_difficulty(unread(torch.randn(600, 4)), 0.1)
    assert len(aside) == 60 and torch.cat([fit, aside]).sort().values.equal(torch.arange(600))
    assert torch.isin(aside, passes.statistic_rows(600)[0]).sum() == 20


def test_a_table_beside_unread_samples_is_a_file_and_a_full_disk_is_named(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    x = torch.zeros(5, 2)
    assert passes.table_beside(unread(x), 3, torch.bfloat16).equal(torch.zeros(5, 3, dtype=torch.bfloat16))
    monkeypatch.setattr(passes.tempfile, "TemporaryFile", full)
    assert passes.table_beside(x, 3, torch.float32).shape == (5, 3)
    with pytest.raises(InputError, match=r"TMPDIR.*No space left"):
        passes.table_beside(unread(x), 3, torch.float32)
