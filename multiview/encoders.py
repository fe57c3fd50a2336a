"""A view's encoder: any module from a batch of that view to 2d numbers a sample, from which μ and σ are read.

`Encoder` builds one of our own networks. A user's is in given.py.
"""

import math
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from multiview import folding
from multiview.config import ENCODERS, MultiviewConfig
from spectrum_core.checkpoint import unwrapped
from spectrum_core.data import as_float
from spectrum_core.data.lazy import moments, part_of, spread_over
from spectrum_core.seeding import derived_seed
from spectrum_vae.spiking import WINDOW

PAPER_SIDE = 32  # pixels: the paper resizes every image to this
RESNET_LEAST_SIDE = 64  # at 32 pixels, a pretrained ResNet18's last stage sees a single position
SLOPE = 0.1  # of the paper's LeakyReLU
HIDDEN = 256  # units in CNN4's dense layer, and in each layer of the MLP
SCALE_SAMPLES = 4096  # enough to tell a channel's mean and deviation
SIGMA_SHIFT = 5  # the authors' softplus(output - 5), which starts σ near 0.007
SIGMA_FLOOR = 1e-6  # keeps ln σ finite
OPEN_GATES, OPEN_SHARE = 5, 0.4  # how many gates of a view start open, and how far along [a, b] their μ starts


def cnn4(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """The paper's CNN4 (Table 4). Pooling before the activation gives the same values for a quarter of its work."""
    channels, height, width = shape
    pooled = 16 * math.ceil(height / 4) * math.ceil(width / 4)
    return nn.Sequential(
        nn.Conv2d(channels, 8, 5, padding=2),
        nn.Conv2d(8, 8, 5, padding=2),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.LeakyReLU(SLOPE),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Flatten(),
        nn.LeakyReLU(SLOPE),
        *_hidden_layer(pooled),
        nn.Linear(HIDDEN, outputs),
    )


def mlp(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    layers = [*_hidden_layer(math.prod(shape)), *_hidden_layer(HIDDEN)]
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(HIDDEN, outputs))


def _hidden_layer(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, HIDDEN), nn.LeakyReLU(SLOPE)]


def resnet18(shape: tuple[int, ...], outputs: int) -> nn.Module:
    from torchvision import models

    require(shape[0] in (1, 3), f"ResNet18 takes 1 or 3 channels, and this data has {shape[0]}")
    return models.resnet18(num_classes=outputs)


def xavier(module: nn.Module) -> None:
    """The paper's start: Xavier weights and zero biases. Only networks that we build get it."""
    if isinstance(module, nn.Linear | nn.Conv2d):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


@torch.no_grad()
def start_within_reach(last_layer: nn.Module, config: MultiviewConfig) -> None:
    """Start μ where the labels can open its gate, and otherwise at 0.

    `spike` passes a gradient only for u > a - 1. With a > 1, a μ that starts near 0 would get none from the labels, and
    so would never spike. A head on patterns has a sigmoid's gradient, which reaches everywhere.

    Where values have a price, a few gates start wide open, and the price may shut them later. Otherwise it would shut
    all gates of a weak view before its encoder has learned anything to send through them.
    """
    assert isinstance(last_layer, nn.Linear)
    if (config.latent, config.head) == ("spectrum", "latents") and config.threshold > WINDOW:
        last_layer.bias[: config.latent_dim] = config.threshold - WINDOW / 2
    if config.prices_values:
        open_gates = min(OPEN_GATES, config.latent_dim // 4)
        last_layer.bias[:open_gates] = config.threshold + OPEN_SHARE * (config.bound - config.threshold)


def _input_shape(shape: tuple[int, ...], config: MultiviewConfig) -> tuple[int, ...]:
    """The shape to which an image is resized for the network."""
    channels, *sides = shape
    if config.recipe == "paper":
        return channels, PAPER_SIDE, PAPER_SIDE
    if config.fine_tunes_resnet and min(sides) < RESNET_LEAST_SIDE:
        return channels, *(round(side * RESNET_LEAST_SIDE / min(sides)) for side in sides)
    return shape


class Encoder(nn.Module):
    """One of our own networks, behind a standardization of its input. Its start depends on the seed and `view`."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: MultiviewConfig, shape: tuple[int, ...], view: int) -> None:
        super().__init__()
        is_image = len(shape) == 3
        default = "cnn4" if is_image else "mlp"
        self.shape, self.architecture = shape, str(config.encoder) if config.encoder in ENCODERS else default
        require(
            self.architecture == "mlp" or is_image, f"{self.architecture} needs images; for features, use --encoder mlp"
        )
        self.input_shape = _input_shape(shape, config) if is_image else shape
        self.input_dropout = config.input_dropout
        self.register_buffer("mean", torch.zeros((shape[0], 1, 1) if is_image else shape))
        self.register_buffer("deviation", torch.ones_like(self.mean))
        build = {"cnn4": cnn4, "mlp": mlp, "resnet18": resnet18}[self.architecture]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed(config.seed, "encoder", view))
            self.network = build(self.input_shape, 2 * config.latent_dim).apply(xavier)
        start_within_reach([*self.network.modules()][-1], config)

    @torch.no_grad()
    def prepare(self, samples: Tensor, weights: str) -> None:
        """Take each channel's or feature's scale from the training samples, and load a pretrained start."""
        some = part_of(samples, spread_over(len(samples), SCALE_SAMPLES))
        mean, deviation = moments(some, lambda chunk: chunk.transpose(0, 1).flatten(1))
        self.mean.copy_(mean.view_as(self.mean))
        self.deviation.copy_(torch.where(deviation > 0, deviation, 1).view_as(self.mean))
        if self.architecture == "resnet18" and weights != "random":
            _load_all_but_the_last_layer(self.network, weights)

    def forward(self, x: Tensor, channels_last: bool = True) -> Tensor:
        """The network's output [B, 2d]. Convolutions are faster with the channels last, which vmap does not allow."""
        x = (as_float(x) - self.mean) / self.deviation
        if self.input_dropout:
            x = nn.functional.dropout(x, self.input_dropout, self.training)
        if self.input_shape != self.shape:
            x = nn.functional.interpolate(x, self.input_shape[1:], mode="bilinear")
        if self.architecture == "resnet18":
            x = x.expand(-1, 3, -1, -1)
        if self.architecture == "cnn4" and channels_last and folding.WIDE_VECTORS and folding.can_fold(x):
            return folding.cnn4_forward(cast(nn.Sequential, self.network), x)
        if self.architecture != "mlp" and channels_last:
            x = x.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)
        return self.network(x)


def mu_and_sigma(outputs: Tensor, least_sigma: float = 0.0) -> tuple[Tensor, Tensor]:
    """μ is the first half of the outputs, and σ = softplus(second half - 5) + `least_sigma`."""
    mu, raw = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).chunk(2, dim=-1)
    return mu, nn.functional.softplus(raw - SIGMA_SHIFT) + (least_sigma + SIGMA_FLOOR)


def _load_all_but_the_last_layer(resnet: nn.Module, weights: str) -> None:
    own, given = resnet.state_dict(), _pretrained(weights)
    needed = [key for key in own if not key.startswith("fc.") and "num_batches" not in key]
    for key in needed:
        fits = isinstance(given.get(key), Tensor) and given[key].shape == own[key].shape
        require(fits, f"{weights} does not hold a ResNet18 with torchvision's names: {key} does not fit")
    resnet.load_state_dict({key: given[key] for key in needed}, strict=False)


def fetch_weights(config: MultiviewConfig) -> None:
    """Put ResNet18's ImageNet weights in torch's cache, if this run starts from them."""
    if (config.encoder, config.weights) == ("resnet18", "imagenet"):
        _pretrained(config.weights)


def _pretrained(weights: str) -> dict[str, Tensor]:
    from safetensors.torch import load_file
    from torchvision.models import ResNet18_Weights

    if weights == "imagenet":
        try:
            return dict(ResNet18_Weights.IMAGENET1K_V1.get_state_dict(progress=False))
        except OSError as error:
            raise InputError(
                f"cannot download ResNet18's ImageNet weights ({error}); give --weights FILE or --weights random"
            ) from None
    path = Path(weights).expanduser()
    require(path.is_file(), f"there is no file {path}; --weights takes imagenet, random or a file")
    try:
        safe = path.suffix == ".safetensors"
        return unwrapped(load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True))
    except Exception:
        raise InputError(f"{path} is not a file of weights; save a state_dict, as .pth or .safetensors") from None
