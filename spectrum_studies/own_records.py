"""The records of our own runs."""

from multiview.record import ClassifierRun
from spectrum_vae.record import VAERun

__all__ = ["ClassifierRun", "VAERun"]
