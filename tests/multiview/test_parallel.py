"""Real processes with gloo, on the loopback address."""

import socket
import time

import numpy as np
import pytest
import torch

from spectrum_core.checkpoint import load_checkpoint

# Adam turns rounding in a gradient near 0 into a whole step, so the rate is small.
TRAIN = ["train-multiview", "--latent-dim", 8, "--batch-size", 65, "--learning-rate", 1e-4, "--device", "cpu"]
DIGITS = ["--data", "digits", "--views", "light,L,R+heavy"]


@pytest.fixture
def launch(spawn, tmp_path):
    def start(processes, *arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(processes)}
        return [spawn([*TRAIN, *arguments], tmp_path / f"{r}.log", RANK=str(r), **shared) for r in range(processes)]

    return start


def exit_codes(processes):
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


def assert_alike(first, second):
    one, other = load_checkpoint(first), load_checkpoint(second)
    assert one.step == other.step >= 20
    assert [row["loss"] for row in one.history] == pytest.approx([row["loss"] for row in other.history], rel=1e-4)
    torch.testing.assert_close(one.weights, other.weights, atol=1e-4, rtol=1e-3)


def test_two_ranks_equal_one_process(cli, launch, tmp_path):
    options = *DIGITS, "--epochs", 1
    assert cli(*TRAIN, *options, "--out", tmp_path / "one").code == 0
    assert exit_codes(launch(2, *options, "--parallel", "data", "--out", tmp_path / "two")) == [0, 0]
    assert_alike(tmp_path / "one", tmp_path / "two")


def test_a_killed_client_stops_the_others_and_the_run_resumes(cli, launch, tmp_path, rough_fits):
    options = [*DIGITS, "--epochs", 4, "--train-size", 360, "--resume"]
    options += ["--prior-noise", 0.002, "--least-sigma", 0.1, "--fresh-views"]
    assert cli(*TRAIN, *options, "--out", tmp_path / "one").code == 0
    options += ["--parallel", "views", "--out", tmp_path / "run"]
    processes = launch(4, *options)
    while processes[2].is_alive() and not (tmp_path / "run" / "part-2.pt").exists():
        time.sleep(0.002)
    processes[2].kill()
    assert exit_codes(processes) == [2, 2, -9, 2]
    assert all("--resume" in (tmp_path / f"{rank}.log").read_text() for rank in (0, 1, 3))
    cli("merge", tmp_path / "run").refuses("unfinished")

    assert exit_codes(launch(4, *options)) == [0] * 4
    sent = 3 * 65 * (2 * 8 + 4 * (8 + 5 + 5 + 2) + 4 * (8 + 5 + 5))
    assert f"{sent:,} bytes" in (tmp_path / "0.log").read_text()
    assert cli("merge", tmp_path / "run").code == 0
    assert_alike(tmp_path / "one", tmp_path / "run")
    assert "differs" not in " ".join(cli("measure", tmp_path / "run", "--components", 1, "--json").json["notes"])


def test_each_process_needs_only_its_own_file(cli, launch, tmp_path, digits, rough_fits):
    labels, features = digits.train.labels.numpy(), digits.train.samples.flatten(1).numpy()
    np.savez(tmp_path / "all.npz", y_train=labels, x_train_a=features[:, :20], x_train_b=features[:, 20:])
    for rank, arrays in enumerate([{"y_train": labels}, {"x_train": features[:, :20]}, {"x_train": features[:, 20:]}]):
        np.savez(tmp_path / f"own{rank}.npz", **arrays)
    assert cli(*TRAIN, "--data", tmp_path / "all.npz", "--epochs", 2, "--out", tmp_path / "one").code == 0
    options = ["--data", tmp_path / "own{rank}.npz", "--epochs", 2, "--parallel", "views"]
    options += ["--out", tmp_path / "run", "--resume"]
    assert exit_codes(launch(3, *options)) == [0] * 3
    assert cli("merge", tmp_path / "run").code == 0
    assert_alike(tmp_path / "one", tmp_path / "run")
    cli("measure", tmp_path / "run").refuses("--data")
    assert cli("measure", tmp_path / "run", "--data", tmp_path / "all.npz", "--components", 1).code == 0

    np.savez(tmp_path / "own2.npz", x_train=1 - features[:, 20:])
    assert exit_codes(launch(3, *options)) == [2] * 3
    assert "the data differs" in (tmp_path / "2.log").read_text()


@pytest.mark.parametrize(("parallel", "processes", "data"), [("data", 2, "all"), ("views", 4, "own{rank}")])
def test_absent_views_and_view_dropout_train_as_in_one_process(
    cli, launch, tmp_path, digits, parallel, processes, data
):
    labels, views = digits.train.labels.numpy(), np.split(digits.train.samples.flatten(1).numpy().copy(), [20, 40], 1)
    for k, view in enumerate(views[:2]):  # the last client has every sample
        view[np.random.default_rng(k).random(len(view)) < 0.4] = np.nan
    np.savez(tmp_path / "all.npz", y_train=labels, **{f"x_train_{k}": view for k, view in enumerate(views)})
    for rank, arrays in enumerate([{"y_train": labels}, *({"x_train": view} for view in views)]):
        np.savez(tmp_path / f"own{rank}.npz", **arrays)
    options = ["--epochs", 2, "--view-dropout", 0.3, "--label-smoothing", 0.1]
    assert cli(*TRAIN, *options, "--data", tmp_path / "all.npz", "--out", tmp_path / "one").code == 0
    options += ["--data", tmp_path / f"{data}.npz", "--parallel", parallel, "--out", tmp_path / "run"]
    assert exit_codes(launch(processes, *options)) == [0] * processes
    assert parallel == "data" or cli("merge", tmp_path / "run").code == 0
    assert_alike(tmp_path / "one", tmp_path / "run")


@pytest.mark.parametrize(("parallel", "processes"), [("data", 2), ("views", 3)])
def test_data_on_disk_trains_as_in_memory(cli, launch, tmp_path, digits, parallel, processes):
    (folder := tmp_path / "mapped").mkdir()
    np.save(folder / "x_train.npy", digits.train.samples.numpy())
    np.save(folder / "y_train.npy", digits.train.labels.numpy())
    options = ["--data", folder, "--views", "light,R+heavy", "--encoder", "mlp", "--epochs", 2, "--fresh-views"]
    assert cli(*TRAIN, *options, "--out", tmp_path / "one").code == 0
    options += ["--memory-limit", 0, "--parallel", parallel, "--out", tmp_path / "run"]
    assert exit_codes(launch(processes, *options)) == [0] * processes
    assert parallel == "data" or cli("merge", tmp_path / "run").code == 0
    assert_alike(tmp_path / "one", tmp_path / "run")
