"""`reproduce`."""

import functools

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_cli import output
from spectrum_cli.options.studies import Reproduce
from spectrum_cli.progress import progress_bar
from spectrum_core.files import claimed, require_replaceable, write_bytes
from spectrum_core.options import flag
from spectrum_core.pages import HasPage
from spectrum_core.strict_json import to_json
from spectrum_studies import reproduction
from spectrum_studies.real_views.benchmark import run_benchmark
from spectrum_studies.real_views.protocol import BENCHMARKS

# The papers' rows and the benchmarks each have flags of their own, and their results have keys of their own.
ROW_FLAGS, ROW_KEYS = ("seeds", "latents", "regularizers", "beta_factors"), {"row", "arms", "version"}
BENCHMARK_FLAGS, BENCHMARK_KEYS = ("splits", "trials", "methods"), {"benchmark", "lines", "version"}


def reproduce(options: Reproduce) -> None:
    output.require_folder(options.out, options.data)
    is_benchmark = options.row in BENCHMARKS
    for name in ROW_FLAGS if is_benchmark else BENCHMARK_FLAGS:
        require(getattr(options, name) == getattr(Reproduce, name), f"{flag(name)} does not apply to {options.row}")
    result_file = options.out / f"{options.row.replace(':', '-')}.json"
    is_ours = functools.partial(output.is_json_with, BENCHMARK_KEYS if is_benchmark else ROW_KEYS)
    with claimed(result_file), progress_bar("Runs") as observer:
        require_replaceable(result_file, is_ours, options.overwrite)
        result = _result(options, is_benchmark, observer)
        write_bytes(result_file, to_json(result).encode())
    output.show(options.json, result, result.blocks())


def _result(options: Reproduce, is_benchmark: bool, observer: Observer) -> HasPage:
    run = run_benchmark if is_benchmark else reproduction.reproduce
    of_trainer = {"recipe": options.recipe, **options.for_every_run, **dict(options.set)}
    own = {name: getattr(options, name) for name in (BENCHMARK_FLAGS if is_benchmark else ROW_FLAGS)}
    return run(
        options.row, options.out, of_trainer, jobs=options.jobs, threads=options.threads, observer=observer, **own
    )
