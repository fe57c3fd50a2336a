"""Description length, measured on anyone's tensors and decoders."""

from typing import TYPE_CHECKING

from mdl_tools.lazy import lazy_exports

if TYPE_CHECKING:
    from mdl_tools.certificates import MaxMin, RefusalError, register_rule
    from mdl_tools.compatibility import check_compatibility, share_interval
    from mdl_tools.criteria import Criteria
    from mdl_tools.description import description_length
    from mdl_tools.divergence import spiked_kl
    from mdl_tools.dominance import dominant_ratio
    from mdl_tools.errors import InputError
    from mdl_tools.generalization import gap_bounds
    from mdl_tools.grids import Grid
    from mdl_tools.pattern_complexity import complexity
    from mdl_tools.patterns import count_patterns, summarize_patterns
    from mdl_tools.robustness import worst_deviation
else:
    __getattr__ = lazy_exports(__name__)

__all__ = [
    "Criteria",
    "Grid",
    "InputError",
    "MaxMin",
    "RefusalError",
    "check_compatibility",
    "complexity",
    "count_patterns",
    "description_length",
    "dominant_ratio",
    "gap_bounds",
    "register_rule",
    "share_interval",
    "spiked_kl",
    "summarize_patterns",
    "worst_deviation",
]
