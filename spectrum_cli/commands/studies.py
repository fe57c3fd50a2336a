"""`sweep`, `compare` and `reproduce`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mdl_tools.errors import InputError, require, require_positive
from spectrum_cli import output
from spectrum_cli.options.studies import Compare, ManyRuns, Reproduce, Sweep
from spectrum_cli.progress import progress_bar
from spectrum_core.data.readers import files_of
from spectrum_core.files import claimed, require_apart
from spectrum_core.options import flag
from spectrum_core.pages import Block, Plot, Text, to_page
from spectrum_core.strict_json import to_json
from spectrum_studies import cluster, comparison, grids, reproduction, workers
from spectrum_studies.real_views.benchmark import run_benchmark
from spectrum_studies.real_views.protocol import BENCHMARKS
from spectrum_studies.runs_csv import csv_rows

RESULT, TABLE, PAGE = "comparison.json", "runs.csv", "index.html"  # what `compare` writes, beside its figures


def sweep(options: Sweep) -> None:
    """Each run claims its own folder, so several sweeps may share one `--out`."""
    require_apart(options.out, [options.file] if options.file else [])
    plan = grids.read_study(options.file) if options.file else grids.Study()
    plan = replace(plan, trainer=options.trainer or plan.trainer, seeds=options.seeds or plan.seeds)
    require(all(len(axis) > 1 for axis in options.grid), "--grid takes an option and its values, as in --grid beta 0 1")
    ranges = {name: values for name, *values in options.grid}
    configs = grids.plan(plan, options.out, ranges | _for_every_run(options))
    _require_results_folder(options.out, *{config.data for config in configs})
    with progress_bar("Sweep") as observer:
        if options.slurm is None:
            result = workers.sweep(configs, options.jobs, observer, threads=options.threads)
        else:
            sbatch = {name: value or True for name, _, value in (option.partition("=") for option in options.slurm)}
            result = cluster.sweep(configs, options.out, sbatch, options.jobs, observer, threads=options.threads)
    summary = f"{len(result.trained)} trained, {len(result.skipped)} finished before, {len(result.failed)} failed."
    failures = [Text(f"Failed: {path}: {why}") for path, why in result.failed.items()]
    output.show(options.json, result, [Text(summary), *failures])
    if result.failed and not (result.trained or result.skipped):
        raise InputError(f"every run failed, the first with: {next(iter(result.failed.values()))}")


def compare(options: Compare) -> None:
    require(options.folders, "name the runs' folders or tables, as in: spectrum-mdl compare study --out comparison")
    out = options.out
    _require_results_folder(out, options.data)
    _require_no_input(options, [RESULT, TABLE, PAGE])
    with claimed(out / RESULT):
        with progress_bar("Measuring") as observer:
            result = comparison.compare(
                options.folders,
                options.data_options,
                options.device,
                observer,
                encoder=options.encoder,
                decoder=options.decoder,
                intervention=options.intervention,
                measure=options.measure,
                bounds=options.bounds,
                cache=options.cache,
            )
        blocks = result.blocks()
        files = _comparison_files(result, blocks)
        _require_no_input(options, files)  # now that the figures' names are known
        for name, content in files.items():
            output.write_bytes(out / name, content)
    output.show(options.json, result, [*blocks, Text(f"\nThe page, with its figures: {out / PAGE}")])


def _require_no_input(options: Compare, names: Iterable[str]) -> None:
    for name in names:
        require_apart(options.out / name, options.folders)
        if options.data:
            require_apart(options.out / name, files_of(options.data))


def _comparison_files(result: comparison.Comparison, blocks: list[Block]) -> dict[str, bytes]:
    plots = [block for block in blocks if isinstance(block, Plot)]
    return {
        RESULT: to_json(result).encode(),
        TABLE: output.to_csv(csv_rows(result)),
        **{f"{plot.name}.{kind}": plot.render(kind) for plot in plots for kind in ("pdf", "png")},
        PAGE: to_page(result.page_title, blocks),
    }


def reproduce(options: Reproduce) -> None:
    _require_results_folder(options.out, options.data)
    if options.row in BENCHMARKS:
        _benchmark(options)
    else:
        _published_row(options)


def _published_row(options: Reproduce) -> None:
    _require_defaults(options, "splits", "trials", "methods")
    result_file = options.out / f"{options.row.replace(':', '-')}.json"
    with claimed(result_file), progress_bar("Runs") as observer:
        result = reproduction.reproduce(
            options.row,
            options.out,
            {"recipe": options.recipe, **_for_every_run(options), **dict(options.set)},
            seeds=options.seeds,
            latents=options.latents,
            regularizers=options.regularizers,
            beta_factors=options.beta_factors,
            jobs=options.jobs,
            threads=options.threads,
            observer=observer,
        )
        output.write_bytes(result_file, to_json(result).encode())
    output.show(options.json, result, result.blocks())


def _benchmark(options: Reproduce) -> None:
    _require_defaults(options, "seeds", "latents", "regularizers", "beta_factors", "jobs")
    require_positive(threads=options.threads)
    torch.set_num_threads(options.threads)
    result_file = options.out / f"{options.row}.json"
    with claimed(result_file), progress_bar("Runs") as observer:
        result = run_benchmark(
            options.row,
            options.out,
            {"recipe": options.recipe, **_for_every_run(options), **dict(options.set)},
            splits=options.splits,
            trials=options.trials,
            methods=options.methods,
            observer=observer,
        )
        output.write_bytes(result_file, to_json(result).encode())
    output.show(options.json, result, result.blocks())


def _require_defaults(options: Reproduce, *names: str) -> None:
    """The papers' rows and the benchmarks each have flags of their own."""
    for name in names:
        require(getattr(options, name) == getattr(Reproduce, name), f"{flag(name)} does not apply to {options.row}")


def _for_every_run(options: ManyRuns) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("data", "device") if getattr(options, name)}


def _require_results_folder(out: Path, *sources: str | None) -> None:
    for source in filter(None, sources):
        require_apart(out, files_of(source))
    require(out.is_dir() or not out.exists(), f"--out takes a folder, and {out} is a file")
