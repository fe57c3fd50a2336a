"""`--label-noise`: training labels that are wrong on purpose, so that a model must memorize to fit them."""

import torch
from torch import Tensor

from spectrum_core.seeding import stream


def with_label_noise(labels: Tensor, fitted: Tensor, classes: int, share: float, seed: int) -> Tensor:
    """The training split's labels as a run sees them: of the N `fitted` rows, round(share·N) have another class.

    That class is drawn uniformly. The splits are made before, from the true labels, and the validation and test labels
    stay true. With one seed, a larger share makes the same labels wrong in the same way, and some more.
    """
    if not share:
        return labels
    generator = stream(seed, "label noise")
    order = torch.randperm(len(fitted), generator=generator).to(labels.device)
    offsets = torch.randint(1, classes, (len(fitted),), generator=generator).to(labels.device)
    count = round(share * len(fitted))
    wrong, noisy = fitted.to(labels.device)[order[:count]], labels.clone()
    noisy[wrong] = (labels[wrong] + offsets[:count]) % classes
    return noisy
