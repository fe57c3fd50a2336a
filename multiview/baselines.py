"""The measures of generalization that a measure of patterns must beat: margin, flatness, PAC-Bayes and path norm.

They follow Dziugaite et al., In Search of Robust Measures of Generalization (2020). All are of the classifier without
its latent noise, which takes u = μ, and of the training samples with the labels that it was trained on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from multiview.bounds import Encoded
from multiview.classifier import ENCODING_BATCH, Classifier
from multiview.encoders import Encoder, mu_and_sigma
from spectrum_core.data import Split
from spectrum_core.factories import copy_of
from spectrum_core.seeding import stream

MARGIN_QUANTILE = 0.1
ACCURACY_COST = 0.1  # of the weight noise whose deviation is σ
DRAWS, SAMPLES_A_DRAW = 16, 32  # each draw of that noise meets other samples, so one trial of σ costs 512 in all
LEAST_DEVIATION, MOST_DEVIATION = 1e-5, 10.0
BISECTIONS = 7  # of ln σ. They leave 11% between the ends, and a straight line does the rest
DRAW_STRIDE = 1009  # see `weight_noises`. A prime, so that it is no multiple of a layer's width


@dataclass(frozen=True)
class Baselines:
    """Each measure is √(value / N), for N training samples, or None where the value is undefined."""

    inverse_margin: float | None  # 1 / γ². Undefined for γ ≤ 0, where a tenth of the training samples are wrong
    noise_flatness: float | None  # 1 / σ². Undefined where no σ costs that much accuracy
    noise_pac_bayes: float | None  # ‖w‖² / 4σ² + ln(N / σ)
    path_norm_over_margin: float | None  # the path norm / γ². See `path_norm` for the networks that have one


def measure_baselines(model: Classifier, latents: Encoded, samples: Split) -> Baselines:
    """For the N training samples' views, on the model's device and with its labels, and their `latents`."""
    n, gamma = len(samples), margin(model, latents)
    sigma, paths = noise_deviation(model, samples), path_norm(model)

    def scaled(value: float) -> float | None:
        return math.sqrt(value / n) if value >= 0 else None

    return Baselines(
        inverse_margin=scaled(1 / gamma**2) if gamma > 0 else None,
        noise_flatness=scaled(1 / sigma**2) if sigma else None,
        noise_pac_bayes=scaled(weight_norm(model) ** 2 / (4 * sigma**2) + math.log(n / sigma)) if sigma else None,
        path_norm_over_margin=scaled(paths / gamma**2) if paths is not None and gamma > 0 else None,
    )


def predicting_weights(model: Classifier) -> list[nn.Parameter]:
    """w: those of the encoders and the head. A learned prior predicts nothing."""
    return [*model.encoders.parameters(), *model.head.parameters()]


def weight_norm(model: Classifier) -> float:
    return float(torch.stack([weight.detach().norm() for weight in predicting_weights(model)]).norm())


def _logits(model: Classifier, mu: Tensor, present: Tensor | None) -> Tensor:
    no_noise = torch.zeros_like(mu)
    return model.head.logits(mu, no_noise, no_noise, present)


@torch.no_grad()
def margin(model: Classifier, latents: Encoded) -> float:
    """γ: the 10th percentile, over the samples, of the label's logit less the largest other one."""
    margins = []
    for rows in torch.arange(len(latents.labels), device=latents.labels.device).split(ENCODING_BATCH):
        batch = latents[rows]
        logits, labels = _logits(model, batch.mu, batch.present), batch.labels[:, None]
        margins.append(logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -math.inf).amax(1))
    return float(torch.cat(margins).double().quantile(MARGIN_QUANTILE))


def weight_noises(size: int) -> list[Tensor]:
    """`DRAWS` seeded vectors of standard normal noise, in opposite pairs, which cancel the accuracy's linear change.

    They are shifted windows on one vector and its negative, so all of them take only twice the model's memory.
    """
    starts = range(0, DRAWS // 2 * DRAW_STRIDE, DRAW_STRIDE)
    noise = torch.randn(size + starts[-1], generator=stream("weight noise"))
    return [signed[start : start + size] for signed in (noise, -noise) for start in starts]


@torch.no_grad()
def noise_deviation(model: Classifier, samples: Split) -> float | None:
    """σ: the deviation of Gaussian noise on every weight that costs 0.1 of training accuracy. It is an estimate.

    The same seeded draws and samples serve every σ that the bisection tries. A small set is gone through again.
    """
    noisy = copy_of(model)
    weights, clean = predicting_weights(noisy), predicting_weights(model)
    sizes = [weight.numel() for weight in clean]
    noises = weight_noises(sum(sizes))
    order = torch.randperm(len(samples), generator=stream("flatness")).to(clean[0].device)
    chosen = order[torch.arange(DRAWS * SAMPLES_A_DRAW) % len(order)]
    batches = [samples[rows].loaded() for rows in chosen.split(SAMPLES_A_DRAW)]

    def accuracy(deviation: float) -> float:
        right = 0
        for noise, batch in zip(noises, batches, strict=True):
            for weight, start, part in zip(weights, clean, noise.split(sizes), strict=True):
                torch.add(start, part.view(start.shape).to(start), alpha=deviation, out=weight)
            mu, _ = noisy.encode_unchecked(batch.views, present=batch.present)
            right += int((_logits(noisy, mu, batch.present).argmax(1) == batch.required_labels).sum())
        return right / len(chosen)

    unperturbed = accuracy(0.0)
    return _crossing(lambda deviation: unperturbed - accuracy(deviation) - ACCURACY_COST)


def _crossing(excess: Callable[[float], float]) -> float | None:
    """The deviation at which `excess` passes 0 from below, or None if the bisection never sees both sides."""
    low, high = math.log(LEAST_DEVIATION), math.log(MOST_DEVIATION)
    below = above = None
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if (found := excess(math.exp(middle))) < 0:
            low, below = middle, found
        else:
            high, above = middle, found
    if below is None or above is None:
        return None
    return math.exp(low + (high - low) * below / (below - above))


@torch.no_grad()
def path_norm(model: Classifier) -> float | None:
    """Σ_c f_c(1), for the network f whose weights and biases are squared: the sum over paths of ∏ w².

    Paths start at the standardized input, or at a bias, and pass through μ and the head. An activation, the spiking
    step too, passes them all, and max pooling passes the largest sum of its window.

    It is None where weights do not multiply along paths: in ResNet18, whose BatchNorm divides by its data's scale, and
    under a head on patterns, which sees no size. Nor can we know it of a user's encoder.
    """
    ours = [
        encoder for encoder in model.encoders if isinstance(encoder, Encoder) and encoder.architecture != "resnet18"
    ]
    if len(ours) < len(model.encoders) or model.head.latent.seen_as == "patterns":
        return None
    outputs = [_squared(encoder.network)(torch.ones(1, *encoder.input_shape, dtype=torch.float64)) for encoder in ours]
    mu = torch.cat([mu_and_sigma(output)[0] for output in outputs], 1)
    return float(_squared(model.head)(mu).sum())


def _squared(network: nn.Module) -> nn.Module:
    squared = copy_of(network).cpu().double()
    for weight in squared.parameters():
        weight.square_()
    return squared
