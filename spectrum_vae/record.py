"""What a comparison of many runs takes of a VAE."""

from dataclasses import dataclass

from spectrum_vae.results import HeldOut, VAEResult


@dataclass(frozen=True)
class VAERun:
    """A VAE has no gap to relate a measure to. A comparison lists it apart, with its held-out shares."""

    path: str
    gates: str
    epsilon: float
    samples: int
    compatible: bool
    pattern_count: int
    dominant_ratio: float
    unseen_mass: float
    certified_bits: float | None  # an upper bound
    held_out: HeldOut
    data_digest: str | None = None

    @classmethod
    def of(cls, report: VAEResult, gates: str) -> "VAERun":
        return cls(
            path=report.path,
            gates=gates,
            epsilon=report.epsilon,
            samples=report.samples,
            compatible=report.compatible,
            pattern_count=report.patterns.count,
            dominant_ratio=report.patterns.dominant_ratio,
            unseen_mass=report.patterns.unseen_mass,
            certified_bits=report.bits.certified,
            held_out=report.held_out,
            data_digest=report.data_digest,
        )
