"""Reports of one kind, side by side."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from spectrum_core.pages.blocks import Block
from spectrum_core.pages.writer import HasPage


class Report(HasPage):
    """What `measure` gives for one model."""

    page_title = "Description length"

    @property
    @abstractmethod
    def sort_key(self) -> tuple[float, ...]:
        """The report with the least is the best."""

    @classmethod
    @abstractmethod
    def ranking_blocks(cls, reports: Sequence[Self]) -> list[Block]:
        """What compares several reports, of which the best is first."""


AnyReport = TypeVar("AnyReport", bound=Report)


@dataclass(frozen=True)
class Ranking(HasPage, Generic[AnyReport]):
    """Its page is that of `spectrum-mdl measure` on several checkpoints."""

    page_title = Report.page_title

    reports: list[AnyReport]  # the best first

    @classmethod
    def of(cls, reports: Sequence[AnyReport]) -> Self:
        return cls(sorted(reports, key=lambda report: report.sort_key))

    def blocks(self) -> list[Block]:
        ranking = self.reports[0].ranking_blocks(self.reports) if len(self.reports) > 1 else []
        return [*ranking, *(block for report in self.reports for block in report.blocks())]

    def __repr__(self) -> str:
        return "\n".join(f"{place}. {report!r}" for place, report in enumerate(self.reports, 1))
