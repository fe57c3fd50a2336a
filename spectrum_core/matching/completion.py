"""Completing the schema of a checkpoint of version 1 or 2, which kept only a fingerprint of its training split."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from mdl_tools.errors import InputError
from spectrum_core.data.dataset import Dataset, Split
from spectrum_core.matching.conform import in_model_order, with_model_classes
from spectrum_core.matching.schema import Schema


def completed(schema: Schema, dataset: Dataset) -> Schema | None:
    """The schema that training would store today, if `dataset` is that run's data, unchanged."""
    with suppress(InputError):
        dataset = in_model_order(schema, dataset)[0]
    if dataset.train.shapes != schema.shapes:
        return None
    for candidate in _readings(schema, with_model_classes(schema, dataset, strictly=False)):
        if _fingerprint(schema, candidate) == schema.fingerprint:
            kept = {name: getattr(schema, name) for name in ("source", "from_python", "classes", "fingerprint")}
            whole = Schema.of(candidate, schema.division, schema.options, search=False)
            return replace(whole, reading=schema.reading or whole.reading, **kept)
    return None


def _readings(schema: Schema, dataset: Dataset) -> Iterator[Dataset]:
    """The ways in which an earlier release may have read the data."""
    if not schema.classes:  # a VAE's data may have got its labels since
        dataset = dataset.mapped(lambda split: replace(split, labels=None), classes=(), label_values=())
    yield dataset
    if dataset.test is not None and schema.reading is None:  # version 1 passed over `x_val`
        yield replace(dataset, test=None)


def _fingerprint(schema: Schema, dataset: Dataset) -> str | None:
    if "{rank}" in schema.source:  # the server of such a run had only labels, and blanks for the samples
        dataset = replace(dataset, train=Split((torch.zeros(len(dataset.train), 1),), dataset.train.labels))
    with suppress(InputError):  # data that is too small to divide is not the run's
        return schema.division.apply(dataset).train.fingerprint()
    return None
