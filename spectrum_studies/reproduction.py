"""Running a published row: β is chosen on validation with the first seed, and the others follow."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from multiview import MultiviewConfig, TrainedClassifier
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.options import runtime_options
from spectrum_core.pages import Block, HasPage, Table, Text, number
from spectrum_studies.grids import Study, plan
from spectrum_studies.page.tables import spread
from spectrum_studies.published import ROWS, Row
from spectrum_studies.workers import sweep

VERSION = 1


@dataclass(frozen=True)
class Arm:
    """The runs with one type of latent and one regularizer. Its numbers are estimates."""

    latent: str
    regularizer: str
    beta: float
    accuracies: list[float]  # on the test set, one for each seed
    mean: float
    deviation: float | None
    gap: float
    gain: float | None  # over our own unregularized runs, on the same latents
    published: float | None  # the paper's latents are Gaussian


@dataclass(frozen=True)
class Reproduction(HasPage):
    row: str
    data: str
    views: str
    arms: list[Arm]
    notes: list[str]
    version: int = VERSION

    page_title = "A published row"

    def blocks(self) -> list[Block]:
        rows = [
            [
                a.latent,
                a.regularizer,
                f"{a.beta:g}",
                str(len(a.accuracies)),
                spread(a.accuracies, 4),
                f"{a.gap:.4f}",
                number(a.gain, "+.4f"),
                number(a.published, ".3f"),
            ]
            for a in self.arms
        ]
        header = ["latent", "regularizer", "β", "seeds", "test accuracy", "gap", "gain over none", "published"]
        return [
            Table(f"{self.row}: {self.data}, with the views {self.views}", header, rows),
            *map(Text, self.notes),
        ]

    def __repr__(self) -> str:
        return f"Reproduction({self.row}: {len(self.arms)} arms on {self.data})"


def reproduce(
    name: str,
    out: Path,
    options: Mapping[str, Any],
    *,
    seeds: Sequence[int] = (0, 1, 2),
    latents: Sequence[str] = ("gaussian", "spectrum"),
    regularizers: Sequence[str] = ("none", "gpm"),
    beta_factors: Sequence[float] = (0.3, 1.0, 3.0),
    jobs: int | None = None,
    threads: int = 1,
    observer: Observer | None = None,
) -> Reproduction:
    """`options` are the trainer's, over the row's own. The βs tried are `beta_factors` times the default."""
    require(
        name in ROWS,
        f"unknown row {name!r}; choose from table2:1 to table2:5, table3:1 to table3:20, handwritten, pie and scene15",
    )
    require(
        seeds and latents and regularizers and beta_factors,
        "give at least one seed, latent, regularizer and factor",
    )
    row, observer = ROWS[name], observer or Observer()
    require(
        row.data != "intel" or "data" in options,
        "torchvision does not have INTEL; name its folder with --data",
    )
    shared = {"data": row.data, "views": row.views, "encoder": row.encoder, "image_size": 32, **options}

    def runs(latent: str, regularizer: str, betas: Sequence[float], some: Sequence[int]) -> list[MultiviewConfig]:
        grid = {"latent": latent, "regularizer": regularizer, "beta": list(betas)}
        return cast(list[MultiviewConfig], plan(Study("multiview", some, [grid]), out, shared))

    def train(configs: list[MultiviewConfig]) -> None:
        sweep(configs, jobs, observer, threads=threads).require_no_failure()

    def betas_to_try(regularizer: Any) -> list[float]:
        default = MultiviewConfig(data=row.data, out=out, regularizer=regularizer).effective_beta
        return [float(f"{default * factor:.3g}") for factor in beta_factors]

    trials = {
        (latent, regularizer): runs(latent, regularizer, betas_to_try(regularizer), seeds[:1])
        for latent in latents
        for regularizer in regularizers
    }
    first = [config for configs in trials.values() for config in configs]
    choosing = len(first) > len(trials)
    require(
        first[0].validation or not choosing,
        "β is chosen on the validation split, so with --set validation 0 give one of --beta-factors",
    )
    count = len(first) + len(trials) * (len(seeds) - 1)
    observer.note(f"{name}: {count} runs, starting with the {len(first)} of the first seed.")
    train(first)
    best_betas = {arm: max(configs, key=_validation).effective_beta for arm, configs in trials.items()}
    chosen = [runs(latent, regularizer, [beta], seeds) for (latent, regularizer), beta in best_betas.items()]
    train([config for configs in chosen for config in configs])
    arms = _with_gains([_arm(configs, row.published) for configs in chosen])
    return Reproduction(name, Path(first[0].data).name, row.views, arms, _notes(row, first[0], options, choosing))


def _with_gains(arms: list[Arm]) -> list[Arm]:
    plain = {arm.latent: arm.mean for arm in arms if arm.regularizer == "none"}
    if not plain:
        return arms
    return [arm if arm.regularizer == "none" else replace(arm, gain=arm.mean - plain[arm.latent]) for arm in arms]


def _notes(row: Row, config: MultiviewConfig, options: Mapping[str, Any], chose_beta: bool) -> list[str]:
    """How these runs differ from the paper's."""
    beta = "β chosen on validation" if chose_beta else "one β, fixed in advance"
    notes = [f"The {config.recipe} recipe, with {beta}. The paper chose β on the test set."]
    unremarkable = runtime_options(config) | {"recipe"}
    if changed := [f"{name} = {value}" for name, value in options.items() if name not in unremarkable]:
        notes.append(f"Set for every run: {', '.join(changed)}.")
    if row.encoder == "resnet18" and config.weights != "imagenet":
        start = Path(config.weights).name
        notes.append(f"ResNet18 started from {start}. The paper starts from torchvision's weights.")
    return notes


def _validation(config: MultiviewConfig) -> float:
    return load_checkpoint(config.out).history[-1].get("validation_accuracy", 0.0)


def _arm(configs: list[MultiviewConfig], published: dict[str, float]) -> Arm:
    found, config = [TrainedClassifier(c.out, device=c.device).accuracy(c) for c in configs], configs[0]
    tests = [accuracy.test for accuracy in found]
    return Arm(
        latent=config.latent,
        regularizer=config.regularizer,
        beta=config.effective_beta,
        accuracies=tests,
        mean=statistics.fmean(tests),
        deviation=statistics.stdev(tests) if len(tests) > 1 else None,
        gap=statistics.fmean(a.train - a.test for a in found),
        gain=None,
        published=published.get(config.regularizer),
    )
