import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch import nn

from multiview import MultiviewConfig, baselines
from multiview.bounds import Encoded
from multiview.classifier import Classifier
from spectrum_core.data import Split


def classifier(shapes, encoders=None, **options):
    config = MultiviewConfig(data="", out="", regularizer="none", **{"latent_dim": 2} | options)
    return Classifier(config, shapes, "abc", encoders).eval()


def labelled(model, samples=200):
    """Samples with the model's own predictions as their labels, and their latents."""
    views = tuple(torch.randn(samples, *shape) for shape in model.shapes)
    mu, sigma = model.encode_unchecked(views)
    labels = model.head.logits(mu, sigma, torch.zeros_like(mu)).argmax(1)
    return Encoded(mu, sigma, labels), Split(views, labels)


def test_the_measures_follow_their_formulas():
    model = classifier([(3,), (5,)], latent="gaussian")
    latents, samples = labelled(model)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    found, sigma = baselines.measure_baselines(model, latents, samples), baselines.noise_deviation(model, samples)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    logits = np.sort(model.head(latents.mu.flatten(1)).detach().numpy())
    gamma = np.percentile(logits[:, -1] - logits[:, -2], 10)
    squares = sum(float(weight.detach().square().sum()) for weight in model.parameters())
    pac_bayes = squares / (4 * sigma**2) + math.log(200 / sigma)
    values = [1 / gamma**2, 1 / sigma**2, pac_bayes, baselines.path_norm(model) / gamma**2]
    assert list(vars(found).values()) == pytest.approx([math.sqrt(value / 200) for value in values], rel=1e-4)


def test_the_path_norm_is_the_sum_over_paths():
    model = classifier([(3,), (2,)])
    for encoder, width in zip(model.encoders, (3, 2), strict=True):
        encoder.network = nn.Sequential(nn.Flatten(), nn.Linear(width, 3), nn.LeakyReLU(0.1), nn.Linear(3, 4))
    nn.init.normal_(model.head.bias)
    paths = list(model.head.bias)
    for view, encoder in enumerate(model.encoders):
        first, second = encoder.network[1], encoder.network[3]
        for label, unit in np.ndindex(3, 2):
            last = model.head.weight[label, 2 * view + unit]
            paths.append(second.bias[unit] * last)
            for hidden in range(3):
                starts = [*first.weight[hidden], first.bias[hidden]]
                paths += [start * second.weight[unit, hidden] * last for start in starts]
    assert baselines.path_norm(model) == pytest.approx(float(torch.stack(paths).detach().square().sum()), rel=1e-5)


def test_rescaling_a_layer_of_cnn4_leaves_the_path_norm():
    model = classifier([(1, 8, 8)])
    before, network = baselines.path_norm(model), model.encoders[0].network
    network[1].weight.data *= 3  # the biases start at 0
    assert baselines.path_norm(model) == pytest.approx(9 * before)
    network[4].weight.data /= 3
    assert baselines.path_norm(model) == pytest.approx(before)


@pytest.mark.parametrize("margin", [0.01, 0.5])
def test_the_deviation_is_that_of_a_linear_classifier_in_closed_form(margin, monkeypatch):
    """μ = x has no weights here. Each logit gets noise of variance σ²(‖x‖² + 1), and the third class never wins."""

    class Identity(nn.Module):
        def forward(self, x):
            return torch.distributions.Normal(x, 1.0)

    monkeypatch.setattr(baselines, "DRAWS", 100)
    model = classifier([(200,)], Identity(), latent="gaussian", latent_dim=200)
    x = nn.functional.normalize(torch.randn(1000, 200)) * 10
    model.head.weight.data.zero_()
    model.head.bias.data = torch.tensor([margin, 0, -100])
    expected = optimize.brentq(lambda sigma: stats.norm.cdf(-margin / (sigma * math.sqrt(2 * 101))) - 0.1, 1e-9, 9)
    found = baselines.noise_deviation(model, Split((x,), torch.zeros(1000, dtype=torch.long)))
    assert found == pytest.approx(expected, rel=0.06)


def test_what_is_undefined_is_none():
    assert baselines.path_norm(classifier([(3,)], head="patterns")) is None
    assert baselines.path_norm(classifier([(3,), (3,)], [None, nn.Tanh()])) is None
    model = classifier([(3,)], latent="gaussian")
    latents, samples = labelled(model, 30)
    wrong = (latents.labels + 1) % 3
    found = baselines.measure_baselines(model, Encoded(latents.mu, latents.sigma, wrong), Split(samples.views, wrong))
    assert set(vars(found).values()) == {None}
