"""The captured steps as Inductor compiles them for the CPU, against the eager ones. Run it with `make inductor`.

It also prints what a step costs either way, and asserts nothing of that.
"""

import statistics
import time

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mdl_tools.observer import Observer
from multiview import MultiviewConfig
from multiview.task import ClassifierTask
from spectrum_vae import VAEConfig
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural.training import NeuralTask

pytestmark = [pytest.mark.inductor, pytest.mark.filterwarnings("error::spectrum_core.failures.FallbackWarning")]
CPU = torch.device("cpu")
COMPARED, TIMED = 5, 40  # steps


def classifier(digits, capture):
    config = MultiviewConfig(data="digits", out="", views="L,R", latent_dim=8, capture=capture)
    return ClassifierTask(config, digits, CPU), 0


def box(digits, capture):
    return VAETask(VAEConfig(model="box", data="digits", out="", capture=capture), digits.train, CPU, Observer()), 0


def neural(digits, capture):
    """At the start of the search, where the loss has all its terms."""
    config = VAEConfig(data="digits", out="", values="network", remainder="none", kinds=4, epsilon=4.0, capture=capture)
    task = NeuralTask(config, digits.train, CPU, Observer(), kinds=digits.train.labels % 4)
    epoch = [phase.name for phase, _ in task.schedule].index("search")
    task.fit.start(task.given_kinds)
    task.end_epoch(epoch - 1)
    return task, epoch


def step_of(task, epoch, index):
    """A step's loss, the weights that it trains, and their gradients."""
    gradients = {}

    def note(optimizer, *_):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        gradients.update({weight: weight.grad.clone() for weight in weights if weight.grad is not None})

    with register_optimizer_step_pre_hook(note):
        return task.step(epoch, index).item(), list(gradients), list(gradients.values())


@pytest.mark.parametrize("make", [classifier, box, neural])
def test_compiled_steps_are_the_eager_ones(capture_with, digits, make):
    """Each step starts from equal weights, since Adam turns the rounding of a gradient near 0 into a whole step."""
    capture_with("inductor")
    (compiled, epoch), (eager, _) = make(digits, True), make(digits, False)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for index in range(COMPARED):
        loss, weights, gradients = step_of(compiled, epoch, index)
        eager_loss, eager_weights, eager_gradients = step_of(eager, epoch, index)
        assert loss == pytest.approx(eager_loss, rel=1e-4)
        rounding = 1e-6 * max(gradient.norm() for gradient in eager_gradients)
        for found, expected in zip(gradients, eager_gradients, strict=True):
            assert (found - expected).norm() <= 1e-3 * expected.norm() + rounding
        for weight, eager_weight in zip(weights, eager_weights, strict=True):
            weight.data.copy_(eager_weight)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs

    seconds = {compiled: [], eager: []}
    for index in range(TIMED):
        for task, taken in seconds.items():
            start = time.process_time()
            task.step(epoch, index % COMPARED)
            taken.append(time.process_time() - start)
    fast, plain = (1000 * statistics.median(taken) for taken in seconds.values())
    print(f"\n{make.__name__}: a step takes {fast:.2f} ms compiled, and {plain:.2f} ms eager")
