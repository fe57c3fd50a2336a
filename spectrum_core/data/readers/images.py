"""Image files, read as they look."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mdl_tools.errors import InputError, require
from spectrum_core.data.lazy import StoredArray
from spectrum_core.data.readers.request import Request
from spectrum_core.failures import machine_failures

# A file with one of these must be an image. Any other is one if Pillow knows its content.
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".jfif", ".avif", ".ppm", ".pgm")
NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only recognizes these, or runs a program on them
MAX_PIXELS = 120_000_000  # in one file
DEFAULT_SIDE = 64  # larger images are scaled down to this, unless a size is asked for
GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L")
RANGES = {8: (0, 255), 16: (0, 65535), 32: (0, 1)}  # by a file's depth. At 32 bits it is read as an array would be
WHITE_IS_ZERO = 0  # a TIFF's PhotometricInterpretation
OVERSHOOT = 1e-5  # the share of the range by which the user's own arithmetic may carry a pixel past black or white

Range = tuple[float, float]


class _Header(NamedTuple):
    size: tuple[int, int]  # width and height, as it looks
    grey: bool
    depth: int  # the bits that Pillow gives of each value
    cut_to_8_bits: bool  # Pillow drops the low byte of 16-bit colour
    has_pages: bool
    largest: int  # the greatest value that the file can hold, or 0 at 32 bits
    is_negative: bool  # whether 0 is white, and Pillow leaves it so


def require_range(what: str, low: float, high: float, black: float, white: float, other_remedy: str = "") -> None:
    leeway = OVERSHOOT * (white - black)
    require(
        black - leeway <= low and high <= white + leeway,
        f"{what} runs from {low:g} to {high:g}, outside [{black:g}, {white:g}]; "
        f"state its black and white, as in --pixel-range 0 255 or --pixel-range -1 1{other_remedy}",
    )


def is_image(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_formats()):
            return True
    except Exception as error:  # a format's plugin may raise any type for a file that is not its own
        return isinstance(error, Image.DecompressionBombError)


def image_array(
    files: list[list[Path]], request: Request, shape: tuple[int, ...] | None
) -> tuple[list[StoredArray], list[str]]:
    """One view: an array [N, H, W] or [N, H, W, 3] for each split, and notes. `shape` is a model's (C, H, W)."""
    headers, options = {path: _header(path) for split in files for path in split}, request.options
    if request.as_before:
        headers = {path: header._replace(is_negative=False) for path, header in headers.items()}
    sizes = Counter(header.size for header in headers.values())
    if shape and len(shape) == 3:
        size, grey = (shape[2], shape[1]), shape[0] == 1
    else:
        size, grey = _target_size(sizes, options.image_size), all(header.grey for header in headers.values())
    ranges = _exact_ranges(headers, options.pixel_range)

    def decoded(path: Path) -> np.ndarray:
        if exact_range := ranges.get(headers[path].depth):
            return _decode_exactly(path, headers[path], size, grey, exact_range)
        pixels = _decode(path, headers[path], size, grey)
        return pixels / np.float32(255) if ranges else pixels

    def stored(split: list[Path]) -> StoredArray:
        array_shape = (len(split), size[1], size[0], *(() if grey else (3,)))
        dtype = np.dtype(np.float32 if ranges else np.uint8)
        return StoredArray(lambda rows: np.stack([decoded(split[row]) for row in rows]), array_shape, dtype)

    notes = []
    if resized := len(headers) - sizes[size]:
        notes.append(f"Resized {resized:,} of {len(headers):,} images to {size[0]}×{size[1]} (see --image-size).")
    if paged := [path for path, header in headers.items() if header.has_pages]:
        remedy = "save each page as a file, or all as an array"
        are_stacks = 2 * len(paged) > len(headers) and not request.as_before
        require(not are_stacks, f"{paged[0]} has several pages or frames, and a sample is one image; {remedy}")
        notes.append(f"Read only the first page or frame of {len(paged):,} of the files, such as {paged[0].name}.")
    return [stored(split) for split in files], notes


def _exact_ranges(headers: dict[Path, _Header], stated: Range | None) -> dict[int, Range]:
    """Black and white for each depth that is not rounded to 8 bits. 8-bit files among deeper ones keep theirs."""
    cut = [path for path, header in headers.items() if header.cut_to_8_bits]
    if cut and stated not in (None, RANGES[16]):
        raise InputError(f"{cut[0]} has 16-bit colour, which is read at 8 bits; for --pixel-range, save it as an array")
    depths = {header.depth for header in headers.values()}
    ranges: dict[int, Range] = {32: RANGES[32]} if 32 in depths else {}
    if stated:
        stated_for = depths - {8} or (set() if cut else depths)
        ranges |= {depth: stated for depth in stated_for if tuple(stated) != RANGES[depth]}
    return ranges


def _target_size(sizes: Counter[tuple[int, int]], side: int | None) -> tuple[int, int]:
    if side:
        return side, side
    width, height = sizes.most_common(1)[0][0]
    scale = min(1, DEFAULT_SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in NOT_DECODED]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Pillow gets a stream: given a path, it maps a plain TIFF, and then scrambles one that lies on its side."""
    too_large = f"{path} has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    try:
        with (
            machine_failures(f"read {path}"),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as stream,
            Image.open(stream, formats=_formats()) as image,
        ):
            require(image.width * image.height <= MAX_PIXELS, too_large)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except Exception as error:  # each format's decoder has errors of its own
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot read the image {path} ({cause}); replace or remove it") from None


def _header(path: Path) -> _Header:
    with _opened(path) as image:
        depth = _depth(image)
        cut = depth == 8 and ";16" in str(getattr(image, "tile", ""))
        exif, (width, height) = image.getexif(), image.size
        if image.format == "TIFF":  # its `size` is turned already, in some versions of Pillow
            width, height = exif[ExifTags.Base.ImageWidth], exif[ExifTags.Base.ImageLength]
        on_its_side = exif.get(ExifTags.Base.Orientation, 1) > 4  # 5 to 8 are the quarter turns
        has_pages = getattr(image, "is_animated", False) and image.format != "MPO"  # a camera's JPEG with its preview
        size = (height, width) if on_its_side else (width, height)
        largest, is_negative = {8: 255, 16: 65535, 32: 0}[depth], False
        if image.format == "TIFF" and depth > 8:
            largest = min(largest, 2 ** int(np.max(exif.get(ExifTags.Base.BitsPerSample, 16))) - 1)
            is_negative = exif.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO
        elif image.format == "PPM" and image.mode in ("L", "I", "RGB") and image.tile[0][0] != "raw":  # type: ignore[attr-defined]
            largest = image.tile[0][3][-1]  # type: ignore[attr-defined]
        return _Header(size, image.mode in GREY_MODES, depth, cut, has_pages, largest, is_negative)


def _depth(image: Image.Image) -> int:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return 16
    return 32 if image.mode in ("I", "F") else 8


def _decode(path: Path, header: _Header, size: tuple[int, int], grey: bool) -> np.ndarray:
    """uint8 pixels."""
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if header.depth == 16:  # Pillow would clip it to 255
            values, opacity = _values_and_opacity(image, grey)
            levels = (values / (65535 if file.format == "PPM" else header.largest) * 255).round()
            levels = np.where(opacity, 255 - levels if header.is_negative else levels, 255)
            image = Image.fromarray(levels[..., 0].astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert("L" if grey else "RGB").resize(size, Image.Resampling.LANCZOS))


def _decode_exactly(path: Path, header: _Header, size: tuple[int, int], grey: bool, pixel_range: Range) -> np.ndarray:
    """float32 pixels in [0, 1], with no rounding to grey levels."""
    with _opened(path) as file:
        values, opacity = _values_and_opacity(ImageOps.exif_transpose(file), grey)
        if file.format == "PPM" and header.largest:  # Pillow has stretched it to 8 or 16 bits
            values = (values * header.largest / RANGES[header.depth][1]).round()
    black, white = pixel_range
    values = np.where(opacity, values, white)
    require(np.isfinite(values).all(), f"{path} has NaN or infinity; fill it, or remove the file")
    require_range(str(path), values.min(), values.max(), black, white)
    values = black + white - values if header.is_negative else values
    pixels = (opacity * (values - black) / (white - black) + (1 - opacity)).astype(np.float32)
    planes = [Image.fromarray(plane).resize(size, Image.Resampling.LANCZOS) for plane in pixels.transpose(2, 0, 1)]
    resized = np.stack([np.asarray(plane) for plane in planes], axis=2).clip(0, 1)
    return resized[..., 0] if grey else np.broadcast_to(resized, (size[1], size[0], 3))


def _values_and_opacity(image: Image.Image, grey: bool) -> tuple[np.ndarray, np.ndarray]:
    """The file's own values [H, W, 1 or 3], and their opacity [H, W, 1] from 0 to 1."""
    if _depth(image) > 8:
        values = np.asarray(image, dtype=np.float64)[..., None]
        return values, (values != image.info.get("transparency", np.nan)) * 1.0
    bands = np.asarray(image.convert("RGBA").convert("LA" if grey else "RGBA"), dtype=np.float64)
    return bands[..., :-1], bands[..., -1:] / 255
