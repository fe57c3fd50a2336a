"""Options, declared once. The command line and the checkpoints are both made from them."""

import functools
import os
import re
import typing
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from mdl_tools.criteria import Options
from mdl_tools.errors import require, require_choice, require_positive

NETWORKS = ("encoder", "decoder")  # the options that may name a user's code
OWN = "own"  # what a checkpoint holds in place of such a name
FACTORY_FORM = "MODULE:FACTORY, as in networks:make for the function make in networks.py"
MEMORY_LIMIT = 1.0  # in GB: CIFAR-10 fits, even as floats, and ten times CIFAR-10 does not

AnyOptions = TypeVar("AnyOptions", bound=Options)


def runtime_option(default: Any = MISSING) -> Any:
    """The field of an option that says where or how a run is carried out, and not what it computes.

    It may differ when a run is resumed, and does not tell two runs apart. Every other option is a setting.
    """
    return field(default=default, metadata={"runtime_option": True})


def runtime_options(options: Options | type[Options]) -> frozenset[str]:
    return frozenset(option.name for option in fields(options) if option.metadata.get("runtime_option"))


def settings_of(options: Options) -> dict[str, Any]:
    """The options that decide what a run computes."""
    left_out = runtime_options(options)
    return {option.name: getattr(options, option.name) for option in fields(options) if option.name not in left_out}


def defaults_of(options: Options | type[Options]) -> dict[str, Any]:
    """Today's default of each setting that has one."""
    left_out = runtime_options(options)
    return {o.name: o.default for o in fields(options) if o.default is not MISSING and o.name not in left_out}


def is_factory(value: object) -> bool:
    """Whether it has the form MODULE:FACTORY."""
    return isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value) is not None


def require_network(option: str, value: str | None, built_in: tuple[str, ...]) -> None:
    """The check for an option in `NETWORKS`. It imports nothing."""
    require(
        value in (None, OWN, *built_in) or is_factory(value),
        f"unknown {option} {value!r}; choose from {', '.join(built_in)}, or give {FACTORY_FORM}",
    )


def without_code(options: AnyOptions) -> AnyOptions:
    """The options as a checkpoint holds them: with `OWN` for each factory's name."""
    marked = {name: OWN for name in NETWORKS if is_factory(getattr(options, name, None))}
    return replace(options, **marked) if marked else options


def flag(name: str) -> str:
    """An option as the command line spells it."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(Options):
    data_root: str | None = runtime_option(None)
    """Where torchvision keeps the named sets. Default: ~/.cache/spectrum-mdl."""
    channels: Literal["first", "last"] | None = None
    """The channel axis of 4-D arrays, or the feature axis in a .mat file, where the shapes leave it open."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white, for images that are neither uint8 nor in [0, 1]."""
    image_size: int | None = None
    """Resize a folder's images to this many pixels a side."""
    label: str | None = None
    """Where the labels are: a table's column, a .mat file's variable, a file, or FILE:COLUMN."""
    sources: tuple[str, ...] | None = None
    """The views to read, by name: files or folders inside --data, or the views of an .npz or .mat file."""
    drop: tuple[str, ...] | None = None
    """A table's columns to leave out, such as dates, text or an index; or an array's, by number from 1."""
    keep: tuple[str, ...] | None = None
    """A table's columns that are features, though they look like an index."""
    text: str | None = None
    """A table's column of text, by which a VAE's report shows its rows; or NAME, for the arrays NAME_train and
    NAME_test. It is no feature."""
    memory_limit: float = runtime_option(MEMORY_LIMIT)
    """In GB. Larger .npy files and image folders stay on disk, and are read by the batch."""

    def __post_init__(self) -> None:
        # A program may give a path, a list, or one name.
        for name in ("label", "text"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        if self.sources is not None:
            sources = [self.sources] if isinstance(self.sources, str | os.PathLike) else self.sources
            object.__setattr__(self, "sources", tuple(str(name).rstrip("/") for name in sources))
            require(0 < len(sources) == len(set(self.sources)), "--sources takes one name for each view, each once")
        for name in ("drop", "keep"):
            if (columns := getattr(self, name)) is not None:
                given = [columns] if isinstance(columns, str | int) else columns
                object.__setattr__(self, name, tuple(map(str, given)) or None)
        both = sorted(set(self.drop or ()) & set(self.keep or ()))
        require(not both, f"--drop and --keep both name {', '.join(both)}; give each column to one of them")
        require(self.text not in (self.keep or ()), f"--text and --keep both name {self.text}; text is no feature")
        require(self.memory_limit >= 0, f"--memory-limit takes a size in GB, got {self.memory_limit}")
        for name, choices in _choices(typing.cast(type, type(self))).items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        require_positive(image_size=self.image_size)
        low, high = self.pixel_range or (0, 1)
        require(low < high, f"--pixel-range takes black and then white, got {low} {high}")


@functools.cache
def _choices(options: type) -> dict[str, tuple[object, ...]]:
    """The values allowed for each option whose type is a `Literal`, or a union that holds one."""
    hints = typing.get_type_hints(options).items()
    parts = [(name, part) for name, hint in hints for part in (hint, *typing.get_args(hint))]
    return {name: typing.get_args(part) for name, part in parts if typing.get_origin(part) is Literal}


@dataclass(frozen=True, kw_only=True)
class DataOptions(ReadingOptions):
    data: str = runtime_option()
    """A named set (digits, mnist, fashion-mnist, cifar10, cifar100, usps); a file of arrays (.npz, .npy, .mat, .pt,
    .safetensors, .h5); a table (.csv, .tsv, .txt, .parquet); or a folder."""


@dataclass(frozen=True, kw_only=True)
class RunConfig(DataOptions):
    # Whether it trains a classifier. Labels that are no classes then stop the run, and validation samples never train.
    needs_labels: ClassVar[bool] = True

    out: Path = runtime_option()
    """The folder for ckpt.pt."""
    seed: int = 0
    train_size: int | None = None
    """Train on a seeded subset of this many samples."""
    validation: float = 0.1
    """The share of the training samples that is set aside to choose settings on."""
    device: str | None = runtime_option(None)
    """cpu, cuda, cuda:1 and so on. Default: a GPU where there is one."""
    capture: bool = runtime_option(True)
    """On a GPU, capture the training step with torch.compile."""
    tensorboard: bool = runtime_option(False)
    """Also write the learning curves for TensorBoard, to the folder tensorboard in --out."""
    resume: bool = runtime_option(False)
    """Go on from the checkpoint in --out, if there is one."""
    overwrite: bool = runtime_option(False)
    """Replace the run in --out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(train_size=self.train_size)
        require(0 <= self.seed < 2**31, f"seed must be from 0 to {2**31 - 1}, got {self.seed}")
        require(0 <= self.validation < 1, f"validation must be at least 0 and under 1, got {self.validation}")
        require(not (self.resume and self.overwrite), "give --resume or --overwrite, not both")
