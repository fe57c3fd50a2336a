"""Running a benchmark: each method's settings are chosen on validation, and then every split is trained and tested."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev, variance
from typing import Any, cast

from scipy import stats

from mdl_tools.errors import require, require_choice, require_positive
from mdl_tools.observer import Observer
from multiview import MultiviewConfig
from spectrum_core.data import Dataset, load_data
from spectrum_core.options import runtime_options
from spectrum_studies.grids import MAX_RUNS, Study, plan
from spectrum_studies.real_views import protocol
from spectrum_studies.real_views.protocol import BENCHMARKS, METHODS, MISSING_DRAWS, MISSING_RATES, TEST_SHARE, Part
from spectrum_studies.real_views.report import BenchmarkResult, Difference, Line, Outcome, Trial
from spectrum_studies.real_views.runs import Runner

CONFIDENCE = 0.95
# More lines of the result. They take GPM-MDL's chosen settings with these changes, and have no trials of their own.
TRAINED_MISSING = "GPM-MDL, half missing in training too"
VARIANTS: dict[str, dict[str, Any]] = {
    "GPM-MDL, on spectra": {"latent": "spectrum", "recipe": "standard"},
    "GPM-MDL, on spectra with the pattern penalty": {"latent": "spectrum", "recipe": "patterns"},
    TRAINED_MISSING: {},
}
FOR_TUNING = Part(0, for_tuning=True)


def paired_difference(first: Sequence[float], second: Sequence[float]) -> Difference:
    """The corrected resampled t interval, for J differences of sample variance v:

        mean ± t(J − 1) · √((1 / J + ρ / (1 - ρ)) · v)

    Two splits share ρ of their test samples on average, so the usual v / J would make it too narrow.
    """
    differences = [a - b for a, b in zip(first, second, strict=True)]
    mean, count = fmean(differences), len(differences)
    if count < 2:
        return Difference(mean, None, None)
    overlap = TEST_SHARE / protocol.TESTABLE_SHARE
    error = math.sqrt((1 / count + overlap / (1 - overlap)) * variance(differences))
    reach = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1)) * error
    return Difference(mean, mean - reach, mean + reach)


def run_benchmark(
    name: str,
    out: Path,
    options: Mapping[str, Any],
    *,
    splits: int = 10,
    trials: int = 10,
    methods: Sequence[str] = tuple(METHODS),
    jobs: int | None = None,
    threads: int = 1,
    observer: Observer | None = None,
) -> BenchmarkResult:
    """Tune each of `methods` with `trials` runs, and test it on `splits` random 80/20 splits.

    Arguments:
        name: handwritten, pie or scene15.
        out: A folder for each run's outcome, so that a stopped benchmark goes on where it was.
        options: The trainer's, over the benchmark's own. They include `data`.
        jobs: Runs at a time, as in a sweep. So is `threads`.
    """
    require_choice("benchmark", name, BENCHMARKS)
    require_positive(splits=splits, trials=trials, jobs=jobs, threads=threads)
    require(methods, "give at least one method")
    for wanted in methods:
        require_choice("method", wanted, METHODS)
    compared, observer = [method for key, method in METHODS.items() if key in methods], observer or Observer()
    shared = protocol.SHARED_OPTIONS | BENCHMARKS[name].options | {k.replace("-", "_"): v for k, v in options.items()}
    base = _base_config(name, out, shared)
    dataset = _whole_data(base)

    variants = {
        title: changes
        for title, changes in VARIANTS.items()
        if "gpm" in methods and (not changes or replace(base, **changes) != base)
    }
    tuning_runs, testing_runs = len(compared) * trials, (len(compared) + len(variants)) * splits
    total = tuning_runs + testing_runs
    require(total <= MAX_RUNS, f"{total:,} runs pass the limit of {MAX_RUNS:,}; lower --splits or --trials")
    observer.note(f"{name}: {tuning_runs} runs to choose the settings, and then {testing_runs} to test them.")
    runner = Runner(dataset, out / f"{name}-runs", jobs, threads)

    tried = _tuned(runner, base, compared, trials, observer)
    chosen = {title: max(found, key=lambda trial: trial.score).options for title, found in tried.items()}
    gpm = METHODS["gpm"].title
    chosen |= {title: chosen[gpm] | changes for title, changes in variants.items()}
    outcomes = _tested(runner, base, chosen, splits, observer)

    test_cells = (protocol.held_out_cells(Part(seed).of(dataset).held_out, seed) for seed in range(splits))
    absent = [[1 - float(cells.double().mean()) for cells in of_split] for of_split in test_cells]
    draws = [slice(n * MISSING_DRAWS, (n + 1) * MISSING_DRAWS) for n in range(len(MISSING_RATES))]
    is_known = _is_the_known_data(name, dataset)
    return BenchmarkResult(
        benchmark=name,
        data=Path(base.data).name,
        options={key: getattr(base, key) for key in shared if key not in runtime_options(base)},
        missing_rates=MISSING_RATES,
        absent_shares=[fmean(fmean(shares[of_rate]) for shares in absent) for of_rate in draws],
        lines=[
            _line(title, chosen[title], tried.get(title, []), found, None if title == gpm else outcomes.get(gpm))
            for title, found in outcomes.items()
        ],
        published=BENCHMARKS[name].published if is_known else {},
        notes=[*dataset.notes, *_notes(name, trials, len(FOR_TUNING.of(dataset).held_out), is_known)],
    )


def _tuned(
    runner: Runner, base: MultiviewConfig, methods: Sequence[protocol.Method], trials: int, observer: Observer
) -> dict[str, list[Trial]]:
    """Each method's trials, by its title."""
    views = len(runner.dataset.view_names)
    candidates = {method.title: protocol.trial_options(method, trials, base, views) for method in methods}
    runs = [(replace(base, **settings), FOR_TUNING) for own in candidates.values() for settings in own]
    outcomes = iter(runner.outcomes(runs, observer))
    return {title: [Trial(settings, next(outcomes)) for settings in own] for title, own in candidates.items()}


def _tested(
    runner: Runner, base: MultiviewConfig, chosen: Mapping[str, dict[str, Any]], splits: int, observer: Observer
) -> dict[str, list[Outcome]]:
    """The outcome on each split, for each line's chosen settings."""
    runs = [
        (replace(base, **settings, seed=seed), Part(seed, half_missing=title == TRAINED_MISSING))
        for seed in range(splits)
        for title, settings in chosen.items()
    ]
    outcomes = runner.outcomes(runs, observer)
    return {title: outcomes[line :: len(chosen)] for line, title in enumerate(chosen)}


def _base_config(name: str, out: Path, options: Mapping[str, Any]) -> MultiviewConfig:
    require("data" in options, f"{name} cannot be downloaded; name its file with --data, as in --data {name}.mat")
    taken = [option for option in protocol.RESERVED if option in options]
    require(not taken, f"the benchmark sets {', '.join(taken)} itself; to choose that, use train-multiview or sweep")
    require("views" not in options, "the benchmark takes the data's own views; leave out `views`")
    configs = plan(Study("multiview", [0], [{"validation": 0.0}]), out, options)
    require(len(configs) == 1, "give each option one value")
    return cast(MultiviewConfig, configs[0])


def _whole_data(config: MultiviewConfig) -> Dataset:
    dataset = load_data(config).loaded()
    require(len(dataset.view_names) > 1, f"{dataset.source} has one view, and the benchmark needs several")
    require(dataset.test is None, f"{dataset.source} has a test split, and the benchmark draws its own; give it whole")
    fewest = int(dataset.train.required_labels.bincount().min())
    require(fewest >= 1 / TEST_SHARE, f"{dataset.source} has a class of {fewest} samples, too few to split twice")
    return dataset


def _is_the_known_data(name: str, dataset: Dataset) -> bool:
    known, found = BENCHMARKS[name], (len(dataset.train), len(dataset.classes), len(dataset.view_names))
    return found == (known.samples, known.classes, known.views) and not dataset.train.absent


def _line(
    title: str, options: dict[str, Any], trials: list[Trial], splits: list[Outcome], gpm: list[Outcome] | None
) -> Line:
    def by_rate(outcomes: list[Outcome]) -> list[tuple[float, ...]]:
        return list(zip(*(outcome.accuracies for outcome in outcomes), strict=True))

    def mean_of(values: list[float | None]) -> float | None:
        return None if None in values else fmean(cast(list[float], values))

    return Line(
        method=title,
        options=options,
        trials=trials,
        splits=splits,
        means=list(map(fmean, by_rate(splits))),
        deviations=list(map(stdev, by_rate(splits))) if len(splits) > 1 else None,
        distinct_components=mean_of([outcome.distinct_components for outcome in splits]),
        attention_bits=mean_of([outcome.attention_bits for outcome in splits]),
        gpm_gains=None if gpm is None else list(map(paired_difference, by_rate(gpm), by_rate(splits))),
    )


def _notes(name: str, trials: int, validation_rows: int, is_known: bool) -> list[str]:
    known = BENCHMARKS[name]
    notes = [
        "Views are missing at test time only, unless a line says otherwise. Each is dropped with the chance given, "
        "and a sample that loses all gets one back.",
        f"Each method's settings are the best of {trials} trials on {validation_rows:,} validation rows. No split "
        "tests on those rows: each draws its test rows from the others.",
    ]
    if not is_known:
        notes.append(
            f"This is not {known.title}, which has {known.samples:,} samples of {known.classes} classes in "
            f"{known.views} complete views, so no published accuracy is shown."
        )
    return notes
