"""Folders of image files, read as they look."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mdl_tools.errors import InputError, require
from spectrum_core.data.dataset import require_size
from spectrum_core.failures import machine_failures

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
TRAIN_NAMES = ("train", "seg_train", "training")
TEST_NAMES = ("test", "seg_test", "testing", "val", "valid", "validation")
MAX_PIXELS = 120_000_000  # in one file
DEFAULT_SIDE = 64  # larger images are scaled down to this, unless a size is asked for
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")


def read_folder(root: Path, side: int | None, shape: tuple[int, ...] | None) -> tuple[dict[str, np.ndarray], list[str]]:
    """Arrays as an `.npz` would hold them, and notes. `shape` is a model's (C, H, W)."""
    folders, unused = _split_folders(root)
    listed = {split: _list_images(folder) for split, folder in folders.items()}
    headers = [_header(path) for files, _ in listed.values() for path in files]
    sizes = Counter(size for size, _ in headers)
    if shape and len(shape) == 3:
        channels, height, width = shape
        size, grey = (width, height), channels == 1
    else:
        size, grey = _target_size(sizes, side), all(mode in GREY_MODES for _, mode in headers)
    require_size(len(headers) * size[0] * size[1] * (1 if grey else 3), f"{root} at {size[0]}×{size[1]}")

    arrays, notes = {}, []
    if resized := len(headers) - sizes[size]:
        notes.append(f"Resized {resized:,} of {len(headers):,} images to {size[0]}×{size[1]} (see --image-size).")
    if unused:
        notes.append(f"Left out the folders {', '.join(unused)}.")
    for split, (files, labels) in listed.items():
        arrays[f"x_{split}"] = np.stack([_decode(path, size, grey) for path in files])
        arrays[f"names_{split}"] = np.array([path.relative_to(root).as_posix() for path in files])
        if labels:
            arrays[f"y_{split}"] = np.array(labels)
    return arrays, notes


def _split_folders(root: Path) -> tuple[dict[str, Path], list[str]]:
    """The folder of each split, and the names of those beside them. With no training folder, `root` is one."""
    children = {child.name.lower(): child for child in root.iterdir() if child.is_dir()}
    train = next((children[name] for name in TRAIN_NAMES if name in children), None)
    test = next((children[name] for name in TEST_NAMES if name in children), None)
    if train is None:
        return {"train": root}, []
    unused = sorted(child.name for child in children.values() if child not in (train, test) and _shown(child))
    return {"train": train, "test": test} if test else {"train": train}, unused


def _shown(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def images_under(folder: Path) -> Iterator[Path]:
    for child in sorted(filter(_shown, folder.iterdir())):
        if child.is_dir():
            yield from images_under(child)
        elif child.suffix.lower() in SUFFIXES:
            yield child


def _list_images(folder: Path) -> tuple[list[Path], list[str]]:
    """The files, and their classes if they lie in folders."""
    files = list(images_under(folder))
    require(files, f"{folder} holds no images; wanted are files that end in {', '.join(SUFFIXES)}")
    parts = [path.relative_to(folder).parts for path in files]
    if all(p[0] == folder.name and len(p) > 2 for p in parts):  # as archives unpack: train/train/CLASS
        parts = [p[1:] for p in parts]
    loose = [path for path, p in zip(files, parts, strict=True) if len(p) == 1]
    if loose and len(loose) < len(files):
        raise InputError(f"{loose[0]} lies beside the class folders; move it into one, or out of {folder}")
    return files, [] if loose else [p[0] for p in parts]


def _target_size(sizes: Counter[tuple[int, int]], side: int | None) -> tuple[int, int]:
    if side:
        return side, side
    width, height = sizes.most_common(1)[0][0]
    scale = min(1, DEFAULT_SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    try:
        with machine_failures(f"read {path}"), warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            require(image.width * image.height <= MAX_PIXELS, too_large)
            yield image
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"cannot read the image {path} ({error}); replace or remove it") from None


def _header(path: Path) -> tuple[tuple[int, int], str]:
    with _opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) > 4  # 5 to 8 are the quarter turns
        return (image.height, image.width) if on_its_side else image.size, image.mode


def _decode(path: Path, size: tuple[int, int], grey: bool) -> np.ndarray:
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 255; 65,535 / 257 is 255
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert("L" if grey else "RGB").resize(size, Image.Resampling.LANCZOS))
