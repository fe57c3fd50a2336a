"""Proofs that ‖dec(z) - dec(z′)‖² ≤ δᵀGδ, with δ = z - z′, for all z and z′ in a box.

`recording` writes a decoder down as a `program`, and `checks` compares that with the module. `tracing`
carries an `enclosure` through it, by the `rules`. Where the decoder is a `network` of linear maps and
activations, `multipliers` gives a tighter G. `proofs` puts these together.
"""

from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.registry import MaxMin, register_rule
from mdl_tools.certificates.tracing import enclose

__all__ = ["MaxMin", "RefusalError", "enclose", "register_rule"]
