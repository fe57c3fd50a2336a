"""Each command's options and help. Nothing here imports torch."""

from spectrum_cli.options.coding import Compress, Curve, Decompress
from spectrum_cli.options.models import Certify, Demo, Encode, Measure, Merge, Predict, TrainMultiview, TrainVAE
from spectrum_cli.options.studies import Compare, Reproduce, Sweep

COMMANDS: dict[str, type] = {
    "demo": Demo,
    "train-vae": TrainVAE,
    "measure": Measure,
    "curve": Curve,
    "compress": Compress,
    "decompress": Decompress,
    "train-multiview": TrainMultiview,
    "encode": Encode,
    "predict": Predict,
    "certify": Certify,
    "sweep": Sweep,
    "compare": Compare,
    "reproduce": Reproduce,
    "merge": Merge,
}
