"""The options of the commands that train or compare many runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, get_args

from tyro.conf import Positional, UseAppendAction, arg

from multiview.config import RecipeName, RegularizerName
from spectrum_cli.options.common import Measuring, OnDevice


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

    @property
    def for_every_run(self) -> dict[str, str]:
        return {name: value for name, value in {"data": self.data, "device": self.device}.items() if value}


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
    """The folder for the page, the JSON, the CSV and the plots."""
    overwrite: bool = False
    """Also replace files of those names that spectrum-mdl did not write, or that were edited since."""
    intervention: Annotated[str | None, arg(metavar="OPTION")] = None
    """The option that is meant to move the measure and little else. Default: pattern_penalty, or penalty."""
    measure: Annotated[str | None, arg(metavar="NAME")] = None
    """The measure that the verdict is about. Default: pattern_count, or else the first."""
    bounds: bool = True
    """Fit each classifier's MDL and bounds, which is most of the work."""
    cache: bool = True
    """Keep each classifier's measures beside its checkpoint, and use those that are there."""


Method = Literal["gpm", "marginal", "single", "l2", "smoothing", "none"]


@dataclass(frozen=True, kw_only=True)
class Reproduce(ManyRuns):
    """Run a published row or a benchmark on real views, and print the published accuracies beside ours.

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
    overwrite: bool = False
    """Replace a file in the place of the result, ROW.json, that spectrum-mdl did not write. Runs are never replaced."""
