"""The rows on patterns that a VAE's page and a classifier's both have."""

from mdl_tools.patterns import PatternSummary
from spectrum_core.pages.blocks import number


def pattern_rows(patterns: PatternSummary) -> list[list[str]]:
    agreement = number(patterns.adjusted_mutual_information, ".3f")
    return [
        ["Spiking patterns", f"{patterns.count:,}", "exact", "distinct sets of spiking dimensions"],
        [
            "Dominant ratio δ",
            number(patterns.dominant_ratio),
            "exact",
            "1/δ of the samples, drawn at random, show every pattern",
        ],
        ["Pattern entropy", f"{patterns.entropy_bits:.2f} bits", "exact", "of the training samples' patterns"],
        ["Unseen mass", f"{patterns.unseen_mass:.2%}", "estimate", "Good-Turing's chance of a new pattern"],
        ["Agreement with labels", agreement, "exact", "adjusted mutual information; 0 is chance"],
    ]
