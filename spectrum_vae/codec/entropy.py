"""An adaptive entropy code for tables of signed integers, taken column by column.

A value's context is the size expected of it, and the sizes of the values before it in its row.
The probabilities are integer counts, so every machine decodes the same symbols.
"""

import struct
from collections.abc import Callable, Iterator

import numpy as np

DIRECT = 8  # smaller magnitudes are symbols; larger ones give their bit length, and then raw bits
SYMBOLS = DIRECT + 48
MAX_MAGNITUDE = 2**50
SCALES = range(-16, 24)  # the expected size, in half octaves
ACTIVITIES = 2 ** np.arange(2, 20)
COUNT, PRIOR_COUNTS = 4096, 12  # what one observation adds, and how many the prior is worth
_SIZES = struct.Struct("<II")

Coder = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


def symbols_of(magnitudes: np.ndarray) -> np.ndarray:
    return np.where(magnitudes < DIRECT, magnitudes, np.frexp(magnitudes)[1] + DIRECT - 4).astype(np.int32)


def scale_rows(scales: np.ndarray) -> np.ndarray:
    return scales.clip(SCALES[0], SCALES[-1]) - SCALES[0]


def prior_counts() -> np.ndarray:
    """[scales, symbols]: a Student-t of each scale, in exact integer arithmetic."""
    # Each symbol's typical magnitude, and how many signed values it stands for.
    sizes = [
        (0, 1),
        *((m, 2) for m in range(1, DIRECT)),
        *((12 << k, 16 << k) for k in range(SYMBOLS - DIRECT)),
    ]
    table = []
    for row in range(len(SCALES)):
        weights = [(width << 200) // ((2 << row) + (m * m << -SCALES[0])) ** 2 for m, width in sizes]
        table.append([1 + weight * COUNT * PRIOR_COUNTS // sum(weights) for weight in weights])
    return np.array(table)


def _walk(row_scales: np.ndarray, column_scales: np.ndarray, code: Coder) -> Iterator[np.ndarray]:
    """Yields each column's symbols. `code(rows, column, counts)` writes or reads those of one context."""
    counts = prior_counts().repeat(len(ACTIVITIES) + 1, axis=0)
    activity = np.zeros(len(row_scales), np.int64)
    for column, scale in enumerate(column_scales):
        contexts = scale_rows(scale + row_scales) * (len(ACTIVITIES) + 1) + ACTIVITIES.searchsorted(activity)
        symbols = np.empty(len(contexts), np.int64)
        for context in np.unique(contexts):
            waiting = np.flatnonzero(contexts == context)
            while len(waiting):  # a context that has seen little learns in small pieces
                rows, waiting = np.split(waiting, [counts[context].sum() // COUNT])
                symbols[rows] = code(rows, column, counts[context])
                counts[context] += COUNT * np.bincount(symbols[rows], minlength=SYMBOLS)
        activity += 256 * symbols - (activity + 15) // 16
        yield symbols


def _categorical(counts: np.ndarray) -> object:
    import constriction

    return constriction.stream.model.Categorical(counts.astype(np.float64), lazy=False, perfect=False)


def _raw_widths(symbols: np.ndarray) -> np.ndarray:
    """The bits that follow each symbol: its sign, and the rest of a large magnitude."""
    return np.where(symbols < DIRECT, symbols > 0, symbols - DIRECT + 4)


def encode_table(values: np.ndarray, row_scales: np.ndarray, column_scales: np.ndarray) -> bytes:
    """Values [N, n], where value [i, k] is expected to be of size 2^((row_scales[i] + column_scales[k]) / 2)."""
    import constriction

    encoder = constriction.stream.queue.RangeEncoder()
    used = int(np.flatnonzero(values.any(0)).max(initial=-1)) + 1

    def write(rows: np.ndarray, column: int, counts: np.ndarray) -> np.ndarray:
        symbols = symbols_of(np.abs(values[rows, column]))
        encoder.encode(symbols, _categorical(counts))
        return symbols

    bits = [np.zeros(0, np.uint8)]
    for column, symbols in enumerate(_walk(row_scales, column_scales[:used], write)):
        widths = _raw_widths(symbols)
        raw, places = 2 * np.abs(values[:, column]) + (values[:, column] < 0), np.arange(widths.max())
        bits.append((raw[:, None] >> places & 1)[places < widths[:, None]].astype(np.uint8))
    words = encoder.get_compressed().astype("<u4")
    return _SIZES.pack(used, len(words)) + words.tobytes() + np.packbits(np.concatenate(bits)).tobytes()


def decode_table(data: bytes, row_scales: np.ndarray, column_scales: np.ndarray) -> np.ndarray:
    import constriction

    used, length = _SIZES.unpack_from(data)
    decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(data, "<u4", length, _SIZES.size).astype(np.uint32))
    bits = np.unpackbits(np.frombuffer(data, np.uint8, offset=_SIZES.size + 4 * length))
    values = np.zeros((len(row_scales), len(column_scales)), np.int64)

    def read(rows: np.ndarray, _: int, counts: np.ndarray) -> np.ndarray:
        return decoder.decode(_categorical(counts), len(rows))

    for column, symbols in enumerate(_walk(row_scales, column_scales[:used], read)):
        widths = _raw_widths(symbols)
        places = np.arange(widths.max())
        spread = np.zeros((len(symbols), len(places)), np.int64)
        spread[places < widths[:, None]], bits = np.split(bits, [widths.sum()])
        raw = (spread << places).sum(1)
        magnitudes = np.where(symbols < DIRECT, symbols, (raw + (1 << widths)) >> 1)
        values[:, column] = np.where(raw & 1, -magnitudes, magnitudes)
    return values


def encode_list(values: np.ndarray) -> bytes:
    return encode_table(values.astype(np.int64)[:, None], np.zeros(len(values), np.int64), np.array([4]))


def decode_list(data: bytes, length: int) -> np.ndarray:
    return decode_table(data, np.zeros(length, np.int64), np.array([4]))[:, 0]
