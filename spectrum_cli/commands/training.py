"""`train-vae`, `train-multiview` and `merge`."""

import os
from pathlib import Path

import multiview
import spectrum_vae
from multiview.parallel import parts
from spectrum_cli.options.models import Merge
from spectrum_cli.progress import progress_bar
from spectrum_core.checkpoint import FILE_NAME
from spectrum_core.files import require_apart


def train_vae(options: spectrum_vae.VAEConfig) -> None:
    with progress_bar("Training") as observer:
        path = spectrum_vae.train(options, observer)
    print(path)


def train_multiview(options: multiview.MultiviewConfig) -> None:
    require_apart(options.out / FILE_NAME, [Path(options.weights).expanduser()])
    with progress_bar("Training") as observer:
        path = multiview.train(options, observer)
    if not options.parallel or os.environ["RANK"] == "0":
        print(path)


def merge(options: Merge) -> None:
    print(parts.merge(options.folder, options.overwrite))
