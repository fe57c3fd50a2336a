"""Checks that a recorded program is the decoder: at other points, in other batches, and call after call."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mdl_tools.boxes import Box
from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.program import Program, Step, compute
from mdl_tools.certificates.rules import CURVES, TESTS
from mdl_tools.errors import InputError
from mdl_tools.precision import tensors_in

AGREEMENT = 1e-10  # relative to the largest value in the program: far above float64's rounding
ARITHMETIC = frozenset({"add", "sub", "rsub", "mul", "div"})
STRANGERS = 12  # spectra of other patterns that join one batch


def probe_points(box: Box, low: Tensor) -> Tensor:
    """Six spectra: the centre, three corners with the lowest and the highest, and two seeded points inside."""
    unit = torch.rand(6, len(box.dims), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    unit[0], unit[1], unit[3], unit[4] = 0.5, unit[1].round(), 0, 1
    return box.embed(torch.lerp(low, box.high, unit))


def require_separate_rows(program: Program, spectra: Tensor) -> None:
    """Refuse a program, recorded on this batch, in which one spectrum's output depends on another spectrum.

    NaN in one row marks all that depends on that row, however weakly. No element may be marked by two.
    """
    marks: list[list[Tensor]] = []

    def marking(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        result = compute(step, args, kwargs)
        if step.name in CURVES:  # some kernels turn NaN into a number
            result = result.masked_fill(args[0].isnan(), torch.nan)
        marks[-1].append(result.isnan())
        return result

    marks.append([])
    if program.run(spectra, marking).isnan().any() or any(mark.any() for mark in marks.pop()):
        raise RefusalError("the decoder computes NaN inside the box, so its output is not finite")
    outputs = []
    for row in range(len(spectra)):
        marks.append([])
        poisoned = spectra.index_fill(0, torch.tensor(row), torch.nan)
        outputs.append(program.run(poisoned, marking).isnan().reshape(len(spectra), -1).any(1))
    for step, *by_row in zip(program.steps, *marks, strict=True):
        if (torch.stack(by_row).sum(0) > 1).any():
            raise RefusalError(f"no rule for {step.place}: it mixes the samples of a batch")
    if torch.stack(outputs).fill_diagonal_(False).any():
        raise RefusalError("the decoder mixes the samples of a batch: one's output comes from another's spectrum")


def require_same_constants(first: Program, second: Program) -> None:
    """Refuse a decoder whose constants differ between two recordings, on batches of different sizes.

    Comparing outputs would miss a factor such as `len(z)` on a term that is 0 at all the points compared.
    """
    ours, theirs = _constants(first), _constants(second)
    matches = torch.isclose(ours[:, None], theirs, rtol=AGREEMENT, atol=AGREEMENT / 1000)
    if not (matches.any(0).all() and matches.any(1).all()):
        raise RefusalError("the decoder is random, keeps state or depends on the batch: its constants change")


def _constants(program: Program) -> Tensor:
    """The numbers that a program computes with. A tensor gives its extremes, which no layout or repeat changes."""
    numbers = {0.0, 1.0}
    for step in program.steps:
        arguments = [*step.args, *step.kwargs.values()]
        kinds = int | float if step.name in ARITHMETIC or step.name in CURVES else float  # other integers are sizes
        numbers.update(float(number) for number in arguments if isinstance(number, kinds))
        for tensor in tensors_in(arguments):
            if tensor.numel() and (tensor.is_floating_point() or step.name in ARITHMETIC):
                numbers.update((float(tensor.amin()), float(tensor.amax())))
    return torch.tensor(list(numbers), dtype=torch.float64)


def require_agreement(box: Box, program: Program, points: Tensor, first_output: Tensor) -> None:
    """Refuse unless the module gives the program's outputs at `points`: alone, in batches, and among other patterns.

    `first_output` is what its very first call gave, for the first few points.
    """
    sizes = [float(points.max())]

    def measuring_size(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        result = compute(step, args, kwargs)
        if step.name not in TESTS and result.numel():
            sizes.append(float(result.abs().max()))
        return result

    expected = torch.stack([program.run(point[None], measuring_size).flatten() for point in points]).double()
    if not expected.isfinite().all():
        raise RefusalError("the decoder's output is not finite")

    def compare(outputs: Tensor, rows: slice | Tensor, reason: str) -> None:
        wanted = expected[rows]
        if outputs.shape != wanted.shape or not ((outputs - wanted).abs() <= AGREEMENT * max(sizes)).all():
            raise RefusalError(reason)

    before = _state(box.decoder)
    compare(box.decode(points[:1]), slice(1), "the decoder is random or keeps state: two calls on one spectrum differ")
    changed = [name for name, value in _state(box.decoder).items() if before.get(name) != value]
    if changed:
        raise RefusalError(f"the decoder is random or keeps state: each call changes {changed[0]}")
    for row in (1, len(points) - 1):
        alone = slice(row, row + 1)
        compare(box.decode(points[alone]), alone, "the decoder computes something that its trace does not show")
    in_batch = "a spectrum's output depends on the batch that it is in"
    compare(first_output.flatten(1), slice(len(first_output)), f"{in_batch}, or on earlier calls")
    for size in (2, box.batch_size):
        rows = torch.arange(size) % len(points)
        compare(box.decode(points[rows]), rows, in_batch)
    try:
        mixed = box.decode(torch.cat([_strangers(box), points]))
    except InputError:
        return  # the decoder takes only patterns of its own
    compare(mixed[STRANGERS:], slice(None), f"{in_batch}: on the other spectra's patterns")


def rounding_effect(program: Program, points: Tensor) -> float:
    """The most that the decoder's own casts to float32 move its output at `points`. The rules take them as exact."""
    if not any(step.name == "float32" for step in program.steps):
        return 0.0

    def exactly(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        return tensors_in(args)[0] if step.name == "float32" else compute(step, args, kwargs)

    return max(float((program.run(z[None]) - program.run(z[None], exactly)).norm()) for z in points)


def _strangers(box: Box) -> Tensor:
    """Spectra of other patterns: the dormant one, the full one, and seeded ones between."""
    everything = Box(box.decoder, tuple(range(box.latent_dim)), box.latent_dim, box.threshold, box.bound)
    draws = torch.rand(STRANGERS, box.latent_dim, generator=torch.Generator().manual_seed(0))
    return everything.high * (draws < torch.linspace(0, 1, STRANGERS)[:, None])


def _state(decoder: nn.Module) -> dict[str, object]:
    """What a call could change out of torch's sight: the global generators, and numbers on the modules."""
    state: dict[str, object] = {
        "Python's random generator": random.getstate(),
        "NumPy's random generator": [np.asarray(part).tobytes() for part in np.random.get_state()],
    }
    for prefix, module in decoder.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, int | float):
                state[f"the attribute {prefix}.{name}".replace(" .", " ")] = repr(value)
    return state
