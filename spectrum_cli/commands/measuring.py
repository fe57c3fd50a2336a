"""`measure`."""

from pathlib import Path
from typing import Any

import spectrum_vae
from mdl_tools.errors import require
from spectrum_cli import output
from spectrum_cli.options.models import Measure
from spectrum_cli.progress import progress_bar
from spectrum_core.checkpoint import checkpoint_file, load_checkpoint
from spectrum_core.data.readers import files_of
from spectrum_core.files import claimed, require_apart
from spectrum_core.pages import Block, write_page
from spectrum_core.pages.ranking import Ranking
from spectrum_studies.kinds import KINDS, Request, kind_of


def measure(options: Measure) -> None:
    require(options.checkpoints, "name a checkpoint, as in: spectrum-mdl measure run/ckpt.pt")
    if options.report is None:
        _measure_and_show(options)
        return
    require_apart(options.report, map(checkpoint_file, options.checkpoints))
    require(
        options.report.suffix in (".html", ".htm") and not options.report.is_dir(),
        "--report takes a file that ends in .html",
    )
    with claimed(options.report):
        write_page(options.report, Ranking.page_title, _measure_and_show(options))


def _measure_and_show(options: Measure) -> list[Block]:
    reports: list[Any] = []
    blocks: list[Block] = []
    for found in _reports_by_kind(options).values():
        ranking = Ranking.of(found)
        reports += ranking.reports
        blocks += ranking.blocks()
    output.show(options.json, reports if len(reports) > 1 else reports[0], blocks)
    return blocks


def _saved_report(path: Path, options: Measure) -> Any:
    report = spectrum_vae.load_report(path)
    require(
        options.epsilon in (None, report.epsilon),
        f"{path} was measured at ε = {report.epsilon:.15g}, and holds no model; measure that again at this --epsilon",
    )
    return report


def _reports_by_kind(options: Measure) -> dict[str, list[Any]]:
    request = Request(
        data=options.data_options,
        device=options.device,
        criteria={name: getattr(options, name) for name in ("p0", "min_samples", "min_dominant_ratio")},
        epsilon=options.epsilon,
        components=options.components,
        for_page=options.report is not None,
        encoder=options.encoder,
        decoder=options.decoder,
    )
    reports: dict[str, list[Any]] = {kind: [] for kind in KINDS}
    for number, path in enumerate(options.checkpoints, 1):
        if path.suffix.lower() == ".json":
            reports["vae"].append(_saved_report(path, options))
            continue
        checkpoint = load_checkpoint(path)
        if options.report:
            require_apart(options.report, files_of(options.data or checkpoint.data["source"]))
        label = "Measuring" if len(options.checkpoints) == 1 else f"Measuring {number} of {len(options.checkpoints)}:"
        with progress_bar(label) as observer:
            report = kind_of(checkpoint).measure(path, checkpoint, request, observer)
        reports[checkpoint.kind].append(report)
    return reports
