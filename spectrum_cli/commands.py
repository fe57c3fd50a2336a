"""What each command does with its options."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import multiview
import spectrum_vae
from mdl_tools.errors import InputError, require
from multiview.parallel import parts
from multiview.progress import Part
from spectrum_cli import options as opt
from spectrum_cli import output
from spectrum_cli.output import Block, Plot, Text
from spectrum_cli.progress import progress_bar
from spectrum_cli.reports import classifier, study, vae
from spectrum_cli.reports.coded import coded_blocks
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.devices import pick_device
from spectrum_core.files import replacing
from spectrum_studies import comparison, grids, kinds, reproduction
from spectrum_studies.sweep import sweep as run_sweep


def _show(as_json: bool, result: Any, blocks: Sequence[Block]) -> None:
    if as_json:
        print(output.to_json(result))
    else:
        output.print_blocks(blocks)


def _require_free(path: Path, overwrite: bool) -> None:
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    require(overwrite or not taken, f"{path} already exists; add --overwrite to replace it")


def train_vae(options: spectrum_vae.VAEConfig) -> None:
    with progress_bar("Training") as observer:
        path = spectrum_vae.train(options, observer)
    print(path)


def train_multiview(options: multiview.MultiviewConfig) -> None:
    with progress_bar("Training") as observer:
        path = multiview.train(options, observer)
    if not options.parallel or os.environ["RANK"] == "0":
        print(path)


def merge(options: opt.Merge) -> None:
    print(parts.merge(options.folder, options.overwrite))


def measure(options: opt.Measure) -> None:
    require(options.checkpoints, "name a checkpoint, as in: spectrum-mdl measure run/ckpt.pt")
    require(
        not options.report or options.report.suffix in (".html", ".htm"),
        "--report takes a file that ends in .html",
    )
    request = kinds.Request(
        data=options.data_options,
        device=options.device,
        criteria=vars(options),
        epsilon=options.epsilon,
        components=options.components,
        for_page=options.report is not None,
    )
    found = []
    with progress_bar("Measuring") as observer:
        for index, path in enumerate(options.checkpoints):
            checkpoint, part = load_checkpoint(path), Part(observer, index, len(options.checkpoints))
            part.advance(0, 1, {})
            found.append(kinds.kind_of(checkpoint).measure(path, checkpoint, request, part))
    vaes = vae.ranked([report for report in found if report.kind == "vae"])
    classifiers = classifier.ranked([report for report in found if report.kind == "classifier"])
    blocks, reports = [*vae.blocks(vaes), *classifier.blocks(classifiers)], [*vaes, *classifiers]
    _show(options.json, reports if len(reports) > 1 else reports[0], blocks)
    if options.report:
        output.write_page(options.report, "Description length", blocks)


def compress(options: opt.Compress) -> None:
    _require_free(options.out, options.overwrite)
    model = spectrum_vae.load(options.checkpoint).to(pick_device(options.device))
    dataset = spectrum_vae.load_data(options, model.architecture.shape)
    dataset = dataset.with_test_split() if options.split else dataset
    split = dataset.train if options.split == "train" or dataset.test is None else dataset.test
    with progress_bar("Compressing") as observer:
        for note in dataset.notes:
            observer.note(note)
        coded = spectrum_vae.compress(model, split.samples, options.epsilon, code=options.code, layout=dataset.layout)
    output.write_bytes(options.out, coded.data)
    figures = {"path": options.out, "bytes": len(coded.data), "bits_each": coded.bits_each}
    _show(
        options.json,
        figures | {k: v for k, v in vars(coded).items() if k != "data"},
        coded_blocks(options.out, coded),
    )


def decompress(options: opt.Decompress) -> None:
    _require_free(options.out, options.overwrite)
    model = spectrum_vae.load(options.checkpoint).to(pick_device(options.device))
    decoded = spectrum_vae.decompress(model, options.file.read_bytes())
    if options.out.suffix.lower() == ".npy":
        with replacing(options.out) as file:
            np.save(file, decoded.array())
    else:
        require(
            decoded.eight_bit and decoded.samples.shape[1] <= 4,
            "these samples would not stay within ε as 8-bit images; give an --out that ends in .npy",
        )
        options.out.mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate((decoded.samples * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()):
            Image.fromarray(pixels).save(options.out / f"{index:0{len(str(len(decoded.samples) - 1))}}.png")
    print(f"{options.out}: {len(decoded.samples):,} samples, each within ε = {decoded.epsilon:g}")


def _shared(options: opt.ManyRuns) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("data", "device") if getattr(options, name)}


def sweep(options: opt.Sweep) -> None:
    plan = grids.read_study(options.file) if options.file else grids.Study()
    plan = replace(plan, trainer=options.trainer or plan.trainer, seeds=options.seeds or plan.seeds)
    require(
        all(len(axis) > 1 for axis in options.grid),
        "--grid takes an option and its values, as in --grid beta 0 1",
    )
    configs = grids.plan(plan, options.out, {name: values for name, *values in options.grid} | _shared(options))
    with progress_bar("Sweep") as observer:
        result = run_sweep(configs, options.jobs, observer)
    summary = f"{len(result.trained)} trained, {len(result.skipped)} finished before, {len(result.failed)} failed."
    _show(
        options.json,
        result,
        [Text(summary), *(Text(f"Failed: {path}: {why}") for path, why in result.failed.items())],
    )
    if result.failed and not (result.trained or result.skipped):
        raise InputError(f"every run failed, the first with: {next(iter(result.failed.values()))}")


def compare(options: opt.Compare) -> None:
    require(options.folders, "name the runs' folders, as in: spectrum-mdl compare study --out comparison")
    options.out.mkdir(parents=True, exist_ok=True)
    with progress_bar("Measuring") as observer:
        result = comparison.compare(options.folders, options.data_options, options.device, observer)
    blocks = study.comparison_blocks(result)
    output.write_bytes(options.out / "comparison.json", output.to_json(result).encode())
    output.write_csv(options.out / "runs.csv", study.csv_rows(result))
    for plot in (block for block in blocks if isinstance(block, Plot)):
        for kind in ("pdf", "png"):
            output.write_bytes(options.out / f"{plot.name}.{kind}", plot.render(kind))
    output.write_page(options.out / "index.html", "Patterns and generalization", blocks)
    _show(options.json, result, [*blocks, Text(f"\nThe page, with its figures: {options.out / 'index.html'}")])


def reproduce(options: opt.Reproduce) -> None:
    with progress_bar("Runs") as observer:
        result = reproduction.reproduce(
            options.row,
            options.out,
            {"recipe": options.recipe, **_shared(options), **dict(options.set)},
            seeds=options.seeds,
            latents=options.latents,
            regularizers=options.regularizers,
            beta_factors=options.beta_factors,
            jobs=options.jobs,
            observer=observer,
        )
    output.write_bytes(options.out / f"{options.row.replace(':', '-')}.json", output.to_json(result).encode())
    _show(options.json, result, study.reproduction_blocks(result))


def demo(options: opt.Demo) -> None:
    out, device = options.out, options.device
    output.print_blocks([Text("1. A Spectrum VAE on 8×8 digits, and its description length", strong=True)])
    train_vae(opt.TrainVAE(data="digits", out=out / "vae", device=device, resume=True))
    measure(opt.Measure(checkpoints=[out / "vae" / "ckpt.pt"], report=out / "vae" / "report.html", device=device))
    output.print_blocks(
        [Text("\n2. Classifiers on each digit's left and right half: patterns against the gap", strong=True)]
    )
    grid = [
        ["views", "L+light,R+light"],
        ["epochs", "15"],
        ["beta", "0", "0.3", "1"],
        ["latent-dim", "4", "8", "16"],
    ]
    sweep(opt.Sweep(data="digits", out=out / "classifiers", grid=grid, device=device))
    compare(opt.Compare(folders=[out / "classifiers"], out=out / "comparison", device=device))
