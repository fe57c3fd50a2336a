"""Decoders that hide something from a tracer, and ordinary ones that must not trip it.

A certificate here is made without the search, and judged by decoding pairs of spectra directly.
"""

import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mdl_tools import InputError, MaxMin, complexity, count_patterns, description_length, register_rule

BOX, TOLERANCE = {"threshold": 1.0, "bound": 3.0}, 0.1
pytestmark = pytest.mark.filterwarnings("ignore")


class Decoder(nn.Module):
    """`body(self, z)` is the forward pass."""

    def __init__(self, body):
        super().__init__()
        self.body, self.a, self.b, self.previous, self.calls = body, nn.Linear(3, 16), nn.Linear(16, 16), None, 0
        self.register_buffer("level", torch.ones(16))

    def forward(self, z):
        return self.body(self, z)


def describe(decoder, dim=3):
    patterns = count_patterns(torch.ones(1, dim, dtype=torch.bool))
    return description_length(decoder, patterns, tolerance=TOLERANCE, search=False, **BOX)


def measure(decoder, dim=3):
    return complexity(decoder, range(dim), latent_dim=dim, tolerance=TOLERANCE, **BOX)


@torch.no_grad()
def largest_move(decoder, grid):
    """Over random corners of the cells, in the module's own precision."""
    z = 1 + 2 * torch.rand(2000, len(grid.dims))
    moved = (z + torch.tensor(grid.half_widths) * torch.randn_like(z).sign()).clamp(1, 3)
    return float((decoder(z.clone()) - decoder(moved)).flatten(1).norm(dim=1).max())


def under(mode, body):
    return lambda m, z: mode()(body)(m, z)


def scripted(source):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.CompilationUnit(f"def f(h):\n    return {source}\n").f


def written_into_zeros(m, z):
    out = torch.zeros(len(z), 20)
    out[:, :16].add_(m.a(z))
    return out


def written_into_empty(m, z):
    out = torch.empty(len(z), 20)
    out[:, 3:19], out[:, 19], out[:, :3] = m.a(z), 1.0, z
    return out


def changed_through_a_view(m, z):
    h = m.a(z)
    h.view(-1, 4, 4)[:, 1].mul_(20)
    return h


def changed_through_data(m, z):
    h = m.a(z)
    h.data.mul_(20)
    return h


def constant_changed_after_use(m, z):
    factor = torch.full((16,), 20.0)
    h = m.a(z) * factor
    factor.zero_()
    return h + factor


def skip_after_relu(m, z):
    h = m.a(z).relu()
    h += m.b(h.clone())
    return h


def experts(m, z):
    chosen, out = z[:, 0] > 0, torch.zeros(len(z), 16)
    out[chosen], out[~chosen] = m.a(z[chosen]), m.a(z[~chosen]).sin()
    if not chosen.any():
        out = out.cos()
    return out


def reads_the_pattern(m, z):
    spiking = z > 0
    rows = (spiking.sum(1, keepdim=True) - torch.arange(4)).abs().argmin(1)
    return m.a(z * spiking.to(z.dtype)) * m.b.weight[rows] + z.bool().float() @ m.b.weight[:3]


def masks_its_weights(m, z):
    m.a.weight.data *= torch.tensor([1.0, 0.0, 1.0])
    return m.a(z)


def remembers_for_a_log(m, z):
    m.previous = m.a(z)
    return m.previous


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 0 * gradient


GLOBAL_LAYER, FLOAT32 = nn.Linear(16, 16), torch.linspace(-1, 1, 256).view(16, 16)

CERTIFIED = {
    "vmap under no_grad": under(torch.no_grad, lambda m, z: torch.vmap(torch.tanh)(m.a(z))),
    "a write into zeros under no_grad": under(torch.no_grad, written_into_zeros),
    "Variable": lambda m, z: m.a(torch.autograd.Variable(z)),
    "+= after a ReLU": skip_after_relu,
    "z.float()": lambda m, z: m.a(z.float()),
    "a float32 constant": lambda m, z: m.a(z) @ FLOAT32 @ torch.eye(16),
    "inference_mode": under(torch.inference_mode, lambda m, z: m.b(m.a(z).relu()).flatten(1)),
    "checkpoint": lambda m, z: checkpoint(m.b, m.a(z).tanh(), use_reentrant=True),
    "checkpoint, not reentrant": lambda m, z: checkpoint(m.b, m.a(z).tanh(), use_reentrant=False),
    "unsqueeze_": lambda m, z: m.a(z.unsqueeze_(1)).tanh().transpose_(1, 2),
    "a write into empty": written_into_empty,
    "a write through a view": changed_through_a_view,
    "a write through data": changed_through_data,
    "a write into z": lambda m, z: m.a(z.sub_(2).mul_(3)),
    "a constant that changes after its use": constant_changed_after_use,
    "detach": lambda m, z: m.a(z).detach() * 20 + m.a(z),
    "alpha": lambda m, z: torch.add(m.a(z), m.a(z), alpha=20),
    "a custom Function": lambda m, z: Doubling.apply(m.a(z)),
    "a global layer": lambda m, z: GLOBAL_LAYER(m.a(z)),
    "a loop over the batch": lambda m, z: torch.stack([m.a(row) for row in z]),
    "experts": experts,
    "reading the pattern": reads_the_pattern,
    "a threshold on the left": lambda m, z: m.a(z * (m.level[:3] / 2 < z)),
    "a check for NaN": lambda m, z: m.a(z) if z.isfinite().all() and not z.isnan().any() else None,
    "z >= a": lambda m, z: m.a(z * (z >= 1)),
    "masked weights": masks_its_weights,
    "a tensor kept for a log": remembers_for_a_log,
    "MaxMin on three channels": lambda m, z: MaxMin()(z),
}


@pytest.mark.parametrize("name", CERTIFIED)
def test_ordinary_decoders_get_a_sound_certificate(name):
    decoder = Decoder(CERTIFIED[name])
    found = describe(decoder)
    assert found.refusal is None
    assert TOLERANCE / 3 < largest_move(decoder, found.grid(0)) <= TOLERANCE * 1.001  # float32 rounds


@pytest.mark.parametrize(
    "name", ["+= after a ReLU", "z.float()", "inference_mode", "checkpoint", "Variable", "unsqueeze_"]
)
def test_the_search_works_where_autograd_may_not(name):
    decoder = Decoder(CERTIFIED[name])
    found = measure(decoder)
    assert 1 <= found.slack <= 1.02 * TOLERANCE / largest_move(decoder, found.certified)
    assert 0 < found.lower_bits <= found.estimated_bits <= found.certified.bits


def swallows_the_refusal(m, z):
    try:
        return torch.sin(5 * m.a(z))
    except Exception:
        return m.a(z)


def need_lanczos():
    if "lanczos" not in functional.interpolate.__doc__:
        pytest.skip("this version of torch has no Lanczos interpolation")


def lanczos(m, z):
    need_lanczos()
    image = functional.interpolate(m.a(z).view(-1, 1, 4, 4), scale_factor=2, mode="lanczos", antialias=True)
    return image.flatten(1)


def uses_the_last_call(m, z):
    h, before = m.a(z), m.previous
    m.previous = h.detach()
    return h if before is None else h + 0 * before[:1]


def keeps_a_running_value(m, z):
    m.level.copy_(m.a(z)[0])
    return m.a(z) * m.level


def drifts(m, z):
    return m.a(z) * m.level.mul_(1 + 1e-12)


def counts_calls(m, z):
    m.calls += 1
    return m.a(z) * (1 if m.calls < 10**6 else 100)


def near_one_corner(z):
    """Not 0 only in a small part of the box, which no probe meets."""
    return 1000 * (z[:, :1] - z[:, 1:2] + z[:, 2:] - 4.9).relu()


GENERATOR = np.random.default_rng(0)

REFUSED = {
    "a script under no_grad": (under(torch.no_grad, lambda m, z: scripted("h.tanh()")(m.a(z))), "cannot be traced"),
    "a scripted step": (lambda m, z: scripted("(h > 0).to(h.dtype)")(m.a(z)), "cannot be traced"),
    "the mean over the batch": (lambda m, z: m.a(z) - m.a(z).mean(0), "mixes the samples"),
    "the mean over everything": (lambda m, z: m.a(z) - m.a(z).mean(), "mixes the samples"),
    "a complex constant": (lambda m, z: (m.a(z) * torch.tensor(5j)).abs(), "complex"),
    "a swallowed refusal": (swallows_the_refusal, "sin"),
    "noise that is 0 at the centre": (lambda m, z: m.a((z - 2) * (1 + torch.randn_like(z))), "random"),
    "lanczos": (lanczos, "lanczos"),
    "numpy": (lambda m, z: m.a(torch.from_numpy(np.tanh(z.numpy()))), "numpy"),
    "rare mixing": (lambda m, z: m.a(z) + near_one_corner(z).roll(1, 0), "mixes the samples"),
    "another sample's output": (lambda m, z: m.a(z).flip(0), "mixes the samples"),
    "the batch's size": (lambda m, z: m.a(z) * len(z), "depends on the batch"),
    "the batch's size, rarely": (lambda m, z: m.a(z) + near_one_corner(z) * len(z), "depends on the batch"),
    "another path for large batches": (lambda m, z: m.a(z) * (1 + (len(z) > 100)), "depends on the batch"),
    "the batch's patterns": (lambda m, z: m.a(z / (z > 0).to(z.dtype).mean(0)), "other spectra's patterns"),
    "a tensor of tensors": (lambda m, z: m.a(z) + torch.tensor([near_one_corner(z)[0, 0]]), "out of torch"),
    "tolist": (lambda m, z: m.a(z) * (100 if z.tolist()[0][0] == 2.5 else 1), "tolist"),
    "item": (lambda m, z: m.a(z) + near_one_corner(z)[0].item(), "Python number"),
    "apply_": (lambda m, z: m.a(z).detach().apply_(lambda v: v if v < 50 else 0.0), "apply"),
    "a step": (lambda m, z: m.a(z) + (near_one_corner(z) > 0), "gt"),
    "half precision": (lambda m, z: m.a(z).half().to(z.dtype), "float16"),
    "whole numbers": (lambda m, z: (10 * m.a(z)).long(), "int64"),
    "the bytes as numbers": (lambda m, z: m.a(z) + z.view(torch.int64)[:, :1] % 2, "bytes"),
    "a cast that rounds much": (lambda m, z: (m.a(z) + 1e6).float() - 1e6, "float32"),
    "rare noise from Python": (lambda m, z: m.a(z) * (100 if random.random() < 1e-9 else 1), "random"),
    "rare noise from NumPy": (lambda m, z: m.a(z) * (100 if np.random.rand() < 1e-9 else 1), "random"),
    "noise from a generator": (lambda m, z: m.a(z) * (1 + GENERATOR.random() / 1e4), "random"),
    "dropout that stays on": (lambda m, z: functional.dropout(m.a(z), 1e-9), "random"),
    "the last call's tensor": (uses_the_last_call, "state"),
    "a running value": (keeps_a_running_value, "state"),
    "a drifting buffer": (drifts, "state"),
    "a counter": (counts_calls, "calls"),
    "a jump in softplus": (lambda m, z: functional.softplus(z, threshold=2.9999), "jumps"),
    "a pole": (lambda m, z: 1 / (z - 2.3), "may reach 0"),
    "softmax": (lambda m, z: m.a(z).softmax(1), "softmax"),
    "a gain that varies": (
        lambda m, z: torch.stack([functional.layer_norm(m.level, (16,), h) for h in m.a(z)]),
        "constant",
    ),
    "attention": (lambda m, z: z[:, :, None] @ z[:, None], "both of its matrices"),
    "NaN": (lambda m, z: (z - 2.5).sqrt(), "not finite"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause(name):
    body, cause = REFUSED[name]
    found = describe(Decoder(body))
    assert found.grid is found.bits.certified is found.code_lengths is None
    assert cause in found.refusal


@pytest.mark.parametrize("name", ["numpy", "a complex constant", "half precision", "the mean over the batch", "NaN"])
def test_a_refusal_comes_with_the_estimate(name):
    found = measure(Decoder(REFUSED[name][0]))
    assert (found.certified, found.slack) == (None, None)
    assert found.estimated_bits > 3
    assert found.estimated_bits >= found.lower_bits


def test_lanczos_overshoots_its_inputs():
    need_lanczos()

    def body(m, z):
        image = functional.interpolate(z.view(-1, 1, 4, 4), scale_factor=4, mode="lanczos", antialias=True)
        return (image - 3.01).relu()

    assert body(None, 1 + 2.0 * torch.eye(16)[5:6] + 2.0 * torch.eye(16)[6:7]).max() > 0
    assert "lanczos" in describe(Decoder(body), dim=16).refusal


def test_maxmin_on_three_channels_is_not_under_its_lower_bound():
    stretch = nn.Linear(1, 3)
    stretch.weight.data, stretch.bias.data = torch.tensor([[0.0], [0.0], [1.0]]), torch.zeros(3)
    decoder = nn.Sequential(stretch, MaxMin())  # the third channel comes out twice
    assert largest_move(decoder, describe(decoder, dim=1).grid(0)) <= TOLERANCE
    found = measure(decoder, dim=1)
    assert found.lower_bits <= found.certified.bits


@pytest.mark.parametrize(
    ("wrap", "advice"),
    [
        (lambda h: (h, h), "[0]"),
        (lambda h: [h], "[0]"),
        (lambda h: {"reconstruction": h}, "['reconstruction']"),
        (lambda h: torch.distributions.Normal(h, 1.0), ".mean"),
    ],
)
@pytest.mark.parametrize("run", [describe, measure])
def test_a_decoder_must_return_one_tensor(run, wrap, advice):
    with pytest.raises(InputError, match="one tensor") as caught:
        run(Decoder(lambda m, z: wrap(m.a(z))))
    assert f"self.decoder(z){advice}" in str(caught.value)


@pytest.mark.parametrize("run", [describe, measure])
def test_a_decoder_of_another_width_is_a_mistake_in_the_input(run):
    with pytest.raises(InputError, match=r"fails on float64 spectra of shape \[3, 3\]"):
        run(nn.Linear(4, 2))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_mode_changes_nothing(mode):
    def build():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 4))

    with mode():
        found = measure(build())
    assert found == measure(build())


def test_scripted_and_compiled_modules():
    layer = nn.Linear(3, 3)
    assert "TorchScript" in describe(torch.jit.script(layer)).refusal
    assert describe(torch.compile(layer, backend="eager")).bits == describe(layer).bits


def test_a_registered_rule_is_trusted_until_the_search_refutes_it():
    class Sine(nn.Module):
        def forward(self, x):
            return x.mul_(3).sin_()

    assert "Sine" in describe(Sine()).refusal
    register_rule(Sine, lambda module, shape: 3.0)
    assert 0.9 * TOLERANCE < largest_move(Sine(), describe(Sine()).grid(0)) <= TOLERANCE
    register_rule(Sine, lambda module, shape: 2.0)
    whole = description_length(Sine(), count_patterns(torch.ones(1, 3)), tolerance=TOLERANCE, **BOX)
    assert whole.grid is whole.bits.certified is measure(Sine()).certified is None
    assert "refuted" in whole.refusal


def test_a_registered_layer_may_not_read_other_tensors():
    class Gate(nn.Module):
        def forward(self, x):
            return x + self.extra

    def body(m, z):
        m.gate.extra = near_one_corner(z)
        return m.gate(z)

    register_rule(Gate, lambda module, shape: 1.0)
    decoder = Decoder(body)
    decoder.gate = Gate()
    assert "no other varying tensor" in describe(decoder).refusal
