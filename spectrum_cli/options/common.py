"""Options that several commands share."""

from dataclasses import dataclass
from typing import Annotated, Any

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
    Name several with commas between, and each checkpoint takes its own."""
    decoder: Annotated[str | None, arg(metavar="MODULE:FACTORY")] = None
    """Your own decoder, likewise."""

    @property
    def loading(self) -> dict[str, Any]:
        """The keywords of `spectrum_studies.load`."""
        return {name: getattr(self, name, None) for name in ("training_data", "device", "encoder", "decoder")}


@dataclass(frozen=True, kw_only=True)
class Recalling(Loading):
    training_data: str | None = None
    """Where the model's training data is, if it has moved and --data does not hold it."""


@dataclass(frozen=True, kw_only=True)
class Measuring(ReadingOptions, Recalling):
    data: str | None = None
    """The training data, if it has moved; or new samples, which are then the held-out ones."""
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
