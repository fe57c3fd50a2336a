"""The two ways in, for a path and for a program's object: which reader takes it, and where its labels are."""

import os
import shlex
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.lazy import StoredArray, row_chunks
from spectrum_core.data.readers import array_files
from spectrum_core.data.readers.folders import files_under, images_under, read_images, splits_among, subfolders, visible
from spectrum_core.data.readers.images import is_image
from spectrum_core.data.readers.matlab import read_mat
from spectrum_core.data.readers.named import NAMES, downloaded_files, read_named
from spectrum_core.data.readers.objects import make_plain, read_objects
from spectrum_core.data.readers.request import NO_MODEL, Expected, Found, Request, view_key
from spectrum_core.options import DataOptions, ReadingOptions

READING_VERSION = 2  # of `Found.reading`. Version 1 did not say so
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".tab")
TABLE_SUFFIXES = (
    *(text + packed for packed in ("", ".gz", ".bz2", ".xz") for text in TEXT_SUFFIXES),
    ".parquet",
    ".pq",
)
VIEW_SUFFIXES = (".csv", ".tsv", ".npy", *TABLE_SUFFIXES[2:])  # which --sources and --label may leave out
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
    request = _request(options, needs_labels, model, path, form)
    return _completed(replace(READERS[form](path, request), source=str(path.resolve())), request, path, form)


def read_object(
    data: Any, options: ReadingOptions, expected: Expected | None = None, *, needs_labels: bool = True
) -> Found:
    """Arrays, tensors, DataFrames or torch Datasets. See `read_objects` for how they may be put together."""
    if expected and expected.reading and options.label == expected.reading.get("label"):
        options = replace(options, label=None)  # training's options come along with a model, and its labels do not
    request = _request(options, needs_labels, expected or NO_MODEL, None, "objects")
    return _completed(read_objects(data, request), request, None, "objects")


def files_of(source: str | os.PathLike[str], data_root: str | None = None, label: str | None = None) -> Iterator[Path]:
    """What `load_data` may read for a source, which no output may replace. A folder comes first, and then its files."""
    if source in NAMES:
        yield from downloaded_files(str(source), data_root)
        return
    yield (path := Path(source).expanduser())
    if path.is_dir():
        yield from (images := list(images_under(path)))
        yield from array_files.npy_files(path).values()
        yield from (file for file, _ in array_files.idx_files(path))
        yield from () if images else (file for file in files_under(path) if _suffix(file, VIEW_SUFFIXES))
    if label and (file := _label_file(path, label)[0] or _label_file(path, Path(label).name)[0]):  # it may have moved
        yield file


def format_of(path: Path) -> str:
    """A key of `READERS`."""
    if path.is_file():
        form = "table" if _suffix(path, TABLE_SUFFIXES) else ARRAY_FORMATS.get(path.suffix.lower())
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


def _suffix(path: Path, suffixes: tuple[str, ...]) -> str:
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def _file_in(folder: Path, name: str) -> Path | None:
    """The file of this name, whose suffix may be left out."""
    return next((path for end in ("", *VIEW_SUFFIXES) if os.path.isfile(path := folder / f"{name}{end}")), None)


def _label_file(data: Path | None, label: str) -> tuple[Path | None, str | None]:
    """The file and the column that --label names. The file lies in the data's folder, at that path, or beside it."""
    homes = [data, *list(splits_among(subfolders(data)).values())[:1]] if data and data.is_dir() else []
    colons = [(label[:k], label[k + 1 :]) for k, character in enumerate(label) if character == ":"]
    for name, column in ((label, None), *colons):
        places = [
            *(_file_in(home, name) for home in homes),
            Path(os.path.expanduser(name)),
            data and data.parent / name,
        ]
        if file := next((path for path in places if path and os.path.isfile(path)), None):
            return None if data and file.samefile(data) else file.absolute(), column
    return None, label


def _request(options: ReadingOptions, needs_labels: bool, model: Expected, path: Path | None, form: str) -> Request:
    """--label, --sources and --drop default to what they were in training, where they can apply to this data."""
    request = Request(ReadingOptions.from_values(vars(options)), needs_labels, model)
    is_namesake = path is not None and path.resolve().name == Path(model.source).name
    request = replace(request, as_before=is_namesake and request.recalled("version") is None)
    sources = request.recalled("sources")
    if request.recalled("format") == form and not options.sources:
        request = replace(request, options=replace(request.options, sources=sources))
    label = options.label or request.recalled("label")
    file, column = _label_file(path, label) if label else (None, None)
    if options.label or not label:
        return replace(request, label=column, label_file=file)

    request = replace(request, label=column, remembered=True)
    if {*map(_stem, request.options.sources or ())} - {*map(_stem, sources or ())}:
        return request  # other views hold other samples
    if not Path(label).is_absolute():
        return (
            replace(request, label_file=file)
            if path and file and file.is_relative_to(path)
            else replace(request, label=label)
        )
    if path and is_namesake and path.resolve() != Path(model.source):  # the labels may have moved with the data
        beside, its_column = _label_file(path, str(path.parent / Path(label).name))
        if beside and beside.resolve() != file:
            return replace(request, label=its_column, label_file=beside)
    is_own = (
        path is not None and is_namesake and (path.resolve() == Path(model.source) or not os.path.exists(model.source))
    )
    can_tell = request.recalled("paired") is not None and form != "images"
    return replace(request, label_file=file if is_own or can_tell or request.as_before else None)


def _stem(name: str) -> str:
    return name[: len(name) - len(_suffix(Path(name), VIEW_SUFFIXES))]


def _completed(found: Found, request: Request, path: Path | None, form: str) -> Found:
    """What is the same for every format: plain arrays, --drop, a file of labels, and what a checkpoint remembers."""
    is_table, file, label = "tables" in found.reading, request.label_file, request.label
    takes_a_name = is_table or form in ("mat", "images") or file or request.remembered
    require(not label or takes_a_name, f"--label {label} names no file, and only a table has columns")
    if form != "images":
        make_plain(found, request)
    if not is_table:
        _drop_columns(found, request)
    if file:
        before = dict(found.arrays)
        try:
            _add_labels(found, request, file, path, form)
        except InputError as error:
            if not request.remembered:
                raise
            has_own = found.source != request.model.source and any(key[0] == "y" for key in before)
            require(has_own or not request.needs_labels, f"{error}. Name this data's labels with --label")
            found.arrays = before
        is_inside = path is not None and file.is_relative_to(path)
        label = file.relative_to(path).as_posix() if path and is_inside else str(file.resolve())
        label += f":{request.label}" if request.label else ""
    if keys := sorted(key for key in found.written if key in found.arrays and found.arrays[key].dtype.kind == "U"):
        from spectrum_core.data.readers.label_files import spell_alike

        spell_alike(found, keys, request)
    options = request.options
    found.reading |= {"version": READING_VERSION, "format": form, "label": label, "sources": options.sources}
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
        stored = StoredArray(lambda rows, a=array, kept=kept: a[rows][:, kept], (len(array), len(kept)), array.dtype)  # type: ignore[misc]
        found.arrays[key] = array[:, kept] if type(array) is np.ndarray else stored
        found.reading["drop"] = numbers


def _add_labels(found: Found, request: Request, file: Path, path: Path | None, form: str) -> None:
    """The file labels the first split. One of the same name in the test split's folder labels that."""
    split = "train" if found.views("train") else "test"
    files = {split: file}
    homes = splits_among(subfolders(path)) if path and path.is_dir() else {}
    if "test" in homes and file.parent == homes["train"] and (partner := _file_in(homes["test"], file.name)):
        files["test"] = partner
    before, source = found.arrays.get(f"y_{split}"), found.source or "the data"
    if file.suffix.lower() != ".npy":
        from spectrum_core.data.readers.label_files import add_labels  # pandas takes a while to import

        add_labels(found, files, request, source, are_files=form == "images")
    else:
        require(form != "images", f"{file} names no images; give a table of each file's name and its label")
        for name, own in files.items():
            labels, views = np.atleast_1d(array_files.mapped(own).squeeze()), found.views(name)
            if request.label:
                numbers = [str(k + 1) for k in range(labels.shape[1])] if labels.ndim == 2 else []
                require(request.label in numbers, f"{own} has the shape {labels.shape}, and no column {request.label}")
                labels = labels[:, numbers.index(request.label)]
            count = len(found.arrays[views[0]]) if views else len(labels)
            require(
                count == len(labels),
                f"{own} has {len(labels):,} labels and {source} {count:,} samples: they do not pair up",
            )
            found.arrays |= {f"y_{name}": np.array(labels)} if views else {}
        make_plain(found, request)
    if form == "images" or found.arrays.get(f"y_{split}", before) is before:
        return
    pairs, labels_alone = found.reading["paired"] = _checksums(found, split)
    if request.remembered and (trained := request.recalled("paired")) and pairs != trained[0]:
        is_other_data = (
            source != request.model.source and Path(request.recalled("label")).parent == file.resolve().parent
        )
        require(
            labels_alone != trained[1] and not is_other_data,
            f"{file} holds the labels of the training data, and {source} has other samples, or has them in another "
            "order",
        )


def _checksums(found: Found, split: str) -> tuple[int, int]:
    """One of which sample has which label, in any order of rows, columns and views, and one of the labels alone."""
    names, index = np.unique(found.arrays[f"y_{split}"].astype(str), return_inverse=True)
    marks = np.array([zlib.crc32(name.encode()) | 1 for name in names], np.uint64)[index.ravel()]
    total = 0
    for view in (found.arrays[key] for key in found.views(split)):
        for rows in row_chunks(len(view), [view.shape[1:]]) if view.dtype.kind in "buif" else ():
            bits = np.ascontiguousarray(view[rows], np.float32).view(np.uint32).reshape(len(rows), -1)
            total += int((bits.sum(axis=1, dtype=np.uint64) * marks[rows]).sum())
    return total % 2**63, zlib.crc32(marks.tobytes())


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
            file for file in visible(homes["train"]) if _suffix(file, VIEW_SUFFIXES) and file != request.label_file
        ]
        require(tables, f"{path} holds no images, and no other data. --data takes: {FORMATS}")
        splits = splits_among([file for end in TABLE_SUFFIXES for file in tables if _suffix(file, (end,))])
        require(
            splits,
            f"{path} holds no images, but the files {listed(file.name for file in tables)}; "
            "name the views with --sources, and the labels with --label",
        )
        return read_tables({split: {f"x_{split}": file} for split, file in splits.items()}, request)
    files: dict[str, dict[str, Path]] = {}
    for split, home in ({"train": path} if all(_file_in(path, name) for name in sources) else homes).items():
        for name in sources:
            if (file := _file_in(home, name)) is None:
                raise InputError(f"{home} has no view {name}; it holds {listed(p.name for p in visible(home))}")
            require(file != request.label_file or request.label, f"{file} is given as a view and as the labels")
            files.setdefault(split, {})[view_key(split, _stem(file.name), len(sources))] = file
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
