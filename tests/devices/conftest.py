from concurrent.futures import ProcessPoolExecutor

import machines
import pytest
from pretend_gpu import plugged_in

from spectrum_core import devices
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural.training import NeuralTask


@pytest.fixture
def pretend_gpu(monkeypatch):
    with plugged_in(monkeypatch.setattr) as gpu:
        yield gpu


@pytest.fixture
def on_machines(forkserver):
    """`on_machines(arguments, *stagings)` runs a command in a new process for each staging of `machines`, all at once.

    Gives each one's exit code and messages.
    """

    def run(arguments, *stagings):
        with ProcessPoolExecutor(len(stagings), forkserver) as pool:
            return list(pool.map(machines.run, stagings, [list(map(str, arguments))] * len(stagings)))

    return run


@pytest.fixture
def capture_with(monkeypatch):
    """`capture_with(backend)` has steps on the CPU captured as they are on a GPU, by that backend of torch.compile."""
    return lambda backend: monkeypatch.setitem(devices.CAPTURE, "cpu", {"backend": backend})


@pytest.fixture
def short_epochs(monkeypatch):
    for task in (VAETask, NeuralTask):
        monkeypatch.setattr(task, "steps_per_epoch", 2)
