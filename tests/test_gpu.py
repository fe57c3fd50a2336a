"""A GPU must give what the CPU gives."""

from dataclasses import replace

import pytest
import torch

import multiview
import spectrum_vae
from multiview.task import ClassifierTask

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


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


def test_the_vae_and_its_codec(tmp_path, digits):
    path = spectrum_vae.train(spectrum_vae.VAEConfig(data="digits", out=tmp_path, epochs=8, device="cuda"))
    cpu, gpu = (spectrum_vae.measure(path, device=name) for name in ("cpu", "cuda"))
    assert cpu.compatible
    assert gpu.bits.certified == pytest.approx(cpu.bits.certified)
    coded = spectrum_vae.compress(spectrum_vae.load(path).cuda(), digits.test.samples)
    decoded = spectrum_vae.decompress(spectrum_vae.load(path), coded.data)
    assert (decoded.samples - digits.test.samples).flatten(1).norm(dim=1).max() <= coded.epsilon
