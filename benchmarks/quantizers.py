"""Our file of embeddings beside faiss's product quantizers and SZ3: python benchmarks/quantizers.py DATA.npz.

It needs faiss-cpu and pysz. A product quantizer promises no error, so it sets the tolerance: at each of its sizes, ε is
the least worst error of PQ and OPQ, over several sizes of codebook. SZ3 and our file must then keep within that ε.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
import torch
import tyro
from pysz import sz, szAlgorithm, szConfig, szErrorBoundMode
from tyro.conf import Positional

import spectrum_vae

CODEBOOK_BITS, NEIGHBOURS, BISECTIONS = (4, 6, 8), 10, 14
OPQ_ROUNDS = 25


class Coder(NamedTuple):
    name: str
    write: Callable[[np.ndarray], np.ndarray]  # samples to bytes
    read: Callable[[np.ndarray], np.ndarray]


class Trial:
    """One real file of the samples."""

    def __init__(self, coder: Coder, x: np.ndarray) -> None:
        start = time.process_time()
        data = coder.write(x)
        written = time.process_time()
        self.decoded = coder.read(data)
        self.seconds = np.array([written - start, time.process_time() - written])
        errors = np.linalg.norm(self.decoded.astype(np.float64) - x, axis=1)
        self.name, self.bits, self.mean, self.worst = coder.name, 8 * data.nbytes / len(x), errors.mean(), errors.max()


def product_quantizer(train: np.ndarray, bits: int, codebook_bits: int, rotates: bool) -> Coder:
    """The samples are centred, and padded with zeros to a whole number of values for each codebook."""
    count, mean = bits // codebook_bits, train.mean(0)
    size, padded = train.shape[1], -(-train.shape[1] // count) * count
    index = faiss.IndexPQ(padded, count, codebook_bits)
    index.pq.cp.min_points_per_centroid = 1  # only silences a warning
    if rotates:
        rotation, inner = faiss.OPQMatrix(size, count, padded), faiss.ProductQuantizer(padded, count, codebook_bits)
        inner.cp.min_points_per_centroid, rotation.pq, rotation.niter = 1, inner, OPQ_ROUNDS
    else:
        rotation = faiss.RemapDimensionsTransform(size, padded, True)
    index = faiss.IndexPreTransform(rotation, index)
    index.train(train - mean)
    name = f"{'OPQ' if rotates else 'PQ'}, {count} × {codebook_bits} bits"
    return Coder(name, lambda x: index.sa_encode(x - mean), lambda codes: index.sa_decode(codes) + mean)


def sz3(train: np.ndarray, shape: tuple[int, ...], rotates: bool, algorithm: str) -> Callable[[float], Coder]:
    """For a bound on each value's error. On the principal axes, it gets each axis's values in a run."""
    mean = train.mean(0)
    axes = np.linalg.svd(train - mean, full_matrices=False)[2] if rotates else np.eye(len(mean), dtype=np.float32)

    def coder(bound: float) -> Coder:
        def write(x: np.ndarray) -> np.ndarray:
            config = szConfig()
            config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, bound
            config.cmprAlgo = getattr(szAlgorithm, algorithm)
            return sz.compress(np.ascontiguousarray(axes @ (x - mean).T), config)[0]

        def read(data: np.ndarray) -> np.ndarray:
            return sz.decompress(data, np.float32, shape[::-1])[0].T @ axes + mean

        return Coder(f"SZ3{' after PCA' if rotates else ''}, {algorithm}", write, read)

    return coder


def ours(name: str, model: spectrum_vae.Codec, epsilon: float) -> Coder:
    return Coder(
        name,
        lambda x: np.frombuffer(spectrum_vae.compress(model, x, epsilon).data, np.uint8),
        lambda data: spectrum_vae.decompress(model, data.tobytes()).array(),
    )


def tuned(coder_at: Callable[[float], Coder], x: np.ndarray, epsilon: float) -> Trial:
    """The shortest file within ε that a bisection of the bound finds. The lowest bound is sure to pass."""
    low, high = epsilon / np.sqrt(x.shape[1]) * 0.99, epsilon
    passing = [Trial(coder_at(low), x)]
    for _ in range(BISECTIONS):
        trial = Trial(coder_at(bound := np.sqrt(low * high)), x)
        low, high = (bound, high) if trial.worst <= epsilon else (low, bound)
        passing += [trial] * bool(trial.worst <= epsilon)
    return min(passing, key=lambda trial: trial.bits)


def recall(decoded: np.ndarray, x: np.ndarray) -> float:
    """Each sample, exact, is a query among the others: the share of its true 10 nearest that the decoded ones give."""

    def nearest(among: np.ndarray) -> torch.Tensor:
        distances = torch.cdist(torch.from_numpy(x), torch.from_numpy(np.ascontiguousarray(among)))
        return distances.fill_diagonal_(torch.inf).topk(NEIGHBOURS, largest=False).indices

    return float((nearest(x)[:, :, None] == nearest(decoded)[:, None]).any(2).float().mean())


def main(data: Positional[Path], run: Path | None = None, sizes: tuple[int, ...] = (192, 384, 768)) -> None:
    """`sizes` are the product quantizers' bits a sample, and `run` is a checkpoint that was trained on the data."""
    faiss.omp_set_num_threads(1)
    torch.set_num_threads(1)
    train, x = (np.load(data)[key] for key in ("x_train", "x_test"))
    control = spectrum_vae.fit_codec(None, None, train)
    models = {"Ours, no networks": control, "Ours, PCA alone": control.pca()}
    if run:
        models = {"Ours": spectrum_vae.load(run), **models}
    print(f"The tables with no networks take {control.table_bytes / 1e6:.1f} MB.")
    print("| method | bits | mean error | worst error | recall | time to write, to read |\n" + "| --- " * 6 + "|")
    for size in sizes:
        quantizers = [
            min((Trial(product_quantizer(train, size, b, rotates), x) for b in CODEBOOK_BITS), key=lambda t: t.worst)
            for rotates in (False, True)
        ]
        epsilon = float(min(trial.worst for trial in quantizers))
        trials = [Trial(ours(name, model, epsilon), x) for name, model in models.items()]
        for rotates in (False, True):
            tries = (tuned(sz3(train, x.shape, rotates, a), x, epsilon) for a in ("INTERP_LORENZO", "NOPRED"))
            trials.append(min(tries, key=lambda trial: trial.bits))
        same_size = functools.partial(ours, "Ours, no networks, in as many bits as PQ", control)
        low, high, best = epsilon / 8, epsilon, trials[-3]
        for _ in range(BISECTIONS // 2):
            trial = Trial(same_size(middle := np.sqrt(low * high)), x)
            low, high, best = (low, middle, trial) if trial.bits <= size else (middle, high, best)
        for trial in (*trials, *quantizers, best):
            write, read = trial.seconds / trials[0].seconds
            numbers = f"{trial.bits:.1f} | {trial.mean:.3f} | {trial.worst:.4f} | {recall(trial.decoded, x):.3f}"
            print(f"| {trial.name} | {numbers} | {write:.2g}, {read:.2g} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
