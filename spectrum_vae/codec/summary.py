"""What `compress` made."""

from pathlib import Path

from spectrum_core.pages import Block, Text, number, upper
from spectrum_vae.codec.coding import Compressed


def coded_blocks(path: Path, coded: Compressed) -> list[Block]:
    lines = [
        f"{path}: {coded.samples:,} samples in {len(coded.data):,} bytes, or {coded.bits_each:,.2f} bits each, "
        f"in the {coded.code} code. Every one decodes to within ε = {coded.epsilon:.15g}."
    ]
    if fixed := coded.fixed_length:
        lines.append(
            f"The fixed-length code holds {fixed.covered:,}, at {number(fixed.bits_each)} bits each "
            f"({upper(fixed.certified_bits)} certified). The other {fixed.escaped:,} take the linear code."
        )
    return list(map(Text, lines))
