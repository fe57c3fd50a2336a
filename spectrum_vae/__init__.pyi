from .box.model import SpectrumVAE
from .codec import compress, decompress
from .families import load, train
from .measurement import measure
from .options import VAEConfig
from .sources import DataOptions, load_data
from .spiking import spike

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
