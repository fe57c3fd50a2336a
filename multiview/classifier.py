"""The K-view classifier: an encoder for each view, and one linear layer on their latents."""

import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from mdl_tools.observer import Observer
from multiview.absence import head_input, present_at, rows_with_view, silenced
from multiview.config import MultiviewConfig
from multiview.draws import noises_by_run, whole_noises
from multiview.encoders import SCALE_SAMPLES, Encoder, mu_and_sigma
from multiview.given import Encoders, for_each_view, given_in, make_encoder, restore
from multiview.inputs import Array, checked_samples, require_finite, view_title
from multiview.priors import make_regularizer
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Split, ViewReader
from spectrum_core.data.lazy import part_of
from spectrum_core.devices import full_precision
from spectrum_core.seeding import stream
from spectrum_vae.spiking import spike

TEST_DRAWS = 5  # testing averages the class probabilities of as many draws, as the paper does
GATE_SHARPNESS = 2.0  # of the sigmoid that stands in for a gate in the gradient
CODE_GAIN = 10.0  # lets the code's logits move further than Adam's steps would take them
ENCODING_BATCH = 256  # samples that the encoders take at once, outside training
MOST_PROBABILITIES = 2**24  # held at once for one draw: 64 MiB, however many samples and classes there are


def latent_of(mu: Tensor, sigma: Tensor, noise: Tensor, config: MultiviewConfig) -> Tensor:
    """What the head sees of one draw u = μ + σ·noise: spike(u) for spectra, and u for the paper's Gaussian latents.

    A head on patterns sees the gates [μ ≥ a], with a sigmoid's gradient. They are noisy in training alone.
    """
    if config.head == "patterns":
        above = mu + noise / GATE_SHARPNESS - config.threshold
        soft = torch.sigmoid(GATE_SHARPNESS * above)
        return (above >= 0).to(soft.dtype) + (soft - soft.detach())
    u = mu + sigma * noise
    return spike(u, config.threshold, config.bound) if config.latent == "spectrum" else u


def spiking_of(mu: Tensor, config: MultiviewConfig) -> Tensor:
    """bool [N, K, d] on the CPU: where spike(μ) > 0. It goes by the batch, and so makes no copy of all of μ."""
    spiking = torch.empty(mu.shape, dtype=torch.bool)
    for gates, batch in zip(spiking.split(ENCODING_BATCH), mu.split(ENCODING_BATCH), strict=True):
        gates.copy_(spike(batch, config.threshold, config.bound) > 0)
    return spiking


def scale_rows(present: Tensor | None, k: int, fitted: Tensor) -> Tensor:
    """The only rows that `Encoder.prepare` would look at, among the `fitted` ones that have view k."""
    rows = rows_with_view(present, k, fitted)
    return rows[:: math.ceil(len(rows) / SCALE_SAMPLES)]


def make_head(config: MultiviewConfig, views: int, classes: int) -> nn.Linear:
    head = nn.utils.skip_init(nn.Linear, views * config.latent_dim, classes)
    nn.init.xavier_uniform_(head.weight, generator=stream(config.seed, "head"))
    nn.init.zeros_(head.bias)
    return head


class Classifier(nn.Module):
    """Takes a list of K views, each images [N, C, H, W] in [0, 1] or as uint8, or features [N, F].

    Arguments:
        config: Its options.
        shapes: The shape of one sample in each view.
        classes: The names of the C classes. A label is an index into them.
        encoders: Your own networks in place of ours, as `multiview.train` takes them. The model holds copies.
    """

    def __init__(
        self,
        config: MultiviewConfig,
        shapes: Sequence[tuple[int, ...]],
        classes: Sequence[str],
        encoders: Encoders | None = None,
    ) -> None:
        super().__init__()
        self.config, self.shapes, self.classes = config, list(shapes), tuple(classes)
        views, class_count = len(shapes), len(classes)
        config.require_model_size(class_count, views)
        given = for_each_view(encoders, views)
        self.encoders = nn.ModuleList(make_encoder(config, shape, k, given[k]) for k, shape in enumerate(shapes))
        self.head = make_head(config, views, class_count)
        self.regularizer = make_regularizer(config, class_count, views)
        code = torch.zeros(class_count, views, config.latent_dim)
        self.pattern_code = nn.Parameter(code) if config.pattern_penalty else None

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, encoders: Encoders | None = None) -> "Classifier":
        """The model, in eval mode. See `load` for `encoders`."""
        if not (isinstance(encoders, str) and "," in encoders):
            return cls._restored(checkpoint, encoders)
        failures = []
        for candidate in map(str.strip, encoders.split(",")):
            try:
                return cls._restored(checkpoint, candidate)
            except InputError as error:
                failures.append(f"{candidate}: {error}")
        raise InputError(f"none of the encoders will do. {'. '.join(failures)}")

    @classmethod
    def _restored(cls, checkpoint: Checkpoint, encoders: Encoders | None) -> "Classifier":
        given = for_each_view(encoders, len(checkpoint.architecture["shapes"]))
        is_own = [f"encoders.{k}.probe" in checkpoint.weights for k in range(len(given))]
        require(any(is_own) or encoders is None, "this model was trained with built-in encoders; leave out `encoders`")
        for k, own in enumerate(is_own):
            require(
                given[k] is not None or not own,
                f"view {k + 1} of this model has your own encoder, and a checkpoint holds its weights but no code; "
                "give --encoder MODULE:FACTORY, or from Python pass the module as `encoders`",
            )
        chosen = [encoder if own else None for encoder, own in zip(given, is_own, strict=True)]
        model = cls(MultiviewConfig.from_values(checkpoint.config), **checkpoint.architecture, encoders=chosen)
        restore(model, checkpoint.weights)
        return model.eval()

    @property
    def own_encoders(self) -> tuple[str, ...]:
        """What the user's encoders were given as, one for each view that has one."""
        return tuple(encoder.name for encoder in given_in(self))

    @torch.no_grad()
    def prepare(self, views: Sequence[Tensor], rows: Tensor, present: Tensor | None = None) -> None:
        """Fit our own encoders' standardization to the training `rows` that have their view, and load their start."""
        for k, (encoder, view) in enumerate(zip(self.encoders, views, strict=True)):
            if isinstance(encoder, Encoder):
                encoder.prepare(part_of(view, scale_rows(present, k, rows)), self.config.weights)

    @property
    def alike(self) -> bool:
        """Whether the encoders differ in their weights alone, and so can run as one batched computation.

        We know that only of our own networks, and BatchNorm's state rules out ResNet18. vmap rules out dropout.
        """
        batchable = all(isinstance(e, Encoder) and e.kind != "resnet18" for e in self.encoders)
        return batchable and len(set(self.shapes)) == 1 and not self.config.input_dropout

    def forward(self, views: Sequence[Tensor], batched: bool = False) -> tuple[Tensor, Tensor]:
        """μ and σ, each [B, K, d]. With `batched`, encoders that are alike run as one computation."""
        if batched and self.alike:
            outputs = self._batched_outputs(views)
        else:
            outputs = torch.stack([encoder(view) for encoder, view in zip(self.encoders, views, strict=True)], 1)
        return mu_and_sigma(outputs, self.config.least_sigma)

    def _batched_outputs(self, views: Sequence[Tensor]) -> Tensor:
        """The first encoder's code, mapped over every encoder's weights."""
        states = [dict(e.named_parameters()) | dict(e.named_buffers()) for e in self.encoders]
        stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}

        def one(state: dict[str, Tensor], view: Tensor) -> Tensor:
            return torch.func.functional_call(self.encoders[0], state, (view,), {"channels_last": False})

        return torch.vmap(one, out_dims=1)(stacked, torch.stack(list(views)))

    def logits(self, mu: Tensor, sigma: Tensor, noise: Tensor, present: Tensor | None = None) -> Tensor:
        """[B, C], of the one draw that standard normal `noise` [B, K, d] gives."""
        return self.head(head_input(latent_of(mu, sigma, noise, self.config), present))

    def pattern_nats(self, mu: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        """The length [B] of the softened pattern g, in a learned code of independent gates for each class.

        It is -Σ (g·ln p + (1 - g)·ln(1 - p)) over the present views' gates, where p is the class's rate for the gate.
        """
        assert self.pattern_code is not None
        gates = torch.sigmoid(GATE_SHARPNESS * (mu - self.config.threshold))
        logits = CODE_GAIN * self.pattern_code[labels]
        return silenced(nn.functional.softplus(logits) - gates * logits, present).sum((1, 2))

    def encode(self, views: Sequence[Array | None], present: Array | None = None) -> tuple[Tensor, Tensor]:
        """μ and σ [N, K, d] of any number of samples, without gradients. Both are 0 where a view is absent.

        Arguments:
            views: Tensors or NumPy arrays. None stands for a view that every sample lacks.
            present: bool [N, K]: which views each sample has. What the others hold is ignored, NaN too.
        """
        return self._encode_checked(views, present)[:2]

    def _encode_checked(
        self, views: Sequence[Array | None], present: Array | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        weight = self.head.weight
        checked, cells = checked_samples(views, present, self.shapes, self.config.view_names, weight.dtype)
        cells = None if cells is None else cells.to(weight.device)
        return *self.finite(*self.encode_unchecked(checked, present=cells)), cells

    def finite(self, mu: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """The same latents, checked: finite samples can still overflow on their way through a network."""
        for k in range(len(self.shapes)):
            require_finite(mu[:, k] + sigma[:, k], f"the latent of {view_title(k, self.config.view_names)}")
        return mu, sigma

    @torch.no_grad()
    @full_precision()
    def encode_unchecked(
        self, views: Sequence[Tensor], observer: Observer | None = None, present: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`encode`, for views that the data path has checked. They need not be in memory."""
        observer, weight, samples = observer or Observer(), self.head.weight, len(views[0])
        shape = samples, len(views), self.config.latent_dim
        dtype = torch.promote_types(weight.dtype, torch.float32)  # as `mu_and_sigma` gives them
        mu, sigma = weight.new_empty(shape, dtype=dtype), weight.new_empty(shape, dtype=dtype)
        for number, batch in enumerate(ViewReader(views).in_order(ENCODING_BATCH)):
            rows = slice(number * ENCODING_BATCH, (number + 1) * ENCODING_BATCH)
            latents = self([view.to(weight.device) for view in batch])
            mu[rows], sigma[rows] = (silenced(part, present_at(present, rows)) for part in latents)
            observer.advance(number + 1, max(1, math.ceil(samples / ENCODING_BATCH)), {})
        return mu, sigma

    def _as_test_noise(self, noise: Tensor, mu: Tensor) -> Tensor:
        """A head on patterns is tested without noise."""
        return noise.to(mu) * (self.config.head == "latents")

    def _test_noises(self, mu: Tensor, count: int) -> Iterator[Tensor]:
        return (self._as_test_noise(noise, mu) for noise in whole_noises(mu.shape, count))

    def _slices(self, samples: int) -> list[slice]:
        """Runs of samples whose class probabilities are few enough to hold at once."""
        size = max(1, MOST_PROBABILITIES // len(self.classes))
        return [slice(start, start + size) for start in range(0, max(samples, 1), size)]

    @torch.no_grad()
    def draws(self, mu: Tensor, sigma: Tensor, count: int = TEST_DRAWS, present: Tensor | None = None) -> Tensor:
        """Class probabilities [count, N, C] of seeded draws."""
        noises = self._test_noises(mu, count)
        return torch.stack([self.logits(mu, sigma, noise, present).softmax(1) for noise in noises])

    @torch.no_grad()
    def drawn_labels(self, mu: Tensor, sigma: Tensor, count: int, present: Tensor | None = None) -> Tensor:
        """The label [count, N] that each of `draws` gives by itself, without holding their probabilities."""

        def labels(noise: Tensor, rows: slice) -> Tensor:
            return self.logits(mu[rows], sigma[rows], noise[rows], present_at(present, rows)).softmax(1).argmax(1)

        slices, noises = self._slices(len(mu)), self._test_noises(mu, count)
        return torch.stack([torch.cat([labels(noise, rows) for rows in slices]) for noise in noises])

    @torch.no_grad()
    def _mean_probabilities(self, mu: Tensor, sigma: Tensor, choices: Sequence[Tensor | None]) -> Iterator[Tensor]:
        """The mean of `draws`, for one run of samples after another, and within a run for each choice of `present`."""
        for run, noises in noises_by_run(mu.shape, TEST_DRAWS):
            latents = [latent_of(mu[run], sigma[run], self._as_test_noise(noise, mu), self.config) for noise in noises]
            for rows, present in itertools.product(self._slices(len(mu[run])), choices):
                cells = present_at(present_at(present, run), rows)
                draws = (self.head(head_input(drawn[rows], cells)).softmax(1) for drawn in latents)
                yield functools.reduce(Tensor.add_, draws) / TEST_DRAWS
            del latents  # or the next run's would be made beside them

    def likeliest_labels(self, mu: Tensor, sigma: Tensor, choices: Sequence[Tensor | None]) -> list[Tensor]:
        """What `predict` gives for the latents, under each of several choices of `present`. They share their draws."""
        parts = [part.argmax(1) for part in self._mean_probabilities(mu, sigma, choices)]
        return [torch.cat(parts[choice :: len(choices)]) for choice in range(len(choices))]

    def mean_probabilities(self, mu: Tensor, sigma: Tensor, present: Tensor | None = None) -> Tensor:
        """`probabilities`, of latents."""
        return torch.cat(list(self._mean_probabilities(mu, sigma, [present])))

    def label_probabilities(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        """[N]: `mean_probabilities` of each sample's own label, without holding those of all classes."""
        found, done = [], 0
        for part in self._mean_probabilities(mu, sigma, [present]):
            found.append(part.gather(1, labels[done : done + len(part), None])[:, 0])
            done += len(part)
        return torch.cat(found)

    def probabilities(self, views: Sequence[Array | None], present: Array | None = None) -> Tensor:
        """[N, C], the mean of five draws. See `encode` for the arguments."""
        return self.mean_probabilities(*self._encode_checked(views, present))

    def predict(self, views: Sequence[Array | None], present: Array | None = None) -> Tensor:
        """[N] indices into `classes`. See `encode` for the arguments."""
        mu, sigma, cells = self._encode_checked(views, present)
        return self.likeliest_labels(mu, sigma, [cells])[0]

    def accuracy(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> float:
        """The share of the latents for which `predict` would give `labels`."""
        return int((self.likeliest_labels(mu, sigma, [present])[0] == labels).sum()) / len(labels)

    def accuracy_on(self, samples: Split) -> float:
        """`accuracy`, for samples on the model's device that the data path has checked."""
        mu, sigma = self.encode_unchecked(samples.views, present=samples.present)
        return self.accuracy(mu, sigma, samples.required_labels, samples.present)


def load(path: str | os.PathLike[str], *, encoders: Encoders | None = None) -> Classifier:
    """The classifier in a checkpoint, on the CPU and in eval mode.

    Arguments:
        encoders: Your own, if it was trained with them, in any form that `train` takes. Their weights do not matter.
            Of several factories with commas between them, the one that it was trained with is taken.
    """
    return Classifier.from_checkpoint(load_checkpoint(path, "classifier"), encoders)
