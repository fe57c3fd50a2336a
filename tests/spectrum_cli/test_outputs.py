"""No command destroys an input, another process's output, or a file that it did not write."""

import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.usefixtures("rough_plots")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def folder(tmp_path, monkeypatch, digits):
    """The working folder, with a run, a coded file of 40 images, and 12 images as an .npz and as files."""
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    Path("images").mkdir()
    shutil.copy(FIXTURES / "v1-vae.pt", "run/ckpt.pt")
    shutil.copy(FIXTURES / "v1-entropy.smdl", "a.smdl")
    pixels = (digits.test.samples[:12, 0] * 255).byte().numpy()
    np.savez("a.npz", x_train=pixels)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(f"images/{number:02}.png")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "compress run/ckpt.pt --data a.npz --overwrite --out run/ckpt.pt",
        "compress run --data a.npz --overwrite --out images/../run/ckpt.pt",
        "compress run --data a.npz --overwrite --out a.npz",
        "compress run --data link.npz --overwrite --out a.npz",
        "compress run --data a.npz --overwrite --out linked-run/ckpt.pt",
        "compress run --data images --overwrite --out images/03.png",
        "decompress run coded.npy --overwrite --out coded.npy",
        "decompress run a.smdl --overwrite --out linked-run",
        "measure model.html --report model.html",
        "measure run --data data.html --report data.html",
        "train-vae --epochs 1 --data images --overwrite --out images",
        "train-vae --epochs 1 --data odd/ckpt.pt --overwrite --out odd",
        "train-multiview --epochs 1 --data digits --weights odd/ckpt.pt --overwrite --out odd",
        "compare run --data images --out images",
        "compare odd/runs.csv --out odd",
        "sweep --trainer vae --grid epochs 1 --data images --out images",
        "reproduce table3:8 --data images --out images",
    ],
)
def test_an_output_that_is_an_input_is_refused(cli, folder, command):
    Path("link.npz").symlink_to("a.npz")
    Path("linked-run").symlink_to("run")
    Path("odd").mkdir()
    os.link("run/ckpt.pt", "model.html")
    for copy, source in {"coded.npy": "a.smdl", "data.html": "a.npz", "odd/ckpt.pt": "a.npz"}.items():
        shutil.copy(source, copy)
    shutil.copy("run/ckpt.pt", "odd/runs.csv")
    before = contents(folder)
    cli(*command.split()).refuses("an input")
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("compress run --data a.npz --overwrite --out .", "is a folder"),
        ("compress run --data a.npz --overwrite --out images", "is a folder"),
        ("decompress run a.smdl --overwrite --out a.npz", ".npy"),
        ("train-vae --data digits --out a.npz", "is a file"),
        ("compare run --out a.npz", "is a file"),
    ],
)
def test_a_folder_for_a_file_or_a_file_for_a_folder(cli, folder, command, words):
    cli(*command.split()).refuses(words)


def test_decoded_images_replace_only_decoded_images(cli, folder):
    np.savez("b.npz", x_train=np.load("a.npz")["x_train"][:3])
    for name in "ab":
        assert cli("compress", "run", "--data", f"{name}.npz", "--out", f"{name}.smdl", "--overwrite").code == 0
    assert cli("decompress", "run", "a.smdl", "--out", "out").code == 0
    Path("out/notes.txt").write_text("mine")
    assert cli("decompress", "run", "b.smdl", "--out", "out", "--overwrite").code == 0
    assert sorted(os.listdir("out")) == ["0.png", "1.png", "2.png", "notes.txt"]

    shutil.copy("out/0.png", "out/best.png")
    before = contents(folder)
    cli("decompress", "run", "a.smdl", "--out", "out", "--overwrite").refuses("best.png")
    cli("decompress", "run", "a.smdl", "--out", "images", "--overwrite").refuses("00.png")
    assert contents(folder) == before


def test_a_second_run_on_one_folder_is_refused_and_a_killed_run_leaves_no_lock(cli, spawn, tmp_path):
    out = tmp_path / "run"
    train = "train-multiview", "--data", "digits", "--encoder", "mlp", "--train-size", 50, "--out", out
    first = spawn([*train, "--epochs", 100_000], tmp_path / "log")
    while first.is_alive() and not (out / "ckpt.pt").exists():
        time.sleep(0.01)
    os.kill(first.pid, signal.SIGSTOP)
    cli(*train, "--epochs", 1, "--overwrite").refuses("another process")
    cli("merge", out, "--overwrite").refuses("another process")
    first.kill()
    first.join()
    assert cli(*train, "--epochs", 1, "--overwrite").code == 0
    assert os.listdir(out) == ["ckpt.pt"]


@pytest.mark.parametrize(
    ("command", "busy"),
    [
        ("compress run --data a.npz --out b.smdl", "b.smdl"),
        ("decompress run a.smdl --out b.npy", "b.npy"),
        ("decompress run a.smdl --out out", "out/images"),
        ("measure run --report r.html", "r.html"),
        ("compare run --out out", "out/comparison.json"),
        ("reproduce table3:8 --data none.npz --out out", "out/table3-8.json"),
    ],
)
def test_an_output_has_one_writer(cli, folder, command, busy):
    from spectrum_core.files import claimed

    with claimed(Path(busy)):
        cli(*command.split()).refuses("another process")
    assert sorted(os.listdir()) == ["a.npz", "a.smdl", "images", "run"]


@pytest.mark.parametrize("command", ["train-vae --model box --epochs 1 --latent-dim 2", "train-multiview --epochs 1"])
def test_a_finished_run_is_not_taken_for_one_on_other_data(cli, tmp_path, command):
    x, data = np.random.default_rng(0).normal(size=(30, 4)), tmp_path / "a.npz"
    resume = *command.split(), "--data", data, "--out", tmp_path / "run", "--resume"
    np.savez(data, x_train=x, y_train=np.arange(30) % 2)
    assert cli(*resume).code == 0
    assert "already finished" in cli(*resume).err
    for other in (x + 1, x.reshape(30, 4, 1).clip(0, 1)):
        np.savez(data, x_train=other, y_train=np.arange(30) % 2)
        cli(*resume).refuses("the data differs")
    data.unlink()
    cli(*resume).refuses("no data at")
