"""Measuring an encoder and a decoder that were trained elsewhere."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from mdl_tools.criteria import Criteria
from mdl_tools.errors import InputError, require, require_interval
from mdl_tools.intervals import Ends, plain_ends, require_inside, require_latent_dim
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import count_patterns
from spectrum_core.data import Split, as_float
from spectrum_vae.autoencoder import evaluating, placement
from spectrum_vae.measurement import VAEReport, encoded, measure_autoencoder
from spectrum_vae.options import require_epsilon
from spectrum_vae.own.samples import Given, as_own_dataset
from spectrum_vae.own_networks import TRIAL_SAMPLES, batch_of, checked_outputs, run_checked
from spectrum_vae.tolerance import epsilon_covering

Function = Callable[[Tensor], Tensor]


class _Method(nn.Module):
    """A module's method, such as `model.decode`, as a module that can be copied and certified."""

    def __init__(self, owner: nn.Module, name: str) -> None:
        super().__init__()
        self.owner, self.name = owner, name

    def forward(self, inputs: Tensor) -> Tensor:
        return getattr(self.owner, self.name)(inputs)


def _as_module(given: Function) -> Function:
    owner = getattr(given, "__self__", None)
    return _Method(owner, given.__name__) if isinstance(owner, nn.Module) else given


def as_modules(encoder: Function | None, decoder: Function | None) -> tuple[Function, nn.Module]:
    """The decoder is copied, so it must be a module. The encoder may stay a function."""
    if not callable(encoder):
        raise InputError(f"the encoder must be a module or a function, got a {type(encoder).__name__}")
    module = decoder if decoder is None else _as_module(decoder)
    if not isinstance(module, nn.Module):
        raise InputError(f"the decoder must be a torch.nn.Module or a method of one, got a {type(module).__name__}")
    return _as_module(encoder), module


class _Pair:
    """The two as an `Autoencoder`, for measuring alone. The encoder gets samples in their given shape."""

    def __init__(
        self, encoder: Function, decoder: Function, given_shape: tuple[int, ...], threshold: Ends, bound: Ends
    ) -> None:
        (self.encoder, self.decoder), self.given_shape = as_modules(encoder, decoder), given_shape
        self.threshold, self.bound = plain_ends(threshold), plain_ends(bound)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x.reshape(len(x), *self.given_shape).clone())  # it may write into its input

    def fingerprint(self) -> bytes:
        """No file is coded under it."""
        return b""

    def check_shapes(self, split: Split) -> None:
        x = as_float(split.samples[:TRIAL_SAMPLES]).to(*placement(self.decoder)).reshape(-1, *self.given_shape)
        wanted = f"the encoder must map samples {batch_of(self.given_shape)} to spectra [N, d]"
        spectra = run_checked(self.encoder, x, wanted)
        require(spectra.ndim == 2, f"{wanted}, but it gives {batch_of(spectra.shape[1:])}")
        require_latent_dim(spectra.shape[1], threshold=self.threshold, bound=self.bound)
        checked_outputs(self.decoder, spectra, self.given_shape)

    def worst_error(self, split: Split, name: str) -> float:
        """Of this split. Bits for [a, b] would say nothing of a spectrum outside it, so that is refused."""
        found = encoded(self, self.decoder, split, SILENT)
        try:
            patterns = count_patterns(found.spectra)
            assert patterns.least is not None and patterns.most is not None
            dims = patterns.masks.any(0).nonzero()[:, 0].tolist()
            require_inside(patterns.least[dims], patterns.most[dims], dims, self.threshold, self.bound)
        except InputError as error:
            raise InputError(
                f"on the {name} samples, {error}. If it keeps to none, end it with `spectrum_vae.spike(u, threshold, "
                "bound)`; to make an ordinary code into a spectrum, give the networks to `spectrum_vae.train`"
            ) from None
        return float(found.errors.max())


def measure_model(
    encoder: Function,
    decoder: Function,
    train: Given,
    test: Given | None = None,
    *,
    threshold: Ends,
    bound: Ends,
    epsilon: float | None = None,
    criteria: Criteria | None = None,
    name: str = "Your model",
    evidence: bool = True,
    observer: Observer | None = None,
) -> VAEReport:
    """What `measure` reports, for any encoder and decoder. They run in eval mode, and are left as they were.

    Arguments:
        encoder: A module or a function, from samples to spectra [N, d]. Each value is 0, or lies in [a, b].
        decoder: A module, or a method of one, from spectra to samples.
        train, test: Tensors, arrays, or torch Datasets of x or of (x, y). Errors are in their units, but uint8 images
            are divided by 255 first. Without `test`, a seeded fifth is held out.
        threshold, bound: a and b. Each is one number, or one for each of the d dimensions.
        epsilon: By default the least, rounded up, that brings every training sample within ε/2.
        criteria: P₀, Γ₁ and Γ₂.
        name: What the report, and a ranking, call the model.
        evidence: Whether to gather what the page's plots need.
    """
    require_interval(threshold, bound)
    require_epsilon(epsilon)
    dataset, shape = as_own_dataset(train, test)
    dataset = dataset.with_test_split()
    model = _Pair(encoder, decoder, shape, threshold, bound)
    with evaluating(model):
        model.check_shapes(dataset.train)
        worst = model.worst_error(dataset.train, "training")
        model.worst_error(dataset.held_out, "held-out")
    if epsilon is None:
        require(0 < worst < torch.inf, f"the worst error is {worst:g}, which sets no ε; give epsilon")
        epsilon = epsilon_covering(worst)
        note = f"No ε was given. {epsilon:g} is the least, rounded up, that brings every training sample within ε/2."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return measure_autoencoder(
        model, dataset, epsilon=epsilon, criteria=criteria, evidence=evidence, observer=observer, name=name
    )
