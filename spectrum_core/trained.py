"""One trained model, of either trainer. The studies and the command use nothing else of it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from mdl_tools.criteria import Criteria, Options
from mdl_tools.errors import InputError
from mdl_tools.observer import SILENT, Observer
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Data
from spectrum_core.devices import pick_device
from spectrum_core.known_data import KnownData, Selection, SplitName
from spectrum_core.matching.copies import Identified
from spectrum_core.options import NETWORKS, OWN
from spectrum_core.pages.ranking import Report


@dataclass(frozen=True, kw_only=True)
class MeasureOptions(Options):
    """What a measurement is asked for. None means "as in training", and each model reads what concerns it."""

    p0: float | None = None  # P₀
    min_samples: int | None = None  # Γ₁
    min_dominant_ratio: float | None = None  # Γ₂
    epsilon: float | None = None  # a VAE's ε
    evidence: bool = False  # whether a VAE's report gathers what only its page needs
    components: int = 5  # M, in the prior that is fitted for a classifier's MDL
    bounds: bool = True  # whether a classifier's record has that MDL, and the bounds from it


@dataclass(frozen=True)
class SampleTable:
    """Arrays with a row for each sample, as in `table["spectra"]`. `sample` holds each one's index, or its file."""

    columns: dict[str, np.ndarray] = field(repr=False)
    notes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # the names of the columns of `probabilities`

    @classmethod
    def of(cls, selection: Selection, columns: Mapping[str, Tensor | np.ndarray]) -> "SampleTable":
        arrays = {name: c.detach().cpu().numpy() if isinstance(c, Tensor) else c for name, c in columns.items()}
        samples = selection.rows.samples
        texts = {} if samples.texts is None else {"text": samples.texts}
        return cls({"sample": samples.names, **texts, **arrays}, selection.notes)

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


class TrainedModel(ABC):
    """A checkpoint's network as `model`, and what it knows of its data as `data`.

    Arguments:
        path: A checkpoint, or a run's folder.
        checkpoint: What `path` holds, if it is loaded already.
        training_data: Where the model's training data is, if it has moved or was passed from Python.
        device: By default, a GPU where there is one.
        networks: The user's `encoder` or `decoder`, where the model was trained with one.
    """

    kind: ClassVar[str]  # of its checkpoints

    def __init__(
        self,
        path: str | os.PathLike[str],
        checkpoint: Checkpoint | None = None,
        *,
        training_data: Data | None = None,
        device: str | None = None,
        **networks: Any,
    ) -> None:
        self.path, self.checkpoint = os.fspath(path), checkpoint or load_checkpoint(path, self.kind)
        self.data, self.device = KnownData(self.checkpoint, training_data), pick_device(device)
        self.model: Any = self._restored(**networks).to(self.device)

    @abstractmethod
    def _restored(self, **networks: Any) -> nn.Module:
        """The checkpoint's network, on the CPU."""

    @abstractmethod
    def measure(
        self, data: Data | None = None, options: MeasureOptions | None = None, observer: Observer = SILENT
    ) -> Report:
        """Its report. The held-out samples are those of `data`, by default the training data, that it never saw."""

    @abstractmethod
    def record(self, data: Data | None = None, options: MeasureOptions | None = None) -> Any:
        """What a comparison of many runs takes of it."""

    @abstractmethod
    def spectra(self, rows: Identified, observer: Observer = SILENT) -> Tensor:
        """[N, d], on the CPU."""

    @abstractmethod
    def _encoded(self, selection: Selection, training: Identified | None, observer: Observer) -> Mapping[str, Tensor]:
        """The columns of `encode`. Without the `training` samples, there is no `pattern`."""

    def encode(self, data: Data, split: SplitName | None = None, observer: Observer = SILENT) -> SampleTable:
        """Each sample's `spectra`, and its `pattern`: the index in `measure`'s list, or -1 if training never saw it."""
        selection, training = self.data.select(data, split), None
        notes = list(selection.notes)
        try:
            training, _ = self.data.training(selection.of)
        except InputError as error:
            if self.data.stated is not None:
                raise
            notes.append(f"`pattern` is left out, since patterns are numbered on the training samples: {error}.")
        return SampleTable.of(replace(selection, notes=tuple(notes)), self._encoded(selection, training, observer))

    def criteria(self, options: MeasureOptions) -> Criteria:
        """P₀, Γ₁ and Γ₂: as they are asked for, or else as they were in training."""
        asked = {name: value for name, value in vars(options).items() if value is not None}
        return Criteria.from_values(self.checkpoint.config | asked)

    @property
    def has_own_networks(self) -> bool:
        """Whether it runs a user's code."""
        return any(self.checkpoint.config.get(name) == OWN for name in NETWORKS)

    @property
    def is_pretrained(self) -> bool:
        """Whether its networks may have seen other data before this run."""
        return self.has_own_networks

    def distortion_notes(self) -> list[str]:
        """How it changes a sample before it encodes it, in words."""
        return []
