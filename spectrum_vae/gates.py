"""Gates that keep the patterns few: one block of the latent spikes, and all the others are silent."""

import math

import torch
from torch import Tensor, nn

from mdl_tools.errors import require, require_interval, require_positive
from spectrum_vae.spiking import from_unit, spike


def in_block(u: Tensor, kinds: Tensor, count: int) -> Tensor:
    """[N, M·r]: each sample's u [N, 1 or M, r] in the block of its kind [N], and 0 in the others of the `count`."""
    return (u * nn.functional.one_hot(kinds, count)[:, :, None]).flatten(1)


class Gates(nn.Module):
    """From scores and values to a spectrum with at most M patterns, laid out as the neural VAE's blocks are.

    With m = argmax(scores), block m of u is the values, mapped from [-1, 1] onto [a, b] and held at a or above.
    The other blocks are 0, and z = spike(u). The module has no weights, and is the same in training and in eval mode.

    The values take their gradient through `spike`, and so none outside [-1, 1]. The scores take that of
    softmax(scores)_m, as if it scaled the block. A loss of their own teaches them far better: see `imbalance`.

    Arguments:
        kinds: M.
        kind_dim: r, the size of a block.
        threshold, bound: a and b.
    """

    def __init__(self, kinds: int, kind_dim: int, threshold: float = 1.0, bound: float = 3.0) -> None:
        super().__init__()
        require_positive(kinds=kinds, kind_dim=kind_dim)
        require_interval(threshold, bound)
        self.kinds, self.kind_dim, self.threshold, self.bound = kinds, kind_dim, threshold, bound

    @property
    def latent_dim(self) -> int:
        """d = M·r."""
        return self.kinds * self.kind_dim

    @property
    def masks(self) -> Tensor:
        """Bool [M, d]: each kind's pattern."""
        return torch.eye(self.kinds, dtype=torch.bool).repeat_interleave(self.kind_dim, 1)

    def forward(self, scores: Tensor, values: Tensor) -> Tensor:
        """The spectra [N, d], from scores [N, M], and values [N, r] or, for each kind its own, [N, M, r]."""
        count, kinds, size = len(scores), self.kinds, self.kind_dim
        require(
            scores.shape == (count, kinds) and values.shape in ((count, size), (count, kinds, size)),
            f"the gates take scores [N, {kinds}], and values [N, {size}] or [N, {kinds}, {size}]; "
            f"got {list(scores.shape)} and {list(values.shape)}",
        )
        u = from_unit(values if values.ndim == 3 else values[:, None], self.threshold, self.bound)
        chosen = scores.argmax(1)
        z = spike(in_block(u.clamp(min=self.threshold), chosen, kinds), self.threshold, self.bound)
        confidence = scores.softmax(1).take_along_dim(chosen[:, None], 1)
        return z * (1 + (confidence - confidence.detach()))

    def imbalance(self, scores: Tensor) -> Tensor:
        """log₂ M - H(mean_i p_i) + mean_i H(p_i), in bits, where p_i = softmax(scores_i).

        It is 0 when the gates are sure of each sample and all kinds are equally common, which is the best for Γ₂.
        """
        log_each = scores.log_softmax(1)
        log_shares = log_each.logsumexp(0) - math.log(len(scores))
        nats = math.log(self.kinds) + (log_shares.exp() * log_shares).sum() - (log_each.exp() * log_each).sum(1).mean()
        return nats / math.log(2)
