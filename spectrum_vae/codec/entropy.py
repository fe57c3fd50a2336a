"""Adaptive entropy codes: for tables of signed integers, taken column by column, and for lists of choices.

A value is split into a symbol, which a range coder takes, and raw bits, which are stored as they are:

    magnitude m    symbol                     raw bits, lowest first
    0              0                          none
    1 to 7         m                          the sign
    8 and up       4 + the bit length of m    the sign, then m without its leading 1

A symbol's context is the size expected of it, and the sizes of the values before it in its row.
The probabilities are integer counts, so every machine decodes the same symbols.
"""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from mdl_tools.errors import InputError

DIRECT = 8  # smaller magnitudes are their own symbols
LENGTH_OFFSET = DIRECT - DIRECT.bit_length()  # a larger one's symbol is its bit length plus this
SYMBOLS = DIRECT + 48
MAX_MAGNITUDE = 2**50
SCALES = range(-16, 24)  # the expected size, in half octaves
LIST_SCALE = 4  # a list holds grid numbers and flags, of about 2^(4/2)

# A row's activity is a running sum of its symbols, in whole numbers: each adds 256, and a sixteenth fades at each step.
ACTIVITY_UNIT, ACTIVITY_MEMORY = 256, 16
ACTIVITIES = 2 ** np.arange(2, 20)  # the edges between its classes, an octave apart
COUNT, PRIOR_COUNTS = 4096, 12  # what one observation adds, and how many the prior is worth
PRECISION = 200  # bits: with these, the prior's smallest weight is still a large whole number
_SIZES = struct.Struct("<II")  # the columns used, and the range coder's words

CHOICE_COUNT = 16  # what one observation adds to a choice's count, which starts at 1

Coder = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


class Scales(NamedTuple):
    """Value [i, k] of a table is expected to be of size 2^((rows[i] + columns[groups[i], k]) / 2)."""

    rows: np.ndarray  # [N]
    columns: np.ndarray  # [G, n]
    groups: np.ndarray  # [N]

    @classmethod
    def even(cls, rows: int, columns: int, scale: int = 0) -> "Scales":
        return cls(np.zeros(rows, np.int64), np.full((1, columns), scale), np.zeros(rows, np.int64))


class Section(NamedTuple):
    data: bytes
    bits: np.ndarray  # [N]: what each row takes of the data


def symbols_of(magnitudes: np.ndarray) -> np.ndarray:
    bit_lengths = np.frexp(magnitudes)[1]
    return np.where(magnitudes < DIRECT, magnitudes, bit_lengths + LENGTH_OFFSET).astype(np.int32)


def scale_rows(scales: np.ndarray) -> np.ndarray:
    """The row of `prior_counts` for each scale."""
    return scales.clip(SCALES[0], SCALES[-1]) - SCALES[0]


@functools.cache
def prior_counts() -> np.ndarray:
    """[scales, symbols]: a Student-t with 3 degrees of freedom, p(m) ∝ 1 / (2σ² + m²)², in exact integer arithmetic.

    σ² = 2^scale. Both terms are multiplied by 2^16, which makes the smallest σ² a whole number.
    """
    # Each symbol's typical magnitude, and how many signed values it stands for.
    small = [(magnitude, 2) for magnitude in range(1, DIRECT)]
    large = [(3 * DIRECT // 2 << octave, 2 * DIRECT << octave) for octave in range(SYMBOLS - DIRECT)]
    symbols = [(0, 1), *small, *large]
    unit = 2 ** -SCALES[0]
    table = []
    for scale in SCALES:
        variance = 2 ** (scale - SCALES[0])
        weights = [(values << PRECISION) // (2 * variance + unit * magnitude**2) ** 2 for magnitude, values in symbols]
        total = sum(weights)
        table.append([1 + weight * COUNT * PRIOR_COUNTS // total for weight in weights])
    return np.array(table)


def _walk(scales: Scales, columns: int, code: Coder) -> Iterator[np.ndarray]:
    """Yields each column's symbols. `code(rows, column, counts)` writes or reads those of one context.

    The writer and the reader both take this walk, so they learn the same counts.
    """
    classes = len(ACTIVITIES) + 1
    counts = prior_counts().repeat(classes, axis=0)
    activity = np.zeros(len(scales.rows), np.int64)
    for column in range(columns):
        expected = scales.rows + scales.columns[scales.groups, column]
        contexts = scale_rows(expected) * classes + ACTIVITIES.searchsorted(activity)
        symbols = np.empty(len(contexts), np.int64)
        for context in np.unique(contexts):
            waiting = np.flatnonzero(contexts == context)
            while len(waiting):
                # A context codes as many symbols at once as it has seen, so one that has seen little learns soon.
                seen = counts[context].sum() // COUNT
                rows, waiting = waiting[:seen], waiting[seen:]
                symbols[rows] = code(rows, column, counts[context])
                counts[context] += COUNT * np.bincount(symbols[rows], minlength=SYMBOLS)
        faded = (activity + ACTIVITY_MEMORY - 1) // ACTIVITY_MEMORY  # rounded up, so that it can reach 0
        activity += ACTIVITY_UNIT * symbols - faded
        yield symbols


def range_coder() -> ModuleType:
    try:
        import constriction
    except ImportError:
        raise InputError(
            "coded files need the range coder of the package constriction, which is not installed. It has no build "
            "for Linux or Windows on ARM; there, build it from its source, or write and read files on another machine"
        ) from None
    return constriction.stream


def _categorical(counts: np.ndarray) -> object:
    return range_coder().model.Categorical(counts.astype(np.float64), lazy=False, perfect=False)


def _raw_widths(symbols: np.ndarray) -> np.ndarray:
    """How many raw bits follow each symbol."""
    return np.where(symbols < DIRECT, symbols > 0, symbols - LENGTH_OFFSET)


def _raw_bits(values: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """The raw bits of a column, one value's after another's."""
    widths = _raw_widths(symbols)
    places = np.arange(widths.max())
    signed = 2 * np.abs(values) + (values < 0)
    bits = (signed[:, None] >> places) & 1
    return bits[places < widths[:, None]].astype(np.uint8)


def _values(symbols: np.ndarray, raw_bits: np.ndarray) -> np.ndarray:
    """The inverse of `_raw_bits`."""
    widths = _raw_widths(symbols)
    places = np.arange(widths.max())
    bits = np.zeros((len(symbols), len(places)), np.int64)
    bits[places < widths[:, None]] = raw_bits
    signed = (bits << places).sum(1)
    leading_one = 1 << widths
    magnitudes = np.where(symbols < DIRECT, symbols, (leading_one + signed) >> 1)
    return np.where(signed & 1, -magnitudes, magnitudes)


def compact(values: np.ndarray) -> np.ndarray:
    """Values [N, n] in the narrowest type that holds them, and without the last columns that hold only 0."""
    used = int(np.flatnonzero(values.any(0)).max(initial=-1)) + 1
    return values[:, :used].astype(np.min_scalar_type(-int(np.abs(values).max(initial=0)) - 1), order="F")


def encode_table(blocks: Sequence[np.ndarray], scales: Scales) -> Section:
    """A table that is held as `compact` blocks of its rows. Only one column is ever whole."""
    encoder = range_coder().queue.RangeEncoder()
    used, lengths = max(block.shape[1] for block in blocks), np.zeros(len(scales.rows))

    @functools.lru_cache(1)
    def values_of(column: int) -> np.ndarray:
        parts = [block[:, column] if column < block.shape[1] else np.zeros(len(block), np.int8) for block in blocks]
        return np.concatenate(parts, dtype=np.int64)

    def write(rows: np.ndarray, column: int, counts: np.ndarray) -> np.ndarray:
        symbols = symbols_of(np.abs(values_of(column)[rows]))
        encoder.encode(symbols, _categorical(counts))
        lengths[rows] += np.log2(counts.sum() / counts[symbols])
        return symbols

    bits = [np.zeros(0, np.uint8)]
    for column, symbols in enumerate(_walk(scales, used, write)):
        bits.append(_raw_bits(values_of(column), symbols))
        lengths += _raw_widths(symbols)
    words = encoder.get_compressed().astype("<u4")
    data = _SIZES.pack(used, len(words)) + words.tobytes() + np.packbits(np.concatenate(bits)).tobytes()
    return Section(data, lengths)


def decode_table(data: bytes, scales: Scales) -> np.ndarray:
    """Without the last columns that hold only 0."""
    used, length = _SIZES.unpack_from(data)
    words = np.frombuffer(data, "<u4", length, offset=_SIZES.size)
    decoder = range_coder().queue.RangeDecoder(words.astype(np.uint32))
    bits = np.unpackbits(np.frombuffer(data, np.uint8, offset=_SIZES.size + words.nbytes))
    values = np.zeros((len(scales.rows), used), np.int64)

    def read(rows: np.ndarray, _: int, counts: np.ndarray) -> np.ndarray:
        return decoder.decode(_categorical(counts), len(rows))

    for column, symbols in enumerate(_walk(scales, used, read)):
        own_bits, bits = np.split(bits, [_raw_widths(symbols).sum()])
        values[:, column] = _values(symbols, own_bits)
    return values


def encode_list(values: np.ndarray) -> Section:
    """A table of one column. The linear and the fixed-length code keep their lists so."""
    return encode_table([compact(values.astype(np.int64)[:, None])], Scales.even(len(values), 1, LIST_SCALE))


def decode_list(data: bytes, length: int) -> np.ndarray:
    return decode_table(data, Scales.even(length, 1, LIST_SCALE)).sum(1)


def _runs(length: int) -> Iterator[slice]:
    """The choices that are coded with the same counts: one at first, and then a quarter as many as came before."""
    start = 0
    while start < length:
        run = slice(start, min(length, start + 1 + start // 4))
        start = run.stop
        yield run


def encode_choices(choices: np.ndarray, options: int) -> Section:
    """Whole numbers [N] from 0 to `options` - 1, whose sizes mean nothing. A common one takes few bits."""
    encoder, lengths = range_coder().queue.RangeEncoder(), np.zeros(len(choices))
    counts = np.ones(max(options, 2), np.int64)  # the range coder takes no certain symbol
    for run in _runs(len(choices)):
        encoder.encode(choices[run].astype(np.int32), _categorical(counts))
        lengths[run] = np.log2(counts.sum() / counts[choices[run]])
        counts += CHOICE_COUNT * np.bincount(choices[run], minlength=len(counts))
    return Section(encoder.get_compressed().astype("<u4").tobytes(), lengths)


def decode_choices(data: bytes, length: int, options: int) -> np.ndarray:
    decoder = range_coder().queue.RangeDecoder(np.frombuffer(data, "<u4").astype(np.uint32))
    counts, choices = np.ones(max(options, 2), np.int64), np.zeros(length, np.int64)
    for run in _runs(length):
        choices[run] = decoder.decode(_categorical(counts), run.stop - run.start)
        counts += CHOICE_COUNT * np.bincount(choices[run], minlength=len(counts))
    return choices
