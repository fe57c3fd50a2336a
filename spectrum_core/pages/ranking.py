"""Reports on VAEs, or on classifiers, side by side."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from spectrum_core.pages.blocks import Block, Text
from spectrum_core.pages.writer import HasPage


class Report(HasPage):
    """What `measure` gives for one model."""

    page_title = "Description length"

    path: str
    kind: str  # that of the model's checkpoint
    data_digest: str | None  # the same for reports on the same data. None in one that an earlier release saved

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
    """Only reports on the same data are ranked together. Its page is that of `spectrum-mdl measure`."""

    page_title = Report.page_title

    groups: list[list[AnyReport]]  # those on the same data, with the best first

    @classmethod
    def of(cls, reports: Sequence[AnyReport]) -> Self:
        by_data: dict[object, list[AnyReport]] = {}
        for number, report in enumerate(reports):
            by_data.setdefault(report.data_digest or number, []).append(report)
        return cls([sorted(group, key=lambda report: report.sort_key) for group in by_data.values()])

    @property
    def reports(self) -> list[AnyReport]:
        """Group after group."""
        return [report for group in self.groups for report in group]

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        if len(self.groups) > 1:
            apart = "; ".join(" and ".join(report.path for report in group) for group in self.groups)
            blocks.append(Text(f"These are not on the same data, and are not ranked together: {apart}.", strong=True))
            if any(report.data_digest is None for report in self.reports):
                blocks.append(Text("A report of an earlier release does not tell its data. Measure its model again."))
        for group in self.groups:
            blocks += group[0].ranking_blocks(group) if len(group) > 1 else []
        return [*blocks, *(block for report in self.reports for block in report.blocks())]

    def __repr__(self) -> str:
        places = (f"{place}. {report!r}" for group in self.groups for place, report in enumerate(group, 1))
        return "\n".join(places)
