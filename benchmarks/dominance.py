"""Does a larger dominant ratio δ make a new sample likelier to fall on a known pattern?

spectrum-mdl sweep --file benchmarks/studies/dominance.toml --data usps.npz --out study/dominance
python benchmarks/dominance.py study/dominance --plot dominance.png

The study's file holds the plan that this follows.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas
import scipy
from matplotlib import colormaps

import spectrum_vae
from mdl_tools import check_compatibility, count_patterns, summarize_patterns
from spectrum_core.checkpoint import FILE_NAME, load_checkpoint
from spectrum_core.pages.drawing import GREY, panels
from spectrum_vae.reconstruction import reconstruct

GAMMA_2 = 10
BANDS = [1, 1.05, 2, 5, GAMMA_2, np.inf]  # of δ. The first holds just the runs in which some pattern occurs once
RESAMPLES = 2000


def figures(path: Path) -> dict[str, float]:
    """As `measure` defines them, without the bits."""
    checkpoint, model = load_checkpoint(path), spectrum_vae.load(path)
    dataset = model.known_data.splits().dataset
    spectra, errors = reconstruct(model, dataset.train.samples)
    patterns = count_patterns(spectra)
    summary = summarize_patterns(patterns)
    failed = check_compatibility(errors, summary.dominant_ratio, model.epsilon).failed_conditions
    return {
        "seed": checkpoint.config["seed"],
        "samples": len(spectra),
        "delta": summary.dominant_ratio,
        "good_turing": summary.unseen_mass,
        "saw_all": len(patterns) == 2**model.latent_dim,
        "fits": not any(condition.startswith("error") for condition in failed),
        "new": float((patterns.find(model.encode(dataset.held_out.samples)) < 0).double().mean()),
    }


def tau_at_equal_size(runs: pandas.DataFrame) -> float:
    """The mean over N of Kendall's τ-b between δ and the share on a new pattern. An N with no τ is skipped."""
    groups = [group for _, group in runs.groupby("samples") if len(group) > 1]
    return float(pandas.Series([scipy.stats.kendalltau(group.delta, group.new).statistic for group in groups]).mean())


def tau_with_interval(runs: pandas.DataFrame) -> str:
    """Runs of one seed share their training samples, so seeds are what is resampled."""
    by_seed, generator = [group for _, group in runs.groupby("seed")], np.random.default_rng(0)
    draws = generator.integers(len(by_seed), size=(RESAMPLES, len(by_seed)))
    taus = [tau_at_equal_size(pandas.concat([by_seed[seed] for seed in draw])) for draw in draws]
    low, high = np.nanquantile(taus, [0.025, 0.975])
    return f"{len(runs)} runs, τ = {tau_at_equal_size(runs):+.2f} [{low:+.2f}, {high:+.2f}]"


def bands(runs: pandas.DataFrame) -> pandas.DataFrame:
    return runs.groupby(pandas.cut(runs.delta, BANDS, right=False), observed=False).agg(
        runs=("new", "size"),
        saw_all=("saw_all", "sum"),
        with_new=("new", np.count_nonzero),
        mean=("new", "mean"),
        largest=("new", "max"),
        good_turing=("good_turing", "mean"),
    )


def plot(runs: pandas.DataFrame, file: Path) -> None:
    figure, (axis,) = panels(size=(6.4, 3.6))
    palette = colormaps["viridis"].resampled(runs.samples.nunique() + 1)
    for k, (samples, group) in enumerate(runs.groupby("samples")):
        axis.plot(group.delta, 100 * group.new, "o", color=palette(k), markersize=4, alpha=0.7, label=f"N = {samples}")
    axis.axvline(GAMMA_2, color=GREY, linewidth=0.8, linestyle="--", label=f"Γ₂ = {GAMMA_2}")
    axis.set(xscale="log", xlabel="dominant ratio δ", ylabel="test samples on a new pattern (estimate)")
    axis.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    axis.set_ylim(bottom=-0.02)
    axis.xaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_major_formatter("{x:g}%")
    axis.legend(frameon=False)
    figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    runs = pandas.DataFrame(figures(path) for path in sorted(options.folder.rglob(FILE_NAME)))
    print(f"{len(runs)} runs, of which {runs.fits.sum()} have every training sample within ε/2\n{bands(runs)}")
    between = runs[runs.delta <= GAMMA_2]
    print("δ ≤ 10:", tau_with_interval(between))
    print("and no pattern occurs once:", tau_with_interval(between[between.good_turing == 0]))
    print("δ ≤ 10, and some pattern was not seen:", tau_with_interval(between[~between.saw_all]))
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
