"""With any GPU, driver or container a user gets a result, and a note on what it lacked."""

from functools import partial

import machines
import pytest
import torch
from machines import OLD_CARD, OLD_DRIVER, raising

from multiview.parallel import group
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.devices import device_note, full_precision, pick_device
from spectrum_core.failures import FallbackWarning

TINY = ["--data", "digits", "--train-size", 60, "--epochs", 1, "--encoder", "mlp"]
SWEEP = ["sweep", "--data", "digits", "--grid", "train-size", 60, "--grid", "epochs", 1, "--grid", "encoder", "mlp"]


def test_an_old_card_allocates_but_runs_no_kernel(pretend_gpu, cli, tmp_path, monkeypatch):
    conv2d = torch.conv2d
    monkeypatch.setattr(torch, "conv2d", lambda x, weight: (raising(OLD_CARD) if x.is_cuda else conv2d)(x, weight))
    result = cli("train-multiview", *TINY, "--out", tmp_path)
    assert load_checkpoint(tmp_path).finished
    assert f"The GPU cannot be used ({OLD_CARD}), so this runs on the CPU.\n" in result.err
    assert "Warning" not in result.err
    cli("measure", tmp_path, "--device", "cuda").refuses("'cuda'", OLD_CARD)
    with pytest.warns(FallbackWarning, match="no kernel image"):  # a program hears of it too
        assert pick_device(None).type == "cpu"


@pytest.mark.parametrize(
    ("machine", "devices", "note"),
    [
        (machines.old_driver, ["cpu", "cpu"], f"cuda:0 cannot be used ({OLD_DRIVER}), so the runs use the CPU."),
        (machines.old_first_card, ["cuda:1", "cuda:2"], f"({OLD_CARD}), so the runs use the other GPUs."),
        (
            machines.no_triton,
            ["cuda:0", "cuda:0"],
            "working triton installation), so it runs uncompiled",
        ),
    ],
    ids=["an old driver", "one old card of three", "no Triton"],
)
def test_a_sweep_finishes_and_says_once_what_it_lacked(on_machines, tmp_path, machine, devices, note):
    [(code, messages)] = on_machines([*SWEEP, "--seeds", 0, 1, "--out", tmp_path], machine)
    assert (code, messages.count(note)) == (0, 1), messages
    assert [load_checkpoint(out).config["device"] for out in sorted(tmp_path.iterdir())] == devices


def test_a_sweep_refuses_a_named_gpu_that_does_not_work(on_machines, tmp_path):
    [(code, messages)] = on_machines([*SWEEP, "--out", tmp_path, "--device", "cuda"], machines.old_driver)
    assert code == 2
    assert f"cannot use the device 'cuda' ({OLD_DRIVER}); try --device cpu" in messages


def test_a_sweeps_weights_do_not_depend_on_jobs(on_machines, tmp_path):
    def weights(*options):
        out = tmp_path / str(options)
        on_machines([*SWEEP, "--device", "cpu", "--out", out, *options], machines.eight_cores)
        return load_checkpoint(min(out.iterdir())).weights["head.weight"]

    alone = weights("--jobs", 1)
    assert weights("--jobs", 2, "--seeds", 0, 1).equal(alone)
    assert not weights("--threads", 2).equal(alone)


@pytest.mark.parametrize("products", ["highest", "high", "medium"])
def test_full_precision_leaves_torchs_switches_as_they_were(products):
    def switches():
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        older = cudnn.allow_tf32, matmul.allow_tf32, torch.get_float32_matmul_precision()
        return *older, cudnn.conv.fp32_precision, matmul.fp32_precision

    try:
        torch.set_float32_matmul_precision(products)
        before = switches()
        with pytest.raises(KeyError), full_precision():
            with full_precision():
                pass
            assert switches() == (False, False, "highest", "ieee", "ieee")
            raise KeyError
        assert switches() == before
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_peers_error_shows_its_first_line():
    with pytest.raises(group.PeerError, match=r"\(Duplicate GPU detected\).*--resume") as caught, group.talking():
        raising("Duplicate GPU detected")()
    assert "page" not in str(caught.value)


@pytest.fixture
def two_ranks(on_machines, tmp_path):
    """`two_ranks(counts, nccl)` trains in two processes that see so many GPUs. Gives the exit codes and messages."""

    def train(counts, nccl):
        command = ["train-multiview", *TINY, "--parallel", "data", "--timeout", 30, "--out", tmp_path / "run"]
        ranks = [partial(machines.rank, n, tmp_path / "store", count, nccl) for n, count in enumerate(counts)]
        codes, messages = zip(*on_machines(command, *ranks), strict=True)
        return codes, messages[0]

    return train


@pytest.mark.parametrize(
    ("counts", "nccl", "note"),
    [
        ((1, 1), "fails", "NCCL cannot be used (some ranks share a GPU)"),
        ((2, 2), "missing", "NCCL cannot be used (torch was built without it)"),
        ((1, 0), "fails", "all ranks run on the CPU"),
    ],
)
def test_ranks_train_without_nccl(two_ranks, tmp_path, counts, nccl, note):
    codes, messages = two_ranks(counts, nccl)
    assert codes == (0, 0), messages
    assert note in messages
    assert ("Training on the CPU" in messages) == (0 in counts)
    assert load_checkpoint(tmp_path / "run").finished


def test_an_nccl_timeout_ends_with_the_message(two_ranks):
    codes, messages = two_ranks((2, 2), "times out")
    assert codes == (2, 2)
    assert all(words in messages for words in ("operation timeout", "--timeout", "--resume"))


@pytest.mark.parametrize(
    ("name", "machine", "words"),
    [
        ("cpu", {}, "the CPU, as asked"),
        (None, {}, "the CPU, since torch finds no GPU."),
        (None, {"torch.backends.mps.is_available": True}, "Apple's GPU has no float64"),
        (None, {"torch.backends.cuda.is_built": False, "shutil.which": "nvidia-smi"}, "build of torch has no CUDA"),
        (None, {"torch.cuda.device_count": 1}, "a GPU cannot be used"),
    ],
)
def test_the_note_on_the_cpu_says_why(monkeypatch, name, machine, words):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    plain = {"torch.cuda.device_count": 0, "torch.backends.mps.is_available": False, "shutil.which": None}
    for function, answer in (plain | machine).items():
        monkeypatch.setattr(function, lambda *_, answer=answer: answer)
    assert words in device_note(torch.device("cpu"), name)


def test_the_note_on_a_gpu_names_the_card(pretend_gpu):
    assert device_note(torch.device("cuda:0"), None).startswith("Training on cuda:0 (pretend)")
