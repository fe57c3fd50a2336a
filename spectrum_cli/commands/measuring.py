"""`measure` and `certify`, which print a result and may write its page."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import spectrum_studies
import spectrum_vae
from mdl_tools.errors import InputError, require
from spectrum_cli import output
from spectrum_cli.inputs import files_read
from spectrum_cli.options.models import Certify, Measure
from spectrum_cli.progress import progress_bar
from spectrum_core.files import require_apart
from spectrum_core.pages import claimed_page, write_page
from spectrum_core.pages.ranking import Ranking, Report
from spectrum_core.trained import MeasureOptions
from spectrum_studies.trained import load
from spectrum_studies.trainers import TRAINERS


def measure(options: Measure) -> None:
    require(options.checkpoints, "name a checkpoint, as in: spectrum-mdl measure run/ckpt.pt")
    with _claimed_report(options, options.checkpoints) as page:
        found = [_report(path, number, options) for number, path in enumerate(options.checkpoints, 1)]
        rankings = [Ranking.of([report for report in found if report.kind == kind]) for kind in TRAINERS]
        reports = [report for ranking in rankings for report in ranking.reports]
        blocks = [block for ranking in rankings for block in ranking.blocks()]
        output.show(options.json, reports if len(reports) > 1 else reports[0], blocks)
        if page:
            write_page(page, Ranking.page_title, blocks)


def certify(options: Certify) -> None:
    with _claimed_report(options, [options.checkpoint]) as page:
        with progress_bar("Certifying") as observer:
            certificate = spectrum_studies.certify(
                options.checkpoint,
                options.data_options,
                options.split,
                delta=options.delta,
                nearest=options.nearest,
                observer=observer,
                **options.loading,
            )
        output.show(options.json, certificate, certificate.blocks())
        if page:
            certificate.write_page(page, overwrite=True)


@contextmanager
def _claimed_report(options: Measure | Certify, paths: Sequence[Path]) -> Iterator[Path | None]:
    """--report, if it is given. It may be no file that is read for the models at `paths`."""
    page = options.report
    if page is None:
        yield None
        return
    for path in paths:
        require_apart(page, [path] if _is_saved_report(path) else files_read(path, options))
    with claimed_page(page, options.overwrite):
        yield page


def _is_saved_report(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _report(path: Path, number: int, options: Measure) -> Report:
    if _is_saved_report(path):
        report = spectrum_vae.load_report(path)
        require(
            options.epsilon in (None, report.epsilon),
            f"{path} was measured at ε = {report.epsilon:.15g}, and holds no model; "
            "measure that again at this --epsilon",
        )
        return report
    total, data = len(options.checkpoints), options.data_options
    asked = MeasureOptions.from_values(vars(options) | {"evidence": options.report is not None})
    with progress_bar("Measuring" if total == 1 else f"Measuring {number} of {total}:") as observer:
        try:
            return load(path, **options.loading).measure(data, asked, observer)
        except InputError as error:
            if total == 1 or str(path) in str(error):
                raise
            raise InputError(f"{path}: {error}") from None
