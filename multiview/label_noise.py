"""`--label-noise`: training labels that are wrong on purpose, so that a model must memorize to fit them."""

import torch
from torch import Tensor

from multiview.config import MultiviewConfig
from spectrum_core.seeding import stream


def with_label_noise(labels: Tensor, fitted: Tensor, classes: int, config: MultiviewConfig) -> Tensor:
    """The training split's labels as a run sees them: of the N `fitted` rows, round(P·N) have another class.

    That class is drawn uniformly. The splits are made before, from the true labels, and the validation and test labels
    stay true. With one seed, a larger P makes the same labels wrong in the same way, and some more.
    """
    if not config.label_noise:
        return labels
    generator = stream(config.seed, "label noise")
    order = torch.randperm(len(fitted), generator=generator).to(labels.device)
    offsets = torch.randint(1, classes, (len(fitted),), generator=generator).to(labels.device)
    count = round(config.label_noise * len(fitted))
    wrong, noisy = fitted.to(labels.device)[order[:count]], labels.clone()
    noisy[wrong] = (labels[wrong] + offsets[:count]) % classes
    return noisy


def label_noise_notes(config: MultiviewConfig) -> list[str]:
    note = (
        f"{config.label_noise:.0%} of the training labels are wrong on purpose. The training accuracy is against them."
    )
    return [note] if config.label_noise else []
