"""Each command's options and help. Nothing here imports torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, get_args

from tyro.conf import Positional, UseAppendAction, arg

from mdl_tools.errors import require
from multiview.config import MultiviewConfig, RecipeName, RegularizerName
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_vae.options import VAEConfig


@dataclass(frozen=True, kw_only=True)
class OnDevice:
    device: str | None = None
    """cpu, cuda, cuda:1 and so on. Default: a GPU where there is one."""


@dataclass(frozen=True, kw_only=True)
class Loading(OnDevice):
    encoder: Annotated[str | None, arg(metavar="MODULE:FACTORY")] = None
    """Your own encoder, for the checkpoints that were trained with it. They hold its weights, and no code.
    For classifiers, name several with commas between, and each takes its own."""
    decoder: Annotated[str | None, arg(metavar="MODULE:FACTORY")] = None
    """Your own decoder, likewise."""


@dataclass(frozen=True, kw_only=True)
class Demo(OnDevice):
    """Run the whole story on the bundled digits, with no download.

    Example: spectrum-mdl demo --out demo
    """

    out: Path = Path("demo")
    """Finished runs in it are used again."""
    quick: bool = False
    """Train for a moment on a few samples: a check of the installation, whose figures mean nothing."""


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
class Measuring(ReadingOptions, Loading):
    data: str | None = None
    """Where the data is, if not where it was in training."""
    json: bool = False
    """Print one JSON value in place of the tables."""

    @property
    def data_options(self) -> DataOptions | None:
        if self.data is None:
            require(
                ReadingOptions.from_values(vars(self)) == ReadingOptions(), "the options on reading data need --data"
            )
            return None
        return DataOptions.from_values(vars(self))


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
    """Also write one self-contained HTML page, with figures."""
    p0: float | None = None
    """P₀. This and the next two default to what they were in training."""
    min_samples: int | None = None
    """Γ₁."""
    min_dominant_ratio: float | None = None
    """Γ₂."""
    components: int = 5
    """M, in the prior that is fitted for a classifier's MDL."""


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
    code: Literal["entropy", "fixed"] = "entropy"
    """fixed is the theory's fixed-length code, whose size is the certified bits."""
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
class PerSample(DataOptions, Loading):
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

    training_data: str | None = None
    """Where the training data is, if it has moved. The patterns are numbered on it."""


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
    training_data: str | None = None
    """Where the training data is, if it has moved. The samples are checked against it."""
    delta: float = 0.05
    """The probability with which the bound may fail."""
    nearest: bool = True
    """Send any other pattern to the nearest cell. Without it, such a sample is an error."""
    report: Path | None = None
    """Also write one self-contained HTML page, with the bound against the count."""


@dataclass(frozen=True, kw_only=True)
class ManyRuns(OnDevice):
    out: Path
    """Each run gets a folder in it. Finished runs are skipped."""
    data: str | None = None
    jobs: int | None = None
    """Runs at a time. Default: one for each GPU, or each core."""
    threads: int = 1
    """CPU threads of each run. The weights depend on this number, and never on --jobs."""
    json: bool = False


@dataclass(frozen=True, kw_only=True)
class Sweep(ManyRuns):
    """Train a grid of runs in parallel, over seeds and any options of either trainer.

    Example: spectrum-mdl sweep --data digits --out study --grid beta 0 0.3 1 --grid views L,R --seeds 0 1
    """

    grid: Annotated[UseAppendAction[list[list[str]]], arg(metavar="OPTION VALUE...")] = field(default_factory=list)
    """An option and its values. Give it once for each option."""
    file: Path | None = None
    """A study in TOML. Flags override it."""
    trainer: Literal["multiview", "vae"] | None = None
    """Default: multiview."""
    seeds: list[int] | None = None
    slurm: Annotated[list[str] | None, arg(metavar="[OPTION=VALUE...]")] = None
    """Train on a Slurm cluster, with any of sbatch's options, as in --slurm partition=gpu gpus=1 time=240."""


@dataclass(frozen=True, kw_only=True)
class Compare(Measuring):
    """Relate pattern counts and other measures to generalization, over many runs.

    Example: spectrum-mdl compare study --out study/comparison
    """

    folders: Annotated[Positional[list[Path]], arg(metavar="DIR|FILE...")]
    """Folders, in which every ckpt.pt and every record (*.run.npz) is taken, or CSV tables of runs."""
    out: Path
    """The folder for the page, the JSON, the CSV and the figures."""
    intervention: Annotated[str | None, arg(metavar="OPTION")] = None
    """The option that is meant to move the measure and little else. Default: pattern_penalty, or penalty."""
    measure: Annotated[str | None, arg(metavar="NAME")] = None
    """The measure that the verdict is about. Default: pattern_count, or else the first."""
    bounds: bool = True
    """Fit each classifier's MDL and bounds, which is most of the work."""
    cache: bool = True
    """Keep each classifier's figures beside its checkpoint, and use those that are there."""


Method = Literal["gpm", "marginal", "single", "l2", "smoothing", "none"]


@dataclass(frozen=True, kw_only=True)
class Reproduce(ManyRuns):
    """Run a published row or a benchmark on real views, and print the published figures beside ours.

    Example: spectrum-mdl reproduce table3:8 --out rows/usps
    """

    row: Positional[str]
    """table2:1 to table2:5, table3:1 to table3:20, or the benchmark handwritten, pie or scene15."""
    recipe: RecipeName = "standard"
    seeds: tuple[int, ...] = (0, 1, 2)
    latents: tuple[Literal["gaussian", "spectrum"], ...] = ("gaussian", "spectrum")
    regularizers: tuple[RegularizerName, ...] = ("none", "gpm")
    beta_factors: tuple[float, ...] = (0.3, 1.0, 3.0)
    """The βs to choose from on validation, as multiples of each regularizer's default."""
    splits: int = 10
    """A benchmark's random 80/20 splits."""
    trials: int = 10
    """The settings that each of a benchmark's methods tries on validation."""
    methods: tuple[Method, ...] = get_args(Method)
    """A benchmark's. single is GPM-MDL with M = 1, and smoothing is label smoothing."""
    set: Annotated[UseAppendAction[list[tuple[str, str]]], arg(metavar="OPTION VALUE")] = field(default_factory=list)
    """Any option of train-multiview, as in --set epochs 5 or --set shared-distortion true."""


@dataclass(frozen=True, kw_only=True)
class Merge(OnDevice):
    """Pool the parts of a `--parallel views` run into one ckpt.pt.

    Example: spectrum-mdl merge run
    """

    folder: Positional[Path]
    overwrite: bool = False


COMMANDS: dict[str, type] = {
    "demo": Demo,
    "train-vae": TrainVAE,
    "measure": Measure,
    "compress": Compress,
    "decompress": Decompress,
    "train-multiview": TrainMultiview,
    "encode": Encode,
    "predict": Predict,
    "certify": Certify,
    "sweep": Sweep,
    "compare": Compare,
    "reproduce": Reproduce,
    "merge": Merge,
}
