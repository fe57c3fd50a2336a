"""A certificate must survive a search, and each known trap must be one that a naive rule falls into."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from mdl_tools import MaxMin, complexity
from mdl_tools.certificates import enclose, norms
from mdl_tools.certificates.curves import Curve
from mdl_tools.certificates.proofs import prove
from mdl_tools.certificates.rules import TURNS
from mdl_tools.certificates.rules.normalization import least_norms
from mdl_tools.robustness import Box, search

BOX = {"threshold": 1.0, "bound": 3.0}


class Forward(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def measure(decoder, dim=3, tolerance=0.05):
    return complexity(decoder, range(dim), latent_dim=dim, tolerance=tolerance, **BOX)


def batch_norm():
    layer = nn.BatchNorm2d(4)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        tensor.data.normal_()
    layer.running_var.uniform_(0.1, 2)
    return layer


def skip(x, conv):
    kept = x
    x = functional.relu(conv(x), inplace=True)
    x += kept
    return x / 2 - 1


def sort_by_hand(x):
    first, second = x.chunk(2, 1)
    return torch.cat([torch.maximum(first, second), torch.min(first, second)], dim=1)


# Each keeps four channels.
LAYERS = [
    *(
        lambda m=mode: nn.Conv2d(4, 4, 3, padding=1, padding_mode=m)
        for mode in ("zeros", "reflect", "replicate", "circular")
    ),
    lambda: nn.Conv2d(4, 4, 3, stride=(2, 1), padding=(4, 2), dilation=2, groups=2),
    lambda: nn.Conv2d(4, 4, 3, padding="same"),
    lambda: nn.ConvTranspose2d(4, 4, 4, stride=2, padding=1),
    lambda: nn.ConvTranspose2d(4, 4, 3, stride=2, output_padding=1, groups=2),
    lambda: nn.Upsample(scale_factor=2),
    lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"),
    lambda: nn.UpsamplingBilinear2d(size=(5, 7)),
    lambda: nn.Sequential(nn.Conv2d(4, 16, 1), nn.PixelShuffle(2)),
    lambda: Forward(skip, nn.Conv2d(4, 4, 3, padding=1)),
    lambda: Forward(lambda x: x.permute(0, 1, 3, 2).reshape(x.size(0), 4, *x.shape[2:])),
    lambda: Forward(sort_by_hand),
    lambda: nn.LeakyReLU(-1.5),
    lambda: nn.ELU(2.0),
    lambda: nn.GELU("tanh"),
    batch_norm,
    lambda: nn.PReLU(4, init=-0.7),
    lambda: nn.Softplus(beta=3),
    lambda: nn.GroupNorm(2, 4),
    lambda: nn.InstanceNorm2d(4, affine=True),
    lambda: Forward(lambda x: functional.layer_norm(x, x.shape[2:])),
    lambda: Forward(lambda x: functional.rms_norm(x, x.shape[1:], eps=1e-6)),
    lambda: Forward(lambda x: x * x.sigmoid()),
    lambda: Forward(lambda x: x * x.mean(1, keepdim=True)),
    *(nn.Mish, nn.SELU, nn.Hardswish),
    *(nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, MaxMin, nn.Dropout, nn.Hardtanh),
]


def check_enclosure(decoder):
    """Each form bounds the Jacobian, and the interval the values, at random points of the box."""
    box = Box.of(decoder, range(3), 3, **BOX)
    found, points = enclose(box), 1 + 2 * torch.rand(40, 3, dtype=torch.float64)
    outputs = box.decoder(points)
    assert ((found.low - 1e-9 <= outputs) & (outputs <= found.high + 1e-9)).all()
    steps = 1e-6 * torch.eye(3, dtype=torch.float64)
    jacobians = torch.stack([(box.decoder(points + s) - outputs).flatten(1) / 1e-6 for s in steps], 1)
    for gram in prove(box, effort=1e8).grams:
        assert torch.linalg.eigvalsh(gram - jacobians @ jacobians.mT).min() >= -1e-4 * gram.max()


def stack(*makers):
    return nn.Sequential(nn.Linear(3, 36), nn.Unflatten(1, (4, 3, 3)), *(make() for make in makers))


@pytest.mark.parametrize("layer", range(len(LAYERS)))
def test_each_layer_before_and_after_a_nonlinearity(layer):
    check_enclosure(stack(LAYERS[layer]))
    check_enclosure(stack(nn.Tanh, LAYERS[layer]))


@settings(max_examples=40)
@given(st.lists(st.sampled_from(LAYERS), min_size=2, max_size=5), st.integers(0, 9999))
def test_search_never_breaks_a_random_decoder(makers, seed):
    torch.manual_seed(seed)
    decoder = stack(*makers)
    check_enclosure(decoder)
    box = Box.of(decoder, range(3), 3, **BOX)
    grid = prove(box, effort=1e8).grid(0.05)
    assert search(box, torch.tensor(grid.half_widths, dtype=torch.float64), starts=8, steps=6).worst <= 0.05


@given(
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(1, 2),
    st.integers(0, 3),
    st.integers(1, 4),
    st.booleans(),
)
def test_fourier_bound_against_a_dense_svd(stride, dilation, groups, padding, kernel, transposed):
    torch.manual_seed(0)
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": padding, "bias": False}
    layer = (nn.ConvTranspose2d if transposed else nn.Conv2d)(4, 2, kernel, **options)
    size = [n * (stride if transposed else 1) for n in (7, 8)]
    bound = norms.convolution_norm(layer.weight.detach().double(), size, [stride] * 2, [dilation] * 2, groups)
    assert true_norm(layer, (4, 7, 8)) <= bound * (1 + 1e-5)


def test_fourier_bound_is_tight_on_a_larger_image():
    layer = nn.ConvTranspose2d(3, 2, 4, stride=2, padding=1, bias=False)
    assert 1 <= certified_norm(layer, (3, 16, 16)) / true_norm(layer, (3, 16, 16)) < 1.03


def certified_norm(layer, shape):
    """The gain that the certificate charges for a layer, behind one that hides the linear part."""
    size = torch.Size(shape).numel()
    front = nn.Sequential(nn.Linear(1, 2 * size), MaxMin(), nn.Linear(2 * size, size), nn.Unflatten(1, shape))
    before, after = (enclose(Box.of(d, [0], 1, **BOX)).gram() for d in (front, nn.Sequential(front, layer)))
    return float((after / before).sqrt())


def true_norm(layer, shape):
    size = torch.Size(shape).numel()
    matrix = layer(torch.eye(size).view(-1, *shape)) - layer(torch.zeros(1, *shape))
    return float(torch.linalg.svdvals(matrix.flatten(1).detach())[0])


def averaging(size, **options):
    layer = nn.Conv2d(1, 1, size, padding=size // 2, bias=False, **options)
    layer.weight.data.fill_(1 / size**2)
    return layer


def test_trap_power_iteration():
    layer = nn.Linear(50, 50, bias=False)
    layer.weight.data = torch.diag(torch.linspace(0.9, 1, 50))
    vector = functional.normalize(torch.diag(layer.weight.data) ** 20, dim=0)
    assert (layer.weight @ vector).norm() < 0.995
    assert certified_norm(layer, (50,)) >= 1 - 1e-9


def test_trap_reshaped_kernel():
    layer, shape = averaging(3), (1, 24, 24)
    assert layer.weight.norm() < true_norm(layer, shape) <= certified_norm(layer, shape)


def test_trap_small_fourier_grid():
    weight = torch.tensor([[[[1.0, 0.0, -1.0]]]], dtype=torch.float64)
    wrapped = torch.fft.fft(weight.view(3)[:2] + torch.tensor([-1.0, 0.0])).abs().max()
    truth = true_norm(lambda x: functional.conv2d(x, weight.float(), padding=(0, 2)), (1, 1, 2))
    assert wrapped < truth <= norms.convolution_norm(weight, (1, 2), (1, 1), (1, 1), 1)


@pytest.mark.parametrize(("mode", "size", "gain"), [("reflect", 3, 2), ("replicate", 3, 2), ("replicate", 7, 4)])
def test_trap_padding(mode, size, gain):
    layer, shape = averaging(size, padding_mode=mode), (1, 23, 23)
    layer.weight.data.zero_()[0, 0, 0, 0] = 1  # a shift, whose circular norm is 1
    assert true_norm(layer, shape) == pytest.approx(gain, rel=1e-5)
    assert certified_norm(layer, shape) >= gain - 1e-9


def test_trap_gains_above_one():
    assert certified_norm(nn.Upsample(scale_factor=2), (1, 3, 3)) == pytest.approx(2)
    for activation, slope in ((nn.GELU(), 1.128), (nn.SiLU(), 1.099)):
        found = measure(activation, dim=1, tolerance=1e-3)
        assert found.certified.levels[0] > 1000 * slope
        assert 1 <= found.slack < 1.01


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu", nn.GELU()),
        ("gelu", nn.GELU("tanh")),
        ("silu", nn.SiLU()),
        ("mish", nn.Mish()),
        ("hardswish", nn.Hardswish()),
    ],
)
def test_turning_points(name, function):
    x = torch.linspace(-6, 6, 600_001, dtype=torch.float64)
    x = torch.cat([x, torch.tensor(TURNS[name], dtype=torch.float64)]).requires_grad_()
    y = function(x)
    (slopes,) = torch.autograd.grad(y.sum(), x)
    for values in (-y, slopes, -slopes):
        assert values[-len(TURNS[name]) :].max() >= values.max() - 1e-13


@pytest.mark.parametrize("name", [name for name in TURNS if name != "prelu_kernel"])
def test_lines_bound_each_activation(name):
    function = getattr(torch.ops.aten, name)
    low = 4 * torch.randn(200, dtype=torch.float64)
    high = low + 8 * torch.rand_like(low) ** 3 * (torch.arange(200) > 0)
    x = torch.lerp(low, high, torch.linspace(0, 1, 301, dtype=torch.float64)[:, None])
    under, over = (line.slope * x + line.offset for line in Curve(function, TURNS[name]).lines(low, high))
    rounding = 1e-9 * (1 + function(x).abs())
    assert ((under <= function(x) + rounding) & (function(x) <= over + rounding)).all()


def test_trap_training_mode_and_the_module_is_left_alone():
    decoder = stack(batch_norm, nn.Dropout, nn.ReLU).train()
    before = copy.deepcopy(decoder.state_dict())
    assert measure(decoder).certified == measure(copy.deepcopy(decoder).eval()).certified
    assert all(module.training and "forward" not in vars(module) for module in decoder.modules())
    assert all(p.requires_grad and p.grad is None and p.dtype == torch.float32 for p in decoder.parameters())
    torch.testing.assert_close(decoder.state_dict(), before, rtol=0, atol=0)
    assert "BatchNorm2d" in measure(stack(lambda: nn.BatchNorm2d(4, track_running_stats=False))).refusal


def test_trap_half_precision_and_rounding():
    layer = nn.Linear(1, 1).bfloat16()
    layer.weight.data.fill_(1)
    with torch.autocast("cpu", torch.bfloat16):
        found = measure(layer, dim=1, tolerance=1 / 1001)
    assert found.certified.levels == (1002,)  # 1,001 cells meet the tolerance exactly, which is not enough


def test_a_relu_that_cannot_change_sign_is_linear():
    first, second = nn.Linear(3, 6), nn.Linear(6, 4)
    first.bias.data.fill_(10)
    assert measure(nn.Sequential(first, nn.ReLU(), second)).certified == measure(nn.Sequential(first, second)).certified


def test_hooks_parametrizations_and_reading_the_pattern():
    hooked = nn.Linear(3, 3)
    hooked.register_forward_hook(lambda module, inputs, output: 50 * output)
    centred = Forward(lambda z, layer: layer(torch.where(z > 0, z - 2, 0)), nn.Linear(3, 3))
    for decoder in (
        hooked,
        nn.utils.spectral_norm(nn.Linear(3, 3)),
        nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)),
        centred,
    ):
        assert 1 <= measure(decoder).slack < 1.2


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 4, 3, stride=2, dilation=2, groups=2)),
        lambda: nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 2, 4, stride=3, padding=1)),
        lambda: nn.Sequential(nn.Unflatten(2, (3, 4)), nn.Conv3d(4, 2, 2)),
    ],
)
def test_other_convolutions_against_a_dense_svd(layer):
    layer, shape = layer(), (4, 12, 12)
    assert (
        1 - 1e-6 <= certified_norm(layer, shape) / true_norm(layer, shape) < (3 if layer[1].weight.ndim > 3 else 1.01)
    )


def test_a_linear_einsum_is_as_tight_as_its_matrix():
    table = torch.randn(3, 4, 5, dtype=torch.float64)
    by_einsum = measure(Forward(lambda z: torch.einsum("nd,dij->nji", z, table)))
    assert by_einsum.certified == measure(Forward(lambda z: z @ table.flatten(1))).certified


def test_the_least_variance_against_a_fine_grid():
    layer = nn.Linear(2, 12).double().requires_grad_(False)
    found = least_norms(enclose(Box.of(layer, range(2), 2, **BOX)), size=3)
    points = torch.cartesian_prod(*[torch.linspace(1, 3, 201, dtype=torch.float64)] * 2)
    truth = layer(points).view(-1, 4, 3).norm(dim=2).amin(0)
    assert ((0.98 * truth < found) & (found <= truth + 1e-12)).all()


@pytest.mark.parametrize("norm", [nn.LayerNorm(16), nn.GroupNorm(2, 16), nn.RMSNorm(16)])
def test_normalization_uses_the_variance_and_falls_back_on_eps(norm):
    assert measure(nn.Sequential(nn.Linear(3, 16), norm)).slack < 4  # eps alone would give hundreds
    vanishing = nn.Linear(1, 16)
    vanishing.bias.data = -2 * vanishing.weight.data[:, 0]  # the variance is 0 at z = 2
    assert 1 <= measure(nn.Sequential(vanishing, norm), dim=1).slack < 1.5
