"""A GPU must give what the CPU gives."""

from dataclasses import replace

import pytest
import torch

import multiview
import spectrum_vae
from mdl_tools.observer import Observer
from multiview.task import ClassifierTask
from spectrum_core.checkpoint import load_checkpoint
from spectrum_vae.families import TASKS

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error::spectrum_core.failures.FallbackWarning"),  # here a fallback is a failure
]
VAES = {
    "box": {"model": "box"},
    "neural": {"model": "neural"},
    "pure": {"model": "neural", "remainder": "none", "encoder": "conv", "decoder": "mlp"},
}


@pytest.mark.parametrize("capture", [False, True])
def test_a_classifiers_step(digits, capture):
    config = multiview.MultiviewConfig(
        data="digits", out="", views="light,heavy", mixed_precision=False, capture=capture
    )
    cpu, gpu = (ClassifierTask(config, digits, torch.device(name)) for name in ("cpu", "cuda"))
    gpu.model.load_state_dict(cpu.model.state_dict())
    gpu.schedule.noise = lambda *key: cpu.schedule.noise(*key).cuda()
    for index in range(5):
        assert gpu.step(0, index).item() == pytest.approx(cpu.step(0, index).item(), rel=1e-2)
    torch.testing.assert_close(gpu.model.regularizer.means.cpu(), cpu.model.regularizer.means, atol=0.05, rtol=0)


def test_a_step_never_waits_for_the_gpu(digits):
    config = multiview.MultiviewConfig(data="digits", out="", views="light,heavy", capture=False)
    task = ClassifierTask(config, digits, torch.device("cuda"))
    task.step(0, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = task.step(0, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_training_and_measuring(tmp_path, classifier_path):
    path = multiview.train(replace(multiview.load(classifier_path).config, out=tmp_path, device="cuda"))
    cpu, gpu = (multiview.measure(path, device=name) for name in ("cpu", "cuda"))
    assert gpu.accuracy.test == pytest.approx(cpu.accuracy.test, abs=0.01)
    assert gpu.accuracy.test > 0.85
    assert gpu.mdl_nats.joint == pytest.approx(cpu.mdl_nats.joint, rel=0.05)


def test_the_patterns_are_the_cpus(classifier_path, digits):
    model = multiview.load(classifier_path)
    views = multiview.draw_views(digits.train.samples, model.config.view_names)
    cpu = model.encode(views)[0]
    torch.testing.assert_close(model.cuda().encode(views)[0].cpu(), cpu, rtol=0, atol=1e-4)  # TF32 would give over 1e-3


@pytest.mark.parametrize("name", VAES)
def test_a_vaes_steps_are_replayed_after_a_classifiers(digits, monkeypatch, name):
    gpu = torch.device("cuda")
    ClassifierTask(multiview.MultiviewConfig(data="digits", out=""), digits, gpu).step(0, 0)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    config = spectrum_vae.VAEConfig(data="digits", out="", epochs=2, **VAES[name])
    captured, eager = (
        TASKS[config.model](replace(config, capture=on), digits.train, gpu, Observer()) for on in (True, False)
    )
    for epoch in range(captured.epochs):
        replays.clear()
        for index in range(8):
            assert captured.step(epoch, index).item() == pytest.approx(eager.step(epoch, index).item(), rel=0.05)
        assert len(replays) >= 8, f"epoch {epoch}"  # a step has two graphs, and its first calls only record them
        for task in (captured, eager):
            task.end_epoch(epoch)


def test_ten_trainings_in_one_process(tmp_path):
    for run in range(10):
        config = spectrum_vae.VAEConfig(model="box", data="digits", out=tmp_path / str(run), epochs=1, epsilon=3 + run)
        assert load_checkpoint(spectrum_vae.train(config)).finished


@pytest.mark.parametrize("name", VAES)
def test_the_vae_and_its_codec(tmp_path, digits, name):
    config = spectrum_vae.VAEConfig(data="digits", out=tmp_path, epochs=8, device="cuda", **VAES[name])
    path = spectrum_vae.train(config)
    cpu, gpu = (spectrum_vae.measure(path, device=name) for name in ("cpu", "cuda"))
    assert cpu.compatible
    assert gpu.patterns.count == cpu.patterns.count
    assert gpu.bits.certified == pytest.approx(cpu.bits.certified)
    coded = spectrum_vae.compress(spectrum_vae.load(path).cuda(), digits.test.samples)
    decoded = spectrum_vae.decompress(spectrum_vae.load(path), coded.data)
    assert (decoded.samples - digits.test.samples).flatten(1).norm(dim=1).max() <= coded.epsilon
