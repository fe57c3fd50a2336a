from .autoencoder import Autoencoder
from .box.model import SpectrumVAE
from .codec import compress, decompress
from .families import load, train
from .gates import Gates
from .generation import blend_spectra, sample_spectra
from .losses import differentiable_bits, worst_sample_loss
from .measurement import measure, measure_autoencoder
from .neural.model import NeuralVAE
from .options import VAEConfig
from .sources import DataOptions, Observer, load_data
from .spiking import spike

__all__ = [
    "Autoencoder",
    "DataOptions",
    "Gates",
    "NeuralVAE",
    "Observer",
    "SpectrumVAE",
    "VAEConfig",
    "blend_spectra",
    "compress",
    "decompress",
    "differentiable_bits",
    "load",
    "load_data",
    "measure",
    "measure_autoencoder",
    "sample_spectra",
    "spike",
    "train",
    "worst_sample_loss",
]
