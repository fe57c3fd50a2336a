"""`sweep`."""

from dataclasses import replace

from mdl_tools.errors import InputError, require
from spectrum_cli import output
from spectrum_cli.options.studies import Sweep
from spectrum_cli.progress import progress_bar
from spectrum_core.files import require_apart
from spectrum_core.pages import Text
from spectrum_studies import cluster, grids, workers


def sweep(options: Sweep) -> None:
    """Each run claims its own folder, so several sweeps may share one `--out`."""
    require_apart(options.out, [options.file] if options.file else [])
    study = grids.read_study(options.file) if options.file else grids.Study()
    study = replace(study, trainer=options.trainer or study.trainer, seeds=options.seeds or study.seeds)
    require(all(len(axis) > 1 for axis in options.grid), "--grid takes an option and its values, as in --grid beta 0 1")
    ranges = {name: values for name, *values in options.grid}
    configs = grids.plan(study, options.out, ranges | options.for_every_run)
    output.require_folder(options.out, *{config.data for config in configs})
    with progress_bar("Sweep") as observer:
        if options.slurm is None:
            result = workers.sweep(configs, options.jobs, observer, threads=options.threads)
        else:
            sbatch = {name: value or True for name, _, value in (option.partition("=") for option in options.slurm)}
            result = cluster.sweep(configs, options.out, sbatch, options.jobs, observer, threads=options.threads)
    summary = f"{len(result.trained)} trained, {len(result.skipped)} finished before, {len(result.failed)} failed."
    failures = [Text(f"Failed: {path}: {why}") for path, why in result.failed.items()]
    output.show(options.json, result, [Text(summary), *failures])
    if result.failed and not result.runs:
        raise InputError(f"every run failed, the first with: {next(iter(result.failed.values()))}")
