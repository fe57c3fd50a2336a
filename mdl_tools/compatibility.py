"""Whether a model is compatible with its data, and how it does on held-out samples."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, which keeps start-up short
from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.errors import require, require_positive
from mdl_tools.intervals import as_tensor


@dataclass(frozen=True)
class Compatibility:
    failed_conditions: tuple[str, ...]
    smallest_epsilon: float | None  # None where a condition fails that no ε can mend

    @property
    def compatible(self) -> bool:
        return not self.failed_conditions


def check_compatibility(
    errors: Tensor | np.ndarray, dominant_ratio: float, epsilon: float, criteria: Criteria | None = None
) -> Compatibility:
    """N ≥ Γ₁, every one of the L2 `errors` [N] is at most ε/2, and δ ≥ Γ₂ (Zhang and Liu, section 3)."""
    require_positive(epsilon=epsilon)
    errors = as_tensor(errors, "errors").detach()
    require(
        len(errors.shape) and 0 < len(errors) == errors.numel(),
        f"need one error for each sample, the L2 norm of its whole difference, got the shape {list(errors.shape)}",
    )
    require(not (errors < 0).any(), "an error is negative, so these are no L2 distances")
    criteria = criteria or Criteria()
    failed = []
    if len(errors) < criteria.min_samples:
        failed.append(f"samples: N = {len(errors):,} is under Γ₁ = {criteria.min_samples:,}")
    if not dominant_ratio >= criteria.min_dominant_ratio:
        failed.append(f"dominant ratio: δ = {dominant_ratio:.4g} is under Γ₂ = {criteria.min_dominant_ratio:g}")
    worst = float(errors.max())
    smallest = None if failed or not math.isfinite(worst) else 2 * worst
    if missed := int((~(errors.double() <= epsilon / 2)).sum()):
        failed.append(
            f"error: {missed:,} of {len(errors):,} samples are past ε/2 = {epsilon / 2:g}, the worst at {worst:.4g}"
        )
    return Compatibility(tuple(failed), smallest)


def share_of(hits: Tensor) -> float:
    """The share of bool `hits` that are true, exactly."""
    return int(hits.sum()) / len(hits)


def share_interval(hits: Tensor | np.ndarray) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of the share of true values."""
    hits = as_tensor(hits, "hits")
    require(hits.numel() and ((hits == 0) | (hits == 1)).all(), "need at least one hit, and each true or false")
    interval = scipy.stats.binomtest(int(hits.count_nonzero()), hits.numel()).proportion_ci()
    return float(interval.low), float(interval.high)
