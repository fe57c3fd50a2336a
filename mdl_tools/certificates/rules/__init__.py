"""A sound rule for each supported operation, under the name that torch's dispatcher gives it.

A rule takes the operation and its arguments, with an `Enclosure` for each tensor that varies with z,
and returns the result's. Arguments that it has no proof for make it raise `RefusalError`. Whatever
has no rule here is refused. Views, such as reshapes and slices, need none: see `memory`.
"""

from mdl_tools.certificates.rules import linear, nonlinear, normalization
from mdl_tools.certificates.rules.activations import CURVES, TURNS
from mdl_tools.certificates.rules.nonlinear import TESTS
from mdl_tools.certificates.rules.table import RULES, rule

__all__ = ["CURVES", "RULES", "TESTS", "TURNS", "linear", "nonlinear", "normalization", "rule"]
