import gc
import io
import json
import multiprocessing.forkserver
import os
import shutil
import signal
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from matplotlib.figure import Figure

import multiview
import spectrum_vae
from spectrum_cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# The tensors are tiny, so threads only contend: here, and in the processes that tests start.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(100_000)  # at Python's default of 700, the collector takes about 8% of the suite's time
SAVE_PLOT = Figure.savefig


def pytest_collection_finish():
    gc.freeze()  # all that has been imported stays, so no collection need visit it again


def roughen_fits(patch):
    for name, rounds in {"EM_ROUNDS": 3, "SPIKED_ROUNDS": 1, "GRADIENT_STEPS": 2, "JOINT_ROUNDS": 2}.items():
        patch.setattr(f"multiview.mdl.{name}", rounds)
    patch.setattr("multiview.baselines.BISECTIONS", 2)


@pytest.fixture
def rough_fits(monkeypatch):
    """Measuring a classifier takes every step, but few times. For tests that do not ask how tight its figures are."""
    roughen_fits(monkeypatch)


@pytest.fixture
def rough_plots(monkeypatch):
    """Plots are drawn, but coarsely and with no search for a layout. For tests that do not look at the pictures."""

    def save_roughly(fig, file, **options):
        fig.set_layout_engine("none")
        SAVE_PLOT(fig, file, **options | {"dpi": 30})

    monkeypatch.setattr(Figure, "savefig", save_roughly)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def values():
    """Known values, from brute force."""
    return json.loads((Path(__file__).parent / "fixtures" / "values.json").read_text())


@pytest.fixture(scope="session")
def digits():
    return spectrum_vae.load_data(spectrum_vae.DataOptions(data="digits"))


@pytest.fixture(scope="session")
def once(tmp_path_factory, request):
    """`once(name, make)` is a folder that `make(folder)` filled, once for all of xdist's workers. Only read it."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if hasattr(request.config, "workerinput") else base) / "once"
    shared.mkdir(exist_ok=True)

    def made(name, make):
        folder, done = shared / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    return made


@pytest.fixture(scope="session")
def vae_path(once):
    options = {"data": "digits", "model": "box", "epochs": 8, "device": "cpu"}
    return once("vae", lambda out: spectrum_vae.train(spectrum_vae.VAEConfig(out=out, **options))) / "ckpt.pt"


@pytest.fixture(scope="session")
def neural_path(once):
    options = {"data": "digits", "model": "neural", "epochs": 8, "device": "cpu"}
    return once("neural", lambda out: spectrum_vae.train(spectrum_vae.VAEConfig(out=out, **options))) / "ckpt.pt"


@pytest.fixture(scope="session")
def classifier_path(once):
    options = {"data": "digits", "views": "L+light,R+light", "latent_dim": 8, "epochs": 12, "device": "cpu"}
    return once("k2", lambda out: multiview.train(multiview.MultiviewConfig(out=out, **options))) / "ckpt.pt"


@pytest.fixture(scope="session")
def ctrl_c():
    """`ctrl_c(step)` is an observer that presses Ctrl-C after that step."""

    class CtrlC(spectrum_vae.Observer):
        def __init__(self, step):
            self.step = step

        def advance(self, done, total, figures):
            if done == self.step:
                signal.raise_signal(signal.SIGINT)

    return CtrlC


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))

    def refuses(self, *words):
        assert self.code == 2, self.out + self.err
        message = self.err[self.err.index("spectrum-mdl: ") :]
        assert len(message.splitlines()) <= 2
        for word in words:
            assert word in message


@dataclass
class Example(Result):
    arguments: list
    folder: Path


def run_command(*arguments):
    code, out, err = 0, io.StringIO(), io.StringIO()
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main([str(argument) for argument in arguments])
    except SystemExit as stop:
        code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def cli():
    return run_command


@pytest.fixture(scope="session")
def example(once, forkserver, vae_path, classifier_path):
    """`example(name)` is the result of one small use of a command with --json, and the folder that it wrote in."""
    grid = "--grid epochs 1 --grid encoder mlp --grid latent-dim 4 --grid beta 0 0.1 1 --grid train-size 200 400 9999"
    row = "table2:2 --set epochs 3 --set encoder mlp --seeds 0 1 --latents spectrum --beta-factors 0.1 1000"
    commands = {
        "measure a VAE": lambda out: ["measure", vae_path, "--report", out / "r.html"],
        "measure a classifier": lambda out: ["measure", classifier_path],
        "compress": lambda out: ["compress", vae_path, "--data", "digits", "--code", "fixed", "--out", out / "a.smdl"],
        "sweep": lambda out: ["sweep", *grid.split(), "--data", "digits", "--out", out],
        "compare": lambda out: ["compare", of("sweep").folder, vae_path.parent, "--out", out],
        "reproduce": lambda out: ["reproduce", *row.split(), "--data", "digits", "--out", out],
    }

    def of(name):
        def make(out):
            arguments = [*map(str, commands[name](out)), "--json"]
            with pytest.MonkeyPatch.context() as patch:
                roughen_fits(patch)
                patch.setattr(Figure, "savefig", SAVE_PLOT)  # these pages are drawn in full, whichever test asks first
                result = run_command(*arguments)
            (out / "result.json").write_text(json.dumps([arguments, vars(result)]))

        folder = once(name, make)
        arguments, result = json.loads((folder / "result.json").read_text())
        return Example(**result, arguments=arguments, folder=folder)

    return of


@pytest.fixture(scope="session")
def forkserver():
    """The one server that later processes are forked from, a sweep's too. It has imported all that they need."""
    context = multiprocessing.get_context("forkserver")
    trainers = ["spectrum_vae.families", "multiview.training"]
    context.set_forkserver_preload(
        ["spectrum_cli.main", "spectrum_cli.commands", *trainers, "torch._dynamo", "sklearn.datasets"]
    )
    multiprocessing.forkserver.ensure_running()
    return context


@pytest.fixture
def spawn(forkserver):
    """Starts the command in a process of its own, which first runs the Python in `prelude`."""
    started = []

    def start(arguments, log, prelude="", **environment):
        code = (
            "import os, sys, torch; from spectrum_cli.main import main; torch.set_num_threads(1);"
            f"os.environ.update({environment!r}); sys.stdout = sys.stderr = open({str(log)!r}, 'w', 1);"
            f"exec({prelude!r}); main({[str(argument) for argument in arguments]!r})"
        )
        started.append(forkserver.Process(target=exec, args=(code, {})))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
