"""Where the machine fails, the message gives the true cause, and does not blame a good file."""

import bz2
import contextlib
import errno
import io
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from spectrum_cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
VAE = FIXTURES / "v1-vae.pt"
ALLOCATIONS = {
    "numpy": lambda *_, **__: np.empty(2**60, np.uint8),
    "torch": lambda *_, **__: torch.empty(2**60, dtype=torch.uint8),
    "python": lambda *_, **__: bytearray(2**60),
}


@pytest.mark.parametrize("allocation", ALLOCATIONS)
@pytest.mark.parametrize("failing", ["numpy.load", "torch.load", "spectrum_vae.compress"])
def test_no_memory(cli, tmp_path, monkeypatch, failing, allocation):
    np.savez(tmp_path / "a.npz", x_train=np.zeros((2, 8, 8)))
    monkeypatch.setattr(failing, ALLOCATIONS[allocation])
    cli("compress", VAE, "--data", tmp_path / "a.npz", "--out", tmp_path / "a.smdl").refuses("not enough memory")
    assert os.listdir(tmp_path) == ["a.npz"]


def test_a_fault_of_ours_is_not_called_a_lack_of_memory(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrum_vae.compress", lambda *_, **__: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        cli("compress", VAE, "--data", "digits", "--out", tmp_path / "a.smdl")


def test_a_full_disk(cli, tmp_path):
    """A limit on this process's file sizes fails a write part of the way through, as a full disk does."""
    resource = pytest.importorskip("resource")
    out = tmp_path / "a.npy"
    out.write_bytes(b"earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        result = cli("decompress", VAE, FIXTURES / "v1-entropy.smdl", "--out", out, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    result.refuses("a.npy", os.strerror(errno.EFBIG))
    assert (os.listdir(tmp_path), out.read_bytes()) == (["a.npy"], b"earlier")


@pytest.mark.parametrize("file", ["usps.bz2", "usps.t.bz2"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_download_that_was_cut_short_is_named(cli, tmp_path, file, kept):
    whole = bz2.compress(("3 " + " ".join(f"{k + 1}:1" for k in range(256)) + "\n").encode())
    for name in ("usps.bz2", "usps.t.bz2"):
        (tmp_path / name).write_bytes(whole[:kept] if name == file else whole)
    result = cli("train-vae", "--data", "usps", "--data-root", tmp_path, "--out", tmp_path / "run")
    result.refuses(f"{tmp_path / file} is cut short", "delete it")


@pytest.mark.parametrize("arguments", [["measure", "--help"], ["measure", str(VAE), "--report", "ε.html"]])
def test_a_pipe_whose_encoding_lacks_greek(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with contextlib.redirect_stdout(pipe), contextlib.suppress(SystemExit):
        main(arguments)
    assert "ε" in pipe.buffer.getvalue().decode()
    assert os.listdir() == arguments[3:]
