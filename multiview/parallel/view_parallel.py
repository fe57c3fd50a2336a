"""Setting up a server and its clients: who reads which data, and which samples are trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from mdl_tools.errors import listed, require
from mdl_tools.observer import Observer
from multiview.config import MultiviewConfig
from multiview.given import Encoders, for_each_view
from multiview.parallel.group import process_group
from multiview.parallel.parts import OWN_FILE, PartStore
from multiview.parallel.roles import Client, Link, Server
from multiview.schedule import Schedule
from multiview.task import with_label_noise
from multiview.views import sources_of
from spectrum_core.data import Data, Dataset, Split, load_data
from spectrum_core.data.dataset import CLASSES_SHOWN
from spectrum_core.data.lazy import part_of
from spectrum_core.data.readers import Found
from spectrum_core.data.readers.array_files import read_archive
from spectrum_core.data.sources import from_found
from spectrum_core.data.values import read_views
from spectrum_core.devices import device_note
from spectrum_core.matching.conform import with_model_classes
from spectrum_core.matching.schema import Division, Schema
from spectrum_core.run_loop import data_of_run, division_of, train_task, training_data


def train(
    config: MultiviewConfig, observer: Observer, data: Data | None = None, encoders: Encoders | None = None
) -> Path:
    reads_files = data is None
    with process_group(config, reads_files) as device, PartStore(config).claimed(reads_files):
        rank, views = distributed.get_rank(), distributed.get_world_size() - 1
        store = PartStore(config)
        earlier = store.resume(Observer() if rank else observer)
        config = store.config
        own_files = data is None and OWN_FILE in str(config.data)
        dataset = _own_data(config, rank) if data is None else data_of_run(config, data)
        if earlier:
            dataset = with_model_classes(earlier.schema, dataset, strictly=False)
        found = len(config.view_names) or (views if own_files else len(dataset.view_names))
        require(
            found == views > 0, f"{found} views need {found + 1} processes, one of them the server; got {views + 1}"
        )
        train = dataset.train if rank else training_data(dataset, config).train  # only the server divides
        schema = Schema.of(dataset, Division() if rank else division_of(config), config, search=not (rank or own_files))
        schema = replace(schema, fingerprint=train.fingerprint())
        if own_files and not rank:
            schema = replace(schema, source=str(config.data))  # no one file holds it, so `measure` asks for --data
        if earlier:
            store.require_same_data(earlier, train)
        if earlier and earlier.finished:
            return store.path
        with torch.random.fork_rng(devices=[]):
            if rank:
                client = _client(config, dataset, rank - 1, views, device, encoders)
                train_task(client, store, earlier, schema, Observer())
            else:
                observer.note(f"Found the classes {listed(dataset.classes, CLASSES_SHOWN)}.")
                server = _server(config, dataset, views, device)
                observer.note(device_note(device, config.device))
                train_task(server, store, earlier, schema, observer)
                observer.note(
                    f"A step sends {server.step_bytes:,} bytes, both ways and over all clients. "
                    f"To pool the parts into one checkpoint: spectrum-mdl merge {config.out}"
                )
        return store.path


def _own_data(config: MultiviewConfig, rank: int) -> Dataset:
    """A server with a file of its own has only labels, so blanks stand in for the samples."""
    own = replace(config, data=str(config.data).replace(OWN_FILE, str(rank)))
    if OWN_FILE not in str(config.data):
        return load_data(own)
    if rank:
        return _view_with_gaps(own) or load_data(own)
    labels = {key: array for key, array in read_archive(Path(own.data), "y_train").arrays.items() if key[0] != "x"}
    blanks = {f"x{key[1:]}": np.zeros((len(array), 1)) for key, array in labels.items() if key[0] == "y"}
    return from_found(Found(labels | blanks, source=own.data), own)


def _view_with_gaps(own: MultiviewConfig) -> Dataset | None:
    """A client's `.npz`, if it holds one view that some samples lack. Other readers refuse samples with no view."""
    path = Path(own.data).expanduser()
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    arrays = {key: array for key, array in read_archive(path, "x_train").arrays.items() if key.startswith("x_")}
    keys = [key for key in arrays if key.startswith("x_train")]
    if len(keys) != 1 or not any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays.values()):
        return None
    (view,) = read_views({keys[0]: arrays[keys[0]]}, own, gaps=True)
    train = Split((view.samples,), None, present=None if view.present is None else view.present[:, None])
    return Dataset(str(path.resolve()), train, None, classes=(), view_names=("",), layout=view.layout)


def _server(config: MultiviewConfig, dataset: Dataset, views: int, device: torch.device) -> Server:
    """The splits depend on the labels, so the server makes them, on the samples' numbers."""
    numbered = Split((torch.arange(len(dataset.train)),), dataset.train.required_labels)
    split = training_data(replace(dataset, train=numbered), config).train
    kept_rows, (fitted_rows, _) = split.views[0], split.divide(config.validation, config.seed)
    sizes = torch.tensor([len(numbered), len(kept_rows), len(fitted_rows), len(dataset.classes)])
    links = [Link(k + 1, device) for k in range(views)]
    for link in links:
        for message in (sizes, kept_rows, fitted_rows):
            link.send(message)
    labels = with_label_noise(split.required_labels, fitted_rows, len(dataset.classes), config.label_noise, config.seed)
    return Server(Schedule(config, fitted_rows.to(device)), labels.to(device), dataset.classes, links)


def _client(
    config: MultiviewConfig, dataset: Dataset, view: int, views: int, device: torch.device, encoders: Encoders | None
) -> Client:
    link, given = Link(0, device), for_each_view(encoders, views)[view]
    total, kept, fitted, class_count = link.receive(4, dtype=torch.long).tolist()
    kept_rows, fitted_rows = link.receive(kept, dtype=torch.long), link.receive(fitted, dtype=torch.long)
    require(
        len(dataset.train) == total,
        f"{dataset.source} has {len(dataset.train)} samples, and the server {total} labels",
    )
    sources = sources_of(dataset.train, config)
    own = view if len(sources) == views else 0
    source, cells = part_of(sources[own].to(device), kept_rows), dataset.train.present
    present = None if cells is None else cells[:, own, None].to(device)[kept_rows]
    return Client(Schedule(config, fitted_rows), source, view, views, class_count, link, given, present)
