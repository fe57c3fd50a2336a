"""Run a decoder once, and write down every operation on the tensors that vary with z.

Two of torch's modes watch the call. The dispatch mode sees each elementary operation, whatever the
gradient mode, and records it. The function mode sees the Python calls above them, and notices values
that leave torch, as through `tolist`. Which tensors are constants is decided in `provenance`.

A refusal is noted and the decoder runs on, so that no `except` in it can swallow one.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mdl_tools.boxes import Box
from mdl_tools.certificates import operations
from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.memory import address
from mdl_tools.certificates.program import Program, Step, Value, substitute, values_in
from mdl_tools.certificates.provenance import UNTRACED, Ledger
from mdl_tools.certificates.registry import LIPSCHITZ
from mdl_tools.certificates.rules import RULES, TESTS
from mdl_tools.precision import Widening, tensors_in

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Recorder:
    """The record of one call. `earlier` is that of the call before, without which no unknown tensor is checked."""

    def __init__(self, earlier: "Recorder | None") -> None:
        self.ledger: Ledger = Ledger(earlier.ledger if earlier else None, self._add_step)
        self.steps: list[Step] = []
        self.refusal: str | None = None
        self.layers: list[str] = []
        self.touched: set[int] = set()  # what the present Python call has passed to elementary operations
        self.in_python_call = False
        self.in_registered_layer = False
        self.written_by_layer: set[int] = set()
        self.paused = False

    def record(self, box: Box, spectra: Tensor) -> tuple[Program, Tensor]:
        """The program of the decoder at these spectra, and its output."""
        spectra = spectra.clone()
        self.ledger.enter(spectra, Value(0))
        self.layers.append(type(box.decoder).__name__)
        with self._watching_layers(box.decoder), _PythonCalls(self), _Operations(self):
            output = box.call(spectra)
        with self._noting("the output"):
            result = self.ledger.read(output)
        if self.refusal is not None:
            raise RefusalError(self.refusal)
        return Program(self.steps, result), output

    @property
    def idle(self) -> bool:
        return self.paused or self.refusal is not None

    def python_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Make the call, and refuse it if varying values can have gone anywhere but into elementary operations."""
        name = operations.call_name(function)
        read = args[1:] if name in ("new", "new_tensor") else args
        varying = self._varying_among((*read, *kwargs.values()))
        is_whole = name in operations.WHOLE and function is getattr(functional, name)
        if varying and is_whole and not self.in_registered_layer:
            return self._whole_call(name, function, args, kwargs)
        self.touched, self.in_python_call = set(), True
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if varying:  # the decoder may catch it, and at another z there may be none to catch
                self._refuse(name, f"it raised {type(error).__name__}")
            raise
        finally:
            self.in_python_call = False
        if varying and name not in operations.METADATA:
            results = result if isinstance(result, list | tuple) else [result]
            only_tensors = all(item is None or isinstance(item, Tensor) for item in results)
            handed_back = self._varying_among(results) if name in operations.MAY_DO_NOTHING else set()
            if not (only_tensors and varying <= self.touched | handed_back):
                self._refuse(name, "it takes values that vary with z out of torch, where they cannot be followed")
        return result

    def operation(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run one elementary operation, and record it if an operand varies."""
        name = operations.operation_name(operator)
        varying = self._varying_among((*args, *kwargs.values()))
        self.touched |= varying
        if operations.draws_random_numbers(operator, args, kwargs):
            self._refuse(name, "the decoder is random")
        if self.in_registered_layer:
            if varying:
                self._refuse(name, "a registered rule covers the layer's argument, and no other varying tensor")
            self.written_by_layer.update(map(address, operations.written(operator, args, kwargs)))
            return operator(*args, **kwargs)
        # `torch.empty` stays unwritten on its way to float64, and "lift_fresh" brings in numbers from Python.
        unwritten = name in operations.UNWRITTEN or (name == "to_copy" and address(args[0]) in self.ledger.unwritten)
        if unwritten or name in operations.LAYOUT_ONLY or name == "lift_fresh":
            result = operator(*args, **kwargs)
            with self._pausing():
                self.ledger.enter(result, None)
                if unwritten:
                    self.ledger.mark_unwritten(result)
            return result
        if operations.is_view(operator):
            return operator(*args, **kwargs)
        return self._compute(name, operator, args, kwargs)

    def _compute(self, name: str, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Read the operands, run the operation, and note what it has left in memory."""
        targets = operations.written(operator, args, kwargs)
        with self._noting(name):
            blind = bool(targets) and name in operations.OVERWRITING
            operands = (torch.zeros_like(args[0]), *self._operands(args[1:])) if blind else self._operands(args)
            options = self._operands(kwargs)
            is_step = bool(values_in((operands, options)))
            copies = [self.ledger.before_write(target, is_step) for target in targets]
        result = operator(*args, **kwargs)
        if self.refusal is None:
            with self._noting(name):
                value = self._result(name, operator, operands, options, result) if is_step else None
                for target, before in zip(targets, copies, strict=True):
                    self.ledger.after_write(target, value, before)
                for tensor in [] if targets else tensors_in([result]):
                    self.ledger.enter(tensor, value)
        return result

    def _result(self, name: str, operator: Any, args: Any, kwargs: Any, result: Any) -> Value | None:
        """Add the step of an operation with a varying operand. A test's answer is a constant, and gives None."""
        if not self.in_python_call:
            raise RefusalError(UNTRACED)
        if name == "local_scalar_dense":
            raise RefusalError("a value that varies with z becomes a Python number, as in `item` or `if`")
        if name == "to_copy" and result.dtype == torch.bool:
            self._add_step("ne", torch.ne, args[0], 0)
            return None
        if name == "to_copy" and result.dtype == torch.float32:
            return self._add_step("float32", lambda x: x.float().double(), args[0])
        if name not in RULES or name in operations.WHOLE or "out" in kwargs or not isinstance(result, Tensor):
            raise RefusalError("it is not among the supported operations")
        if name not in TESTS and (result.dtype != torch.float64 or result.layout != torch.strided):
            raise RefusalError(f"its result is {result.dtype}, and only real numbers in full precision are followed")
        value = self._add_step(name, operations.out_of_place(operator), *args, **kwargs)
        return None if name in TESTS else value

    def _operands(self, arguments: Any) -> Any:
        return substitute(arguments, Tensor, self.ledger.read)

    def _varying_among(self, arguments: Sequence[Any]) -> set[int]:
        with self._pausing():
            return self.ledger.varying_among(arguments)

    def _add_step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Value:
        with torch.inference_mode(False):  # the rules use autograd, which takes no tensor made in inference mode
            args, kwargs = substitute((args, kwargs), Tensor, lambda t: t.clone() if t.is_inference() else t)
        self.steps.append(Step(name, self.layers[-1], function, args, kwargs))
        return Value(len(self.steps))

    def _whole_call(self, name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        with self._noting(name):
            value = self._add_step(name, function, *self._operands(args), **self._operands(kwargs))
            if kwargs.get("training"):
                raise RefusalError("it normalizes by the batch's own statistics")
            if kwargs.get("use_input_stats") and kwargs.get("running_mean") is not None:
                raise RefusalError("the decoder keeps state: it updates its running statistics")
        with self._pausing():
            result = function(*args, **kwargs).clone()
            if self.refusal is None:
                self.ledger.enter(result, value)
        return result

    def _layer(self, module: nn.Module, label: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for a module's forward: notes its name, and makes one step of a registered layer."""
        self.layers.append(label)
        try:
            registered = type(module) in LIPSCHITZ and not self.idle and not self.in_registered_layer
            if registered and self._varying_among((*args, *kwargs.values())):
                if len(args) == 1 and isinstance(args[0], Tensor) and not kwargs:
                    return self._registered_layer(module, forward, args[0])
                self._refuse("the call", "a registered rule covers one positional tensor only")
            return forward(*args, **kwargs)
        finally:
            self.layers.pop()

    def _registered_layer(self, module: nn.Module, forward: Any, x: Tensor) -> Any:
        def function(x: Tensor, _: nn.Module) -> Tensor:
            with Widening():
                return forward(x.clone())

        with self._noting("the call"):
            operand, argument = self.ledger.read(x), x.clone()
        if self.refusal is not None or not isinstance(operand, Value):
            return forward(x)
        self.in_registered_layer, self.written_by_layer = True, set()
        try:
            result = forward(argument)
        finally:
            self.in_registered_layer = False
        with self._noting("the call"):
            if not isinstance(result, Tensor) or result.dtype != torch.float64:
                raise RefusalError("a registered rule covers a layer that returns one real tensor")
            value = self._add_step("registered", function, operand, module)
            if address(argument) in self.written_by_layer:
                if result is not argument or result.shape != x.shape:
                    raise RefusalError("it overwrites its argument, and returns something else")
                self.ledger.after_write(x.copy_(result), value)
                return x
            result = result.clone()
            self.ledger.enter(result, value)
        return result

    @contextlib.contextmanager
    def _watching_layers(self, decoder: nn.Module) -> Iterator[None]:
        modules = dict(decoder.named_modules())
        if any(isinstance(module, torch.jit.ScriptModule) for module in modules.values()):
            raise RefusalError("no rule for TorchScript: pass the module as it was before scripting")
        originals = {name: module.forward for name, module in modules.items()}
        try:
            for name, module in modules.items():
                label = type(module).__name__ + (f" (layer {name!r})" if name else "")
                module.forward = functools.partial(self._layer, module, label, originals[name])
            yield
        finally:
            for name, module in modules.items():
                module.forward = originals[name]

    @contextlib.contextmanager
    def _pausing(self) -> Iterator[None]:
        """Our own use of torch, which is not recorded."""
        was_paused, self.paused = self.paused, True
        try:
            yield
        finally:
            self.paused = was_paused

    @contextlib.contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        """Our own bookkeeping. What stops it is noted as the refusal, and never reaches the decoder's code."""
        try:
            with self._pausing():
                yield
        except (RefusalError, RuntimeError) as error:
            self._refuse(name, str(error))

    def _refuse(self, name: str, reason: str) -> None:
        self.refusal = self.refusal or f"no rule for {name} in {self.layers[-1]}: {reason}"


class _PythonCalls(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self.recorder.idle or self.recorder.in_python_call:
            return function(*args, **(kwargs or {}))
        return self.recorder.python_call(function, args, kwargs or {})


class _Operations(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled while we measure, and True would import the compiler

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if self.recorder.idle:
                return operator(*args, **kwargs)
            if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE):
                with self:  # under inference mode, composite operations arrive whole
                    return operator._op_dk(COMPOSITE, *args, **kwargs)
            return self.recorder.operation(operator, args, kwargs)
