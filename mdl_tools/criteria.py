"""The settings of compatibility, which the paper leaves open."""

from dataclasses import dataclass, fields
from typing import Any, Self

from mdl_tools.errors import require_non_negative, require_probability


@dataclass(frozen=True, kw_only=True)
class Options:
    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        """The options of this class among `values`, such as a checkpoint's configuration."""
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})


@dataclass(frozen=True, kw_only=True)
class Criteria(Options):
    """What compatibility asks for, beside every error being within ε/2."""

    p0: float = 0.99
    """P₀: the probability with which N₀ draws must show every pattern."""
    min_samples: int = 1000
    """Γ₁: the least number of training samples."""
    min_dominant_ratio: float = 10.0
    """Γ₂: the least dominant ratio."""

    def __post_init__(self) -> None:
        require_probability(self.p0)
        require_non_negative(min_samples=self.min_samples, min_dominant_ratio=self.min_dominant_ratio)
