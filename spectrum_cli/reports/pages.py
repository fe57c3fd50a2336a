"""The page of each result that has one, for a program or a notebook. `spectrum_core.pages.HasPage` calls these."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mdl_tools.errors import require
from multiview.measurement import ClassifierReport
from spectrum_cli import output
from spectrum_cli.output import Block
from spectrum_cli.reports import certificate, classifier, real_views, study, vae
from spectrum_studies.certification import Certificate
from spectrum_studies.comparison import Comparison
from spectrum_studies.real_views.benchmark import BenchmarkResult
from spectrum_studies.reproduction import Reproduction
from spectrum_vae.measurement import VAEReport
from spectrum_vae.ranking import Ranking

MEASURE_TITLE, COMPARE_TITLE = "Description length", "Patterns and generalization"

PAGES: dict[type, tuple[str, Callable[[Any], list[Block]]]] = {
    VAEReport: (MEASURE_TITLE, lambda report: vae.blocks([report])),
    Ranking: (MEASURE_TITLE, lambda ranking: vae.blocks(ranking.reports)),
    ClassifierReport: (MEASURE_TITLE, lambda report: classifier.blocks([report])),
    Comparison: (COMPARE_TITLE, study.comparison_blocks),
    Certificate: (certificate.TITLE, certificate.certificate_blocks),
    Reproduction: ("A published row", study.reproduction_blocks),
    BenchmarkResult: (real_views.TITLE, real_views.benchmark_blocks),
}


def _title_and_blocks(result: object) -> tuple[str, list[Block]]:
    title, blocks_of = next(page for kind, page in PAGES.items() if isinstance(result, kind))
    return title, blocks_of(result)


def fragment_of(result: object) -> str:
    return output.to_page(*_title_and_blocks(result), whole=False).decode()


def write_page_of(result: object, path: Path) -> None:
    require(path.suffix in (".html", ".htm"), f"a page's file must end in .html, got {path}")
    output.write_page(path, *_title_and_blocks(result))
