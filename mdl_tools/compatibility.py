"""Whether a model is compatible with its data, and how it does on held-out samples."""

from dataclasses import dataclass

import scipy  # its submodules load on first use, which keeps start-up short
from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.errors import require_positive


@dataclass(frozen=True)
class Compatibility:
    failed_conditions: tuple[str, ...]
    smallest_epsilon: float | None  # None where a condition fails that no ε can mend

    @property
    def compatible(self) -> bool:
        return not self.failed_conditions


def check_compatibility(
    errors: Tensor, dominant_ratio: float, epsilon: float, criteria: Criteria | None = None
) -> Compatibility:
    """N ≥ Γ₁, every one of the L2 `errors` [N] is at most ε/2, and δ ≥ Γ₂."""
    require_positive(epsilon=epsilon)
    criteria = criteria or Criteria()
    failed = []
    if len(errors) < criteria.min_samples:
        failed.append(f"samples: N = {len(errors):,} is under Γ₁ = {criteria.min_samples:,}")
    if dominant_ratio < criteria.min_dominant_ratio:
        failed.append(f"dominant ratio: δ = {dominant_ratio:.4g} is under Γ₂ = {criteria.min_dominant_ratio:g}")
    worst = float(errors.max())
    smallest = None if failed else 2 * worst
    if missed := int((~(errors.double() <= epsilon / 2)).sum()):
        failed.append(
            f"error: {missed:,} of {len(errors):,} samples are past ε/2 = {epsilon / 2:g}, the worst at {worst:.4g}"
        )
    return Compatibility(tuple(failed), smallest)


def share_interval(hits: Tensor) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of the share of true values."""
    interval = scipy.stats.binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return float(interval.low), float(interval.high)
