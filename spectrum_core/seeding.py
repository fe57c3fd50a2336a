"""Independent random streams, so that a draw is the same in any process and after any resume."""

import hashlib

import torch


def derived_seed(*key: object) -> int:
    """A seed that depends on the key's text alone. Its 7 bytes fit every generator's signed 64 bits."""
    return int.from_bytes(hashlib.sha256(" ".join(map(str, key)).encode()).digest()[:7])


def stream(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derived_seed(*key))
