"""What a decoder computes on a box, as a list of operations. A certificate is a proof about this list."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Value:
    """Stands for a tensor that varies with z. Value 0 is z, and value i is the result of the i-th step."""

    number: int


@dataclass(frozen=True)
class Step:
    """One operation. Among its arguments, each real tensor is a constant."""

    name: str  # the key of its rule
    layer: str  # where in the decoder it ran
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def place(self) -> str:
        return f"{self.name} in {self.layer}"


Evaluate = Callable[[Step, Sequence[Any], dict[str, Any]], Any]


def substitute(arguments: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A call's arguments, with each of that kind replaced, inside lists and dicts too."""
    if isinstance(arguments, kind):
        return replace(arguments)
    if isinstance(arguments, dict):
        return {name: substitute(value, kind, replace) for name, value in arguments.items()}
    if isinstance(arguments, list | tuple):
        return type(arguments)(substitute(value, kind, replace) for value in arguments)
    return arguments


def values_in(arguments: Any) -> list[Value]:
    found: list[Value] = []
    substitute(arguments, Value, found.append)
    return found


def compute(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    return step.function(*args, **kwargs)


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    output: Value | Tensor  # a tensor where the output does not vary

    def run(self, spectra: Any, evaluate: Evaluate = compute) -> Any:
        """The output for `spectra`. With another `evaluate`, the values may be enclosures in place of tensors."""
        values = {0: spectra}
        for number, (step, spent) in enumerate(zip(self.steps, self._last_uses(), strict=True), start=1):
            args, kwargs = substitute((step.args, step.kwargs), Value, lambda value: values[value.number])
            values[number] = evaluate(step, args, kwargs)
            for old in spent:
                del values[old]
        return values[self.output.number] if isinstance(self.output, Value) else self.output

    def _last_uses(self) -> Iterator[list[int]]:
        """For each step, the values that nothing needs after it. Enclosures are large."""
        last = {value.number: at for at, step in enumerate(self.steps) for value in values_in((step.args, step.kwargs))}
        if isinstance(self.output, Value):
            last.pop(self.output.number, None)
        spent: list[list[int]] = [[] for _ in self.steps]
        for number, at in last.items():
            spent[at].append(number)
        return iter(spent)
