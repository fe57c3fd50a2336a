"""Where the labels of some data are: by --label, or by a model's memory, which must never label other samples."""

import os
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from mdl_tools.errors import require
from spectrum_core.data.lazy import row_chunks
from spectrum_core.data.readers import array_files
from spectrum_core.data.readers.folders import file_in, splits_among, stem_of, subfolders
from spectrum_core.data.readers.objects import make_plain
from spectrum_core.data.readers.request import Expected, Found, Request
from spectrum_core.options import ReadingOptions


def label_file(data: Path | None, label: str) -> tuple[Path | None, str | None]:
    """The file and the column that --label names. The file lies in the data's folder, at that path, or beside it."""
    homes = [data, splits_among(subfolders(data)).get("train", data)] if data and data.is_dir() else []
    colons = [(label[:k], label[k + 1 :]) for k, character in enumerate(label) if character == ":"]
    for name, column in ((label, None), *colons):
        places = [
            *(file_in(home, name) for home in homes),
            Path(os.path.expanduser(name)),
            data and data.parent / name,
        ]
        if file := next((path for path in places if path and os.path.isfile(path)), None):
            return None if data and file.samefile(data) else file.absolute(), column
    return None, label


def request_for(options: ReadingOptions, needs_labels: bool, model: Expected, path: Path | None, form: str) -> Request:
    """--label and --sources default to what they were in training, where they can apply to this data."""
    request = Request(ReadingOptions.from_values(vars(options)), needs_labels, model)
    is_namesake = path is not None and path.resolve().name == Path(model.source).name
    request = replace(request, as_before=is_namesake and request.recalled("version") is None)
    sources = request.recalled("sources")
    if request.recalled("format") == form and not options.sources:
        request = replace(request, options=replace(request.options, sources=sources))
    is_trainings_label = options.label == (model.reading or {}).get("label_option", options.label)
    if path is None and model.source and is_trainings_label:
        options = replace(options, label=None)  # a program's data is read with training's options, but not its labels
    if options.label:
        file, column = label_file(path, options.label)
        return replace(request, label=column, label_file=file)
    if not request.recalled("label"):
        return request
    has_other_views = {*map(stem_of, request.options.sources or ())} - {*map(stem_of, sources or ())}
    file, column = _remembered_labels(request, path, form, is_namesake)
    return replace(request, label=column, label_file=None if has_other_views else file, remembered=True)


def _remembered_labels(
    request: Request, path: Path | None, form: str, is_namesake: bool
) -> tuple[Path | None, str | None]:
    """The file and the column that may hold this data's labels. `add_file_labels` checks that they do."""
    label, source = request.recalled("label"), Path(request.model.source)
    file, column = label_file(path, label)
    if not Path(label).is_absolute():  # a column, or a file inside a folder of data
        return (file, column) if path and file and file.is_relative_to(path) else (None, label)
    has_moved = path is not None and is_namesake and path.resolve() != source
    if path and has_moved:
        beside, its_column = label_file(path, str(path.parent / Path(label).name))
        if beside:
            return beside, its_column
    is_own = is_namesake and not (has_moved and os.path.exists(source))
    has_checksums = request.recalled("paired") is not None and form != "images"
    return file if is_own or has_checksums or request.as_before else None, column


def add_file_labels(found: Found, request: Request, file: Path, path: Path | None, form: str) -> None:
    """The file labels the first split. One of the same name in the test split's folder labels that."""
    split = "train" if found.views("train") else "test"
    files = {split: file}
    homes = splits_among(subfolders(path)) if path and path.is_dir() else {}
    if "test" in homes and file.parent == homes["train"] and (partner := file_in(homes["test"], file.name)):
        files["test"] = partner
    before, source = found.arrays.get(f"y_{split}"), found.source or "the data"
    if file.suffix.lower() != ".npy":
        from spectrum_core.data.readers.label_files import add_labels  # pandas takes a while to import

        add_labels(found, files, request, source, are_files=form == "images")
    else:
        require(form != "images", f"{file} names no images; give a table of each file's name and its label")
        for name, own in files.items():
            labels = _labels_in_npy(own, request.label)
            if views := found.views(name):
                count = len(found.arrays[views[0]])
                require(
                    count == len(labels),
                    f"{own} has {len(labels):,} labels and {source} {count:,} samples: they do not pair up",
                )
                found.arrays[f"y_{name}"] = labels
        make_plain(found, request)
    if form == "images" or found.arrays.get(f"y_{split}", before) is before:
        return
    pairs, labels_alone = found.reading["paired"] = _checksums(found, split)
    if request.remembered and (trained := request.recalled("paired")) and pairs != trained[0]:
        # Labels that have changed with the samples are theirs, unless they lie where the training data's did.
        home = Path(request.recalled("label")).parent
        is_other_data = source != request.model.source and home == file.resolve().parent
        require(
            labels_alone != trained[1] and not is_other_data,
            f"{file} holds the labels of the training data, and {source} has other samples, or has them in another "
            "order",
        )


def _labels_in_npy(file: Path, column: str | None) -> np.ndarray:
    labels = np.atleast_1d(array_files.mapped(file).squeeze())
    if column:
        numbers = [str(k + 1) for k in range(labels.shape[1])] if labels.ndim == 2 else []
        require(column in numbers, f"{file} has the shape {labels.shape}, and no column {column}")
        labels = labels[:, numbers.index(column)]
    return np.array(labels)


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
