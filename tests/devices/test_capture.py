"""Captured steps, with cheap backends of torch.compile in place of Inductor's CUDA graphs."""

import gc
import weakref

import pytest
import torch
from functorch.compile import nop
from torch._dynamo.backends.common import aot_autograd

import multiview
import spectrum_vae
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Split
from spectrum_core.devices import captured
from spectrum_core.failures import FallbackWarning
from spectrum_vae.neural.training import NeuralTask

pytestmark = [
    pytest.mark.usefixtures("short_epochs"),
    pytest.mark.filterwarnings("error::spectrum_core.failures.FallbackWarning"),
]
CPU = torch.device("cpu")
SAMPLES = 521  # more than any batch
TINY = {"data": "digits", "train_size": SAMPLES, "epochs": 1, "latent_dim": 2, "device": "cpu", "overwrite": True}


class Replays:
    """A backend that notes what CUDA graphs would mind: each graph's inputs, and the marks and calls in their order."""

    def __init__(self):
        self.graphs, self.shapes, self.events = 0, set(), []

    def __call__(self, graph, inputs):
        self.graphs += 1
        self.shapes |= {tuple(tensor.shape) for tensor in inputs}

        def replay(*tensors):
            has_old_gradients = any(tensor.is_leaf and tensor.grad is not None for tensor in tensors)
            self.events.append("old gradients" if has_old_gradients else "replay")
            return graph(*tensors)

        return replay


@pytest.fixture
def replays(capture_with, monkeypatch):
    backend = Replays()
    capture_with(backend)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: backend.events.append("mark"))
    return backend


def train_box(out, **options):
    return spectrum_vae.train(
        spectrum_vae.VAEConfig(out=out, **TINY | {"model": "box", "patterns": 1, "validation": 0} | options)
    )


def train_classifier(out, **options):
    return multiview.train(multiview.MultiviewConfig(out=out, **TINY | {"encoder": "mlp", "batch_size": 300} | options))


def test_each_vae_has_graphs_of_its_own(replays, tmp_path):
    with torch._dynamo.config.patch(recompile_limit=2):  # which the first run's own graphs use up
        for epsilon in (5, 6):  # each ε is another graph
            train_box(tmp_path, epsilon=epsilon)
    assert replays.graphs >= 4
    assert replays.events == ["mark", "replay"] * 4
    assert not any(SAMPLES in shape for shape in replays.shapes)


def test_each_classifier_has_graphs_of_its_own(replays, tmp_path):
    with torch._dynamo.config.patch(recompile_limit=1):  # so the second run is as the ninth
        for beta in (0.1, 0.2):
            train_classifier(tmp_path, beta=beta, validation=0)
    assert replays.graphs == 4
    assert replays.events == ["mark", "replay", "replay"] * 4  # the loss, and the prior's move
    assert not any(SAMPLES in shape for shape in replays.shapes)


def test_a_neural_vaes_steps_have_fixed_shapes_and_are_the_eager_ones(replays, digits):
    """The number of hardest samples changes with each epoch, as it does where a kind is small."""
    options = {"values": "network", "remainder": "none", "kinds": 2, "kind_dim": 2, "epsilon": 7.0, "epochs": 4}
    split, kinds = Split((digits.train.samples[:SAMPLES],), None), (torch.arange(SAMPLES) % 5 == 0).long()

    def trained(capture):
        config = spectrum_vae.VAEConfig(out="", capture=capture, **TINY | options | {"latent_dim": 4})
        task, losses = NeuralTask(config, split, CPU, Observer(), kinds=kinds), []
        for epoch in range(task.epochs):
            losses += [task.step(epoch, index).item() for index in range(task.steps_per_epoch)]
            if epoch + 1 < task.epochs:
                task.end_epoch(epoch)
                task.fit.hardest = task.fit.hardest[:, : 4 * epoch]
        return losses

    losses = trained(capture=True)
    assert replays.graphs == 4  # the neighbours, the values, and the boxes before and after their levels are fixed
    assert replays.events == ["mark", "replay"] * len(losses)
    assert not any(SAMPLES in shape for shape in replays.shapes)
    assert losses == pytest.approx(trained(capture=False), rel=1e-4)


def no_compiler(graph, inputs):
    raise RuntimeError("Failed to find C compiler.\nPlease specify via CC")


@pytest.mark.parametrize(
    ("train", "backend"),
    [(train_classifier, no_compiler), (train_box, aot_autograd(fw_compiler=nop, bw_compiler=no_compiler))],
    ids=["at once", "on the gradient"],
)
def test_a_failing_compiler_gives_eager_steps_and_a_note(capture_with, tmp_path, train, backend):
    eager = load_checkpoint(train(tmp_path)).weights
    capture_with(backend)
    with pytest.warns(FallbackWarning, match=r"\(Failed to find C compiler\.\), so it runs uncompiled"):
        fallen_back = load_checkpoint(train(tmp_path)).weights
    torch.testing.assert_close(fallen_back, eager, rtol=0, atol=0)


def test_a_steps_own_fault_is_not_blamed_on_the_compiler(replays):
    with pytest.raises(RuntimeError, match=r"^The size of tensor a"):
        captured(lambda x: x + x[1:], CPU, True)(torch.ones(3))


def test_a_finished_steps_graphs_are_freed(capture_with):
    graphs = []

    def backend(graph, inputs):
        def replay(*tensors):
            return graph(*tensors)

        graphs.append(weakref.ref(replay))
        return replay

    capture_with(backend)
    assert captured(lambda x: 2 * x, CPU, True)(torch.ones(())) == 2
    gc.collect()
    assert [graph() for graph in graphs] == [None]
