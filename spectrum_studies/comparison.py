"""Measuring a set of runs on equal terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from mdl_tools.errors import InputError, require
from mdl_tools.patterns import count_patterns, summarize_patterns
from multiview.bounds import Bounds
from multiview.config import MultiviewConfig
from multiview.measurement import ClassifierReport
from multiview.measurement import measure as measure_classifier
from spectrum_core.checkpoint import FILE_NAME, Checkpoint, load_checkpoint
from spectrum_core.options import CIRCUMSTANCES, DataOptions
from spectrum_core.run_loop import Observer
from spectrum_core.seeding import stream
from spectrum_studies.relations import Relation, Run, relate, verdict
from spectrum_vae.measurement import HeldOut
from spectrum_vae.measurement import measure as measure_vae

VERSION = 1


@dataclass(frozen=True)
class ClassifierRun(Run):
    validation_accuracy: float | None = None
    distinct_components: float | None = None
    bounds: Bounds | None = None


@dataclass(frozen=True)
class VAERun:
    path: str
    gates: str
    epsilon: float
    samples: int
    compatible: bool
    pattern_count: int
    dominant_ratio: float
    unseen_mass: float
    certified_bits: float | None
    held_out: HeldOut


@dataclass(frozen=True)
class Comparison:
    verdict: list[str]
    samples_counted: int  # patterns are counted on this many training samples in every run
    runs: list[ClassifierRun]
    correlations: dict[str, Relation]
    vae_runs: list[VAERun]
    left_out: dict[str, str]
    example: ClassifierReport | None = field(repr=False, metadata={"json": False})  # for the graph
    version: int = VERSION


def find_checkpoints(paths: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        files = sorted(path.rglob(FILE_NAME)) if path.is_dir() else [path] if path.exists() else []
        require(files, f"there is no {FILE_NAME} under {path}; give the folders that training or a sweep wrote")
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def compare(
    paths: Sequence[Path],
    data: DataOptions | None = None,
    device: str | None = None,
    observer: Observer | None = None,
) -> Comparison:
    """Measure every finished run under `paths`. One that cannot be measured is listed, and left out."""
    observer, files = observer or Observer(), find_checkpoints(paths)
    classifiers, vaes, left_out = [], [], {}
    for done, file in enumerate(files):
        observer.advance(done, len(files), {})
        try:
            checkpoint = load_checkpoint(file)
            require(checkpoint.finished, "its training is unfinished")
            if checkpoint.kind == "vae":
                vaes.append(_vae_run(file, checkpoint, data, device))
            else:
                classifiers.append((measure_classifier(file, data, device=device), _options(checkpoint)))
        except InputError as error:
            left_out[str(file)] = str(error)
    observer.advance(len(files), len(files), {})
    require(classifiers or vaes, f"no run could be measured: {next(iter(left_out.values()), '')}")

    counted = min((report.samples for report, _ in classifiers), default=0)
    runs = [_classifier_run(report, options, counted) for report, options in classifiers]
    relations = relate(runs)
    sentences = verdict(runs, relations) if runs else []
    if len({run.options["data"] for run in runs}) > 1:
        sentences.append("These runs are on different data, which can make a relation by itself.")
    # The graph is clearest for an accurate run whose commonest patterns hold many samples.
    example = max(
        (report for report, _ in classifiers),
        key=lambda r: (
            sum(v.patterns.count > 1 for v in r.views) > 1,
            r.accuracy.test - 0.02 * r.patterns.entropy_bits,
        ),
        default=None,
    )
    return Comparison(sentences, counted, runs, relations, vaes, left_out, example)


def _options(checkpoint: Checkpoint) -> dict[str, Any]:
    config = MultiviewConfig.from_values(checkpoint.config)
    options = {name: value for name, value in vars(config).items() if name not in CIRCUMSTANCES}
    return options | {"beta": config.effective_beta, "data": Path(checkpoint.data["source"]).name}


def _classifier_run(report: ClassifierReport, options: dict[str, Any], counted: int) -> ClassifierRun:
    """Counts grow with the number of samples, so every run is counted on as many."""
    rows = torch.randperm(report.samples, generator=stream("counted"))[:counted]
    spiking = report.evidence.spiking[rows]
    joint = summarize_patterns(count_patterns(spiking.flatten(1)), report.evidence.labels[rows])
    measures = {
        "pattern_count": joint.count,
        **{f"pattern_count_view_{k + 1}": len(count_patterns(view)) for k, view in enumerate(spiking.unbind(1))},
        "pattern_entropy_bits": joint.entropy_bits,
        "entropy_given_class_bits": joint.entropy_given_class_bits or 0.0,
        "unseen_mass": joint.unseen_mass,
        "dominant_ratio": joint.dominant_ratio,
        "mdl_nats_per_sample": report.mdl_nats.joint / (2 * report.bounds.n),
        "beta": options["beta"],
        "train_error": 1 - report.accuracy.train,
        "latent_norm": report.latent_norm,
        "weight_norm": report.weight_norm,
    }
    return ClassifierRun(
        path=report.path,
        gap=report.gap,
        test_error=1 - report.accuracy.test,
        measures=measures,
        options={name: value for name, value in options.items() if name != "seed"},
        seed=options["seed"],
        saturated=joint.saturated,
        collapsed=joint.collapsed,
        validation_accuracy=report.accuracy.validation,
        distinct_components=report.distinct_components,
        bounds=report.bounds,
    )


def _vae_run(file: Path, checkpoint: Checkpoint, data: DataOptions | None, device: str | None) -> VAERun:
    report = measure_vae(file, data, device=device)
    return VAERun(
        path=report.path,
        gates=checkpoint.config["gates"],
        epsilon=report.epsilon,
        samples=report.samples,
        compatible=report.compatible,
        pattern_count=report.patterns.count,
        dominant_ratio=report.patterns.dominant_ratio,
        unseen_mass=report.patterns.unseen_mass,
        certified_bits=report.bits.certified,
        held_out=report.held_out,
    )
