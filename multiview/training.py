"""Training a classifier: in one process, over ranks that share batches, or over clients and a server."""

import math
import statistics
import time
from pathlib import Path

import torch

from multiview.config import MultiviewConfig
from multiview.parallel import data_parallel, view_parallel
from multiview.task import ClassifierTask
from spectrum_core.data import Data, load_data
from spectrum_core.devices import pick_device
from spectrum_core.run_loop import Observer, Store, run, training_data

TIMED_STEPS = 8  # their median is past the first, slow ones


def train(config: MultiviewConfig, observer: Observer | None = None, *, data: Data | None = None) -> Path:
    """Train, or resume, and return the path of this process's checkpoint.

    Arguments:
        config: The options of `train-multiview`.
        observer: Hears of the progress.
        data: `Samples`, or a pair (train, test) of them, to train on. `config.data` is then only their name.
    """
    observer = observer or Observer()
    if config.parallel:
        return {"data": data_parallel, "views": view_parallel}[config.parallel].train(config, observer, data)
    device = pick_device(config.device)
    store = Store(config, kind="classifier")  # its config holds a resumed run's own defaults
    return run(lambda dataset: ClassifierTask(store.config, dataset, device), store, observer, data)


def estimate_seconds(config: MultiviewConfig) -> float:
    """About how long `train` would take, from a few steps on a few samples."""
    dataset = training_data(load_data(config), config)
    samples = round(len(dataset.train) * (1 - config.validation))
    few = dataset.subset(min(len(dataset.train), 2 * config.batch_size), seed=0)
    task, seconds = ClassifierTask(config, few, pick_device(config.device)), []
    with torch.random.fork_rng(devices=[]):
        for _ in range(TIMED_STEPS):
            start = time.perf_counter()
            float(task.step(0, 0))
            seconds.append(time.perf_counter() - start)
    steps = config.epochs_for(samples) * math.ceil(samples / task.schedule.batch_size)
    return statistics.median(seconds) * steps
