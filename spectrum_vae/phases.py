"""The phases of training, and the rates that both families use. A phase is one cycle of the learning rate."""

from dataclasses import dataclass

SEARCH_SHARE = 0.6  # of the epochs: the margin moves once an epoch, so its search takes the larger part
RESTART_PACE = 0.5  # a later phase starts from a trained box, which the full rate would shake apart
DECAY_SLOPE, LEAST_PACE = 1.5, 0.003  # the rate holds for a third of a phase, then falls in a line to nearly 0
WHOLE_AFTER = 0.2  # of a phase: the box first settles with real levels, and only then fits a grid of whole ones
FIRST_HINGE, HINGE_GROWTH = 0.15, 8  # a soft hinge lets the box move, and a stiff one at the end holds every sample

# Adam's rates. That of the centre is in units of ε/2, and that of the basis is for a whole column.
RANGE_RATE, CENTRE_RATE, BASIS_RATE, PATH_RATE = 0.02, 5e-4, 0.01, 3e-3
BETAS = 0.9, 0.99  # a short memory, since the hardest samples change from epoch to epoch


@dataclass(frozen=True)
class Phase:
    """The epochs from `start` to before `end`.

    "search" holds out the validation samples, to choose the margin. "fit" trains on all samples,
    and ends with a finished model. Each family has more phases of its own.
    """

    name: str
    start: int
    end: int

    @property
    def searching(self) -> bool:
        return self.name == "search"

    def progress(self, epoch: float) -> float:
        """From 0 to 1."""
        return (epoch - self.start) / (self.end - self.start)

    def pace(self, progress: float) -> float:
        """The factor on the learning rates."""
        return min(1.0, DECAY_SLOPE * (1 - progress) + LEAST_PACE) * (RESTART_PACE if self.start else 1.0)

    def hinge_weight(self, progress: float) -> float:
        return FIRST_HINGE * HINGE_GROWTH**progress

    def whole_levels(self, progress: float) -> bool:
        return not self.searching and progress > WHOLE_AFTER
