"""The regularizers on the latents, behind one interface."""

from multiview.config import MultiviewConfig
from multiview.priors.gpm import GPMPrior
from multiview.priors.regularizer import CDVIB, L2, VIB, Regularizer
from multiview.priors.spiked import SpikedPrior

__all__ = ["CDVIB", "L2", "VIB", "GPMPrior", "Regularizer", "SpikedPrior", "make_gpm", "make_regularizer"]


def make_regularizer(config: MultiviewConfig, classes: int, views: int) -> Regularizer:
    if config.regularizer == "cdvib":
        return CDVIB(classes, views, config.latent_dim, config.components)
    if config.regularizer == "spiked":
        return SpikedPrior(classes, views, config.latent_dim, config.threshold, config.bound)
    if config.regularizer in ("gpm", "marginal"):
        return make_gpm(config, classes, views)
    return {"none": Regularizer, "vib": VIB, "l2": L2}[config.regularizer]()


def make_gpm(config: MultiviewConfig, classes: int, views: int) -> GPMPrior:
    return GPMPrior(
        classes,
        views,
        config.latent_dim,
        config.components,
        config.lossy,
        variance_floor=config.variance_floor,
        rates=config.rates,
        scale=config.scale_for(views),
        joint_rank=config.coupling_rank,
        noise=config.prior_noise,
    )
