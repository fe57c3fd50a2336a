"""Merging rare patterns away, until the dominant ratio δ reaches Γ₂."""

from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.dominance import dominant_ratio


def are_common(counts: Tensor, criteria: Criteria, reserve: float = 1.0) -> bool:
    """Whether no pattern is empty, and δ ≥ reserve · Γ₂."""
    return bool(counts.all()) and dominant_ratio(counts, criteria.p0).ratio >= reserve * criteria.min_dominant_ratio


def common_patterns(costs: Tensor, criteria: Criteria, reserve: float = 1.0, keep_last: bool = False) -> list[int]:
    """The patterns that are left when the rarest is dropped, again and again, until they `are_common`.

    Arguments:
        costs: [N, P]. A sample takes the first of the patterns left that costs it the least.
        keep_last: Where the last pattern is the rarest, the one before it is dropped in its place.
    """
    kept = list(range(costs.shape[1]))
    while len(kept) > 1:
        counts = costs[:, kept].argmin(1).bincount(minlength=len(kept))
        if are_common(counts, criteria, reserve):
            break
        del kept[min(int(counts.argmin()), len(kept) - 1 - keep_last)]
    return kept
