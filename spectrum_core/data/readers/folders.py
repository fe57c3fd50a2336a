"""Folders: which names are splits and views and, among images, which files are samples and which folders classes."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.readers.images import SUFFIXES, image_array, is_image
from spectrum_core.data.readers.request import Found, Request, view_key

TRAIN_NAMES = ("train", "seg_train", "training")
TEST_NAMES = ("test", "seg_test", "testing", "val", "valid", "validation")
SPLIT_ENDING = re.compile(r"[ _-]?(set|data|images|split)$")  # training_set is a training folder too
FILE_SUFFIXES = re.compile(r"\.\w+(\.(gz|bz2|xz))?$")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".tab")
TABLE_SUFFIXES = (
    *(text + packed for packed in ("", ".gz", ".bz2", ".xz") for text in TEXT_SUFFIXES),
    ".parquet",
    ".pq",
)
VIEW_SUFFIXES = (".csv", ".tsv", ".npy", *TABLE_SUFFIXES[2:])  # which --sources and --label may leave out
LITTER = ("thumbs.db", "desktop.ini", "readme", "license")  # how the names of files start that deserve no note
TOP_FOLDERS = "folders"  # as --label: the top folders are the classes, whatever lies in them


class _Listing(NamedTuple):
    """The images of one view in one split."""

    files: list[Path]
    places: list[tuple[str, ...]]  # each one's path within the split, which starts with its class if it has one

    @property
    def labels(self) -> list[str]:
        return [place[0] for place in self.places if len(place) > 1]


def visible(folder: Path) -> list[Path]:
    """Sorted by the names as text, which paths on Windows are not."""
    children = (child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX")))
    return sorted(children, key=lambda child: child.name)


def subfolders(folder: Path) -> list[Path]:
    return [child for child in visible(folder) if child.is_dir()]


def files_under(folder: Path) -> Iterator[Path]:
    for child in visible(folder):
        yield from files_under(child) if child.is_dir() else [child]


def images_under(folder: Path) -> Iterator[Path]:
    return filter(is_image, files_under(folder))


def suffix_of(path: Path, suffixes: tuple[str, ...]) -> str:
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def stem_of(name: str) -> str:
    return name[: len(name) - len(suffix_of(Path(name), VIEW_SUFFIXES))]


def file_in(folder: Path, name: str) -> Path | None:
    """The file of this name, whose suffix may be left out."""
    return next((path for end in ("", *VIEW_SUFFIXES) if os.path.isfile(path := folder / f"{name}{end}")), None)


def named_like(paths: Iterable[Path], names: tuple[str, ...]) -> list[Path]:
    """Those that, but for a file's suffixes, have one of `names`, in that order; and then those that add an ending."""
    stems = [(path.name.lower() if path.is_dir() else FILE_SUFFIXES.sub("", path.name.lower()), path) for path in paths]
    exact = [path for name in names for stem, path in stems if stem == name]
    return exact + [path for name in names for stem, path in stems if name == SPLIT_ENDING.sub("", stem) != stem]


def splits_among(paths: list[Path]) -> dict[str, Path]:
    """The training and the test split among folders or files, or {} where none is named for training."""
    train, test = named_like(paths, TRAIN_NAMES), named_like(paths, TEST_NAMES)
    return dict(zip(("train", "test"), train[:1] + test[:1], strict=False)) if train else {}


def read_images(root: Path, request: Request) -> Found:
    """A folder, or one image. The files are decoded when their rows are asked for."""
    require(
        request.label in (None, TOP_FOLDERS) or request.label_file or request.remembered,
        f"--label {request.label} names no file; the images in {root} take their labels from their folders, "
        "or from a table of file names and labels",
    )
    notes: list[str] = []
    if root.is_dir():
        views = _views(root, request, notes)
    else:
        views, root = {"": {"train": _Listing([root], [(root.name,)])}}, root.parent
    arrays: dict[str, object] = {}
    shapes = request.model.shapes
    for number, (name, splits) in enumerate(views.items()):
        shape = shapes[number] if len(shapes) == len(views) else None
        stored, said = image_array([listing.files for listing in splits.values()], request, shape)
        arrays |= {view_key(split, name, len(views)): array for split, array in zip(splits, stored, strict=True)}
        notes += said
    for split, listing in next(iter(views.values())).items():
        arrays[f"names_{split}"] = np.array([path.relative_to(root).as_posix() for path in listing.files])
        if listing.labels and not request.label_file:
            arrays[f"y_{split}"] = np.array(listing.labels)
    return Found(arrays, notes=list(dict.fromkeys(notes)), scaled=True)


def _views(root: Path, request: Request, notes: list[str]) -> dict[str, dict[str, _Listing]]:
    """The splits of each view. A view's folder lies above the splits, or within each."""
    sources = request.options.sources
    if not sources:
        return {"": _splits(root, request, notes)}
    views, outer = {}, splits_among(subfolders(root))
    for name in sources:
        if (root / name).is_dir():
            views[name] = _splits(root / name, request, notes)
        else:
            require(
                outer and all((folder / name).is_dir() for folder in outer.values()),
                f"{root} has no view {name}; it has the folders {listed(f.name for f in subfolders(root))}",
            )
            views[name] = {split: _listing(folder / name, request, notes) for split, folder in outer.items()}
    return _paired(views, root)


def _splits(root: Path, request: Request, notes: list[str]) -> dict[str, _Listing]:
    """With no training folder, `root` is one."""
    folders = [folder for folder in subfolders(root) if any(images_under(folder))]
    train, held_out = named_like(folders, TRAIN_NAMES)[:1], named_like(folders, TEST_NAMES)
    if train and not held_out and len(folders) > 2 and not subfolders(train[0]):
        train = []  # a class beside car and plane
    if not train:
        is_wrapper = len(folders) == 1 and not _has_loose_images(root) and not _has_loose_images(folders[0])
        if is_wrapper and request.label != TOP_FOLDERS and request.model.classes != (folders[0].name,):
            return _splits(folders[0], request, notes)
        return {"train": _listing(root, request, notes)}
    splits, used = {"train": _listing(train[0], request, notes)}, train
    if held_out:
        classes = set(splits["train"].labels) if request.for_training or request.needs_labels else set()
        labelled = [folder for folder in held_out if classes & {inner.name for inner in _class_folders(folder)}]
        used = [*train, (labelled or held_out)[0]]
        splits["test"] = _listing(used[1], request, notes)
    if unused := [folder.name for folder in subfolders(root) if folder not in used]:
        notes.append(f"Left out the folders {', '.join(unused)}.")
    return splits


def _has_loose_images(folder: Path) -> bool:
    return any(child.is_file() and child.name[0] != "." and is_image(child) for child in folder.iterdir())


def _class_folders(folder: Path) -> list[Path]:
    inner = folder / folder.name
    return subfolders(folder) + (subfolders(inner) if inner.is_dir() else [])


def _listing(folder: Path, request: Request, notes: list[str]) -> _Listing:
    images = {path: is_image(path) for path in files_under(folder)}
    files = [path for path in images if images[path]]
    require(files, f"{folder} holds no images; wanted are files that Pillow reads, such as {', '.join(SUFFIXES)}")
    others = [p for p in images if not (images[p] or p.name.lower().startswith(LITTER) or p == request.label_file)]
    if others:
        notes.append(
            f"Left out the files in {folder.name} that are not images: {len(others):,}, such as {others[0].name}."
        )
    places = [path.relative_to(folder).parts for path in files]
    if all(place[0] == folder.name and len(place) > 2 for place in places):  # as archives unpack: train/train/CLASS
        places = [place[1:] for place in places]
    listing = _Listing(files, places)
    if request.label_file is None:
        loose = [path for path, place in zip(files, places, strict=True) if len(place) == 1]
        if loose and len(loose) < len(files):
            raise InputError(f"{loose[0]} lies beside the class folders; move it into one, or out of {folder}")
        if request.label != TOP_FOLDERS and not set(listing.labels) <= set(request.model.classes):
            _require_plain_classes(folder, places)
    return listing


def _require_plain_classes(folder: Path, places: list[tuple[str, ...]]) -> None:
    """Top folders that hold the same folders may be views or splits."""
    inner: dict[str, set[str]] = {}
    for top, *rest in places:
        inner.setdefault(top, set()).update(rest[:1] if len(rest) > 1 else ())
    shared = sorted(set.intersection(*inner.values()))
    require(
        len(inner) < 2 or len(shared) < 2,
        f"the folders {listed(inner)} in {folder} each hold the folders {listed(shared)}. If they are views, give "
        f"--sources {' '.join(list(inner)[:12])}; if splits, name them train and test; if classes, give --label "
        f"{TOP_FOLDERS}",
    )


def _paired(views: dict[str, dict[str, _Listing]], root: Path) -> dict[str, dict[str, _Listing]]:
    """Each view's files in the order of the first view's. Partners have the same path, but for the suffix."""
    (first_name, first), *others = views.items()
    for name, splits in others:
        require(splits.keys() == first.keys(), f"only one of {first_name} and {name} in {root} has a test split")
        for split, listing in splits.items():
            wanted, own = _by_sample(first[split]), _by_sample(listing)
            if unpaired := sorted(wanted.keys() ^ own.keys()):
                path, lacking = (wanted[unpaired[0]], name) if unpaired[0] in wanted else (own[unpaired[0]], first_name)
                raise InputError(
                    f"{path} has no partner in {lacking} ({len(unpaired):,} files do not pair up); "
                    "a sample's views need the same folder and name, but for the suffix"
                )
            splits[split] = _Listing([own[sample] for sample in wanted], first[split].places)
    return views


def _by_sample(listing: _Listing) -> dict[tuple[str, ...], Path]:
    files: dict[tuple[str, ...], Path] = {}
    for path, place in zip(listing.files, listing.places, strict=True):
        earlier = files.setdefault((*place[:-1], path.stem), path)
        require(earlier == path, f"{earlier} and {path.name} differ only in their suffix, so they cannot be paired")
    return files
