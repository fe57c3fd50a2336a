"""Which format a path is in, and the reader for each."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.readers import array_files
from spectrum_core.data.readers.folders import images_under, read_images
from spectrum_core.data.readers.images import is_image
from spectrum_core.data.readers.label_files import labels_in_order
from spectrum_core.data.readers.layouts import files_under, splits_among, subfolders, visible
from spectrum_core.data.readers.matlab import read_mat
from spectrum_core.data.readers.named import NAMES, downloaded_files, read_named
from spectrum_core.data.readers.request import Expected, Found, Request
from spectrum_core.options import DataOptions, ReadingOptions

TABLE_SUFFIXES = (".csv", ".tsv")
VIEW_SUFFIXES = (*TABLE_SUFFIXES, ".npy", ".txt")  # of files in a folder, which --sources and --label may leave out
FORMATS = (
    f"{', '.join(NAMES)}; an .npz, .npy, .mat, .csv or .tsv file; an image; "
    "or a folder of images, of tables, of .npy files or of IDX files"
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
        require(
            not (options.label or options.sources), f"{name} has one view and its labels; give no --label or --sources"
        )
        return Found(read_named(name, options.data_root), source=name, scaled=True)
    require(path.exists(), f"there is no data at {path}; --data takes {FORMATS}")
    path = path.absolute()
    form = format_of(path)
    for_training = needs_labels or expected is None
    request = Request(options, for_training, label_file(path, options.label), shapes=(shape,) if shape else ())
    if expected:
        request = _as_trained(request, expected, path, form)
    reading = {"format": form, "label": _label_to_remember(request, path), "sources": request.options.sources}
    return replace(READERS[form](path, request), source=str(path.resolve()), reading=reading)


def _label_to_remember(request: Request, data: Path) -> str | None:
    """A column's name, a file's path within a folder of data, or the absolute path of any other file."""
    if request.label_file is None:
        return request.label
    file = request.label_file.absolute()
    return file.relative_to(data).as_posix() if file.is_relative_to(data) else str(file.resolve())


def _as_trained(request: Request, expected: Expected, path: Path, form: str) -> Request:
    """For data in the format that the model was trained on, --label and --sources default to what they were then."""
    request = replace(request, shapes=expected.shapes, classes=expected.classes, test_alone=True)
    reading, options = expected.reading or {}, ReadingOptions.from_values(vars(request.options))
    if reading.get("format") != form:
        return request
    request = replace(request, columns=expected.columns)
    options = replace(options, sources=options.sources or reading["sources"])
    label = reading["label"]
    if options.label or label is None:
        return replace(request, options=options)
    file = label_file(path, label) if path.is_dir() else None
    if Path(label).is_absolute():  # those labels belong to that data alone, which may have moved with them
        is_own = path.resolve().name == Path(expected.source).name
        file = (label_file(path, label) or label_file(path, Path(label).name)) if is_own else None
    elif file and not file.is_relative_to(path):
        file = None
    return replace(request, options=replace(options, label=label), label_file=file, label_may_lack=True)


def files_of(source: str | os.PathLike[str], data_root: str | None = None, label: str | None = None) -> Iterator[Path]:
    """What `load_data` reads for a source, which no output may replace. A folder comes first, and then its files."""
    if source in NAMES:
        yield from downloaded_files(str(source), data_root)
        return
    yield (path := Path(source).expanduser())
    if path.is_dir():
        yield from files_in(path)
    if label and (file := label_file(path, label) or label_file(path, Path(label).name)):  # it may have moved too
        yield file


def format_of(path: Path) -> str:
    """A key of `READERS`."""
    if path.is_dir():
        return _folder_format(path)
    suffix = path.suffix.lower()
    if suffix in (".npz", ".npy", ".mat"):
        return suffix[1:]
    if suffix in TABLE_SUFFIXES:
        return "table"
    if array_files.is_archive(path):
        return "npz"
    require(is_image(path), f"{path} is in no format that --data takes. Those are: {FORMATS}")
    return "images"


def _folder_format(folder: Path) -> str:
    if array_files.npy_files(folder):
        return "npy folder"
    if array_files.idx_files(folder):
        return "idx"
    if any(images_under(folder)):
        return "images"
    for file, home, name in PICKLED_SETS:
        for place in (folder / home, folder.resolve()):
            if (place / file).is_file():
                rename = "" if place.name == home else f"rename it to {home}, and "
                raise InputError(
                    f"{place} holds pickled batches, which only torchvision reads, after it has checked them; "
                    f"{rename}give --data {name} --data-root {shlex.quote(str(place.parent))}"
                )
    for path in files_under(folder):
        if array_files.IDX_NAME.fullmatch(path.name):
            raise InputError(f"the IDX files lie further in; give --data {shlex.quote(str(path.parent))}")
    return "tables"


def files_in(folder: Path) -> Iterator[Path]:
    """The files that a reader may take from a folder."""
    images = list(images_under(folder))
    yield from images
    yield from array_files.npy_files(folder).values()
    yield from (path for path, _ in array_files.idx_files(folder))
    if not images:
        yield from (path for path in files_under(folder) if path.suffix.lower() in VIEW_SUFFIXES)


def file_in(folder: Path, name: str) -> Path | None:
    """The file of this name, whose suffix may be left out."""
    return next((path for end in ("", *VIEW_SUFFIXES) if (path := folder / f"{name}{end}").is_file()), None)


def label_file(data: Path, label: str | None) -> Path | None:
    """The file that --label names, if any: inside a folder of data or its training folder, or else as a path."""
    if label is None:
        return None
    homes = [data, *list(splits_among(subfolders(data)).values())[:1]] if data.is_dir() else []
    places = [*(file_in(home, label) for home in homes), Path(label).expanduser(), data.parent / label]
    return next((path for path in places if path and path.is_file()), None)


def _table(path: Path, request: Request) -> Found:
    from spectrum_core.data.readers.table_sets import read_tables

    _refuse_sources(path, request)
    return read_tables({"train": [path]}, request, {"train": request.label_file} if request.label_file else {})


def _tables(folder: Path, request: Request) -> Found:
    """A table for each view, perhaps within train/ and test/; or train.csv and test.csv."""
    from spectrum_core.data.readers.table_sets import read_tables

    labels = {"train": request.label_file} if request.label_file else {}
    homes = splits_among(subfolders(folder)) or {"train": folder}
    tables = [p for p in visible(homes["train"]) if p.suffix.lower() in VIEW_SUFFIXES and p != request.label_file]
    sources = request.options.sources
    if not sources:
        require(tables, f"{folder} holds no images, and no other data. --data takes: {FORMATS}")
        splits = splits_among([path for path in tables if path.suffix.lower() in TABLE_SUFFIXES])
        require(
            splits,
            f"{folder} holds no images, but the files {listed(path.name for path in tables)}; "
            "name the views with --sources, and the labels with --label",
        )
        return read_tables({split: [path] for split, path in splits.items()}, request, labels)
    if all(file_in(folder, name) for name in sources):
        homes = {"train": folder}
    files: dict[str, list[Path]] = {split: [] for split in homes}
    for split, home in homes.items():
        for name in sources:
            if (path := file_in(home, name)) is None:
                raise InputError(f"{home} has no view {name}; it holds {listed(p.name for p in visible(home))}")
            require(path != request.label_file, f"{path} is given as a view and as the labels")
            files[split].append(path)
        if labels and (path := file_in(home, labels["train"].name)) and labels["train"].parent == homes["train"]:
            labels[split] = path
    return read_tables(files, request, labels)


def _npy(path: Path, request: Request) -> Found:
    _refuse_sources(path, request)
    return Found({"x_train": array_files.mapped(path)})


def _npz(path: Path, request: Request) -> Found:
    return array_files.read_archive(path, array_files.needed_keys(request), request.options.sources)


def _refuse_sources(path: Path, request: Request) -> None:
    require(not request.options.sources, f"{path} is one view; --sources names the files in a folder given as --data")


def _with_label_file(
    read: Callable[[Path, Request], Found], has_names: bool = False
) -> Callable[[Path, Request], Found]:
    """A reader of arrays, for which --label FILE gives y_train. With `has_names` it may name a variable too."""

    def read_labelled(path: Path, request: Request) -> Found:
        require(has_names or not request.label or request.label_may_lack, f"--label {request.label} names no file")
        found = read(path, request)
        if request.label_file:
            labels = found.arrays["y_train"] = labels_in_order(request.label_file)
            for key, array in found.arrays.items():
                require(
                    not key.startswith("x_train") or array.shape[:1] == (len(labels),),
                    f"{request.label_file} has {len(labels):,} labels, and the samples in {path} have the shape "
                    f"{array.shape}: they do not pair up",
                )
        return found

    return read_labelled


READERS: dict[str, Callable[[Path, Request], Found]] = {
    "npz": _with_label_file(_npz),
    "npy": _with_label_file(_npy),
    "npy folder": _with_label_file(array_files.read_npy_folder),
    "idx": _with_label_file(array_files.read_idx_folder),
    "mat": _with_label_file(read_mat, has_names=True),
    "table": _table,
    "tables": _tables,
    "images": read_images,
}
