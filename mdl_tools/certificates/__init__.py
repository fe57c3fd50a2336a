"""Proofs that ‖dec(z) - dec(z′)‖² ≤ δᵀGδ, with δ = z - z′, for all z and z′ in a box."""

from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.tracing import MaxMin, enclose, register_rule

__all__ = ["MaxMin", "RefusalError", "enclose", "register_rule"]
