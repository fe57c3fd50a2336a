"""The regularizers on the latents, behind one interface."""

from multiview.priors.gpm import GPMPrior
from multiview.priors.regularizer import CDVIB, L2, VIB, Regularizer
from multiview.priors.spiked import SpikedPrior

__all__ = ["CDVIB", "L2", "VIB", "GPMPrior", "Regularizer", "SpikedPrior"]
