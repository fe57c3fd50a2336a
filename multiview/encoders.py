"""A view's encoder: standardize, run a network, and read μ and σ from its output."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from multiview.config import MultiviewConfig
from spectrum_core.checkpoint import unwrapped
from spectrum_core.data import as_float
from spectrum_core.seeding import derived_seed

PAPER_SIDE = 32
SLOPE = 0.1


def cnn4(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """The paper's CNN4. Pooling before the activation gives the same values for a quarter of its work."""
    channels, height, width = shape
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
        *_dense(16 * math.ceil(height / 4) * math.ceil(width / 4), 256),
        nn.Linear(256, outputs),
    )


def mlp(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), 256), *_dense(256, 256), nn.Linear(256, outputs))


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.LeakyReLU(SLOPE)]


def resnet18(shape: tuple[int, ...], outputs: int) -> nn.Module:
    from torchvision import models

    require(shape[0] in (1, 3), f"ResNet18 takes 1 or 3 channels, and this data has {shape[0]}")
    return models.resnet18(num_classes=outputs)


def xavier(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Conv2d):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


class Encoder(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: MultiviewConfig, shape: tuple[int, ...], view: int) -> None:
        super().__init__()
        self.shape, self.kind = shape, config.encoder or ("cnn4" if len(shape) == 3 else "mlp")
        require(
            self.kind == "mlp" or len(shape) == 3,
            f"{self.kind} needs images; for features, use --encoder mlp",
        )
        resized = config.recipe == "paper" and len(shape) == 3
        self.input_shape = (shape[0], PAPER_SIDE, PAPER_SIDE) if resized else shape
        self.register_buffer("mean", torch.zeros(shape[0], *[1] * (len(shape) - 1)))
        self.register_buffer("deviation", torch.ones_like(self.mean))
        build = {"cnn4": cnn4, "mlp": mlp, "resnet18": resnet18}[self.kind]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed(config.seed, "encoder", view))
            self.network = build(self.input_shape, 2 * config.latent_dim).apply(xavier)

    @torch.no_grad()
    def prepare(self, samples: Tensor, weights: str) -> None:
        """Take each channel's or feature's scale from the training samples, and load a pretrained start."""
        values = as_float(samples[:: math.ceil(len(samples) / 4096)]).transpose(0, 1).flatten(1).double()
        deviation, mean = torch.std_mean(values, dim=1, correction=0)
        self.mean.copy_(mean.view_as(self.mean))
        self.deviation.copy_(torch.where(deviation > 0, deviation, 1).view_as(self.mean))
        if self.kind == "resnet18" and weights != "random":
            own, given = self.network.state_dict(), _pretrained(weights)
            needed = [key for key in own if not key.startswith("fc.") and "num_batches" not in key]
            for key in needed:
                fits = isinstance(given.get(key), Tensor) and given[key].shape == own[key].shape
                require(fits, f"{weights} does not hold a ResNet18 with torchvision's names: {key} does not fit")
            self.network.load_state_dict({key: given[key] for key in needed}, strict=False)

    def forward(self, x: Tensor, channels_last: bool = True) -> Tensor:
        """The network's output [B, 2d]."""
        x = (as_float(x) - self.mean) / self.deviation
        if self.input_shape != self.shape:
            x = nn.functional.interpolate(x, self.input_shape[1:], mode="bilinear")
        if self.kind == "resnet18":
            x = x.expand(-1, 3, -1, -1)
        if self.kind != "mlp" and channels_last:
            x = x.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)
        return self.network(x)


def mu_and_sigma(outputs: Tensor, least_sigma: float = 0.0) -> tuple[Tensor, Tensor]:
    """σ starts small, as in the paper. Its floor keeps ln σ finite."""
    mu, raw = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).chunk(2, dim=-1)
    return mu, nn.functional.softplus(raw - 5) + (least_sigma + 1e-6)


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
