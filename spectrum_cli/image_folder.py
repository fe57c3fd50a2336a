"""A folder of decoded images. Each says who wrote it, so that replacing them never deletes anyone else's file."""

import re
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from mdl_tools.errors import require
from spectrum_core.data.readers.folders import SUFFIXES
from spectrum_core.files import writing

CLAIM = "images"  # what a writer claims, inside the folder
MARK = ("Software", "spectrum-mdl decompress")  # a PNG text chunk


def earlier_images(folder: Path) -> list[Path]:
    """The images that an earlier `replace_images` left. Any other image is refused, since the new would mix with it."""
    images = sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
    for path in images:
        require(
            _is_ours(path),
            f"{folder} holds images that decompress has not marked as its own, such as {path.name}; "
            "they would be lost or mixed with the new ones, so remove them, or give another --out",
        )
    return images


def _is_ours(path: Path) -> bool:
    if not re.fullmatch(r"\d+\.png", path.name):
        return False
    try:
        with Image.open(path) as image:
            return MARK in image.info.items()
    except (OSError, ValueError):
        return False


def replace_images(folder: Path, earlier: list[Path], images: np.ndarray) -> None:
    """Write numbered PNG files. The earlier ones go only when all the new ones are written."""
    mark = PngImagePlugin.PngInfo()
    mark.add_text(*MARK)
    digits = len(str(len(images) - 1))
    names = [f"{number:0{digits}}.png" for number in range(len(images))]
    with writing(folder), tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as staging:
        for name, pixels in zip(names, images, strict=True):
            Image.fromarray(pixels).save(Path(staging, name), pnginfo=mark)
        for path in earlier:
            path.unlink()
        for name in names:
            Path(staging, name).replace(folder / name)
