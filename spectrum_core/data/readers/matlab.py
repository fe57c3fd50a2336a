"""MATLAB files of version 5 or 7.3, as the multi-view field keeps its data: a cell of views, and a vector of labels."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.lazy import require_size
from spectrum_core.data.readers.array_files import has_samples, read_keys
from spectrum_core.data.readers.objects import as_array
from spectrum_core.data.readers.request import Found, Request, view_key
from spectrum_core.failures import reading

LABEL_NAMES = ("y", "gt", "truth", "labels", "label", "gnd", "truelabel")
VIEW_NAMES = "feas"

# A matrix, dense or sparse; a str; or, for a cell, a list of these.
Variable = Any


def read_mat(path: Path, request: Request) -> Found:
    variables, options = _variables(path, as_stored=request.as_before), request.options
    if has_samples(variables):
        return _with_keys_of_npz(variables, path, request)
    stated = None if request.label_file else request.label
    require(
        stated in (None, *variables) or request.remembered,
        f"--label {stated} is neither a file nor a variable of {path}, which has {listed(variables)}",
    )
    labels = _take_labels(variables, path, stated)
    views = _views(variables, path, options.sources)
    require_size(sum(math.prod(view.shape) for view in views.values()), str(path))
    oriented = _samples_in_rows(views, None if labels is None else len(labels), path, options.channels)
    arrays = {view_key("train", name, len(views)): view for name, view in oriented.items()}
    return Found(arrays if labels is None else arrays | {"y_train": labels})


def _with_keys_of_npz(variables: dict[str, Variable], path: Path, request: Request) -> Found:
    found = read_keys({name: getattr(v, "size", 0) for name, v in variables.items()}, variables.get, path, request)
    for key, value in found.arrays.items():
        require(_is_numeric(value) or key[0] != "x", f"{key} in {path} must be a matrix of numbers")
        if key[0] != "x":
            found.arrays[key] = np.atleast_1d((as_array(value) if _is_numeric(value) else np.array(value)).squeeze())
    return found


def _variables(path: Path, as_stored: bool) -> dict[str, Variable]:
    """MATLAB stores doubles that are all whole as bytes. They are read as the doubles that they were."""
    import h5py
    from scipy.io import loadmat

    with reading(path, f"{path} is not a whole MATLAB file; save it again, with -v7 or -v7.3"):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return {name: _from_hdf5(file[name], path) for name in file if not name.startswith("#")}
        with warnings.catch_warnings(record=True, action="always") as said:
            loaded = loadmat(path, mat_dtype=not as_stored)
        if any(issubclass(warning.category, np.exceptions.ComplexWarning) for warning in said):  # it drops a part
            loaded |= {name: value for name, value in loadmat(path).items() if _is_complex(_from_scipy(value))}
        return {name: _from_scipy(value) for name, value in loaded.items() if not name.startswith("__")}


def _is_complex(value: Variable) -> bool:
    return any(map(_is_complex, value)) if isinstance(value, list) else np.iscomplexobj(value)


def _from_scipy(value: Any) -> Variable:
    if not hasattr(value, "dtype"):  # an empty struct
        return np.empty((0, 0))
    if value.dtype == object:
        elements = [_from_scipy(element) for element in value.ravel(order="F")]
        return elements if any(isinstance(e, str | list) or math.prod(e.shape) for e in elements) else np.empty((0, 0))
    if value.dtype.kind == "U":
        lines = [line.rstrip() for line in value.ravel()]  # the rows of a char matrix are padded
        return lines if len(lines) > 1 else "".join(lines)
    return value


def _from_hdf5(node: Any, path: Path) -> Variable:
    """MATLAB stores its arrays by columns, so HDF5 shows each one transposed."""
    from scipy.sparse import csc_array

    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        return (
            csc_array((node["data"][()], node["ir"][()], node["jc"][()]), shape) if "data" in node else csc_array(shape)
        )
    if not hasattr(node, "dtype") or node.attrs.get("MATLAB_empty"):  # a struct, or []
        return np.empty((0, 0))
    require_size(node.size, str(path))
    if node.dtype == object:
        return [_from_hdf5(node.file[reference], path) for reference in node[()].ravel()]
    if node.attrs.get("MATLAB_class") == b"char":
        return _from_scipy(np.array(["".join(map(chr, line)) for line in node[()].T]))
    return node[()].T


def _is_numeric(value: Variable) -> bool:
    return hasattr(value, "dtype") and value.dtype.kind in "buif"


def _take_labels(variables: dict[str, Variable], path: Path, stated: str | None) -> np.ndarray | None:
    """Removes the labels from `variables`. A cell holds a text for each sample, or the same labels for each view."""
    names = [name for name in variables if name == stated] or [n for n in variables if n.lower() in LABEL_NAMES]
    if not names:
        return None
    given = [variables.pop(name) for name in names]
    if isinstance(given[0], list) and all(isinstance(label, str) for label in given[0]):
        return np.array(given[0])
    copies = [copy for value in given for copy in (value if isinstance(value, list) else [value])]
    require(copies and all(map(_is_numeric, copies)), f"{names[0]} in {path} holds neither numbers nor a cell of text")
    first, *others = (np.atleast_1d(as_array(copy).squeeze()) for copy in copies)
    require(
        all(np.array_equal(first, other) for other in others),
        f"{path} has labels that differ, in {' and '.join(names)}; name one vector of labels with --label",
    )
    return first


def _views(variables: dict[str, Variable], path: Path, sources: tuple[str, ...] | None) -> dict[str, Variable]:
    """The elements of the one cell of matrices, or else the one matrix, or those that `sources` names."""
    cells = [name for name, v in variables.items() if isinstance(v, list) and v and all(map(_is_numeric, v))]
    matrices = {name: v for name, v in variables.items() if _is_numeric(v) and min(v.shape) > 1}
    if sources and len(sources) == 1 and sources[0] in cells:
        cells, sources = list(sources), None
    elements = _named(variables[cells[0]], variables.get(VIEW_NAMES)) if len(cells) == 1 else {}
    if sources:
        choices = {name: v for name, v in variables.items() if _is_numeric(v)} | elements
        for name in sources:
            require(name in choices, f"{path} has no view {name}; --sources takes {', '.join(choices)}")
        return {name: choices[name] for name in sources}
    require(
        elements or (len(matrices) == 1 and not cells),
        f"{path} has the variables {listed(variables)}; wanted is one cell of views, or one matrix. "
        "Name the views with --sources",
    )
    return elements or matrices


def _named(cell: list[Variable], names: Variable) -> dict[str, Variable]:
    """Views without distinct names are numbered from 1, as MATLAB numbers them."""
    texts = [name for name in names if name and isinstance(name, str)] if isinstance(names, list) else []
    usable = len(texts) == len(set(texts)) == len(cell)
    return dict(zip(texts if usable else map(str, range(1, len(cell) + 1)), cell, strict=True))


def _samples_in_rows(
    views: dict[str, Variable], count: int | None, path: Path, channels: str | None
) -> dict[str, np.ndarray]:
    """Each view as N×F. N is `count`, the number of labels, or else the one length that all views share."""
    shown = ", ".join(f"{name}: {'×'.join(map(str, view.shape))}" for name, view in views.items())
    require(all(view.ndim == 2 for view in views.values()), f"{path} has the views {shown}; wanted is N×F or F×N")
    shared = set.intersection(*(set(view.shape) for view in views.values()))
    lengths = shared if count is None else shared & {count}
    of_labels = "" if count is None else f", and {count} labels"
    require(lengths, f"{path} has the views {shown}{of_labels}: their samples do not pair up")
    axes = {name: [axis for axis in (0, 1) if view.shape[axis] in lengths] for name, view in views.items()}
    settled = {fitting[0] for fitting in axes.values() if len(fitting) == 1}
    if channels:
        settled = {1 if channels == "first" else 0}
    oriented = {}
    for name, view in views.items():
        fitting = axes[name] if len(axes[name]) == 1 else list(settled)
        if len(fitting) != 1:
            raise InputError(
                f"{path} has the views {shown}, so it is ambiguous whether the samples of {name} are its rows or its "
                "columns; give --channels last for N×F, or --channels first for F×N"
            )
        oriented[name] = as_array(view.T if fitting[0] else view)
    return oriented
