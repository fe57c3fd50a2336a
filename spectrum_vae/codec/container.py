"""The coded file: a header, sections of bytes, and a checksum. docs/formats.md describes it."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mdl_tools.errors import require
from spectrum_core.data.dataset import require_size
from spectrum_vae.box.model import SpectrumVAE

MAGIC, VERSION = b"SMDL", 1
HEADER = struct.Struct("<4sB16sdQ4s??")
LENGTH = struct.Struct("<I")
CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class Header:
    epsilon: float
    samples: int
    layout: str
    fixed_length: bool
    eight_bit: bool  # whether the samples are within ε as 8-bit pixels too


def fingerprint(model: SpectrumVAE) -> bytes:
    digest = hashlib.sha256(struct.pack("<2d", model.threshold, model.bound))
    digest.update(str(model.architecture.lengths).encode())
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.digest()[:16]


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:CHECKSUM_BYTES]


def pack(model: SpectrumVAE, header: Header, sections: Sequence[bytes]) -> bytes:
    fields = header.epsilon, header.samples, header.layout.encode(), header.fixed_length, header.eight_bit
    body = HEADER.pack(MAGIC, VERSION, fingerprint(model), *fields)
    body += b"".join(LENGTH.pack(len(section)) + section for section in sections)
    return body + _checksum(body)


def unpack(model: SpectrumVAE, data: bytes) -> tuple[Header, Iterator[bytes]]:
    require(MAGIC.startswith(data[:4]), "this is not a coded file; `spectrum-mdl compress` makes them")
    damaged = "the coded file is cut short or altered; copy it again"
    require(len(data) >= HEADER.size + CHECKSUM_BYTES, damaged)
    body = data[:-CHECKSUM_BYTES]
    require(_checksum(body) == data[-CHECKSUM_BYTES:], damaged)
    _, version, made_with, epsilon, samples, layout, *flags = HEADER.unpack_from(body)
    require(
        version <= VERSION,
        f"the coded file has format version {version}, newer than {VERSION}; upgrade spectrum-mdl",
    )
    require_size(samples * len(model.decoder.mean), f"the coded file, with {samples:,} samples,")
    require(made_with == fingerprint(model), "the coded file was made with another checkpoint; give that one")

    def sections(position: int) -> Iterator[bytes]:
        while True:
            require(position + LENGTH.size <= len(body), damaged)
            start = position + LENGTH.size
            position = start + LENGTH.unpack_from(body, position)[0]
            yield body[start:position]

    return Header(epsilon, samples, layout.rstrip(b"\0").decode(), *flags), sections(HEADER.size)
