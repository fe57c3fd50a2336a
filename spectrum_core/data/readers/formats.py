"""The two ways in, for a path and for a program's object: which reader takes it, and where its labels are."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.lazy import Array, StoredArray
from spectrum_core.data.readers import array_files
from spectrum_core.data.readers.folders import (
    TABLE_SUFFIXES,
    VIEW_SUFFIXES,
    file_in,
    files_under,
    images_under,
    read_images,
    splits_among,
    stem_of,
    subfolders,
    suffix_of,
    visible,
)
from spectrum_core.data.readers.images import is_image
from spectrum_core.data.readers.labelling import add_file_labels, label_file, request_for
from spectrum_core.data.readers.matlab import read_mat
from spectrum_core.data.readers.named import NAMES, downloaded_files, read_named
from spectrum_core.data.readers.objects import make_plain, read_objects
from spectrum_core.data.readers.request import NO_MODEL, Expected, Found, Request, view_key
from spectrum_core.options import DataOptions, ReadingOptions

READING_VERSION = 2  # of `Found.reading`. Version 1 did not say so
ARRAY_FORMATS = {".npz": "npz", ".npy": "npy", ".mat": "mat", ".pt": "pt", ".pth": "pt", ".safetensors": "safetensors"}
ARRAY_FORMATS |= {".h5": "h5", ".hdf5": "h5"}
FORMATS = (
    f"{', '.join(NAMES)}; an .npz, .npy, .mat, .csv, .tsv, .txt, .data, .parquet, .pt, .safetensors or .h5 file; "
    "an image; or a folder of images, of tables, of .npy files or of IDX files"
)
# A file by which we know each of these, the folder that torchvision wants it in, and the set's name.
PICKLED_SETS = (("data_batch_1", "cifar-10-batches-py", "cifar10"), ("meta", "cifar-100-python", "cifar100"))


def read_path(
    options: DataOptions,
    expected: Expected | None = None,
    *,
    needs_labels: bool = True,
    shape: tuple[int, ...] | None = None,
) -> Found:
    """A named set, a file or a folder. `shape` is a (C, H, W) to which a folder's images are brought."""
    name, path = str(options.data), Path(options.data).expanduser()
    if name in NAMES:
        given = options.label or options.sources or options.drop
        require(not given, f"{name} has one view of images, and its labels; give no --label, --sources or --drop")
        return Found(
            read_named(name, options.data_root), source=name, scaled=True, reading={"version": READING_VERSION}
        )
    require(path.exists(), f"there is no data at {path}; --data takes {FORMATS}")
    path, model = path.absolute(), expected or replace(NO_MODEL, shapes=(shape,) if shape else ())
    form = format_of(path)
    request = request_for(options, needs_labels, model, path, form)
    return _completed(replace(READERS[form](path, request), source=str(path.resolve())), request, path, form)


def read_object(
    data: Any, options: ReadingOptions, expected: Expected | None = None, *, needs_labels: bool = True
) -> Found:
    """Arrays, tensors, DataFrames or torch Datasets. See `read_objects` for how they may be put together."""
    request = request_for(options, needs_labels, expected or NO_MODEL, None, "objects")
    return _completed(read_objects(data, request), request, None, "objects")


def files_of(source: str | os.PathLike[str], data_root: str | None = None, label: str | None = None) -> Iterator[Path]:
    """What `load_data` may read for a source, which no output may replace. A folder comes first, and then its files."""
    if source in NAMES:
        yield from downloaded_files(str(source), data_root)
        return
    path = Path(source).expanduser()
    yield path
    if path.is_dir():
        images = list(images_under(path))
        yield from images
        yield from array_files.npy_files(path).values()
        yield from (file for file, _ in array_files.idx_files(path))
        if not images:
            yield from (file for file in files_under(path) if suffix_of(file, VIEW_SUFFIXES))
    if label and (file := label_file(path, label)[0] or label_file(path, Path(label).name)[0]):  # it may have moved
        yield file


def format_of(path: Path) -> str:
    """A key of `READERS`."""
    if path.is_file():
        form = "table" if suffix_of(path, TABLE_SUFFIXES) else ARRAY_FORMATS.get(path.suffix.lower())
        if path.suffix.lower() not in (".csv", ".tsv", *ARRAY_FORMATS) and array_files.is_archive(path):
            return "npz"
        require(form or is_image(path), f"{path} is in no format that --data takes. Those are: {FORMATS}")
        return form or "images"
    if array_files.npy_files(path):
        return "npy folder"
    if array_files.idx_files(path):
        return "idx"
    if any(images_under(path)):
        return "images"
    for file, home, name in PICKLED_SETS:
        for place in (path / home, path.resolve()):
            if (place / file).is_file():
                rename = "" if place.name == home else f"rename it to {home}, and "
                raise InputError(
                    f"{place} holds pickled batches, which only torchvision reads, after it has checked them; "
                    f"{rename}give --data {name} --data-root {shlex.quote(str(place.parent))}"
                )
    for inner in files_under(path):
        if array_files.IDX_NAME.fullmatch(inner.name):
            raise InputError(f"the IDX files lie further in; give --data {shlex.quote(str(inner.parent))}")
    return "tables"


def _completed(found: Found, request: Request, path: Path | None, form: str) -> Found:
    """What is the same for every format: plain arrays, --drop, a file of labels, and what a checkpoint remembers."""
    is_table, file, label = "tables" in found.reading, request.label_file, request.label
    takes_a_name = is_table or form in ("mat", "images") or file or request.remembered
    require(not label or takes_a_name, f"--label {label} names no file, and only a table has columns")
    text = request.options.text
    require(
        text in (None, request.model.options.text) or any(key.startswith("text_") for key in found.arrays),
        f"--text {text} names no column of this data, and no array {text}_train or {text}_test",
    )
    if form != "images":
        make_plain(found, request)
    if not is_table:
        _drop_columns(found, request)
    if file:
        before = dict(found.arrays)
        try:
            add_file_labels(found, request, file, path, form)
        except InputError as error:
            if not request.remembered:
                raise
            has_own = found.source != request.model.source and any(key[0] == "y" for key in before)
            require(has_own or not request.needs_labels, f"{error}. Name this data's labels with --label")
            found.arrays = before
        label = file.relative_to(path).as_posix() if path and file.is_relative_to(path) else str(file.resolve())
        label += f":{request.label}" if request.label else ""
    if keys := sorted(key for key in found.written if key in found.arrays and found.arrays[key].dtype.kind == "U"):
        from spectrum_core.data.readers.label_files import spell_alike

        spell_alike(found, keys, request)
    options = {"label_option": request.options.label, "sources": request.options.sources}
    found.reading |= {"version": READING_VERSION, "format": form, "label": label, **options}
    return found


def _drop_columns(found: Found, request: Request) -> None:
    """An array's columns are numbered from 1. Those that training dropped are dropped where they are still there."""
    stated, trained = request.options.drop, request.recalled("drop")
    keys = [key for key in found.arrays if key.startswith("x_")]
    for key in keys if stated or trained else ():
        array, numbers = found.arrays[key], stated or trained
        if array.shape[1:] in request.model.shapes or (len(array.shape) != 2 and not stated):
            continue
        names = [str(k + 1) for k in range(array.shape[1])] if len(array.shape) == 2 else []
        require(
            set(numbers) <= set(names) and key in ("x_train", "x_test"),
            f"--drop takes the names of a table's columns, or numbers from 1 for one array of N×F; {key} has the shape "
            f"{array.shape}",
        )
        kept = [k for k, name in enumerate(names) if name not in numbers]
        found.arrays[key] = _with_columns(array, kept)
        found.reading["drop"] = numbers


def _with_columns(array: Array, kept: list[int]) -> Array:
    """A mapped file stays unread."""
    if type(array) is np.ndarray:
        return array[:, kept]
    return StoredArray(lambda rows: array[rows][:, kept], (len(array), len(kept)), array.dtype)


def _read_tables(path: Path, request: Request) -> Found:
    """One table, a folder with train.csv and test.csv, or one with a table for each view, perhaps in each split."""
    from spectrum_core.data.readers.tables import read_tables

    sources = request.options.sources
    if path.is_file():
        require(not sources, f"{path} is one view; --sources names the files in a folder given as --data")
        return read_tables({"train": {"x_train": path}}, request)
    homes = splits_among(subfolders(path)) or {"train": path}
    if not sources:
        tables = [
            file for file in visible(homes["train"]) if suffix_of(file, VIEW_SUFFIXES) and file != request.label_file
        ]
        require(tables, f"{path} holds no images, and no other data. --data takes: {FORMATS}")
        splits = splits_among([file for end in TABLE_SUFFIXES for file in tables if suffix_of(file, (end,))])
        require(
            splits,
            f"{path} holds no images, but the files {listed(file.name for file in tables)}; "
            "name the views with --sources, and the labels with --label",
        )
        return read_tables({split: {f"x_{split}": file} for split, file in splits.items()}, request)
    files: dict[str, dict[str, Path]] = {}
    if all(file_in(path, name) for name in sources):
        homes = {"train": path}
    for split, home in homes.items():
        for name in sources:
            if (file := file_in(home, name)) is None:
                raise InputError(f"{home} has no view {name}; it holds {listed(p.name for p in visible(home))}")
            require(file != request.label_file or request.label, f"{file} is given as a view and as the labels")
            files.setdefault(split, {})[view_key(split, stem_of(file.name), len(sources))] = file
        require(len(files[split]) == len(sources), f"the views {listed(sources)} need distinct names")
    return read_tables(files, request)


READERS: dict[str, Callable[[Path, Request], Found]] = {
    "npz": array_files.read_npz,
    "npy": array_files.read_npy,
    "npy folder": array_files.read_npy_folder,
    "pt": lambda path, request: read_objects(array_files.load_tensors(path), request, str(path)),
    "safetensors": array_files.read_safetensors,
    "h5": array_files.read_hdf5,
    "idx": array_files.read_idx_folder,
    "mat": read_mat,
    "table": _read_tables,
    "tables": _read_tables,
    "images": read_images,
}
