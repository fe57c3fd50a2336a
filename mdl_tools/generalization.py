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
    """h_b(p) = -p log₂ p - (1 - p) log₂(1 - p)."""
    return float(scipy.special.entr(p) + scipy.special.entr(1 - p)) / math.log(2)


def h_d(x: float, y: float) -> float:
    """h_D(x, y) = 2 h_b((x + y) / 2) - h_b(x) - h_b(y), in bits: the distance between errors in Theorems 3 and 5."""
    return 2 * binary_entropy((x + y) / 2) - binary_entropy(x) - binary_entropy(y)


def h_c(x: float, y: float, imbalance: float) -> float:
    """h_C(x, y; e) = max of h_b(low + s) - h_b(low) + h_b(high - s) - h_b(high), over 0 ≤ s ≤ min(e, (high - low) / 2).

    Here low and high are the smaller and the larger of x and y. Theorems 3 and 5 allow this much, in
    bits, for label frequencies that differ by e. Since h_b is concave, the largest s gives the maximum.
    """
    low, high = sorted((x, y))
    step = min(imbalance, (high - low) / 2)
    moved = binary_entropy(low + step) + binary_entropy(high - step)
    return moved - binary_entropy(low) - binary_entropy(high)


def largest_error(bits: float, train_error: float, imbalance: float = 0.0) -> float:
    """The largest held-out error, at most 1, with h_D(held-out, train) ≤ bits + h_C(held-out, train; imbalance).

    h_D - h_C is h_D of the two errors once each has moved by `imbalance` towards the other. So it is 0
    until they meet, and rises from there.
    """

    def excess(error: float) -> float:
        return h_d(error, train_error) - h_c(error, train_error, imbalance) - bits

    meeting = min(train_error + 2 * imbalance, 1.0)
    if excess(1.0) <= 0:
        return 1.0
    return meeting if excess(meeting) >= 0 else float(scipy.optimize.brentq(excess, meeting, 1.0, xtol=1e-14))


def gap_bounds(
    mdl_nats: float, n: int, classes: int, train_error: float, delta: float = 0.05, imbalance: float = 0.0
) -> GapBounds:
    """Three bounds on the gap, for n training and n held-out samples.

        square_root (Theorem 2)   E gap ≤ √((2 MDL + C + 2) / n)
        fast_rate (Theorem 3)     E h_D(held-out, train) ≤ (MDL / ln 2 + log₂ n) / n + E h_C
        tail (Theorem 5)          h_D(held-out, train) ≤ (MDL / ln 2 + log₂(n / δ)) / n + h_C

    Arguments:
        mdl_nats: MDL, an upper bound on Σ KL(latent ‖ prior of its class), over all 2n samples.
        n: The number of samples in each of the two sets.
        classes: C.
        train_error: Of the classifier that takes one draw, on those n training samples.
        delta: δ, the probability with which `tail` may fail.
        imbalance: Half the L1 distance between the two sets' label frequencies. With the same class
            counts it is 0, and so is h_C.
    """
    require_non_negative(mdl_nats=mdl_nats)
    require_positive(n=n, classes=classes)
    require(0 < delta <= 1, f"delta must be above 0 and at most 1, got {delta}")
    for name, share in (("train_error", train_error), ("imbalance", imbalance)):
        require(0 <= share <= 1, f"{name} must be from 0 to 1, got {share}")

    def gap(log_term: float) -> float | None:
        bits = (mdl_nats / math.log(2) + math.log2(log_term)) / n
        return largest_error(bits, train_error, imbalance) - train_error if n >= LEAST_SAMPLES else None

    return GapBounds(math.sqrt((2 * mdl_nats + classes + 2) / n), gap(n), gap(n / delta))


def is_vacuous(gap: float | None, train_error: float, guessing_error: float) -> bool:
    """Whether a bound allows a held-out error no better than guessing the commonest class."""
    return gap is None or train_error + gap >= guessing_error
