"""From a module to an enclosure of its output: record it, check the record, and apply a rule to each step."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mdl_tools.boxes import Box
from mdl_tools.certificates import checks
from mdl_tools.certificates.enclosure import Enclosure, RefusalError
from mdl_tools.certificates.program import Program, Step
from mdl_tools.certificates.recording import Recorder
from mdl_tools.certificates.rules import RULES
from mdl_tools.observer import SILENT, Observer
from mdl_tools.precision import measuring

FIRST_BATCH = 3  # enough rows for the first, the last and another to differ


@dataclass(frozen=True)
class Trace:
    """A decoder on one box, as a checked program of a single spectrum."""

    program: Program
    spectrum: Enclosure  # of z itself
    output: Enclosure
    rounding: float  # how far casts to float32 were seen to move the output


def trace(box: Box, low: Tensor | None = None, observer: Observer = SILENT) -> Trace:
    """Record the decoder on a batch, and then on one spectrum. `low` [|P|] lowers the box's floor from a."""
    floor = box.low if low is None else low.double()
    points, spectrum = checks.probe_points(box, floor), _spectrum(box, floor)
    batch, first = points[:FIRST_BATCH], Recorder(earlier=None)
    with _refusing_failures(box, batch):
        batch_program, batch_output = first.record(box, batch)
        checks.require_separate_rows(batch_program, batch)
        program, _ = Recorder(earlier=first).record(box, points[:1])
    output = _carry(spectrum, program, observer)
    with _refusing_failures(box, batch):
        checks.require_same_constants(batch_program, program)
        checks.require_agreement(box, program, points, batch_output.reshape(FIRST_BATCH, -1))
    return Trace(program, spectrum, output, checks.rounding_effect(program, points))


@contextlib.contextmanager
def _refusing_failures(box: Box, batch: Tensor) -> Iterator[None]:
    """A decoder that fails only while it is traced or checked is refused. One that fails by itself is a wrong input."""
    try:
        yield
    except RefusalError:
        raise
    except Exception as error:
        box.decode(batch)
        raise RefusalError(f"the decoder cannot be traced: {error}") from None


def _spectrum(box: Box, floor: Tensor) -> Enclosure:
    """The enclosure of z, as a batch of one."""
    axes = box.embed(torch.eye(len(box.dims), dtype=torch.float64))[:, None]
    lowest, highest = box.embed(floor[None]), box.embed(box.high[None])
    return Enclosure((lowest + highest) / 2, lowest, highest, axes, (box.high - floor) / 2)


def _carry(spectrum: Enclosure, program: Program, observer: Observer) -> Enclosure:
    """The enclosure of the output. It also proves that each test, such as z > 0, has one answer on the box."""
    done = itertools.count()

    def evaluate(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Enclosure | None:
        observer.advance(next(done), len(program.steps), {})
        return apply_rule(step, args, kwargs)

    output = program.run(spectrum, evaluate)
    return output if isinstance(output, Enclosure) else spectrum.constant(output)


def apply_rule(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Enclosure | None:
    """The enclosure of a step's result, or None for a test."""
    try:
        result = RULES[step.name](step.function, *args, **kwargs)
    except RefusalError as error:
        raise RefusalError(f"no rule for {step.place}: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise RefusalError(f"no rule for {step.place} with these arguments: {error}") from None
    # Past an infinite interval, NaN could make a later activation look linear.
    if result is not None and not (result.high - result.low).isfinite().all():
        raise RefusalError(f"the bound on {step.place} is not finite")
    return result


@measuring()
def enclose(box: Box, low: Tensor | None = None) -> Enclosure:
    """The enclosure of the decoder's output. `low` [|P|] lowers the box's floor from a."""
    return trace(box, low).output
