"""Data in the form that training and measuring take, and the seeded splits of it."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.lazy import CPU, LazyView, as_float, chunks_of, part_of, require_size, stacked
from spectrum_core.samples import Batch

TEST_SHARE = 0.2
CLASSES_SHOWN = 100
EXCERPT = 200  # characters. An array gives each text the room of its longest, which may be a whole document


@dataclass(frozen=True)
class Split:
    """Samples, in memory or read by the batch. It fulfils the `Samples` contract.

    Where `in_memory` is false, each view is a `LazyView` in place of a tensor, and so is `samples`. Indexing the split,
    `divide` and `to` then read nothing, and `take` reads. The labels, `rounding` and `present` are always tensors.
    """

    views: tuple[Tensor, ...]  # each is images [N, C, H, W], or features [N, F]
    labels: Tensor | None  # from 0 to C - 1
    rounding: Tensor | None = None  # float64 [N]: the L2 distance of `samples` from the user's values, if any is not 0
    origin: str | None = None  # the fingerprint of the `Samples` that these were read from
    source_names: np.ndarray | None = None  # [N]: see `names`
    present: Tensor | None = None  # bool [N, K]: which views each sample has, if any was absent. Absent ones hold 0
    texts: np.ndarray | None = None  # [N]: the `excerpts` of what --text names

    def __len__(self) -> int:
        return len(self.views[0])

    def __getitem__(self, rows: Tensor) -> "Split":
        names, texts = (
            None if words is None else words[torch.arange(len(self))[rows].numpy()]
            for words in (self.source_names, self.texts)
        )
        part = self._mapped(lambda tensor: part_of(tensor, rows))
        return replace(part, origin=self._origin_of(rows), source_names=names, texts=texts)

    def followed_by(self, other: "Split") -> "Split":
        """These samples, and then the other's. They have labels only if both do."""
        both = self, other
        roundings = [torch.zeros(len(s), dtype=torch.float64) if s.rounding is None else s.rounding for s in both]
        texts = [np.full(len(s), "") if s.texts is None else s.texts for s in both]
        return Split(
            tuple(map(stacked, self.views, other.views)),
            None if self.labels is None or other.labels is None else torch.cat([self.labels, other.labels]),
            None if self.rounding is None and other.rounding is None else torch.cat(roundings),
            source_names=np.concatenate([self.names, other.names]),
            present=torch.cat([self.cells, other.cells]) if self.absent or other.absent else None,
            texts=None if self.texts is None and other.texts is None else np.concatenate(texts),
        )

    @property
    def in_memory(self) -> bool:
        return not any(isinstance(view, LazyView) for view in self.views)

    def loaded(self) -> "Split":
        """The same samples in memory, for those who cannot go by the batch."""
        if self.in_memory:
            return self
        require_size(sum(view.numel() for view in self.views), "the data, which this step reads whole,")
        return replace(self, views=tuple(v.loaded() if isinstance(v, LazyView) else v for v in self.views))

    @property
    def names(self) -> np.ndarray:
        """[N]: each sample's index in the array that it was read from, or its file's path within a folder of images."""
        return np.arange(len(self)) if self.source_names is None else self.source_names

    def _mapped(self, change: Callable[[Any], Any]) -> "Split":
        optional = self.labels, self.rounding, self.present
        labels, rounding, present = (None if tensor is None else change(tensor) for tensor in optional)
        return Split(tuple(map(change, self.views)), labels, rounding, present=present)

    def _origin_of(self, rows: Tensor) -> str | None:
        if self.origin is None:
            return None
        numbers = torch.arange(len(self))[rows]
        return hashlib.sha256(self.origin.encode() + numbers.numpy().tobytes()).hexdigest()

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(view.shape[1:]) for view in self.views)

    @property
    def cells(self) -> Tensor:
        """`present`, written out."""
        return torch.ones(len(self), len(self.views), dtype=torch.bool) if self.present is None else self.present

    @property
    def absent(self) -> int:
        """How many of the N·K views are absent."""
        return 0 if self.present is None else int((~self.present).sum())

    def where_present(self, k: int) -> Tensor:
        """View k of the samples that have it."""
        return part_of(self.views[k], self.cells[:, k]) if self.absent else self.views[k]

    def fingerprint(self) -> str:
        if self.origin is not None:
            return self.origin
        return self._digest() if self.in_memory else self._remembered_digest

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in (*self.views, self.labels, self.present if self.absent else None):
            for chunk in () if tensor is None else chunks_of(tensor):
                digest.update(chunk.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    @cached_property
    def _remembered_digest(self) -> str:
        """It takes a pass over the files."""
        return self._digest()

    def take(self, rows: Tensor) -> Batch:
        views = tuple(view[rows] for view in self.views)
        if self.present is not None:
            return Batch(views, self.present[rows])
        return Batch(views, torch.ones(len(rows), len(views), dtype=torch.bool, device=views[0].device))

    def to(self, device: torch.device) -> "Split":
        """A working copy. It drops `origin` and the names, so that taking a batch never waits for the CPU.

        Lazy views stay unread, and put each batch on the device.
        """
        return self._mapped(lambda tensor: tensor.to(device))

    @property
    def required_labels(self) -> Tensor:
        """The labels, for those who cannot do without."""
        if self.labels is None:
            raise InputError("a classifier needs labels: y_train and y_test, a folder for each class, or --label")
        return self.labels

    @property
    def samples(self) -> Tensor:
        """What a VAE sees: the one view, or several side by side."""
        if len(self.views) == 1:
            return self.views[0]
        require(
            not self.absent,
            "a VAE needs every view of every sample, and this data has absent views; "
            "leave those samples out, or name complete views with --sources",
        )
        if self.in_memory:
            return _side_by_side(self.views)
        views, width = [view.to(CPU) for view in self.views], sum(map(math.prod, self.shapes))

        def read(rows: np.ndarray) -> Tensor:
            return _side_by_side(tuple(view[rows] for view in views))

        return cast(Tensor, LazyView(read, np.arange(len(self)), (width,), torch.float32, self.views[0].device))

    def divide(self, share: float, seed: int) -> tuple[Tensor, Tensor]:
        """Rows kept and rows set aside, the latter `share` of each class and never all of one."""
        shuffled = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        labels = torch.zeros_like(shuffled) if self.labels is None else self.labels[shuffled]
        counts = labels.bincount()
        rank = _rank_in_class(labels, counts)
        # Sorted by how far into its class each sample lies, any first part holds the classes in proportion.
        interleaved = shuffled[(rank / counts[labels]).argsort(stable=True)]
        keep = max(round(len(self) * (1 - share)), int(counts.count_nonzero()))
        return interleaved[:keep].sort().values, interleaved[keep:].sort().values


def excerpts(texts: np.ndarray) -> np.ndarray:
    """[N]: the start of each of the texts [N] or [N, 1]."""
    return np.array([str(text)[:EXCERPT] for text in texts.ravel()], str)


def blanked(views: Iterable[Tensor], present: Tensor) -> tuple[Tensor, ...]:
    """Copies of the views that hold 0 where they are absent, as a `Split`'s do. `present` is bool [N, K]."""
    copies = tuple(view.clone() for view in views)
    for view, has_it in zip(copies, present.unbind(1), strict=True):
        view[~has_it.to(view.device)] = 0
    return copies


def _side_by_side(views: tuple[Tensor, ...]) -> Tensor:
    return torch.cat([as_float(view).flatten(1) for view in views], dim=1)


def _rank_in_class(labels: Tensor, counts: Tensor) -> Tensor:
    """For each sample, how many of its class come before it."""
    by_class = labels.argsort(stable=True)
    class_starts = counts.cumsum(0) - counts
    rank = torch.empty_like(labels)
    rank[by_class] = torch.arange(len(labels)) - class_starts[labels[by_class]]
    return rank


@dataclass(frozen=True)
class Dataset:
    """A training split, perhaps a test split, and what reports say of them."""

    source: str  # a set's name, or an absolute path
    train: Split
    test: Split | None
    classes: tuple[str, ...]  # the name of each class number
    view_names: tuple[str, ...]
    layout: str  # of the source's array: NF, NHW, NHWC or NCHW
    notes: tuple[str, ...] = ()
    _: KW_ONLY
    columns: tuple[tuple[str, ...], ...] = ()  # each view's feature names, where a table gave them
    label_values: tuple[str, ...] = ()  # each class's label in the source, which the array `classes` may have named
    views_in_order: bool = False  # whether the user gave the views' order, as a list or with --sources
    from_python: bool = False  # whether a program passed it, so that `source` is only a name
    reading: dict[str, Any] | None = None  # what the reader needs to read other data like it
    validation_copies: Tensor | None = None  # bool [N]: the validation samples that copy one which is trained on

    def loaded(self) -> "Dataset":
        """Both splits in memory."""
        return self.mapped(Split.loaded)

    @property
    def splits(self) -> list[Split]:
        return [self.train] if self.test is None else [self.train, self.test]

    @property
    def all_labels(self) -> Tensor:
        """Of the training split and then the test split, with -1 for a sample that has none."""
        return torch.cat([torch.full((len(s),), -1) if s.labels is None else s.labels for s in self.splits])

    def mapped(self, change: Callable[[Split], Split], **changes: Any) -> "Dataset":
        """With `change` made to both splits."""
        return replace(self, train=change(self.train), test=None if self.test is None else change(self.test), **changes)

    def summary(self) -> str:
        """What training found, so that a misread folder shows at once."""
        views = f" in the views {listed(self.view_names)}" if len(self.view_names) > 1 else ""
        found = f"Found {len(self.train):,} training samples of {shown_shapes(self.train.shapes)}{views}"
        if not self.classes:
            return f"{found}, and no labels."
        counted = "1 class" if len(self.classes) == 1 else f"{len(self.classes):,} classes"
        return f"{found}, and {counted}: {listed(self.classes, CLASSES_SHOWN)}."

    def with_absence_noted(self) -> "Dataset":
        absent, views = sum(split.absent for split in self.splits), sum(map(len, self.splits)) * len(self.view_names)
        if not absent:
            return self
        note = f"{absent:,} of the samples' {views:,} views ({absent / views:.1%}) are absent."
        return replace(self, notes=(*self.notes, note))

    def with_test_split(self) -> "Dataset":
        if self.test is not None:
            return self
        kept, aside = self.train.divide(TEST_SHARE, seed=0)
        require(len(aside), f"{self.source} has too few samples to hold any out; add more, or a test split")
        notes = (*self.notes, seeded_split_note(len(aside)))
        return replace(self, train=self.train[kept], test=self.train[aside], notes=notes)

    def subset(self, size: int | None, seed: int) -> "Dataset":
        if size is None:
            return self
        require(
            size <= len(self.train),
            f"--train-size is {size}, but there are {len(self.train)} training samples",
        )
        kept, _ = self.train.divide(1 - size / len(self.train), seed)
        return replace(self, train=self.train[kept])

    @property
    def held_out(self) -> Split:
        assert self.test is not None, "call with_test_split first"
        return self.test


def seeded_split_note(samples: int) -> str:
    return f"The data has no test split, so a seeded {TEST_SHARE:.0%} ({samples:,} samples) is held out."


def shown_shapes(shapes: Iterable[tuple[int, ...]]) -> str:
    return " and ".join("×".join(map(str, shape)) for shape in shapes)
