"""What each command does with its options. A command's function has its name, with `_` for `-`."""

from spectrum_cli.commands.coding import compress, decompress
from spectrum_cli.commands.comparing import compare
from spectrum_cli.commands.curve import curve
from spectrum_cli.commands.measuring import certify, measure
from spectrum_cli.commands.per_sample import encode, predict
from spectrum_cli.commands.reproducing import reproduce
from spectrum_cli.commands.story import demo
from spectrum_cli.commands.sweeping import sweep
from spectrum_cli.commands.training import merge, train_multiview, train_vae

__all__ = [
    "certify",
    "compare",
    "compress",
    "curve",
    "decompress",
    "demo",
    "encode",
    "measure",
    "merge",
    "predict",
    "reproduce",
    "sweep",
    "train_multiview",
    "train_vae",
]
