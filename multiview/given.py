"""A user's own networks as encoders. docs/classifier.md says what they may be."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from mdl_tools.errors import InputError, require
from multiview import limits
from multiview.config import MultiviewConfig
from multiview.encoders import SIGMA_FLOOR, SIGMA_SHIFT, Encoder, start_within_reach, xavier
from spectrum_core.checkpoint import restore_weights
from spectrum_core.data import as_float
from spectrum_core.factories import ModuleSource, own_module
from spectrum_core.failures import lacks_memory, with_type
from spectrum_core.seeding import derived_seed, stream

# One for all views, or one for each view, where None stands for our default.
Encoders = ModuleSource | Sequence[ModuleSource | None] | nn.ModuleList

PROBE_SAMPLES = 3  # few, and unlike a usual width, so that a network that loses the batch's axis is caught
PROBE_TOLERANCE = 0.01  # of the outputs' norm: ten times what a GPU's TF32 changes them by


class GivenEncoder(nn.Module):
    """A user's network, which gets its view as floats, with no standardization.

    If it returns features, of any shape [B, ...], a linear layer of ours makes the 2d outputs from them. If it returns
    a `Normal` [B, d], that is μ and σ.

    Weights alone do not tell a network from one with another activation. So `probe` keeps the outputs for some fixed
    samples, and a checkpoint can tell whether it is given the code that it was trained with.
    """

    probe: Tensor

    def __init__(self, config: MultiviewConfig, shape: tuple[int, ...], view: int, given: ModuleSource) -> None:
        super().__init__()
        self.shape, self.view, self.latent_dim = shape, view, config.latent_dim
        seed = derived_seed(config.seed, "encoder", view)
        self.network = own_module(given, "encoder", seed=seed, shape=shape, latent_dim=self.latent_dim, view=view).cpu()
        self.register_buffer("probe", torch.zeros(PROBE_SAMPLES, 2 * self.latent_dim))
        with self._trying(derived_seed(seed, "last layer")):  # lazy layers get their weights here too
            self.last_layer = self._last_layer_for(self._first_output())
        if self.last_layer is not None:
            start_within_reach(self.last_layer, config)
        weights = sum(weight.numel() for weight in self.network.parameters())
        self.name = given if isinstance(given, str) else f"{type(given).__name__} of {weights:,} weights"

    def _probe_samples(self) -> Tensor:
        return torch.rand(PROBE_SAMPLES, *self.shape, generator=stream("probe")).to(self.probe)

    @contextmanager
    def _trying(self, seed: int) -> Iterator[None]:
        """Run the network so that nothing changes: not BatchNorm's statistics, and not the global generator."""
        was_training = self.training
        self.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
        self.train(was_training)

    def _first_output(self) -> object:
        samples = self._probe_samples()
        try:
            return self.network(samples)
        except Exception as error:
            if lacks_memory(error):
                raise
            raise InputError(
                f"encoder {self.view + 1} must take float32 samples [B, {', '.join(map(str, self.shape))}]; "
                f"on {PROBE_SAMPLES} of them it failed with {with_type(error)}"
            ) from error

    def _last_layer_for(self, output: object) -> nn.Linear | None:
        if isinstance(output, Normal) and output.batch_shape == (PROBE_SAMPLES, self.latent_dim):
            return None
        if isinstance(output, Tensor) and _are_features(output):
            width, outputs = output[0].numel(), 2 * self.latent_dim
            limits.require_values(width * outputs, f"the layer after encoder {self.view + 1}", "pool its features")
            return nn.Linear(width, outputs).apply(xavier)
        raise InputError(
            f"encoder {self.view + 1} must return one float tensor of features [B, ...], "
            f"or μ and σ as a torch.distributions.Normal [B, {self.latent_dim}]; "
            f"for B = {PROBE_SAMPLES} it returned {_described(output)}"
        )

    def train(self, mode: bool = True) -> Self:
        """A network that is wholly frozen stays in eval mode, so that BatchNorm's statistics are frozen too."""
        super().train(mode)
        trainable = [weight.requires_grad for weight in self.network.parameters()]
        if trainable and not any(trainable):
            self.network.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        """The 2d outputs that `mu_and_sigma` reads."""
        output = self.network(as_float(x).clone())  # a copy, since the network may work in place
        if self.last_layer is not None:
            return self.last_layer(output.reshape(len(x), self.last_layer.in_features))
        sigma = output.scale.float().clamp_min(SIGMA_FLOOR)
        inverse_softplus = sigma + torch.log(-torch.expm1(-sigma))  # ln(e^σ - 1), with no overflow
        return torch.cat([output.loc.float(), inverse_softplus + SIGMA_SHIFT], 1)

    def _probe_outputs(self, seed: int = 0) -> Tensor:
        with self._trying(seed):
            return self(self._probe_samples())

    def keep_probe(self) -> None:
        """Outputs that are random or not finite can show nothing, and leave the probe at 0."""
        outputs = self._probe_outputs()
        under_another_seed = self._probe_outputs(seed=1)
        is_steady = outputs.isfinite().all() and _near(under_another_seed, outputs, PROBE_TOLERANCE / 100)
        self.probe.copy_(outputs if is_steady else torch.zeros_like(outputs))

    def matches_probe(self) -> bool:
        return not self.probe.any() or _near(self._probe_outputs(), self.probe, PROBE_TOLERANCE)


def _are_features(output: Tensor) -> bool:
    return output.ndim > 1 and len(output) == PROBE_SAMPLES and output.numel() > 0 and output.is_floating_point()


def _described(output: object) -> str:
    if isinstance(output, Tensor):
        return f"{list(output.shape)} of {output.dtype}"
    return f"a Normal {list(output.batch_shape)}" if isinstance(output, Normal) else f"a {type(output).__name__}"


def _near(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    return bool((found - expected).norm() <= tolerance * expected.norm())


def for_each_view(encoders: Encoders | None, views: int) -> list[ModuleSource | None]:
    if not isinstance(encoders, list | tuple | nn.ModuleList):
        return [encoders] * views  # type: ignore[list-item]
    require(len(encoders) == views, f"{views} views need {views} encoders, got {len(encoders)}")
    return list(encoders)


def make_encoder(
    config: MultiviewConfig, shape: tuple[int, ...], view: int, given: ModuleSource | None
) -> Encoder | GivenEncoder:
    return Encoder(config, shape, view) if given is None else GivenEncoder(config, shape, view, given)


def given_in(model: nn.Module) -> list[GivenEncoder]:
    return [module for module in model.modules() if isinstance(module, GivenEncoder)]


def restore(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Load a checkpoint's weights, and refuse a user's encoders that are not those which they were trained in."""
    given = given_in(model)
    other = "the encoder that was given is not the one that the checkpoint was trained with"
    try:
        restore_weights(model, weights)
    except InputError:
        require(not given, f"{other}: its weights have other names or shapes")
        raise
    for encoder in given:
        require(encoder.matches_probe(), f"{other}: in view {encoder.view + 1}, the same weights give other outputs")
