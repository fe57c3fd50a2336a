"""`compress` and `decompress`."""

from pathlib import Path

import numpy as np

import spectrum_vae
from mdl_tools.errors import InputError, require
from spectrum_cli import image_folder, output
from spectrum_cli.inputs import files_read
from spectrum_cli.options.coding import Compress, Decompress
from spectrum_cli.options.common import Loading
from spectrum_cli.progress import progress_bar
from spectrum_core.checkpoint import checkpoint_file
from spectrum_core.files import claimed, replacing, require_apart, require_free, require_outside, write_bytes
from spectrum_studies.trained import load
from spectrum_vae.codec import Decompressed
from spectrum_vae.codec.summary import coded_blocks
from spectrum_vae.options import require_epsilon
from spectrum_vae.trained import TrainedVAE

MOST_PNG_CHANNELS = 4


def compress(options: Compress) -> None:
    require_epsilon(options.epsilon)
    require_apart(options.out, files_read(options.checkpoint, options))
    require(not options.out.is_dir(), f"--out {options.out} is a folder; name a file, as in --out test.smdl")
    with claimed(options.out), progress_bar("Compressing") as observer:
        require_free(options.out, options.overwrite)
        trained = trained_vae(options.checkpoint, options)
        selection = trained.data.select(options, options.split, with_unused=True)
        for note in selection.notes:
            observer.note(note)
        coded = spectrum_vae.compress(
            trained.model,
            selection.rows.samples,
            options.epsilon,
            code=options.code,
            layout=selection.of.dataset.layout,
            order=selection.of.order,
            observer=observer,
        )
        write_bytes(options.out, coded.data)
    figures = {"path": options.out, "bytes": len(coded.data), "bits_each": coded.bits_each}
    figures |= {name: value for name, value in vars(coded).items() if name not in ("data", "sample_bits")}
    output.show(options.json, figures, coded_blocks(options.out, coded))


def trained_vae(checkpoint: Path, options: Loading) -> TrainedVAE:
    trained = load(checkpoint, **options.loading)
    if not isinstance(trained, TrainedVAE):
        raise InputError(f"{checkpoint} holds a {trained.kind}, and this needs a vae")
    return trained


def decompress(options: Decompress) -> None:
    out, inputs = options.out, [checkpoint_file(options.checkpoint), options.file]
    require_apart(out, inputs)
    require_outside(out, inputs)
    as_array = out.suffix.lower() == ".npy"
    require(
        not out.exists() or out.is_dir() != as_array,
        f"--out takes a file that ends in .npy, or a folder for images, and {out} is neither",
    )
    with claimed(out if as_array else out / image_folder.CLAIM):
        require_free(out, options.overwrite)
        if as_array:
            decoded = _decode(options)
            with replacing(out) as file:
                np.save(file, decoded.array())
        else:
            earlier = image_folder.earlier_images(out)
            decoded = _decode(options)
            image_folder.replace_images(out, earlier, _pixels(decoded))
    print(f"{out}: {len(decoded.samples):,} samples, each within ε = {decoded.epsilon:.15g}")


def _decode(options: Decompress) -> Decompressed:
    with progress_bar("Decompressing") as observer:
        model = trained_vae(options.checkpoint, options).model
        return spectrum_vae.decompress(model, options.file.read_bytes(), observer=observer)


def _pixels(decoded: Decompressed) -> np.ndarray:
    """uint8 [N, H, W, C], or [N, H, W] for grey images."""
    require(decoded.samples.ndim == 4, "a table decodes to an array; give an --out that ends in .npy")
    require(
        decoded.eight_bit and decoded.samples.shape[1] <= MOST_PNG_CHANNELS,
        "these samples would not stay within ε as 8-bit images; give an --out that ends in .npy",
    )
    return (decoded.samples * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
