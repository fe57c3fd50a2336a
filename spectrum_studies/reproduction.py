"""Running a published row: β is chosen on validation with the first seed, and the others follow."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from mdl_tools.errors import InputError, require
from multiview.config import DEFAULT_BETAS, MultiviewConfig
from multiview.measurement import EncodedRun
from multiview.task import ClassifierTask
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import load_data
from spectrum_core.devices import pick_device
from spectrum_core.options import CIRCUMSTANCES
from spectrum_core.run_loop import Observer, training_data
from spectrum_studies.grids import Study, plan
from spectrum_studies.published import ROWS
from spectrum_studies.sweep import sweep

VERSION = 1
TIMED_STEPS = 8


@dataclass(frozen=True)
class Arm:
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
class Reproduction:
    row: str
    data: str
    views: str
    arms: list[Arm]
    notes: list[str]
    version: int = VERSION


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
    observer: Observer | None = None,
) -> Reproduction:
    """`options` are the trainer's, over the row's own. The βs tried are `beta_factors` times the default."""
    require(name in ROWS, f"unknown row {name!r}; choose from table2:1 to table2:5, and table3:1 to table3:20")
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
        if failed := sweep(configs, jobs, observer).failed:
            raise InputError(f"{len(failed)} runs failed, the first with: {next(iter(failed.values()))}")

    trials = {
        (latent, kind): runs(
            latent, kind, [float(f"{DEFAULT_BETAS.get(kind, 0) * f:.3g}") for f in beta_factors], seeds[:1]
        )
        for latent in latents
        for kind in regularizers
    }
    first = [config for configs in trials.values() for config in configs]
    choosing = len(first) > len(trials)
    require(
        first[0].validation or not choosing,
        "β is chosen on the validation split, so with --set validation 0 give one of --beta-factors",
    )
    count, seconds = len(first) + len(trials) * (len(seeds) - 1), _seconds_a_run(first[-1])
    observer.note(
        f"{name}: {count} runs of about {seconds / 60:.1f} min, so about {count * seconds / 60:.0f} min one at a time."
    )
    train(first)
    chosen = {arm: runs(*arm, [max(configs, key=_validation).effective_beta], seeds) for arm, configs in trials.items()}
    train([config for configs in chosen.values() for config in configs])

    arms = [_arm(configs, row.published) for configs in chosen.values()]
    plain = {arm.latent: arm.mean for arm in arms if arm.regularizer == "none"}
    arms = [replace(a, gain=a.mean - plain[a.latent]) if a.regularizer != "none" and plain else a for a in arms]
    beta = "β chosen on validation" if choosing else "one β, fixed in advance"
    notes = [f"The {first[0].recipe} recipe, with {beta}. The paper chose β on the test set."]
    if changed := {name: value for name, value in options.items() if name not in (*CIRCUMSTANCES, "recipe")}:
        notes.append(f"Set for every run: {', '.join(f'{name} = {value}' for name, value in changed.items())}.")
    if row.encoder == "resnet18" and first[0].weights != "imagenet":
        notes.append(
            f"ResNet18 started from {Path(first[0].weights).name}, not from torchvision's weights as in the paper."
        )
    return Reproduction(name, Path(first[0].data).name, row.views, arms, notes)


def _validation(config: MultiviewConfig) -> float:
    return load_checkpoint(config.out).history[-1].get("validation_accuracy", 0.0)


def _arm(configs: list[MultiviewConfig], published: dict[str, float]) -> Arm:
    found, config = [EncodedRun(c.out, c, c.device).accuracy for c in configs], configs[0]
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


def _seconds_a_run(config: MultiviewConfig) -> float:
    """An estimate, from a few steps on a few samples."""
    dataset = training_data(load_data(config), config)
    samples = round(len(dataset.train) * (1 - config.validation))
    few = dataset.subset(min(len(dataset.train), 2 * config.batch_size), 0)
    task, times = ClassifierTask(config, few, pick_device(config.device)), []
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        float(task.step(0, 0))
        times.append(time.perf_counter() - start)
    return statistics.median(times) * config.epochs_for(samples) * -(-samples // task.schedule.batch_size)
