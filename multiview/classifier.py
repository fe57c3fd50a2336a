"""The K-view classifier: an encoder for each view, and one linear layer on their latents."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mdl_tools.observer import Observer
from multiview.absence import present_at, rows_with_view, silenced
from multiview.config import MultiviewConfig
from multiview.draws import Seeds
from multiview.encoders import SCALE_SAMPLES, Encoder, mu_and_sigma
from multiview.given import Encoders, for_each_view, given_in, make_encoder
from multiview.head import Head, Latent
from multiview.inputs import Array, checked_samples, require_finite, view_title
from multiview.pattern_penalty import new_pattern_code
from multiview.priors import CDVIB, L2, VIB, GPMPrior, Regularizer, SpikedPrior
from spectrum_core.data import ViewReader
from spectrum_core.data.dataset import blanked
from spectrum_core.data.lazy import part_of
from spectrum_core.devices import full_precision
from spectrum_core.matching.conform import by_column_names
from spectrum_core.matching.copies import NEW, digests, first_places
from spectrum_core.matching.schema import Schema

ENCODING_BATCH = 256  # samples that the encoders take at once, outside training


def latent_of(config: MultiviewConfig) -> Latent:
    return Latent("patterns" if config.head == "patterns" else config.latent, config.threshold, config.bound)


def scale_rows(present: Tensor | None, k: int, fitted: Tensor) -> Tensor:
    """The only rows that `Encoder.prepare` would look at, among the `fitted` ones that have view k."""
    rows = rows_with_view(present, k, fitted)
    return rows[:: math.ceil(len(rows) / SCALE_SAMPLES)]


def make_head(config: MultiviewConfig, views: int, classes: int) -> Head:
    return Head(latent_of(config), views * config.latent_dim, classes, config.seed)


def make_regularizer(config: MultiviewConfig, classes: int, views: int) -> Regularizer:
    if config.regularizer == "cdvib":
        return CDVIB(classes, views, config.latent_dim, config.components)
    if config.regularizer == "spiked":
        return SpikedPrior(classes, views, config.latent_dim, config.threshold, config.bound)
    if config.regularizer in ("none", "vib", "l2"):
        return {"none": Regularizer, "vib": VIB, "l2": L2}[config.regularizer]()
    return GPMPrior(
        classes,
        views,
        config.latent_dim,
        config.components,
        config.lossy,
        variance_floor=config.variance_floor,
        rates=config.rates,
        scale=config.scale_for(views),
        joint_rank=config.coupling_rank(classes, views),
        noise=config.prior_noise,
    )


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
        self.schema: Schema | None = None  # of its training data, in a model that is loaded
        views, class_count = len(shapes), len(classes)
        config.require_model_size(class_count, views)
        given = for_each_view(encoders, views)
        self.encoders = nn.ModuleList(make_encoder(config, shape, k, given[k]) for k, shape in enumerate(shapes))
        self.head = make_head(config, views, class_count)
        self.regularizer = make_regularizer(config, class_count, views)
        self.pattern_penalty = config.pattern_penalty_for(views)
        self.pattern_code = new_pattern_code(config, class_count, views) if self.pattern_penalty else None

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
        batchable = all(isinstance(e, Encoder) and e.architecture != "resnet18" for e in self.encoders)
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

    def encode(self, views: Sequence[Array | None], present: Array | None = None) -> tuple[Tensor, Tensor]:
        """μ and σ [N, K, d] of any number of samples, without gradients. Both are 0 where a view is absent.

        Arguments:
            views: Tensors or NumPy arrays. None stands for a view that every sample lacks.
            present: bool [N, K]: which views each sample has. What the others hold is ignored, NaN too.
        """
        return self._encode_checked(*self._checked(views, present))

    def _checked(self, views: Sequence[Array | None], present: Array | None) -> tuple[list[Tensor], Tensor | None]:
        weight = self.head.weight
        if self.schema and not self.config.view_names and len(views) == len(self.shapes):
            views = [by_column_names(self.schema, view, k) for k, view in enumerate(views)]
        checked, cells = checked_samples(views, present, self.shapes, self.config.view_names, weight.dtype)
        return checked, None if cells is None else cells.to(weight.device)

    def _encode_checked(self, views: Sequence[Tensor], present: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.finite(*self.encode_unchecked(views, present=present))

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

    def probabilities(self, views: Sequence[Array | None], present: Array | None = None) -> Tensor:
        """[N, C], the mean of five draws. See `encode` for the arguments."""
        checked, cells = self._checked(views, present)
        return self.head.mean_probabilities(*self._encode_checked(checked, cells), cells, self._seeds(checked, cells))

    def predict(self, views: Sequence[Array | None], present: Array | None = None) -> Tensor:
        """[N] indices into `classes`. See `encode` for the arguments."""
        checked, cells = self._checked(views, present)
        mu, sigma = self._encode_checked(checked, cells)
        return self.head.likeliest_labels(mu, sigma, [cells], self._seeds(checked, cells))[0]

    def _seeds(self, views: Sequence[Tensor], present: Tensor | None) -> Seeds:
        """A sample draws as it would in a file, where an absent view holds 0."""
        found = digests(views if present is None else blanked(views, present))
        rows = self.schema.rows if self.schema else None
        places = first_places(found, rows.digests) if rows else torch.full_like(found, NEW)
        return Seeds(found, places, rows)
