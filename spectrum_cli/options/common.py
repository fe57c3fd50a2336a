"""Options that several commands share."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import arg

from mdl_tools.errors import require
from spectrum_core.options import DataOptions, ReadingOptions


@dataclass(frozen=True, kw_only=True)
class OnDevice:
    device: str | None = None
    """cpu, cuda, cuda:1 and so on. Default: a GPU where there is one."""


@dataclass(frozen=True, kw_only=True)
class Loading(OnDevice):
    encoder: Annotated[str | None, arg(metavar="MODULE:FACTORY")] = None
    """Your own encoder, for the checkpoints that were trained with it. They hold its weights, and no code.
    For classifiers, name several with commas between, and each takes its own."""
    decoder: Annotated[str | None, arg(metavar="MODULE:FACTORY")] = None
    """Your own decoder, likewise."""


@dataclass(frozen=True, kw_only=True)
class Measuring(ReadingOptions, Loading):
    data: str | None = None
    """Where the data is, if not where it was in training."""
    json: bool = False
    """Print one JSON value in place of the tables."""

    @property
    def data_options(self) -> DataOptions | None:
        if self.data is None:
            require(
                ReadingOptions.from_values(vars(self)) == ReadingOptions(), "the options on reading data need --data"
            )
            return None
        return DataOptions.from_values(vars(self))
