"""The coded file: a header, sections of bytes, and a checksum. docs/formats.md describes it."""

import hashlib
import json
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from mdl_tools.errors import require
from spectrum_core.data.lazy import require_size
from spectrum_vae.autoencoder import Autoencoder, shape_of
from spectrum_vae.base import FINGERPRINT_BYTES

MAGIC, VERSION = b"SMDL", 3
HEADER = struct.Struct("<4sB16sdQ4s??")
LENGTH = struct.Struct("<I")
CHECKSUM_BYTES = 8
DAMAGED = "the coded file is cut short or altered; copy it again"


@dataclass(frozen=True)
class Supplement:
    """The things that the model cannot tell. A file that needs none of them is of version 1."""

    shape: tuple[int, ...]  # of one sample
    latent_dim: int | None  # where the file holds the masks of the fixed-length code's patterns
    transform: bool  # whether it holds a plain transform for the entropy code
    order: list[int] | None = None  # the user's column j is the model's column order[j]; it needs version 3


@dataclass(frozen=True)
class Header:
    epsilon: float
    samples: int
    layout: str
    fixed_length: bool
    eight_bit: bool  # whether the samples are within ε as 8-bit pixels too
    supplement: Supplement | None = None


def fingerprint(model: Autoencoder) -> bytes:
    """The model's fingerprint, hashed to the header's size unless it has that size."""
    own = model.fingerprint()
    require(isinstance(own, bytes), f"a model's fingerprint() must return bytes, got a {type(own).__name__}")
    return own if len(own) == FINGERPRINT_BYTES else hashlib.sha256(own).digest()[:FINGERPRINT_BYTES]


def sample_shape(model: Autoencoder, header: Header) -> tuple[int, ...]:
    shape = shape_of(model) if header.supplement is None else tuple(header.supplement.shape)
    require(shape is not None, "the coded file was made with a model that has a `shape`, and this one has none")
    assert shape is not None
    return shape


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:CHECKSUM_BYTES]


def pack(model: Autoencoder, header: Header, sections: Sequence[bytes]) -> bytes:
    version = 1
    if header.supplement is not None:
        version, told = 3, asdict(header.supplement)
        if header.supplement.order is None:
            version = 2
            del told["order"]
        sections = [json.dumps(told).encode(), *sections]
    fields = header.epsilon, header.samples, header.layout.encode(), header.fixed_length, header.eight_bit
    body = HEADER.pack(MAGIC, version, fingerprint(model), *fields)
    body += b"".join(LENGTH.pack(len(section)) + section for section in sections)
    return body + _checksum(body)


def unpack(model: Autoencoder, data: bytes) -> tuple[Header, Iterator[bytes]]:
    require(MAGIC.startswith(data[: len(MAGIC)]), "this is not a coded file; `spectrum-mdl compress` makes them")
    require(len(data) >= HEADER.size + CHECKSUM_BYTES, DAMAGED)
    body = data[:-CHECKSUM_BYTES]
    require(_checksum(body) == data[-CHECKSUM_BYTES:], DAMAGED)
    _, version, made_with, epsilon, samples, layout, fixed_length, eight_bit = HEADER.unpack_from(body)
    require(
        version <= VERSION,
        f"the coded file has format version {version}, newer than {VERSION}; upgrade spectrum-mdl",
    )
    require(made_with == fingerprint(model), "the coded file was made with another checkpoint; give that one")
    sections = _sections(body)
    supplement = Supplement(**json.loads(next(sections))) if version >= 2 else None
    header = Header(epsilon, samples, layout.rstrip(b"\0").decode(), fixed_length, eight_bit, supplement)
    require_size(samples * math.prod(sample_shape(model, header)), f"the coded file, with {samples:,} samples,")
    return header, sections


def _sections(body: bytes) -> Iterator[bytes]:
    position = HEADER.size
    while True:
        require(position + LENGTH.size <= len(body), DAMAGED)
        start = position + LENGTH.size
        position = start + LENGTH.unpack_from(body, position)[0]
        yield body[start:position]
