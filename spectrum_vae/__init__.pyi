from .autoencoder import Autoencoder
from .box.model import SpectrumVAE
from .codec import Codec, compress, decompress
from .curve import Curves, rate_distortion
from .families import load, train
from .gates import Gates
from .generation import blend_spectra, sample_spectra
from .losses import differentiable_bits, worst_sample_loss
from .measurement import measure_autoencoder
from .neural.model import NeuralVAE
from .options import VAEConfig
from .pretrained.coding import fit_codec, load_codec
from .pretrained.measuring import measure_model
from .ranking import load_report, rank
from .record import VAERun
from .sources import DataOptions, Observer, load_data
from .spiking import spike
from .trained import TrainedVAE, measure

__all__ = [
    "Autoencoder",
    "Codec",
    "Curves",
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
    "fit_codec",
    "load",
    "load_codec",
    "load_data",
    "load_report",
    "measure",
    "measure_autoencoder",
    "measure_model",
    "rank",
    "rate_distortion",
    "sample_spectra",
    "spike",
    "train",
    "worst_sample_loss",
]
