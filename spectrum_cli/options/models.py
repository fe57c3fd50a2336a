"""The options of the commands that train one model, or use one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from multiview.config import MultiviewConfig
from spectrum_cli.options.common import Measuring, OnDevice, Recalling
from spectrum_core.options import DataOptions
from spectrum_vae.options import VAEConfig


@dataclass(frozen=True, kw_only=True)
class Demo(OnDevice):
    """Run the whole story on the bundled digits, with no download.

    Example: spectrum-mdl demo --out demo
    """

    out: Path = Path("demo")
    """Finished runs in it are used again."""
    quick: bool = False
    """Train for a moment on a few samples: a check of the installation, whose figures mean nothing."""
    overwrite: bool = False
    """Replace pages and tables in --out that spectrum-mdl did not write."""


@dataclass(frozen=True, kw_only=True)
class TrainVAE(VAEConfig):
    """Train a Spectrum VAE for few certified bits.

    Example: spectrum-mdl train-vae --data cifar10 --epsilon 12 --out run
    """


@dataclass(frozen=True, kw_only=True)
class TrainMultiview(MultiviewConfig):
    """Train a K-view classifier on spectrum latents, with GPM-MDL.

    Example: spectrum-mdl train-multiview --data cifar10 --views light,heavy --out run
    """


@dataclass(frozen=True, kw_only=True)
class Measure(Measuring):
    """Measure a VAE's description length, or a classifier's MDL and bounds.

    Example: spectrum-mdl measure run/ckpt.pt --report run/report.html
    """

    checkpoints: Annotated[Positional[list[Path]], arg(metavar="CKPT...")]
    """Several are ranked. A .json file is a VAE's saved report, and joins the ranking as it is."""
    epsilon: float | None = None
    """A VAE's ε, if not the one that it was trained for."""
    report: Path | None = None
    """Also write one self-contained HTML page, with plots."""
    overwrite: bool = False
    """Replace a --report that spectrum-mdl did not write."""
    p0: float | None = None
    """P₀. This and the next two default to what they were in training."""
    min_samples: int | None = None
    """Γ₁."""
    min_dominant_ratio: float | None = None
    """Γ₂."""
    components: int = 5
    """M, in the prior that is fitted for a classifier's MDL."""


@dataclass(frozen=True, kw_only=True)
class PerSample(DataOptions, Recalling):
    checkpoint: Positional[Path]
    out: Path
    """A file that ends in .csv or .npz."""
    split: Literal["train", "test"] | None = None
    """Default: the test split, or all samples where the data has none."""
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class Encode(PerSample):
    """Write each sample's spectrum and pattern. The data needs no labels.

    Example: spectrum-mdl encode run/ckpt.pt --data photos --out spectra.npz
    """


@dataclass(frozen=True, kw_only=True)
class Predict(PerSample):
    """Write each sample's label and class probabilities. The data needs no labels.

    Example: spectrum-mdl predict run/ckpt.pt --data photos --out labels.csv
    """


@dataclass(frozen=True, kw_only=True)
class Certify(Measuring):
    """Bound the true error from the pattern count, with no test set.

    Example: spectrum-mdl certify run/ckpt.pt --report run/certificate.html
    """

    checkpoint: Positional[Path]
    data: str | None = None
    """Labelled samples that the run never used. Default: those that its --train-size left out."""
    split: Literal["train", "test"] | None = None
    """test takes the test split, which must have played no part in choosing the model. Default: train."""
    delta: float = 0.05
    """The probability with which the bound may fail."""
    nearest: bool = True
    """Send any other pattern to the nearest cell. Without it, such a sample is an error."""
    report: Path | None = None
    """Also write one self-contained HTML page, with the bound against the count."""
    overwrite: bool = False
    """Replace a --report that spectrum-mdl did not write."""


@dataclass(frozen=True, kw_only=True)
class Merge(OnDevice):
    """Pool the parts of a `--parallel views` run into one ckpt.pt.

    Example: spectrum-mdl merge run
    """

    folder: Positional[Path]
    overwrite: bool = False
