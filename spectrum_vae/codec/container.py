"""The coded file: a header, sections of bytes, and a checksum. docs/formats.md describes it."""

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from mdl_tools.errors import require
from spectrum_vae.base import FINGERPRINT_BYTES

MAGIC, VERSION = b"SMDL", 3
HEADER = struct.Struct("<4sB16sdQ4sB?")
CODES = "linear", "fixed", "entropy"  # by their numbers in the header. The last needs version 3
LENGTH = struct.Struct("<I")
CHECKSUM_BYTES = 8
DAMAGED = "the coded file is cut short or altered; copy it again"


@dataclass(frozen=True)
class Supplement:
    """The things that the model cannot tell. A file of version 1 has none of them."""

    shape: tuple[int, ...]  # of one sample
    latent_dim: int | None  # where the file holds the masks of the fixed-length code's patterns
    transform: bool  # whether it holds a plain transform for the linear code
    order: list[int] | None = None  # the user's column j is the model's column order[j]; it needs version 3


@dataclass(frozen=True)
class Header:
    made_with: bytes  # the `fingerprint` of the model or the codec
    epsilon: float
    samples: int
    layout: str
    code: str
    eight_bit: bool  # whether the samples are within ε as 8-bit pixels too
    supplement: Supplement | None = None


def fingerprint(own: bytes) -> bytes:
    """A model's own fingerprint, hashed to the header's size unless it has that size."""
    require(isinstance(own, bytes), f"a model's fingerprint() must return bytes, got a {type(own).__name__}")
    return own if len(own) == FINGERPRINT_BYTES else hashlib.sha256(own).digest()[:FINGERPRINT_BYTES]


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:CHECKSUM_BYTES]


def pack(header: Header, sections: Sequence[bytes]) -> bytes:
    """A file takes the lowest version that can hold it, so that earlier releases read what they can."""
    told = asdict(header.supplement) if header.supplement else {}
    version = 3 if header.code == "entropy" or told.get("order") else 2 if told else 1
    if version == 2:
        del told["order"]
    if version > 1:
        sections = [json.dumps(told).encode() if told else b"", *sections]
    fields = header.epsilon, header.samples, header.layout.encode(), CODES.index(header.code), header.eight_bit
    body = HEADER.pack(MAGIC, version, header.made_with, *fields)
    body += b"".join(LENGTH.pack(len(section)) + section for section in sections)
    return body + _checksum(body)


def unpack(data: bytes) -> tuple[Header, Iterator[bytes]]:
    require(MAGIC.startswith(data[: len(MAGIC)]), "this is not a coded file; `spectrum-mdl compress` makes them")
    require(len(data) >= HEADER.size + CHECKSUM_BYTES, DAMAGED)
    body = data[:-CHECKSUM_BYTES]
    require(_checksum(body) == data[-CHECKSUM_BYTES:], DAMAGED)
    _, version, made_with, epsilon, samples, layout, code, eight_bit = HEADER.unpack_from(body)
    require(
        version <= VERSION,
        f"the coded file has format version {version}, newer than {VERSION}; upgrade spectrum-mdl",
    )
    require(code < len(CODES), DAMAGED)
    sections = _sections(body)
    told = next(sections) if version > 1 else b""
    supplement = Supplement(**json.loads(told)) if told else None
    return Header(
        made_with, epsilon, samples, layout.rstrip(b"\0").decode(), CODES[code], eight_bit, supplement
    ), sections


def _sections(body: bytes) -> Iterator[bytes]:
    position = HEADER.size
    while True:
        require(position + LENGTH.size <= len(body), DAMAGED)
        start = position + LENGTH.size
        position = start + LENGTH.unpack_from(body, position)[0]
        yield body[start:position]
