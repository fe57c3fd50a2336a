"""The Spectrum VAE, its training and its codec."""

from typing import TYPE_CHECKING

from mdl_tools.lazy import lazy_exports

if TYPE_CHECKING:
    from spectrum_vae.codec import compress, decompress
    from spectrum_vae.config import DataOptions, VAEConfig
    from spectrum_vae.data import load_data
    from spectrum_vae.measurement import measure
    from spectrum_vae.model import SpectrumVAE, load
    from spectrum_vae.spiking import spike
    from spectrum_vae.training import train
else:
    __getattr__ = lazy_exports(__name__)

__all__ = [
    "DataOptions",
    "SpectrumVAE",
    "VAEConfig",
    "compress",
    "decompress",
    "load",
    "load_data",
    "measure",
    "spike",
    "train",
]
