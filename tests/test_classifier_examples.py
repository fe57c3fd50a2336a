"""The examples on classifiers, run small."""

import runpy
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torchvision import models

import spectrum_studies
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.strict_json import to_json

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_twelve_relu_classifiers_go_through_compare(tmp_path):
    result = runpy.run_path(EXAMPLES / "relu_classifiers.py")["main"]("digits", tmp_path, steps=8)
    assert (len(result.runs), result.samples_counted) == (12, 359)
    assert result.correlations["pattern_count"].gap.tau is not None
    assert result.labels["product of norms"].name == "product of norms"
    assert "β" not in " ".join(result.verdict)
    saved = {run.path: to_json(run) for run in spectrum_studies.compare(tmp_path).runs}
    assert saved == {run.path: to_json(run) for run in result.runs}


def test_a_pretrained_resnet_s_weights_arrive_unchanged(tmp_path, digits):
    """Random weights and statistics stand in for the download. Frozen, they are still the same after training."""
    given = {key: w + 0.01 if w.is_floating_point() else w + 1 for key, w in models.resnet18().state_dict().items()}
    save_file(given, tmp_path / "resnet.safetensors")
    np.savez(tmp_path / "few.npz", x_train=digits.train.samples[:8, 0], y_train=np.arange(8) % 2)
    main = runpy.run_path(EXAMPLES / "pretrained_encoder.py")["main"]
    path = main(tmp_path / "few.npz", tmp_path, tmp_path / "resnet.safetensors", freeze=True, train_size=None, epochs=1)
    weights = load_checkpoint(path).weights
    kept = [key for key in given if not key.startswith("fc.")]
    assert len(kept) == 120
    assert all(torch.equal(weights[f"encoders.0.network.resnet.{key}"], given[key]) for key in kept)
    assert weights["encoders.0.last_layer.bias"].any()
    assert "encoders.1.mean" in weights
