"""The options of the commands that write and read coded files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from spectrum_cli.options.common import Loading, Measuring
from spectrum_core.options import DataOptions


@dataclass(frozen=True, kw_only=True)
class Compress(DataOptions, Loading):
    """Code samples into a file from which each decodes to within ε.

    Example: spectrum-mdl compress run/ckpt.pt --data cifar10 --out test.smdl
    """

    checkpoint: Positional[Path]
    out: Path
    split: Literal["train", "test"] | None = None
    """Default: the test split, or all samples where the data has none."""
    epsilon: float | None = None
    """Default: the one that the model was trained for."""
    code: Literal["entropy", "linear", "fixed"] = "entropy"
    """entropy goes through the model's networks. linear uses its principal axes alone.
    fixed is the theory's fixed-length code, whose size is the certified bits."""
    json: bool = False
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class Decompress(Loading):
    """Decode a coded file into an .npy array or a folder of PNG files.

    Example: spectrum-mdl decompress run/ckpt.pt test.smdl --out test.npy
    """

    checkpoint: Positional[Path]
    file: Positional[Path]
    out: Path
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class Curve(Measuring):
    """Plot the bits of real files against ε, for several VAEs and for PCA, on the same held-out samples.

    Example: spectrum-mdl curve a/ckpt.pt b/ckpt.pt --data mnist --epsilons 3 4 5 --out curve
    """

    checkpoints: Positional[tuple[Path, ...]]
    epsilons: tuple[float, ...]
    out: Path
    """A folder, for the page, the CSV file, the plot and a strip of decoded samples."""
    samples: int = 2000
    """The most held-out samples that are coded. They are drawn with a fixed seed."""
    overwrite: bool = False
