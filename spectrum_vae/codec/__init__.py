"""Real files, from which every sample decodes to within ε. docs/codec.md gives the method."""

from spectrum_vae.codec.codec import Codec
from spectrum_vae.codec.coding import Compressed, Decompressed, compress, decompress

__all__ = ["Codec", "Compressed", "Decompressed", "compress", "decompress"]
