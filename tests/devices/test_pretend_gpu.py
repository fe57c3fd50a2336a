"""Every command on a pretend GPU, which pretend_gpu.py describes."""

from functools import partial

import machines
import numpy as np
import pytest
import torch
from torch import nn

import multiview
import spectrum_vae
from spectrum_cli.options import COMMANDS
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.seeding import stream

pytestmark = [
    pytest.mark.usefixtures("short_epochs", "rough_fits"),
    pytest.mark.filterwarnings("error::spectrum_core.failures.FallbackWarning"),
]


def gradient_of(x):
    weight = nn.Parameter(x.clone())
    weight.sum().backward()
    return weight.grad


FAULTS = {
    "a sum": lambda cpu, gpu: cpu + gpu,
    "a scalar on the GPU": lambda cpu, gpu: cpu * gpu.sum(),
    "a scalar that is written": lambda cpu, gpu: cpu.sum().add_(gpu.sum()),
    "a new tensor": lambda cpu, gpu: gpu.T[:1] @ torch.eye(3),
    "a stack of scalars": lambda cpu, gpu: torch.stack([cpu.sum(), gpu.sum()]),
    "a module left behind": lambda cpu, gpu: nn.Linear(3, 3)(gpu),
    "an input left behind": lambda cpu, gpu: nn.Linear(3, 3).cuda()(cpu),
    "a gradient": lambda cpu, gpu: gradient_of(gpu) + cpu,
    "inside vmap": lambda cpu, gpu: torch.vmap(lambda row: row * cpu[0])(gpu),
    "indices on the GPU": lambda cpu, gpu: cpu[gpu.argmax(1)],
    "rows written across": lambda cpu, gpu: gpu.__setitem__(torch.arange(3), cpu),
    "the CPU's generator": lambda cpu, gpu: torch.randn(3, device=gpu.device, generator=stream(0)),
    "the CPU's generator, in place": lambda cpu, gpu: gpu.normal_(generator=stream(0)),
    "the GPU's generator": lambda cpu, gpu: torch.randperm(3, generator=stream(0, device=gpu.device)),
    ".numpy()": lambda cpu, gpu: gpu.numpy(),
    "np.asarray": lambda cpu, gpu: np.asarray(gpu),
    "a product of integers": lambda cpu, gpu: gpu.long() @ gpu.long(),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_pretend_gpu_catches(pretend_gpu, name):
    if "left behind" not in name:
        FAULTS[name](torch.ones(3, 3), torch.ones(3, 3))  # on one device it is no fault
    with pytest.raises((RuntimeError, TypeError), match=r"device|cuda"):
        FAULTS[name](torch.ones(3, 3), torch.ones(3, 3).cuda())


def test_the_pretend_gpu_allows_what_cuda_does(pretend_gpu):
    cpu = torch.ones(3, 3)
    gpu = cpu.to("cuda")
    for result in (gpu * cpu.sum(), gpu[torch.arange(2)], gpu.clone().copy_(cpu), cpu.to(gpu), gpu.new_zeros(2)):
        assert result.is_cuda
    cpu[:2] = 2 * gpu[:2]
    assert (cpu.device.type, cpu.sum().item(), gpu.cpu().numpy().sum()) == ("cpu", 15, 9)


def test_a_fault_planted_in_the_product_is_caught(pretend_gpu, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("multiview.schedule.stream", lambda *key, device="cpu": stream(*key))
    with pytest.raises(RuntimeError, match="generator"):
        cli("train-multiview", *SMALL.split(), "--out", tmp_path)


@pytest.fixture
def run(pretend_gpu, cli, tmp_path, monkeypatch):
    """Runs a command line, which must succeed, and compute on the GPU that it finds by itself."""
    monkeypatch.chdir(tmp_path)
    machines.no_drawing(monkeypatch.setattr)
    monkeypatch.setattr("spectrum_core.devices.fault_of", lambda name: None)  # its trial is no work of the command's

    def run(line, works_here=True):
        before, result = pretend_gpu.operations, cli(*line.split())
        assert result.code == 0, result.err
        assert "cannot be" not in result.err
        assert pretend_gpu.operations > before or not works_here
        return result

    return run


SMALL = "--data digits --train-size 120 --epochs 1"
FEW = "--data few.npz"
TESTED = {"train-vae", "train-multiview", "measure", "compress", "decompress", "encode", "predict"}
TESTED |= {"sweep", "compare", "reproduce", "demo", "merge", "certify", "curve"}


@pytest.fixture(autouse=True)
def few(digits, tmp_path):
    x, y = digits.train.samples[:, 0].numpy(), digits.train.labels.numpy() % 3
    np.savez(tmp_path / "few.npz", x_train=x[:120], y_train=y[:120], x_test=x[120:150], y_test=y[120:150])


def test_no_command_is_left_out():
    assert set(COMMANDS) == TESTED


@pytest.mark.parametrize(
    "options",
    [
        "--model box --decoder conv --latent-dim 4",
        "--model box --gates free --latent-dim 4",
        "--kinds 2 --kind-dim 2 --latent-dim 4 --patterns 2",
        "--model neural --kinds 2 --kind-dim 2 --latent-dim 4 --remainder none --encoder conv --decoder mlp",
    ],
)
def test_a_vae(run, options):
    run(f"train-vae {FEW} --epochs 2 --out run {options}")
    run("measure run")
    run(f"encode run {FEW} --out spectra.npz")


@pytest.mark.parametrize("code", ["entropy", "fixed"])
def test_the_codec(run, vae_path, code):
    run(f"compress {vae_path} {FEW} --code {code} --epsilon 6 --out few.smdl")
    run(f"decompress {vae_path} few.smdl --out few.npy", works_here=False)


def test_a_curve(run, neural_path):
    run(f"curve {neural_path} --epsilons 3 --samples 20 --out curve")


def test_a_vae_of_your_own_resumes(pretend_gpu, tmp_path, ctrl_c):
    networks = {"encoder": nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), "decoder": nn.Linear(2, 64)}
    config = spectrum_vae.VAEConfig(model="box", data=tmp_path / "few.npz", out=tmp_path, epochs=1, resume=True)
    with pytest.raises(KeyboardInterrupt):
        spectrum_vae.train(config, ctrl_c(7), **networks)
    assert spectrum_vae.measure(spectrum_vae.train(config, **networks), **networks).samples == 120


@pytest.mark.parametrize(
    "options",
    [
        "--views L+heavy,R+light --fresh-views --prior-noise 0.01 --pattern-penalty 0.1 --label-noise 0.1",
        "--views L,R --encoder mlp --latent gaussian --regularizer cdvib --until-loss 0.1",
        "--views L,R --encoder mlp --joint-rank 2 --recipe paper",
    ],
)
def test_a_classifier(run, options):
    run(f"train-multiview {FEW} --epochs 1 --latent-dim 3 --out run {options}")
    if "--joint-rank" not in options:  # measuring fits a prior of its own, and is the slow part
        run("measure run --components 2")
    run(f"encode run {FEW} --out spectra.csv")
    run(f"predict run {FEW} --out labels.csv")


def test_features_with_absent_views(run, tmp_path):
    views, labels = np.random.default_rng(0).normal(size=(2, 90, 4)), np.arange(90) % 3
    views[0, ::4] = views[1, 1::4] = np.nan
    np.savez(tmp_path / "absent.npz", x_train_a=views[0], x_train_b=views[1], y_train=labels)
    run("train-multiview --data absent.npz --epochs 1 --latent-dim 3 --view-dropout 0.3 --out run")
    run("measure run --components 2 --report page.html")
    run("predict run --data absent.npz --out labels.csv")


@pytest.fixture
def mapped(few, tmp_path):
    (tmp_path / "mapped").mkdir()
    for key, array in np.load(tmp_path / "few.npz").items():
        np.save(tmp_path / "mapped" / key, array)
    return "--data mapped --memory-limit 0"


def test_a_vae_on_data_that_stays_on_disk(run, mapped):
    run(f"train-vae {mapped} --model neural --kinds 2 --kind-dim 2 --latent-dim 4 --patterns 2 --epochs 1 --out run")
    run("measure run")
    run(f"compress run {mapped} --code fixed --epsilon 6 --out few.smdl")


def test_a_classifier_on_data_that_stays_on_disk(run, mapped):
    run(f"train-multiview {mapped} --views L+heavy,clean --encoder mlp --epochs 1 --latent-dim 3 --out run")
    run("measure run --components 1")
    run(f"encode run {mapped} --out spectra.csv")


def test_encoders_in_bfloat16(run, monkeypatch, tmp_path):
    asked, autocast = [], torch.autocast

    def on_the_cpu(device_type, dtype=None, enabled=True):
        asked.append(enabled)
        return autocast("cpu", dtype, enabled)

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch, "autocast", on_the_cpu)
    run(f"train-multiview {FEW} --views L,R --epochs 1 --latent-dim 3 --out run")
    assert any(asked)
    assert torch.bfloat16 not in {weight.dtype for weight in load_checkpoint(tmp_path / "run").weights.values()}


def test_a_classifier_resumes(pretend_gpu, tmp_path, ctrl_c):
    options = {"data": tmp_path / "few.npz", "encoder": "mlp", "epochs": 3, "resume": True}
    config = multiview.MultiviewConfig(out=tmp_path / "stopped", **options)
    with pytest.raises(KeyboardInterrupt):
        multiview.train(config, ctrl_c(1))
    paths = multiview.train(config), multiview.train(multiview.MultiviewConfig(out=tmp_path, **options))
    torch.testing.assert_close(*(load_checkpoint(path).weights for path in paths), rtol=0, atol=0)


def test_demo_with_its_sweep_and_comparison(on_machines, tmp_path):
    [(code, messages)] = on_machines(["demo", "--quick", "--out", tmp_path], machines.gpu_and_a_shorter_demo)
    assert (code, "cannot be" in messages) == (0, False), messages
    assert {load_checkpoint(path).config["device"] for path in tmp_path.glob("classifiers/*/ckpt.pt")} == {"cuda:0"}


def test_reproduce(on_machines, tmp_path):
    row = "table2:2 --set epochs 1 --set encoder mlp --seeds 0 --latents spectrum --regularizers gpm --beta-factors 1"
    command = ["reproduce", *row.split(), "--data", tmp_path / "few.npz", "--out", tmp_path / "row"]
    [(code, messages)] = on_machines(command, machines.gpus)
    assert code == 0, messages
    assert [load_checkpoint(path).config["device"] for path in tmp_path.glob("row/*/ckpt.pt")] == ["cuda:0"]


def test_a_server_and_a_client_and_their_merge(on_machines, run, tmp_path):
    command = ["train-multiview", *SMALL.split(), "--views", "L", "--parallel", "views", "--out", tmp_path / "run"]
    ranks = [partial(machines.rank, number, tmp_path / "store", 1, "missing") for number in (0, 1)]
    results = on_machines(command, *ranks)
    assert [code for code, _ in results] == [0, 0], results
    run("merge run", works_here=False)


def test_certify(run):
    run(f"train-multiview {FEW} --train-size 60 --epochs 1 --encoder mlp --latent-dim 3 --out classifier")
    run("certify classifier")
    run(f"train-vae --model box {FEW} --train-size 60 --epochs 1 --latent-dim 3 --patterns 1 --out vae")
    run("certify vae")


def test_measuring_gives_the_cpus_latents_in_spite_of_tf32(pretend_gpu, classifier_path, digits):
    model = multiview.load(classifier_path)
    views = multiview.draw_views(digits.train.samples[:100], model.config.view_names)
    on_cpu = model.encode(views)[0]
    model.cuda()
    with torch.no_grad():
        assert (model([view.cuda() for view in views])[0].cpu() - on_cpu).abs().max() > 1e-3  # as in training
    torch.testing.assert_close(model.encode(views)[0].cpu(), on_cpu, rtol=0, atol=2e-5)


def test_a_vae_encodes_without_tf32(pretend_gpu, tmp_path, digits):
    config = spectrum_vae.VAEConfig(
        data=tmp_path / "few.npz", out=tmp_path, model="neural", encoder="conv", kinds=2, epochs=1, remainder="none"
    )
    model = spectrum_vae.load(spectrum_vae.train(config))
    on_cpu = model.encode(digits.test.samples)
    assert model.cuda().encode(digits.test.samples).cpu().equal(on_cpu)
