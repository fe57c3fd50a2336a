"""How long work tells of its progress, with no knowledge of who listens."""


class Observer:
    """Hears of the progress of a run or a measurement. This one stays silent."""

    def note(self, message: str) -> None:
        """A sentence for the user."""

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        """`done` of `total` steps are taken. `figures` are the latest, such as an epoch's loss."""
