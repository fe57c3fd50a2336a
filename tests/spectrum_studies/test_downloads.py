"""What many processes need is downloaded once, and before any of them trains. The downloads here are pretended."""

import bz2
import socket

from torchvision import datasets, models

from multiview import MultiviewConfig
from spectrum_studies import workers

ONE_DIGIT = " ".join(f"{k + 1}:0.5" for k in range(256))
USPS = bz2.compress("".join(f"{1 + row % 2} {ONE_DIGIT}\n" for row in range(20)).encode())
SIZES = {"epochs": 1, "encoder": "mlp", "latent-dim": 2}
# A slow download that says who made it. A process that read the file meanwhile would find half of it.
SLOW = f"""
import os, time
from torchvision.datasets import usps
def download(url, root, filename, md5):
    print("downloads", filename, file=open(os.path.join(root, "log"), "a"))
    with open(os.path.join(root, filename), "wb", 0) as file:
        file.write({USPS[:20]!r}); time.sleep(0.1); file.write({USPS[20:]!r})
usps.download_url = download
"""


def test_a_sweep_downloads_a_named_set_before_its_runs(cli, tmp_path, monkeypatch, forkserver):
    """Only this process can download, as on a cluster whose nodes have no network."""
    fetched = []

    def download(url, root, filename, md5):
        fetched.append(filename)
        (tmp_path / filename).write_bytes(USPS)

    def start(*arguments, start=workers._Workers.start):
        assert fetched == ["usps.bz2", "usps.t.bz2"]
        start(*arguments)

    monkeypatch.setattr(datasets.usps, "download_url", download)
    monkeypatch.setattr(workers._Workers, "start", start)
    grid = [word for item in (SIZES | {"data-root": tmp_path}).items() for word in ("--grid", *item)]
    result = cli("sweep", "--data", "usps", *grid, "--seeds", 0, 1, "--out", tmp_path / "study", "--json")
    assert (len(result.json["trained"]), len(fetched)) == (2, 2)
    assert result.err.count("Training on ") == 1


def test_pretrained_weights_are_fetched_once_for_the_runs_that_start_from_them(monkeypatch):
    fetched = []
    monkeypatch.setattr(models.ResNet18_Weights, "get_state_dict", lambda *_, **__: fetched.append(1) or {})

    def runs(**options):
        return [MultiviewConfig(data="digits", out="", seed=seed, **options) for seed in (0, 1)]

    workers.fetch_downloads([*runs(), *runs(encoder="resnet18", weights="random")])
    assert not fetched
    workers.fetch_downloads([*runs(encoder="resnet18"), *runs()])
    assert fetched == [1]


def test_of_several_ranks_one_downloads(spawn, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    command = ["train-multiview", "--data", "usps", "--data-root", tmp_path, "--parallel", "data", "--device", "cpu"]
    command += ["--out", tmp_path / "run", *(word for name, value in SIZES.items() for word in (f"--{name}", value))]
    ranks = [spawn(command, tmp_path / f"{r}.log", SLOW, RANK=r, LOCAL_RANK=r, **meeting) for r in "01"]
    for rank in ranks:
        rank.join(120)
    assert [rank.exitcode for rank in ranks] == [0, 0]
    assert (tmp_path / "log").read_text().split() == ["downloads", "usps.bz2", "downloads", "usps.t.bz2"]
