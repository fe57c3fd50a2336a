"""Measuring an encoder and a decoder that were trained elsewhere."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mdl_tools.compatibility import check_compatibility, share_interval, share_of
from mdl_tools.criteria import Criteria
from mdl_tools.description import Bits
from mdl_tools.dominance import dominant_ratio
from mdl_tools.errors import InputError, require, require_interval
from mdl_tools.intervals import Ends, PlainEnds, plain_ends, require_inside, require_latent_dim
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import Patterns, count_patterns, summarize_patterns
from spectrum_core.data import Split, as_float
from spectrum_core.matching.held_out import Splits, splits_of
from spectrum_core.seeding import stream
from spectrum_vae.autoencoder import evaluating, placement
from spectrum_vae.file_bits import estimate_file
from spectrum_vae.measurement import VAEReport, measure_autoencoder
from spectrum_vae.options import require_epsilon
from spectrum_vae.own.samples import Given, as_own_dataset
from spectrum_vae.own_networks import TRIAL_SAMPLES, batch_of, checked_outputs, require_no_kept_state, run_checked
from spectrum_vae.pretrained.networks import WIDE, Dictionary, Function, as_modules, require_whole_samples
from spectrum_vae.reconstruction import decode
from spectrum_vae.remedies import remedies
from spectrum_vae.results import Baseline, Errors, HeldOut
from spectrum_vae.subspace import flat_batches
from spectrum_vae.tolerance import epsilon_covering, largest_rounding, rounding_notes, triviality_notes

BATCH = 512
MOST_VALUES = 2**27  # of the spectra that are held for a certificate which could be no description length
HEADROOM = 1.01  # a bound that is taken from the spectra lies so far over their largest value
NOT_CERTIFIED = "none was tried, since its patterns are too many for any description length"


@dataclass(frozen=True)
class _Scan:
    """All that is kept of a split's spectra."""

    errors: Tensor  # float64 [N], against the user's own values
    keys: Tensor  # [N]: 64 bits for each pattern. Two patterns in a million share theirs with a chance of 3e-8
    least: Tensor  # [d], of each dimension's active values; infinite where it has none
    most: Tensor

    def patterns(self) -> Patterns:
        """Their masks are the bits of the keys."""
        return count_patterns(np.unpackbits(self.keys.numpy()[:, None].view(np.uint8), axis=1).view(bool))


class _Pair:
    """The two as an `Autoencoder`, for measuring alone. The encoder gets samples in their given shape."""

    threshold: PlainEnds
    bound: PlainEnds

    def __init__(self, encoder: Function, decoder: Function, given_shape: tuple[int, ...]) -> None:
        (self.encoder, self.decoder), self.given_shape = as_modules(encoder, decoder), given_shape

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x.reshape(len(x), *self.given_shape).clone())  # it may write into its input

    def fingerprint(self) -> bytes:
        """No file is coded under it."""
        return b""

    def checked_latent_dim(self, split: Split) -> int:
        x = as_float(split.samples[:TRIAL_SAMPLES]).to(*placement(self.decoder)).reshape(-1, *self.given_shape)
        require_whole_samples(self.encoder, self.decoder, x)
        wanted = f"the encoder must map samples {batch_of(self.given_shape)} to spectra [N, d]"
        spectra = run_checked(self.encoder, x, wanted)
        require(spectra.ndim == 2, f"{wanted}, but it gives {batch_of(spectra.shape[1:])}")
        require_no_kept_state(self.encoder, self.decoder, x)
        checked_outputs(self.decoder, spectra, self.given_shape)
        return spectra.shape[1]

    def scan(self, split: Split, latent_dim: int, observer: Observer) -> _Scan:
        """One pass, in which only a batch of spectra is ever held."""
        dim_keys = torch.randint(-(2**63), 2**63 - 1, (latent_dim,), generator=stream("pattern keys"))
        errors, keys = torch.empty(len(split), dtype=torch.float64), torch.zeros(len(split), dtype=torch.long)
        least, most = torch.full((latent_dim,), math.inf).double(), torch.full((latent_dim,), -math.inf).double()
        reads_sparse = isinstance(self.decoder, Dictionary) and latent_dim > WIDE
        for number, x in enumerate(flat_batches(split.samples, BATCH)):
            start, spectra = number * BATCH, self.encode(x.to(*placement(self.decoder))).to_dense()
            active = spectra.to_sparse()
            output = decode(self.decoder, active if reads_sparse else spectra)
            errors[start : start + BATCH] = (output.cpu() - x).norm(dim=1)
            (rows, dims), values = active.indices().cpu(), active.values().cpu().double()
            keys.index_add_(0, start + rows, dim_keys[dims])  # modulo 2⁶⁴
            least.scatter_reduce_(0, dims, values, "amin")
            most.scatter_reduce_(0, dims, values, "amax")
            observer.advance(start + len(x), len(split), {})
        require(not errors.isnan().any(), f"the model gives NaN for sample {int(errors.isnan().int().argmax())}")
        errors = errors if split.rounding is None else errors + split.rounding
        return _Scan(errors, keys, least.to(spectra.dtype), most.to(spectra.dtype))

    def require_inside(self, scan: _Scan, name: str) -> None:
        """Bits for [a, b] would say nothing of a spectrum outside it."""
        dims = (scan.least <= scan.most).nonzero()[:, 0].tolist()
        try:
            require_inside(scan.least[dims], scan.most[dims], dims, self.threshold, self.bound)
        except InputError as error:
            raise InputError(
                f"on the {name} samples, {error}. If it keeps to none, end it with `spectrum_vae.spike(u, threshold, "
                "bound)`; to make an ordinary code into a spectrum, give the networks to `spectrum_vae.train`"
            ) from None


def measure_model(
    encoder: Function,
    decoder: Function,
    train: Given,
    test: Given | None = None,
    *,
    threshold: Ends | None = None,
    bound: Ends | None = None,
    epsilon: float | None = None,
    criteria: Criteria | None = None,
    name: str = "Your model",
    evidence: bool = True,
    observer: Observer | None = None,
) -> VAEReport:
    """What `measure` reports, for any encoder and decoder. They run in eval mode, and are left as they were.

    A model with too many patterns to be compatible, such as a sparse autoencoder, is measured by its file. It gets a
    certificate and plots only if it is small, and a and b are given.

    Arguments:
        encoder: A module or a function, from samples to spectra [N, d]. Each value is 0, or lies in [a, b].
        decoder: A module, or a method of one, from spectra to samples.
        train, test: Tensors, arrays, or torch Datasets of x or of (x, y). Errors are in their units, but uint8 images
            are divided by 255 first. Without `test`, a seeded fifth is held out.
        threshold, bound: a and b. Each is one number, or one for each of the d dimensions. By default they enclose
            each dimension's active values on these samples.
        epsilon: By default the least, rounded up, that brings every training sample within ε/2. For a model that is
            measured by its file alone, it is the mean training error.
        criteria: P₀, Γ₁ and Γ₂.
        name: What the report, and a ranking, call the model.
        evidence: Whether to gather what the page's plots need.
    """
    require((threshold is None) == (bound is None), "give both the threshold and the bound, or neither")
    require_epsilon(epsilon)
    dataset, shape = as_own_dataset(train, test)
    model, criteria = _Pair(encoder, decoder, shape), criteria or Criteria()
    on_train, on_test, on_report = (observer or SILENT).parts(4, 1, 10)
    with evaluating(model):
        latent_dim = model.checked_latent_dim(dataset.train)
        if threshold is not None and bound is not None:
            require_interval(threshold, bound)
            model.threshold, model.bound = plain_ends(threshold), plain_ends(bound)
            require_latent_dim(latent_dim, threshold=model.threshold, bound=model.bound)
        splits = splits_of(dataset)
        seen = model.scan(splits.dataset.train, latent_dim, on_train)
        unseen = model.scan(splits.dataset.held_out, latent_dim, on_test)

    patterns = seen.patterns()
    has_many_patterns = dominant_ratio(patterns.counts, criteria.p0).ratio < criteria.min_dominant_ratio
    is_large = latent_dim > WIDE or latent_dim * len(seen.keys) > MOST_VALUES
    if threshold is None and has_many_patterns:
        return _by_its_file(model, splits, seen, unseen, patterns, epsilon, criteria, name, on_report)
    if threshold is None:
        model.threshold, model.bound = _enclosing_box(seen, unseen)
    model.require_inside(seen, "training")
    model.require_inside(unseen, "held-out")
    if is_large and has_many_patterns:
        return _by_its_file(model, splits, seen, unseen, patterns, epsilon, criteria, name, on_report)
    if epsilon is None:
        worst = float(seen.errors.max())
        require(0 < worst < math.inf, f"the worst error is {worst:g}, which sets no ε; give epsilon")
        epsilon = epsilon_covering(worst)
        note = f"No ε was given. {epsilon:g} is the least, rounded up, that brings every training sample within ε/2."
        splits = splits.with_notes(note)
    return measure_autoencoder(
        model, splits, epsilon=epsilon, criteria=criteria, evidence=evidence, observer=on_report, name=name
    )


def _enclosing_box(seen: _Scan, unseen: _Scan) -> tuple[PlainEnds, PlainEnds]:
    """a and b for each dimension. One that never spikes gets 1, which costs no bits."""
    least = seen.least.minimum(unseen.least).double().nan_to_num(posinf=1)
    most = seen.most.maximum(unseen.most).double().nan_to_num(neginf=1)
    require(
        least.min() > 0,
        f"the encoder gives {least.min():g}, but no spectrum is negative. `fit_codec` and `rate_distortion` take any "
        "code, and `spectrum_vae.train` makes a spectrum of it",
    )
    return plain_ends(least), plain_ends(HEADROOM * most)


def _by_its_file(
    model: _Pair,
    splits: Splits,
    seen: _Scan,
    unseen: _Scan,
    patterns: Patterns,
    epsilon: float | None,
    criteria: Criteria,
    name: str,
    observer: Observer,
) -> VAEReport:
    """The report without what needs the spectra themselves: the certificate and the plots."""
    require(splits.has_new, "every held-out sample copies a training sample; give others as `test`")
    errors = Errors(float(seen.errors.mean()), float(seen.errors.max()), largest_rounding(splits.dataset.train))
    if epsilon is None:
        require(0 < errors.mean < math.inf, f"the mean error is {errors.mean:g}, which sets no ε; give epsilon")
        epsilon = float(f"{errors.mean:.3g}")
        splits = splits.with_notes(f"No ε was given. {epsilon:g} is the mean error of the training samples.")
    dataset = splits.dataset
    summary = replace(summarize_patterns(patterns, dataset.train.labels, criteria.p0), class_code_bits=None)
    verdict = check_compatibility(seen.errors, summary.dominant_ratio, epsilon, criteria)
    within, known = unseen.errors <= epsilon / 2, torch.isin(unseen.keys, seen.keys)
    intervals = {"within_half_epsilon": share_interval(within), "known_pattern": share_interval(known)}
    file = estimate_file(model, dataset, epsilon, observer)
    warnings = *rounding_notes(dataset.train, epsilon), *triviality_notes(dataset.train.samples, epsilon)
    return VAEReport(
        path=name,
        copies=splits.copies,
        data_digest=splits.digest,
        epsilon=epsilon,
        samples=len(dataset.train),
        compatible=verdict.compatible,
        failed_conditions=verdict.failed_conditions,
        smallest_epsilon=verdict.smallest_epsilon,
        error=errors,
        patterns=summary,
        bits=Bits(None, None, None, None),
        slack=None,
        refusal=NOT_CERTIFIED,
        held_out=HeldOut(len(within), share_of(within), share_of(known), None, intervals),
        grids=[],
        notes=(*dataset.notes, *summary.warnings, *warnings),
        remedies=remedies(seen.errors, patterns, summary.dominant_ratio, epsilon, criteria),
        file_bits=file.bits,
        file=file,
        baseline=Baseline(file_bits=file.without_networks),
    )
