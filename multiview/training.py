"""Training a classifier: in one process, over ranks that share batches, or over clients and a server."""

from pathlib import Path

from multiview.config import MultiviewConfig
from multiview.parallel import data_parallel, view_parallel
from multiview.task import ClassifierTask
from spectrum_core.devices import pick_device
from spectrum_core.run_loop import Observer, Store, run


def train(config: MultiviewConfig, observer: Observer | None = None) -> Path:
    """Train, or resume, and return the path of this process's checkpoint."""
    observer = observer or Observer()
    if config.parallel:
        return {"data": data_parallel, "views": view_parallel}[config.parallel].train(config, observer)
    device = pick_device(config.device)
    store = Store(config, kind="classifier")  # its config holds a resumed run's own defaults
    return run(lambda dataset: ClassifierTask(store.config, dataset, device), store, observer)
