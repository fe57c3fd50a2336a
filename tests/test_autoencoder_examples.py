"""The examples on autoencoders, and the tutorial's notebook, run small."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
from torch import nn

from mdl_tools import description
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural.training import NeuralTask

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_a_convolutional_autoencoder_becomes_compatible(tmp_path, digits, monkeypatch):
    for task in (NeuralTask, VAETask):
        monkeypatch.setattr(task, "steps_per_epoch", 2)
    monkeypatch.setattr(description, "THOROUGH_PATTERNS", 0)
    images = nn.functional.interpolate(digits.train.samples[:150], size=28)
    np.savez(tmp_path / "large.npz", x_train=images[:, 0])
    small = {"epochs": 1, "kinds": 1, "patterns": 1, "latent_dim": 12, "epsilon": 18.0, "min_samples": 100}
    main = runpy.run_path(EXAMPLES / "convolutional_autoencoder.py")["main"]
    (report,) = main([], data=tmp_path / "large.npz", out=tmp_path, **small).reports
    assert report.compatible
    assert 0 < report.remainder.train < 0.9  # so both a kind and the remainder are certified
    assert report.bits.lower <= report.bits.certified


def test_the_notebook_runs_from_top_to_bottom(tmp_path, neural_path, vae_path, forkserver, rough_fits):
    """Its two VAEs are the suite's own, which it finds finished. The other tests draw the pages."""
    for name, path in {"neural": neural_path, "box": vae_path}.items():
        (tmp_path / name).mkdir()
        shutil.copy(path, tmp_path / name)
    cells = [c for c in json.loads((EXAMPLES / "tutorial.ipynb").read_text())["cells"] if c["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    settings, *steps = ("".join(cell["source"]) for cell in cells)
    names = {}
    exec(settings, names)
    names["VAE"] |= {"epochs": 8, "epsilon": None}
    names["CLASSIFIER"] |= {"epochs": 1, "encoder": "mlp", "train_size": 100}
    names |= {"OUT": tmp_path, "GRID": {"beta": [0, 1], "latent_dim": [2]}}
    for step in steps:
        exec(step, names)
    assert names["report"].compatible
    assert names["worst"] <= names["model"].epsilon
    assert len(names["comparison"].runs) == 2
