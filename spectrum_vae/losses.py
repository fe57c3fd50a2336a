"""The trainers' terms, for a training loop of your own. docs/own-autoencoders.md shows them at work."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mdl_tools.errors import require, require_interval, require_positive
from mdl_tools.intervals import Ends, as_tensor, ends_at, plain_ends, require_latent_dim
from spectrum_vae.autoencoder import in_eval_mode, placement
from spectrum_vae.penalties import certified_bits, description_bits, hinge

STEP = 0.1  # of a box's width: a difference over this much stands for a derivative, and is far above float32's noise


def worst_sample_loss(x: Tensor, reconstructed: Tensor, *, epsilon: float, margin: float = 0.9) -> Tensor:
    """Σ_i max(0, e_i² - margin²), where e_i is ‖x_i - x̂_i‖₂ in units of ε/2.

    Compatibility asks for every sample to be within ε/2. So only those near or past it count, and each in full.

    Arguments:
        x, reconstructed: Both [N, ...], with as many values in a sample.
        margin: The share of ε/2 to aim for. A lower one costs bits, and brings more unseen samples within ε/2.
    """
    require_positive(epsilon=epsilon, margin=margin)
    require(
        x.ndim > 1 and len(x) == len(reconstructed) and x.numel() == reconstructed.numel(),
        f"need samples and their reconstructions, both [N, ...]; got {list(x.shape)} and {list(reconstructed.shape)}",
    )
    return hinge((x.flatten(1) - reconstructed.flatten(1)).square().sum(1) / (epsilon / 2) ** 2, margin)


def squared_slopes(
    decode: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """‖∂f/∂c_k‖² [P, n]: the squared norms of the Jacobian's columns, at a random point of each of P boxes.

    Arguments:
        decode: f, from points [P, n + 1, n] to outputs [P, n + 1, D].
        low, high: The boxes' corners, [P, n].
    """
    steps = STEP * (high - low)
    points = low + (high - low - steps) * torch.rand(low.shape, generator=generator).to(low)
    outputs = decode(torch.cat([points[:, None], points[:, None] + torch.diag_embed(steps)], 1))
    return (outputs[:, 1:] - outputs[:, :1]).square().sum(2) / steps**2


def differentiable_bits(
    decoder: nn.Module,
    masks: Tensor,
    *,
    threshold: Ends,
    bound: Ends,
    epsilon: float,
    points: int = 2,
    generator: torch.Generator | None = None,
) -> Tensor:
    """An estimate of log₂ Σ_m |P_m|, with a gradient in the decoder's weights. It is for a loss, and bounds nothing.

    A pattern's bits are the least Σ_k log₂ Q_k, over real Q_k ≥ 1, with Σ_k g_k ((b_k - a_k) / (2Q_k))² ≤ (ε/2)².
    Here g_k is the mean of ‖∂dec/∂z_k‖² at a few random points of its box. For an affine decoder with orthogonal
    columns that is the certificate, but for whole levels. Any other decoder's certificate is higher.

    Arguments:
        decoder: Any module from spectra [N, d] to one tensor. It is run in eval mode, and left as it was.
        masks: Bool [M, d], the patterns, such as `Gates.masks`.
        threshold, bound: a and b. Each is one number, or one for each of the d dimensions.
        points: In each box. Each costs a decoding for each of the pattern's dimensions, and one more.
        generator: On the CPU, for the points. By default, torch's own.
    """
    require_interval(threshold, bound)
    require_positive(epsilon=epsilon, points=points)
    masks = as_tensor(masks, "masks")
    require(
        masks.ndim == 2 and len(masks) and masks.dtype == torch.bool,
        f"masks must be bool [M, d], with a row for each pattern; got {masks.dtype} {list(masks.shape)}",
    )
    ends = {"threshold": plain_ends(threshold), "bound": plain_ends(bound)}
    require_latent_dim(masks.shape[1], **ends)
    device, dtype = placement(decoder)
    low, high = (ends_at(end, range(masks.shape[1])).to(device, dtype) for end in ends.values())

    def bits_of(mask: Tensor) -> Tensor:
        def decode(values: Tensor) -> Tensor:
            spectra = values.new_zeros(*values.shape[:2], len(mask)).masked_scatter(mask, values)
            return decoder(spectra.flatten(0, 1)).reshape(*values.shape[:2], -1)

        if not mask.any():
            return low.new_zeros(())
        gains = squared_slopes(decode, low[mask].expand(points, -1), high[mask].expand(points, -1), generator).mean(0)
        return certified_bits(gains * ((high - low)[mask] / epsilon) ** 2, whole=False)

    with in_eval_mode(decoder):
        return description_bits(torch.stack([bits_of(mask) for mask in masks.to(device)]))
