"""`curve`."""

import dataclasses

from mdl_tools.errors import require, require_positive
from spectrum_cli import output
from spectrum_cli.commands.coding import trained_vae
from spectrum_cli.inputs import files_read
from spectrum_cli.options.coding import Curve
from spectrum_cli.progress import progress_bar
from spectrum_core.files import require_apart, require_replaceable, write_bytes
from spectrum_core.pages import Plot, claimed_page, write_page
from spectrum_vae.curve import curves_of_runs
from spectrum_vae.options import require_epsilon
from spectrum_vae.results import CurvePoint

PAGE, TABLE, PLOTS = "curve.html", "curve.csv", ("curve.png", "curve.pdf", "samples.png")


def curve(options: Curve) -> None:
    require(options.checkpoints, "name a checkpoint, as in: spectrum-mdl curve run/ckpt.pt --epsilons 3 4 --out curve")
    require_positive(samples=options.samples)
    for epsilon in options.epsilons:
        require_epsilon(epsilon)
    out = options.out
    output.require_folder(out, options.data)
    inputs = [file for checkpoint in options.checkpoints for file in files_read(checkpoint, options)]
    for name in (PAGE, TABLE, *PLOTS):
        require_apart(out / name, inputs)

    with claimed_page(out / PAGE, options.overwrite):
        require_replaceable(out / TABLE, _is_our_table, options.overwrite)
        for name in PLOTS:  # ours lie beside our page
            require_replaceable(out / name, lambda _: (out / PAGE).exists(), options.overwrite)
        with progress_bar("Coding") as observer:
            runs = [trained_vae(checkpoint, options) for checkpoint in options.checkpoints]
            curves = curves_of_runs(runs, options.data_options, options.epsilons, options.samples, observer)
        blocks = curves.blocks()
        write_page(out / PAGE, curves.page_title, blocks)
        write_bytes(out / TABLE, output.to_csv([vars(point) for point in curves.points]))
        plots = {block.name: block for block in blocks if isinstance(block, Plot)}
        for name in PLOTS:
            plot, _, suffix = name.partition(".")
            write_bytes(out / name, plots[plot].render(suffix))
    output.show(options.json, curves, blocks)


def _is_our_table(content: bytes) -> bool:
    header = ",".join(field.name for field in dataclasses.fields(CurvePoint))
    return content.startswith(f"{header}\r\n".encode("utf-8-sig"))
