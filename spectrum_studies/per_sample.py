"""What a trained model of any kind gives for each sample: `encode` and `predict`. docs/predict.md lists the columns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor

from mdl_tools.errors import InputError
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Data
from spectrum_core.data.selection import Selection, SplitName, select
from spectrum_core.factories import ModuleSource
from spectrum_core.options import DataOptions
from spectrum_studies.kinds import Request, kind_of

Source = Data | str | os.PathLike[str]  # a name or a path means what it does after --data


@dataclass(frozen=True)
class SampleTable:
    """Arrays with a row for each sample, as in `table["spectra"]`. `sample` holds each one's index, or its file."""

    columns: dict[str, np.ndarray] = field(repr=False)
    notes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # the names of the columns of `probabilities`

    def __len__(self) -> int:
        return len(self.columns["sample"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __repr__(self) -> str:
        return f"SampleTable({len(self):,} samples: {', '.join(self.columns)})"

    def flat(self) -> dict[str, np.ndarray]:
        """One value a cell, as a CSV file or `pandas.DataFrame` takes it.

        A class's probability is `p:NAME`. A spectrum's dimensions are `z:0` and so on, and come last.
        """
        flat = {name: column for name, column in self.columns.items() if column.ndim == 1}
        if "probabilities" in self.columns:
            flat |= {f"p:{name}": column for name, column in zip(self.classes, self["probabilities"].T, strict=True)}
        if "spectra" in self.columns:
            flat |= {f"z:{dim}": column for dim, column in enumerate(self["spectra"].T)}
        return flat


def encode(
    path: str | os.PathLike[str],
    data: Source,
    split: SplitName | None = None,
    *,
    training_data: Source | None = None,
    device: str | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
    observer: Observer | None = None,
) -> SampleTable:
    """Each sample's `spectra`, and its `pattern`: the index in `measure`'s list, or -1 if training never saw it.

    Arguments:
        path: A checkpoint, or a run's folder.
        data: A name or a path, `DataOptions`, `Samples`, or a pair (train, test) of them. It needs no labels.
        split: By default the test split, or all samples where the data has none.
        training_data: Where the model's training data is, if it has moved. The patterns are numbered on it.
        encoder: Your own, where the model was trained with one: a module, or MODULE:FACTORY. So is `decoder`.
    """
    checkpoint = load_checkpoint(path)
    apply = kind_of(checkpoint).encode
    if apply is None:
        raise InputError(f"{path} holds a {checkpoint.kind}, which `encode` does not take")
    training = None if training_data is None else as_data(training_data)
    selection = select(checkpoint, as_data(data), split, with_training=True, training_data=training)
    request = Request(device=device, encoder=encoder, decoder=decoder)
    columns = apply(Path(path), checkpoint, selection, request, observer or Observer())
    return SampleTable(_named(selection, columns), selection.notes)


def predict(
    path: str | os.PathLike[str],
    data: Source,
    split: SplitName | None = None,
    *,
    device: str | None = None,
    encoder: ModuleSource | None = None,
    observer: Observer | None = None,
) -> SampleTable:
    """Each sample's likeliest `label`, by its name, and the `probabilities` of all classes. See `encode`."""
    checkpoint = load_checkpoint(path)
    apply = kind_of(checkpoint).predict
    if apply is None:
        raise InputError(f"{path} holds a {checkpoint.kind}, which has no classes to predict; use `encode`")
    selection, request = select(checkpoint, as_data(data), split), Request(device=device, encoder=encoder)
    probabilities = apply(Path(path), checkpoint, selection, request, observer or Observer()).cpu()
    classes = tuple(checkpoint.architecture["classes"])
    labels = np.array(classes)[probabilities.argmax(1).numpy()]
    return SampleTable(_named(selection, {"label": labels, "probabilities": probabilities}), selection.notes, classes)


def as_data(source: Source) -> Data:
    return DataOptions(data=os.fspath(source)) if isinstance(source, str | os.PathLike) else source


def _named(selection: Selection, columns: Mapping[str, Tensor | np.ndarray]) -> dict[str, np.ndarray]:
    arrays = {name: c.detach().cpu().numpy() if isinstance(c, Tensor) else c for name, c in columns.items()}
    return {"sample": selection.samples.names, **arrays}
