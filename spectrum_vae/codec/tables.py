"""A codec's tables, as they are stored: tensors by name. docs/formats.md lists them."""

import hashlib
from typing import Any

from torch import Tensor

from mdl_tools.errors import require

VERSION = 1

Tables = dict[str, Tensor]


def named(prefix: str, fields: Any) -> Tables:
    """The tensors of a dataclass."""
    return {f"{prefix}.{name}": tensor.contiguous() for name, tensor in vars(fields).items() if tensor is not None}


def part(prefix: str, tables: Tables) -> Tables:
    """The inverse of `named`."""
    return {name.partition(".")[2]: tensor for name, tensor in tables.items() if name.startswith(f"{prefix}.")}


def only(tables: Tables, *prefixes: str) -> Tables:
    return {name: tensor for name, tensor in tables.items() if name.partition(".")[0] in prefixes}


def digest_of(tables: Tables, start: bytes = b"") -> bytes:
    digest = hashlib.sha256(start)
    for name, tensor in sorted(tables.items()):
        digest.update(f"{name} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.digest()


def stored(tables: Tables, decoder: bytes) -> dict[str, Any]:
    """For a checkpoint or a codec's own file. `decoder` is the fingerprint of the one that they were fitted to."""
    return {"version": VERSION, "decoder": decoder.hex(), "tables": tables}


def restored(record: dict[str, Any], decoder: bytes) -> Tables | None:
    """None if they were fitted to another decoder."""
    version = record["version"]
    require(
        version <= VERSION, f"the codec's tables have version {version}, newer than {VERSION}; upgrade spectrum-mdl"
    )
    return record["tables"] if record["decoder"] == decoder.hex() else None
