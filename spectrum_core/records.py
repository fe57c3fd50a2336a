"""The contract for a run's record. A comparison asks for nothing else, so it takes anyone's runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args, runtime_checkable

from mdl_tools.errors import InputError, require, require_choice

if TYPE_CHECKING:
    from torch import Tensor

Standing = Literal["exact", "upper bound", "lower bound", "estimate", "unstated"]


@dataclass(frozen=True)
class Label:
    """What a reader must know of a measure. What its source did not say is left unstated, and never guessed."""

    name: str  # in words
    standing: Standing = "unstated"
    needs_held_out: bool | None = None  # if it does, it can explain a gap, and cannot predict one

    def __post_init__(self) -> None:
        require_choice("standing", self.standing, get_args(Standing))


@dataclass(frozen=True)
class Outcomes:
    """How well a run generalized. Both numbers are estimates, from the test set."""

    gap: float  # the test error less the training error
    test_error: float
    test_samples: int | None = None


@dataclass(frozen=True)
class Activity:
    """Which units are active on each training sample: spiking dimensions, or those of a ReLU layer.

    A count of patterns grows with the number of samples. So a record gives its activity, and not a count, and the
    comparison counts every run on equally many.
    """

    views: Sequence["Tensor"]  # bool [N, d] for each view, or each layer. Their d may differ
    labels: "Tensor"  # [N], indices into `classes`
    view_names: Sequence[str]
    classes: Sequence[str]  # their names

    def __post_init__(self) -> None:
        shapes = [list(view.shape) for view in self.views]
        require(
            len(self) and shapes and all(len(shape) == 2 and shape[0] == len(self) for shape in shapes),
            f"an activity needs views [N, d] for its {len(self)} labels, got {shapes}",
        )
        require(len(self.view_names) == len(shapes), f"{len(shapes)} views need as many names, got {self.view_names}")

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Activity({len(self):,} samples in {', '.join(self.view_names)})"


@runtime_checkable
class RunRecord(Protocol):
    """One trained model: how it was trained, how it did, and what was measured on it.

    An implementation promises that a measure's key means the same in every record that is compared with it.
    A plain class with these attributes will do. `Run` is one. It may also have `reached_loss`, as `Run` does.
    """

    @property
    def path(self) -> str:
        """Where the run is, or any name that tells it from the others."""

    @property
    def options(self) -> Mapping[str, Any]:
        """All that it was trained with, but the seed. Runs with equal options are seeds of one setting.

        An option named `beta` is a regularizer's weight. Relations are then also checked at equal β.
        """

    @property
    def seed(self) -> int:
        """Which of its setting's runs it is."""

    @property
    def outcomes(self) -> Outcomes:
        """What the measures are related to."""

    @property
    def measures(self) -> Mapping[str, float]:
        """Any numbers, under any keys. Another record may lack some of them.

        The keys in `measures.MEASURES`, such as `pattern_count` and `train_error`, keep the meaning they have there.
        """

    @property
    def labels(self) -> Mapping[str, Label]:
        """The label of each measure, by its key. One that has none is shown under its key."""

    @property
    def activity(self) -> Activity | None:
        """If given, the measures of its patterns are added to `measures`."""


@dataclass(frozen=True)
class Run:
    """A record as plain data, and a row of a comparison. A subclass's fields go to the JSON with it."""

    path: str
    gap: float
    test_error: float
    measures: dict[str, float]
    options: dict[str, Any]
    seed: int = 0
    saturated: bool = False  # nearly every sample has its own pattern
    collapsed: bool = False  # no unit is ever active
    _: KW_ONLY
    test_samples: int | None = None
    reached_loss: bool | None = None  # for a run that trained to a fixed loss. If it is False, the run is left out
    data_digest: str | None = None  # the same for runs on the same data, where that is known
    labels: Mapping[str, Label] = field(default_factory=dict, metadata={"json": False})
    activity: Activity | None = field(default=None, repr=False, compare=False, metadata={"json": False})

    def __repr__(self) -> str:
        return f"Run({self.path}: test error {self.test_error:.4f}, gap {self.gap:.4f})"

    @staticmethod
    def of(record: RunRecord) -> "Run":
        if isinstance(record, Run):
            return record
        require(
            isinstance(record, RunRecord),
            f"a {type(record).__name__} is no run record; "
            "one has path, options, seed, outcomes, measures, labels and activity",
        )
        return Run(
            path=record.path,
            gap=float(record.outcomes.gap),
            test_error=float(record.outcomes.test_error),
            test_samples=record.outcomes.test_samples,
            reached_loss=getattr(record, "reached_loss", None),
            measures={key: float(value) for key, value in record.measures.items()},
            options=dict(record.options),
            seed=record.seed,
            labels=record.labels,
            activity=record.activity,
        )

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.gap, self.test_error, self.test_samples)

    @property
    def setting(self) -> dict[str, Any]:
        """The options that tell it from other runs."""
        return self.options


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options in the form that they have after saving and loading, so that equal settings stay equal."""

    def plain(name: str, value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            return tuple(plain(name, item) for item in value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not isinstance(value, str | int | float | None):
            raise InputError(f"the option {name} is a {type(value).__name__}; give a number, text or a list of them")
        return value

    return {str(name): plain(name, value) for name, value in options.items()}
