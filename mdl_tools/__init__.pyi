from .cells import certify_table
from .certificates import MaxMin, RefusalError, register_rule
from .compatibility import check_compatibility, share_interval
from .criteria import Criteria
from .description import description_length
from .divergence import spiked_kl
from .dominance import dominant_ratio
from .error_bounds import certify_predictions
from .errors import InputError
from .generalization import gap_bounds
from .grids import Grid
from .pattern_complexity import complexity
from .patterns import count_patterns, summarize_patterns
from .robustness import worst_deviation

__all__ = [
    "Criteria",
    "Grid",
    "InputError",
    "MaxMin",
    "RefusalError",
    "certify_predictions",
    "certify_table",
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
