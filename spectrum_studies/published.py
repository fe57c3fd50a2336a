"""The rows of Tables 2 and 3 in Sefidgaran, Zaidi and Krasnowski, with their test accuracies."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Row:
    data: str
    views: str
    published: dict[str, float]  # by regularizer
    encoder: Literal["cnn4", "resnet18"] = "cnn4"


def _single(data: str, encoder: Literal["cnn4", "resnet18"], *accuracies: float) -> Row:
    return Row(data, "clean", dict(zip(("none", "vib", "cdvib", "gpm"), accuracies, strict=True)), encoder)


def _several(data: str, views: str, *accuracies: float) -> Row:
    published = dict(zip(("none", "vib", "gpm"), accuracies, strict=True))
    return Row(data, ",".join(views.split()), published, "resnet18" if data == "cifar100" else "cnn4")


_TABLE_2 = [
    _single("cifar10", "cnn4", 0.612, 0.626, 0.649, 0.681),
    _single("usps", "cnn4", 0.948, 0.952, 0.955, 0.963),
    _single("intel", "cnn4", 0.756, 0.759, 0.763, 0.776),
    _single("cifar10", "resnet18", 0.824, 0.829, 0.835, 0.848),
    _single("cifar100", "resnet18", 0.454, 0.458, 0.463, 0.497),
]
_TABLE_3 = [
    _several("cifar10", "light light", 0.632, 0.639, 0.675),
    _several("cifar10", "light heavy", 0.596, 0.597, 0.621),
    _several("cifar100", "light light", 0.426, 0.441, 0.468),
    _several("usps", "light light", 0.952, 0.953, 0.957),
    _several("cifar10", "L R", 0.607, 0.610, 0.652),
    _several("cifar10", "L+light R+light", 0.560, 0.567, 0.606),
    _several("cifar10", "L+medium R+medium", 0.548, 0.553, 0.577),
    _several("usps", "L+heavy R+heavy", 0.507, 0.515, 0.627),
    _several("cifar100", "medium " * 3, 0.373, 0.381, 0.412),
    _several("cifar100", "light heavy heavy", 0.375, 0.380, 0.427),
    _several("cifar100", "medium heavy heavy", 0.324, 0.325, 0.366),
    _several("cifar10", "medium " * 4, 0.602, 0.605, 0.639),
    _several("cifar10", "medium heavy heavy heavy", 0.574, 0.576, 0.600),
    _several("usps", "heavy " * 4, 0.587, 0.588, 0.696),
    _several("cifar10", "L R U B", 0.646, 0.647, 0.674),
    _several("cifar10", "L+light R+light U+light B+light", 0.599, 0.601, 0.634),
    _several("cifar10", "LU RU LB RB", 0.620, 0.621, 0.646),
    _several("cifar10", "LU+light RU+light LB+light RB+light", 0.585, 0.590, 0.620),
    _several("cifar10", "heavy " * 8, 0.396, 0.447, 0.529),
    _several("cifar10", "heavy " * 2 + "ultimate " * 6, 0.256, 0.302, 0.335),
]
ROWS = {f"table{table}:{n}": row for table, rows in ((2, _TABLE_2), (3, _TABLE_3)) for n, row in enumerate(rows, 1)}
