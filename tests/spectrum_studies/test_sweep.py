import contextlib
import os
import signal
import time

import numpy as np
import pytest

# Run in a process of its own. Whatever that starts inherits its stdout, and joins its process group.
SWEEP = """
import multiprocessing, os
from spectrum_cli.main import main

os.setsid()
os.dup2(pipe.fileno(), 1)
context = multiprocessing.get_context(start_method)
multiprocessing.get_context = lambda _: context
main(arguments)
"""


def save(path, seed):
    np.savez(path, x_train=np.random.default_rng(seed).normal(size=(40, 3)), y_train=np.arange(40) % 2)
    return path


def test_a_finished_folder_refuses_other_or_missing_data(cli, tmp_path):
    data, out = save(tmp_path / "a.npz", 0), tmp_path / "study"
    assert cli("train-multiview", "--data", data, "--epochs", 1, "--out", out / "epochs=1_seed=0").code == 0
    sweep = "sweep", "--out", out, "--grid", "epochs", 1, "--json"
    assert len(cli(*sweep, "--data", save(tmp_path / "moved.npz", 0)).json["skipped"]) == 1
    cli(*sweep, "--data", save(tmp_path / "b.npz", 1)).refuses("the data differs")
    cli(*sweep, "--data", save(data, 1), "--seeds", 1, 0).refuses("the data differs")
    assert [folder.name for folder in out.iterdir()] == ["epochs=1_seed=0"]
    cli(*sweep, "--data", tmp_path / "none.npz").refuses("none.npz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('seeds = [0]\r\ndata =\u00a0"digits"', r"""'data =\xa0"digits"'"""),
        ('```toml\ndata = "digits"\n```', "'```toml'"),
        ('data = ""', "name the data"),
        ("", "is empty"),
    ],
)
def test_a_mistake_in_a_studys_file_is_named(cli, tmp_path, text, cause):
    (tmp_path / "study.toml").write_bytes(text.encode())
    cli("sweep", "--file", tmp_path / "study.toml", "--out", tmp_path / "study").refuses(cause)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "start_method"), [("SIGKILL", "forkserver"), ("SIGTERM", "fork")])
def test_a_killed_sweep_leaves_no_worker(forkserver, tmp_path, name, start_method):
    """Every process of the sweep holds one end of a pipe, which closes only when the last of them has ended.

    A sweep's own forkserver takes seconds to import torch, so only one of the cases waits for that.
    """
    data, (watched, held) = save(tmp_path / "a.npz", 0), forkserver.Pipe(duplex=False)
    arguments = ["sweep", "--data", str(data), "--out", str(tmp_path), "--grid", "epochs", "1000000"]
    names = {"pipe": held, "arguments": arguments, "start_method": start_method}
    sweep = forkserver.Process(target=exec, args=(SWEEP, names))
    sweep.start()
    held.close()
    try:
        while sweep.is_alive() and not any(tmp_path.glob("*/ckpt.pt")):
            time.sleep(0.02)
        os.kill(sweep.pid, getattr(signal, name))
        sweep.join()
        assert sweep.exitcode == -getattr(signal, name)
        assert watched.poll(timeout=20), "a worker trains on"
        assert os.read(watched.fileno(), 1) == b""
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(sweep.pid, signal.SIGKILL)


@pytest.mark.skipif(os.name == "nt", reason="needs a forkserver")
def test_a_sweep_runs_under_a_tmpdir_too_long_for_a_socket(spawn, tmp_path):
    (folder := tmp_path / ("long" * 25)).mkdir()
    afresh = (
        "import multiprocessing as m, tempfile; tempfile.tempdir = None; m.current_process()._config.pop('tempdir', 0)"
    )
    afresh += "; m.forkserver._forkserver._forkserver_pid = None"
    command = ["sweep", "--data", save(tmp_path / "a.npz", 0), "--grid", "epochs", 1, "--out", tmp_path / "study"]
    sweep = spawn(command, tmp_path / "log", afresh, TMPDIR=str(folder))
    sweep.join()
    assert "1 trained" in (tmp_path / "log").read_text()
