"""What would mend a model that is not compatible."""

import math

from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.patterns import Patterns


def remedies(errors: Tensor, patterns: Patterns, ratio: float, epsilon: float, criteria: Criteria) -> tuple[str, ...]:
    """A sentence or two for each condition that fails, from the training samples' errors [N] and their δ."""
    found = []
    if len(errors) < criteria.min_samples:
        found.append(f"To mend the samples: measure on at least {criteria.min_samples - len(errors):,} more.")
    if not ratio >= criteria.min_dominant_ratio:
        found.append(_fewer_patterns(patterns, criteria))
    if float(errors.max()) > epsilon / 2:
        found.append(
            f"To mend the error: raise ε, or train for the worst samples and not for the mean, which is at "
            f"{float(errors.mean()):.4g}. `spectrum_vae.worst_sample_loss` does that in a loop of your own, and "
            "`train-vae --remainder box` gives the samples that a model misses to a remainder."
        )
    return tuple(found)


def _fewer_patterns(patterns: Patterns, criteria: Criteria) -> str:
    """N/Γ₂ draws miss a pattern of n samples with a chance of about (1 - 1/Γ₂)ⁿ, which must be under 1 - P₀."""
    samples, ratio = int(patterns.counts.sum()), criteria.min_dominant_ratio
    needed = math.ceil(math.log1p(-criteria.p0) / math.log1p(-1 / ratio)) if criteria.p0 < 1 and ratio > 1 else None
    rare = f"the rarest of the {len(patterns):,} patterns holds {int(patterns.counts.min()):,} of {samples:,} samples"
    if needed is not None:
        rare += f", and each needs about {needed:,} or more ({int((patterns.counts < needed).sum()):,} have fewer)"
    return (
        f"To mend the dominant ratio: {rare}. Use fewer patterns, or more samples. Dimensions that spike each on "
        "their own give nearly every sample a new pattern. `spectrum_vae.Gates` keeps the patterns few, and "
        "`spectrum_vae.train(config, encoder=..., decoder=...)` puts such gates on your networks."
    )
