"""Everything that `measure` reports on a VAE (Zhang and Liu, section 3). docs/vae.md explains each number."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from mdl_tools.compatibility import check_compatibility, share_interval, share_of
from mdl_tools.criteria import Criteria
from mdl_tools.description import Description
from mdl_tools.errors import InputError, require
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import Patterns, count_patterns, summarize_patterns
from spectrum_core.data import Data, Split, as_dataset, as_float
from spectrum_core.files import write_bytes
from spectrum_core.known_data import KnownData
from spectrum_core.matching.held_out import Splits, splits_of
from spectrum_core.pages import Block
from spectrum_core.pages.ranking import Report
from spectrum_core.strict_json import to_json
from spectrum_vae.autoencoder import Autoencoder, epsilon_for, evaluating, in_float64, on_remainder, require_autoencoder
from spectrum_vae.codec import Codec
from spectrum_vae.codec.fitting import has_networks
from spectrum_vae.evidence import Encoded, gather
from spectrum_vae.file_bits import estimate_file
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.page.tables import ranking_blocks, report_blocks
from spectrum_vae.passes import in_batches, joined
from spectrum_vae.reconstruction import BATCH, describe, errors_by_batch, reconstruct
from spectrum_vae.remedies import remedies
from spectrum_vae.results import Baseline, Errors, FileEstimate, GridEntry, HeldOut, KindSummary, Remainder, VAEResult
from spectrum_vae.tolerance import RESOLUTION, largest_rounding, rounding_notes, triviality_notes

LISTED_GRIDS = 1000
NEGLIGIBLE = 1e-5  # of ε/2: a decoder whose float32 output may be off by more is run in float64
REMAINDER_GAP = 0.08  # between its shares of the held-out and of the training samples: past it, the report says so
REFITTED = (
    "The checkpoint holds no tables for the entropy code, so the file's bits are with tables fitted just now. "
    "`compress` writes the linear code with it, until you train it again."
)


class VAEReport(VAEResult, Report):
    @property
    def sort_key(self) -> tuple[float, ...]:
        """Bits compare only at one ε, so ε comes first. Models whose networks help follow, by their files' bits.

        The files of the others are all the control's. Those go by the certified bits as printed, the compatible ones
        first, and then by their networks' own error. A dead decoder is last, since its certified bits are not its own.
        A sparse autoencoder's file is its own even where it is longer than the control's, and ranks by how much.
        """
        file, certified = self.file, self.bits.certified
        return (
            self.epsilon,
            file.bits if file and self.networks_help else math.inf,
            bool(file and file.dead_decoder),
            file.bits - file.without_networks if file and file.parts else 0.0,
            not self.compatible,
            math.inf if certified is None else round(certified, 2),
            math.inf if file is None or file.own_error is None else file.own_error,
        )

    @classmethod
    def ranking_blocks(cls, reports: Sequence[Self]) -> list[Block]:
        return ranking_blocks(reports)

    def blocks(self) -> list[Block]:
        return report_blocks(self)

    def __repr__(self) -> str:
        verdict = f"{'compatible' if self.compatible else 'not compatible'} at ε = {self.epsilon:.15g}"
        if self.compatible and self.bits.certified is not None and math.isfinite(self.bits.certified):
            verdict += f", at most {math.ceil(100 * self.bits.certified) / 100:,.2f} certified bits"
        if self.file_bits is not None:
            verdict += f", {self.file_bits:,.2f} bits in a file"
        return f"VAEReport({self.path}: {verdict}, {self.patterns.count:,} patterns)"

    def write_json(self, path: str | os.PathLike[str]) -> None:
        """Write what `measure --json` prints. `load_report` and `spectrum-mdl measure` read it."""
        write_bytes(Path(path), to_json(self).encode())


def measure_autoencoder(
    model: Autoencoder,
    data: Data | Splits,
    *,
    epsilon: float | None = None,
    criteria: Criteria | None = None,
    evidence: bool = False,
    observer: Observer | None = None,
    name: str = "The model",
    history: Sequence[dict[str, float]] = (),
    controls: bool = True,
) -> VAEReport:
    """Whether a model is compatible with its data at ε/2, its description length, and how it does on unseen samples.

    Arguments:
        data: A path, or data in any form that `train` takes. Without a test split, a seeded fifth is held out.
            Copies of training samples are left out of the test split.
        epsilon: By default, the model's own.
        criteria: P₀, Γ₁ and Γ₂.
        evidence: Whether to gather what the page's plots need.
        observer: Hears of the progress.
        name: What the report calls the model.
        history: The training's numbers, a row an epoch, for the page's curves.
        controls: Whether to write a file of held-out samples, and to measure all without the networks too.
    """
    require_autoencoder(model)
    epsilon, criteria = epsilon_for(model, epsilon), criteria or Criteria()
    splits = _splits(model, data)
    dataset = splits.dataset
    on_model, on_page, on_box, on_file = (observer or SILENT).parts(9, 3 * evidence, 3, 4)
    train, test, patterns, description, held_out = _described(model, splits, epsilon, on_model, search=True)
    summary = summarize_patterns(patterns, dataset.train.labels, criteria.p0)
    verdict = check_compatibility(train.errors, summary.dominant_ratio, epsilon, criteria)
    in_remainder = on_remainder(model, patterns.masks)
    test_in_remainder = joined((on_remainder(model, z) for z in test.spectra.split(BATCH)), len(test.spectra))
    remainder = Remainder(share_of(in_remainder[patterns.index]), share_of(test_in_remainder))
    kinds, page = kinds_of(model, train.samples), None
    if evidence:
        with evaluating(model):
            page = gather(model, dataset, train, test, patterns, kinds, description, epsilon, history, on_page)
    if not splits.has_new:
        remainder = replace(remainder, held_out=math.nan if remainder.train else 0.0)
        page = replace(page, held_out_errors=torch.zeros(0)) if page else None
    file, file_notes = _file(model, splits, epsilon, on_file) if controls else (None, [])
    baseline = Baseline()
    if not has_networks(model):
        baseline = _baseline(description, held_out, verdict.compatible)
    elif controls and (box := getattr(model, "box", None)):
        baseline = _measure_box(box, splits, epsilon, criteria, on_box)
    on_file.advance(1, 1, {})
    return VAEReport(
        path=name,
        copies=splits.copies,
        data_digest=splits.digest,
        epsilon=epsilon,
        samples=len(train.samples),
        compatible=verdict.compatible,
        failed_conditions=verdict.failed_conditions,
        smallest_epsilon=verdict.smallest_epsilon,
        error=Errors(float(train.errors.mean()), float(train.errors.max()), largest_rounding(dataset.train)),
        patterns=summary,
        bits=description.bits,
        slack=description.slack,
        refusal=description.refusal,
        held_out=held_out,
        grids=_grids(patterns, description, in_remainder),
        notes=(
            *dataset.notes,
            *summary.warnings,
            *remainder_notes(remainder, test_in_remainder),
            *rounding_notes(dataset.train, epsilon),
            *triviality_notes(train.samples, epsilon),
            *file_notes,
        ),
        evidence=page,
        remainder=remainder,
        remedies=remedies(train.errors, patterns, summary.dominant_ratio, epsilon, criteria),
        file_bits=file.bits if file else None,
        file=file,
        baseline=replace(baseline, file_bits=file.without_networks if file else None),
        kinds=None if kinds is None else _kind_summary(model, kinds, splits),
    )


def _described(
    model: Autoencoder, splits: Splits, epsilon: float, observer: Observer, search: bool
) -> tuple[Encoded, Encoded, Patterns, Description, HeldOut]:
    """Both splits as the model sees them, the training samples' patterns and their grids, and the held-out shares."""
    (on_train, on_test, on_bits), dataset = observer.parts(4, 1, 4 if search else 2), splits.dataset
    with evaluating(model):
        decoder = faithful_decoder(model, dataset.train.samples, epsilon)
        train = encoded(model, decoder, dataset.train, on_train)
        test = encoded(model, decoder, dataset.held_out, on_test)
    patterns = count_patterns(train.spectra)
    description = describe(model, patterns, epsilon, search=search, observer=on_bits)
    held_out = HeldOut.of_no_samples()
    if splits.has_new:
        with evaluating(model):
            held_out = _held_out(decoder, test, dataset.held_out, patterns, description, epsilon)
    return train, test, patterns, description, held_out


def kinds_of(model: Autoencoder, samples: Tensor) -> Tensor | None:
    """[N]: the kind that the gates like best for each sample. None where the model has no kinds."""
    if not isinstance(model, NeuralVAE) or model.architecture.gates == "free":
        return None
    batches = (as_float(batch.to(model.bits.device)).float() for batch in in_batches(samples, BATCH))
    with evaluating(model):
        return joined((model.kinds_of(x).cpu() for x in batches), len(samples))


def _kind_summary(model: Autoencoder, kinds: Tensor, splits: Splits) -> KindSummary:
    from sklearn.metrics import adjusted_mutual_info_score

    def agreement(found: Tensor | None, split: Split) -> float | None:
        if found is None or split.labels is None:
            return None
        with warnings.catch_warnings(action="ignore"):  # it takes many classes for a regression target
            return float(adjusted_mutual_info_score(split.labels.numpy(), found.numpy()))

    train, test = splits.dataset.splits
    counts = {kind: count for kind, count in enumerate(kinds.bincount().tolist()) if count}
    held_out_kinds = kinds_of(model, test.samples) if splits.has_new else None
    return KindSummary(counts, agreement(kinds, train), agreement(held_out_kinds, test))


def remainder_notes(remainder: Remainder, held_out_in_it: Tensor) -> list[str]:
    """Where it takes far more of the held-out samples than of the training samples, and not by chance."""
    if not remainder.held_out > remainder.train + REMAINDER_GAP or share_interval(held_out_in_it)[0] <= remainder.train:
        return []
    return [
        f"The kinds do not hold on new samples: the remainder takes {remainder.held_out:.0%} of the held-out samples, "
        f"and only {remainder.train:.0%} of the training samples. Either the held-out samples are unlike the others, "
        "or the kinds fit their own too closely. Against that, train on more samples, or lower --kinds or --kind-dim."
    ]


def _file(
    model: Autoencoder, splits: Splits, epsilon: float, observer: Observer
) -> tuple[FileEstimate | None, list[str]]:
    """The estimate, and the notes on it. A report does not fail for want of a file."""
    if not splits.has_new:
        return None, []
    try:
        estimate = estimate_file(model, splits.dataset, epsilon, observer)
    except InputError as error:
        return None, [f"There are no file bits, since {error}."]
    is_refitted = getattr(model, "known_data", None) and not Codec.of(model)
    return estimate, [REFITTED] if is_refitted else []


def _measure_box(box: Autoencoder, splits: Splits, epsilon: float, criteria: Criteria, observer: Observer) -> Baseline:
    train, _, patterns, description, held_out = _described(box, splits, epsilon, observer, search=False)
    ratio = summarize_patterns(patterns, None, criteria.p0).dominant_ratio
    return _baseline(description, held_out, check_compatibility(train.errors, ratio, epsilon, criteria).compatible)


def _baseline(description: Description, held_out: HeldOut, compatible: bool) -> Baseline:
    share = held_out.within_half_epsilon if held_out.samples else None
    return Baseline(description.bits.certified, held_out.mean_code, None, share, compatible)


def _splits(model: Autoencoder, data: Data | Splits) -> Splits:
    if isinstance(data, Splits):
        return data
    known: KnownData | None = getattr(model, "known_data", None)  # a model that we loaded has it
    return known.splits_as_given(data) if known else splits_of(as_dataset(data, needs_labels=False))


def faithful_decoder(model: Autoencoder, samples: Tensor, epsilon: float) -> nn.Module:
    """A certificate is about exact arithmetic. Far from 0, a float32 output could hide an error that is past ε."""
    largest = 0.0
    if samples.dtype != torch.uint8:
        largest = max(float(batch.flatten(1).norm(dim=1).max()) for batch in in_batches(samples, BATCH))
    return in_float64(model.decoder) if RESOLUTION * largest > NEGLIGIBLE * epsilon / 2 else model.decoder


def _against_given(errors: Tensor, split: Split) -> Tensor:
    """Errors against our float32 samples, as bounds on those against the user's own values."""
    return errors.double() if split.rounding is None else errors + split.rounding


def encoded(model: Autoencoder, decoder: nn.Module, split: Split, observer: Observer) -> Encoded:
    samples = split.samples
    spectra, errors = reconstruct(model, samples, decoder, observer)
    require(not errors.isnan().any(), f"the model gives NaN for sample {int(errors.isnan().int().argmax())}")
    return Encoded(samples, spectra, _against_given(errors, split))


def _held_out(
    decoder: nn.Module, test: Encoded, split: Split, patterns: Patterns, description: Description, epsilon: float
) -> HeldOut:
    rows = patterns.find(test.spectra)
    within, known = test.errors <= epsilon / 2, rows >= 0
    hits, mean_code = {"within_half_epsilon": within, "known_pattern": known}, None
    if description.grid:
        on_grids = map(description.quantize, test.spectra.split(BATCH), rows.split(BATCH))
        rounded = errors_by_batch(decoder, on_grids, test.samples)
        hits["within_epsilon_quantized"] = known & (_against_given(rounded, split) <= epsilon)
    if description.code_lengths is not None and (within & known).any():
        mean_code = float(description.code_lengths[rows[within & known]].mean())
    shares = {name: share_of(hit) for name, hit in hits.items()}
    return HeldOut(
        len(rows),
        shares["within_half_epsilon"],
        shares["known_pattern"],
        shares.get("within_epsilon_quantized"),
        {name: share_interval(hit) for name, hit in hits.items()},
        mean_code,
    )


def _grids(patterns: Patterns, description: Description, in_remainder: Tensor) -> list[GridEntry]:
    if description.grid is None:
        return []
    grids = map(description.grid, range(min(len(patterns), LISTED_GRIDS)))
    return [
        GridEntry(grid.dims, int(count), grid.half_widths, grid.levels, grid.bits, bool(remainder))
        for grid, count, remainder in zip(grids, patterns.counts, in_remainder, strict=False)
    ]
