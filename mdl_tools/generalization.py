"""Bounds on the generalization gap from the MDL of the latents (Sefidgaran et al.)."""

import math
from dataclasses import dataclass

import scipy  # its submodules load on first use, which keeps start-up short

from mdl_tools.errors import require, require_non_negative, require_positive

LEAST_SAMPLES = 10  # Theorems 3 and 5 need as many


@dataclass(frozen=True)
class GapBounds:
    """Upper bounds on the held-out error less the training error."""

    square_root: float  # Theorem 2, in expectation
    fast_rate: float | None  # Theorem 3, in expectation
    tail: float | None  # Theorem 5, with probability 1 - δ


def binary_entropy(p: float) -> float:
    return float(scipy.special.entr(p) + scipy.special.entr(1 - p)) / math.log(2)


def h_d(x: float, y: float) -> float:
    """2 h_b((x + y) / 2) - h_b(x) - h_b(y), in bits."""
    return 2 * binary_entropy((x + y) / 2) - binary_entropy(x) - binary_entropy(y)


def h_c(x: float, y: float, imbalance: float) -> float:
    """The most entropy that moving x and y together by up to `imbalance` each adds, in bits.

    h_b is concave, so the sum grows until they meet.
    """
    low, high = sorted((x, y))
    step = min(imbalance, (high - low) / 2)
    moved = binary_entropy(low + step) + binary_entropy(high - step)
    return moved - binary_entropy(low) - binary_entropy(high)


def largest_error(bits: float, train_error: float) -> float:
    """The largest held-out error, at most 1, with h_D(held-out, train) ≤ bits."""
    if h_d(1.0, train_error) <= bits:
        return 1.0
    return float(scipy.optimize.brentq(lambda e: h_d(e, train_error) - bits, train_error, 1.0, xtol=1e-14))


def gap_bounds(mdl_nats: float, n: int, classes: int, train_error: float, delta: float = 0.05) -> GapBounds:
    """The three bounds, for n training and n held-out samples with the same class counts.

    Arguments:
        mdl_nats: An upper bound on Σ KL(latent ‖ prior of its class), over all 2n samples.
        train_error: Of the classifier that takes one draw, on those n training samples.
        delta: δ, the probability with which `tail` may fail.
    """
    require_non_negative(mdl_nats=mdl_nats)
    require_positive(n=n, classes=classes, delta=delta)
    require(0 <= train_error <= 1, f"train_error must be from 0 to 1, got {train_error}")

    def gap(log_term: float) -> float | None:
        bits = (mdl_nats / math.log(2) + math.log2(log_term)) / n
        return largest_error(bits, train_error) - train_error if n >= LEAST_SAMPLES else None

    return GapBounds(math.sqrt((2 * mdl_nats + classes + 2) / n), gap(n), gap(n / delta))


def is_vacuous(gap: float | None, train_error: float, guessing_error: float) -> bool:
    """Whether a bound allows a held-out error no better than guessing the commonest class."""
    return gap is None or train_error + gap >= guessing_error
