"""How a classifier's time and memory grow with its data: python benchmarks/large_data.py FOLDER [--data cifar10].

It writes the images to FOLDER as mapped files, once as they are and once with ten times the training samples, unless
they are there. On each, one epoch and `measure` run in a new process. It needs Linux, whose RssAnon is a process's
memory without the cached pages of files.
"""

import argparse
import itertools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from os import getpid
from pathlib import Path

import numpy as np
import sklearn.metrics  # noqa: F401  The work imports these two, and that is no part of its time
import torch._dynamo

from multiview import MultiviewConfig, measure, train
from spectrum_core.data import load_data
from spectrum_core.options import MEMORY_LIMIT, DataOptions

SHIFTS = [(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)]  # in pixels. With and without a flip, they make ten copies differ
SAMPLING_SECONDS = 0.02


def write_copies(data: str, folder: Path, copies: int) -> None:
    dataset = load_data(DataOptions(data=data)).with_test_split().loaded()
    images, tested = (split.samples.permute(0, 2, 3, 1).numpy() for split in (dataset.train, dataset.held_out))
    folder.mkdir(parents=True)
    shape = copies, *images.shape
    mapped = np.lib.format.open_memmap(folder / "x_train.npy", "w+", images.dtype, (copies * len(images), *shape[2:]))
    changes = itertools.product([images, images[:, :, ::-1]], SHIFTS)
    for copy, (source, shift) in zip(mapped.reshape(shape), changes, strict=False):
        copy[:] = np.roll(source, shift, (1, 2))
    mapped.flush()
    np.save(folder / "y_train.npy", np.tile(dataset.train.required_labels.numpy(), copies))
    np.save(folder / "x_test.npy", np.ascontiguousarray(tested))
    np.save(folder / "y_test.npy", dataset.held_out.required_labels.numpy())


def cpu_seconds(work: Callable[[], object]) -> float:
    """Of all threads, the one that reads ahead too."""
    torch.set_num_threads(1)
    start = time.process_time()
    work()
    return time.process_time() - start


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """The CPU seconds and the peak MB of `work`, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        status = Path(f"/proc/{pool.submit(getpid).result()}/status")
        seconds, peak_kib = pool.submit(cpu_seconds, work), 0
        while wait([seconds], SAMPLING_SECONDS).not_done:
            peak_kib = max([peak_kib, *map(int, re.findall(r"RssAnon:\s*(\d+)", status.read_text()))])
        return seconds.result(), peak_kib * 1024 / 1e6


def costs(folder: Path, memory_limit: float) -> list[float]:
    with tempfile.TemporaryDirectory() as out:
        config = MultiviewConfig(data=str(folder), memory_limit=memory_limit, epochs=1, device="cpu", out=Path(out))
        return [*cost(partial(train, config)), *cost(partial(measure, out, device="cpu"))]


def show(name: str, figures: list[float], digits: int) -> list[float]:
    print("|", name, "|", " | ".join(f"{figure:,.{digits}f}" for figure in figures), "|", flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", default="cifar10", help="images, as --data names them")
    options = parser.parse_args()
    small, large = (options.folder / f"{Path(options.data).stem}x{copies}" for copies in (1, 10))
    for folder, copies in ((small, 1), (large, 10)):
        if not folder.exists():
            write_copies(options.data, folder, copies)

    print("| data | epoch (s) | epoch (MB) | `measure` (s) | `measure` (MB) |\n" + "| --- " * 5 + "|")
    in_memory = show("As it is, in memory", costs(small, MEMORY_LIMIT), 1)
    on_disk = show("As it is, on disk", costs(small, 0), 1)
    tenfold = show("Ten times, on disk", costs(large, 0), 1)
    for name, base in (("in memory", in_memory), ("on disk", on_disk)):
        show(f"Ratio to the data {name}", [ours / theirs for ours, theirs in zip(tenfold, base, strict=True)], 2)


if __name__ == "__main__":
    main()
