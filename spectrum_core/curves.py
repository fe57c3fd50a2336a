"""A run's learning curves, written for TensorBoard."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mdl_tools.errors import InputError
from spectrum_core.files import writing

FOLDER = "tensorboard"  # in the run's own
SUFFIX = ".spectrum-mdl"  # of our event files, so that no other file is ever deleted

History = Sequence[dict[str, float]]  # one row an epoch


@contextmanager
def tensorboard_curves(run_folder: Path) -> Iterator[Callable[[History], None]]:
    """Gives a function that brings the curves up to a history, with the epoch as TensorBoard's step.

    It starts afresh from the history's first row, so a run that is resumed or overwritten has each epoch once.
    """
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("--tensorboard needs the package tensorboard: pip install tensorboard") from None
    folder, written = run_folder / FOLDER, 0
    with writing(folder):
        for earlier in folder.glob(f"events.*{SUFFIX}"):
            earlier.unlink()
        writer = SummaryWriter(folder, filename_suffix=SUFFIX)

    def write(history: History) -> None:
        nonlocal written
        for row in history[written:]:
            for name in row.keys() - {"epoch"}:
                writer.add_scalar(name, row[name], row["epoch"])
        written = len(history)
        writer.flush()

    with writer:
        yield write
