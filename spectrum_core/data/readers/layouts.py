"""How a folder's names divide it into splits."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

TRAIN_NAMES = ("train", "seg_train", "training")
TEST_NAMES = ("test", "seg_test", "testing", "val", "valid", "validation")
SPLIT_ENDING = re.compile(r"[ _-]?(set|data|images|split)$")  # training_set is a training folder too


def visible(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX")))


def subfolders(folder: Path) -> list[Path]:
    return [child for child in visible(folder) if child.is_dir()]


def files_under(folder: Path) -> Iterator[Path]:
    for child in visible(folder):
        if child.is_dir():
            yield from files_under(child)
        else:
            yield child


def named_like(paths: Iterable[Path], names: tuple[str, ...]) -> list[Path]:
    """Those whose stem is one of `names`, in that order, and then those that only add an ending to one."""
    stems = [(path.name.lower() if path.is_dir() else path.stem.lower(), path) for path in paths]
    exact = [path for name in names for stem, path in stems if stem == name]
    return exact + [path for name in names for stem, path in stems if name == SPLIT_ENDING.sub("", stem) != stem]


def splits_among(paths: list[Path]) -> dict[str, Path]:
    """The training and the test split among folders or files, or {} where none is named for training."""
    train, test = named_like(paths, TRAIN_NAMES), named_like(paths, TEST_NAMES)
    return dict(zip(("train", "test"), train[:1] + test[:1], strict=False)) if train else {}
