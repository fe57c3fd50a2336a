from .autoencoder import Autoencoder
from .box.model import SpectrumVAE
from .codec import compress, decompress
from .families import load, train
from .gates import Gates
from .generation import blend_spectra, sample_spectra
from .losses import differentiable_bits, worst_sample_loss
from .measurement import measure_autoencoder
from .neural.model import NeuralVAE
from .options import VAEConfig
from .own.measuring import measure_model
from .ranking import load_report, rank
from .record import VAERun
from .sources import DataOptions, Observer, load_data
from .spiking import spike
from .trained import TrainedVAE, measure

__all__ = [
    "Autoencoder",
    "DataOptions",
    "Gates",
    "NeuralVAE",
    "Observer",
    "SpectrumVAE",
    "TrainedVAE",
    "VAEConfig",
    "VAERun",
    "blend_spectra",
    "compress",
    "decompress",
    "differentiable_bits",
    "load",
    "load_data",
    "load_report",
    "measure",
    "measure_autoencoder",
    "measure_model",
    "rank",
    "sample_spectra",
    "spike",
    "train",
    "worst_sample_loss",
]
