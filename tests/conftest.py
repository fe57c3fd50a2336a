import json
import multiprocessing
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import multiview
import spectrum_vae
from spectrum_cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# The tensors are tiny, so threads only contend: here, and in the processes that tests start.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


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
def vae_path(tmp_path_factory):
    out = tmp_path_factory.mktemp("vae")
    return spectrum_vae.train(spectrum_vae.VAEConfig(data="digits", out=out, epochs=8, device="cpu"))


@pytest.fixture(scope="session")
def classifier_path(tmp_path_factory):
    options = {"views": "L+light,R+light", "latent_dim": 8, "epochs": 12, "device": "cpu"}
    return multiview.train(multiview.MultiviewConfig(data="digits", out=tmp_path_factory.mktemp("k2"), **options))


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


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        code = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Starts the command in a process of its own, without the cost of importing torch again."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["spectrum_cli.commands", "torch._dynamo"])
    started = []

    def start(arguments, log, **environment):
        code = (
            "import os, sys, torch; from spectrum_cli.main import main; torch.set_num_threads(1);"
            f"os.environ.update({environment!r}); sys.stdout = sys.stderr = open({str(log)!r}, 'w', 1);"
            f"main({[str(argument) for argument in arguments]!r})"
        )
        started.append(context.Process(target=exec, args=(code, {})))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
