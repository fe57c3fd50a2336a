"""What the name of a view means, as in --views L+heavy,R. Nothing here imports torch."""

from dataclasses import dataclass

from mdl_tools.errors import require


@dataclass(frozen=True)
class Level:
    """The maxima of a distortion."""

    erased: float  # the share of the pixels
    degrees: float  # of rotation, either way
    scale: float  # how far the size is from 1, either way
    shift: float  # along each axis, as a share of the side


LEVELS = {
    "clean": None,
    "light": Level(0.05, 5, 0.1, 0),
    "medium": Level(0.1, 7.5, 0.2, 0),
    "heavy": Level(0.2, 10, 0.4, 0.2),
    "ultimate": Level(0.4, 20, 0.5, 0.4),
}
OCCLUSIONS = ("L", "R", "U", "B", "LU", "RU", "LB", "RB")


def parse_view(name: str) -> tuple[str, Level | None]:
    """The sides kept, and the distortion, of a name such as `L+heavy`."""
    parts = [part.strip() for part in name.split("+")]
    sides = [part.upper() for part in parts if part.upper() in OCCLUSIONS]
    levels = [part.lower() for part in parts if part.lower() in LEVELS]
    require(
        len(sides) <= 1 and len(levels) <= 1 and len(sides + levels) == len(parts),
        f"unknown view {name!r}; a view is a level ({', '.join(LEVELS)}), "
        f"an occlusion ({', '.join(OCCLUSIONS)}) or both, as in L+heavy",
    )
    return "".join(sides), LEVELS[levels[0]] if levels else None
