"""A sweep from Python: the grid of `grids`, trained by `workers` or on a `cluster`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_studies import cluster, grids, workers
from spectrum_studies.workers import SweepResult


def sweep(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: Iterable[int] = (0,),
    trainer: str = "multiview",
    jobs: int | None = None,
    threads: int = 1,
    slurm: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> SweepResult:
    """Train every combination of the grid's values with every seed, as `spectrum-mdl sweep` does.

    Each run has a process of its own. So a script calls this under `if __name__ == "__main__":`, and a network of your
    own is named as MODULE:FACTORY.

    Arguments:
        data: A name or a path, as after --data.
        out: Each run gets a folder in it. Finished runs are skipped, and others resumed.
        grid: Each option's values, as in {"beta": [0, 0.3, 1]}.
        trainer: "multiview" or "vae".
        jobs: Runs at a time. By default one for each GPU, or each core.
        threads: Of each run. On a CPU the weights depend on this number, and never on `jobs`.
        slurm: Train on a Slurm cluster, with these options of sbatch, as in {"partition": "gpu", "gpus": 1}.
        options: Any others of the trainer, which hold for every run.
    """
    require(isinstance(data, str | os.PathLike), "a sweep's runs read their own data; give its name or its path")
    ranges = {name: _values(values) for name, values in (grid or {}).items()}
    fixed = {name: [value] for name, value in options.items()} | {"data": [os.fspath(data)]}
    twice = sorted(fixed.keys() & {name.replace("-", "_") for name in ranges})
    require(not twice, f"give {', '.join(twice)} in the grid or as an argument, not both")
    configs = grids.plan(grids.Study(trainer, _values(seeds), [ranges]), Path(out), fixed)
    if slurm is not None:
        return cluster.sweep(configs, Path(out), slurm, jobs, observer, threads=threads)
    return workers.sweep(configs, jobs, observer, threads=threads)


def _values(given: Any) -> list[Any]:
    """Plain values, from a list, a range or an array. One value alone is a range of one."""
    is_range = isinstance(given, Iterable) and not isinstance(given, str)
    return [value.item() if hasattr(value, "item") else value for value in (given if is_range else [given])]
