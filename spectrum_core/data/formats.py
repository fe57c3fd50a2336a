"""Which format a path is in, and the reader for each."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from mdl_tools.errors import InputError, require
from spectrum_core.data import array_files
from spectrum_core.data.folders import images_under, read_images
from spectrum_core.data.images import is_image
from spectrum_core.data.label_files import labels_in_order
from spectrum_core.data.layouts import files_under, splits_among, subfolders, visible
from spectrum_core.data.matlab import read_mat
from spectrum_core.data.named import NAMES
from spectrum_core.data.request import Found, Request, listed

TABLE_SUFFIXES = (".csv", ".tsv")
VIEW_SUFFIXES = (*TABLE_SUFFIXES, ".npy", ".txt")  # of files in a folder, which --sources and --label may leave out
FORMATS = (
    f"{', '.join(NAMES)}; an .npz, .npy, .mat, .csv or .tsv file; an image; "
    "or a folder of images, of tables, of .npy files or of IDX files"
)
# A file by which we know each of these, the folder that torchvision wants it in, and the set's name.
PICKLED_SETS = (("data_batch_1", "cifar-10-batches-py", "cifar10"), ("meta", "cifar-100-python", "cifar100"))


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
    from spectrum_core.data.table_sets import read_tables

    _refuse_sources(path, request)
    return read_tables({"train": [path]}, request, {"train": request.label_file} if request.label_file else {})


def _tables(folder: Path, request: Request) -> Found:
    """A table for each view, perhaps within train/ and test/; or train.csv and test.csv."""
    from spectrum_core.data.table_sets import read_tables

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
