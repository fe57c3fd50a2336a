"""The phases of the box's training. Each is one cycle of the learning rate."""

from dataclasses import dataclass

from spectrum_vae.options import VAEConfig

SEARCH_SHARE = 0.6  # of the epochs: the margin moves once an epoch, so its search takes the larger part
RESTART_PACE = 0.5  # a later phase starts from a trained box, which the full rate would shake apart
DECAY_SLOPE, LEAST_PACE = 1.5, 0.003  # the rate holds for a third of a phase, then falls in a line to nearly 0
WHOLE_AFTER = 0.2  # of a phase: the box first settles with real levels, and only then fits a grid of whole ones
FIRST_HINGE, HINGE_GROWTH = 0.15, 8  # a soft hinge lets the box move, and a stiff one at the end holds every sample


@dataclass(frozen=True)
class Phase:
    """The epochs from `start` to before `end`.

    "search" holds out the validation samples, to choose the margin. "fit" trains on all samples,
    and ends with a finished model. "path" adds a convolutional path, and ends with a second one.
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


def plan(config: VAEConfig, validates: bool) -> list[Phase]:
    """The phases of a run, in order. The path takes as many epochs again as the fit."""
    search = int(SEARCH_SHARE * config.epochs) if validates else 0
    phases = [Phase("search", 0, search)] if search else []
    phases.append(Phase("fit", search, config.epochs))
    if config.decoder == "conv":
        phases.append(Phase("path", config.epochs, 2 * config.epochs - search))
    return phases
