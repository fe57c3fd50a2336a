"""Run a decoder once, and write down every operation on the tensors that vary with z.

Two of torch's modes watch the call. The dispatch mode sees each elementary operation, whatever the
gradient mode, and records it. The function mode sees the Python calls above them, and notices values
that leave torch, as through `tolist`. A tensor counts as a constant only if

- operations that we saw made it from constants, or
- it is older than the call: the same memory that an earlier call read, or made from constants.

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
from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.memory import Memory, address
from mdl_tools.certificates.program import Program, Step, Value, substitute, values_in
from mdl_tools.certificates.registry import LIPSCHITZ
from mdl_tools.certificates.rules import RULES, TESTS
from mdl_tools.precision import Widening, tensors_in


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Python calls that use a tensor's layout, and its values at most through operations that we see.
METADATA = _names(
    "shape size dim ndim ndimension len numel nelement stride storage_offset element_size dtype device layout type "
    "get_device hash requires_grad grad_fn is_leaf is_contiguous is_floating_point is_complex is_cpu is_cuda is_mps "
    "is_meta is_nested is_sparse is_quantized result_type to type_as view_as reshape_as expand_as"
)
CALLBACKS = _names("apply map map2")  # these hand each element to Python, and return the tensor
# Python calls that are one step each: their elementary operations would give a looser bound.
WHOLE = _names("pad batch_norm layer_norm group_norm instance_norm rms_norm")

# Elementary operations that take only a layout from their tensor, and that leave memory unwritten.
UNWRITTEN = _names("empty empty_like empty_strided new_empty new_empty_strided")
LAYOUT_ONLY = UNWRITTEN | _names("zeros_like ones_like full_like new_zeros new_ones new_full")
UNMARKED_VIEWS = _names("unsafe_view unsafe_split unsafe_split_with_sizes")
OVERWRITING = _names("copy fill zero")  # in place, without reading what was there

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
UNTRACED = "a tensor was computed by code that cannot be traced, such as TorchScript or an extension"


class Recorder:
    """The record of one call. `earlier` is that of the call before, without which no unknown tensor is checked."""

    def __init__(self, earlier: "Recorder | None") -> None:
        self.earlier = earlier
        self.steps: list[Step] = []
        self.refusal: str | None = None
        self.layers: list[str] = []
        # Each by its address. Holding the tensors keeps the addresses from being used again.
        self.varying: dict[int, Memory] = {}
        self.made: dict[int, Tensor] = {}  # constants that this call made
        self.older: dict[int, Tensor] = {}  # constants that it found
        self.unwritten: set[int] = set()
        self.touched: set[int] = set()  # what the present Python call has passed to elementary operations
        self.in_python_call = False
        self.in_registered_layer = False
        self.paused = False

    def record(self, box: Box, spectra: Tensor) -> tuple[Program, Tensor]:
        """The program of the decoder at these spectra, and its output."""
        spectra = spectra.clone()
        self._store(spectra, Value(0))
        self.layers.append(type(box.decoder).__name__)
        with self._watching_layers(box.decoder), _PythonCalls(self), _Operations(self):
            output = box.call(spectra)
        with self._noting("the output"):
            result = self._operand(output)
        if self.refusal is not None:
            raise RefusalError(self.refusal)
        return Program(self.steps, result), output

    @property
    def idle(self) -> bool:
        return self.paused or self.refusal is not None

    def python_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Make the call, and refuse it if varying values can have gone anywhere but into elementary operations."""
        name = (function.__self__ if function.__name__ in ("__get__", "__set__") else function).__name__.strip("_")
        read = args[1:] if name in ("new", "new_tensor") else args
        varying = self._varying_among((*read, *kwargs.values()))
        if varying and name in WHOLE and function is getattr(functional, name) and not self.in_registered_layer:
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
        if varying and name not in METADATA:
            results = result if isinstance(result, list | tuple) else [result]
            only_tensors = all(item is None or isinstance(item, Tensor) for item in results)
            accounted_for = varying <= self.touched | self._varying_among(results)
            if not only_tensors or not accounted_for or name in CALLBACKS:
                self._refuse(name, "it takes values that vary with z out of torch, where they cannot be followed")
        return result

    def operation(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run one elementary operation, and record it if an operand varies."""
        name = operator.overloadpacket.__name__.strip("_")
        varying = self._varying_among((*args, *kwargs.values()))
        self.touched |= varying
        if _draws_random_numbers(operator, args, kwargs):
            self._refuse(name, "the decoder is random")
        if self.in_registered_layer:
            if varying:
                self._refuse(name, "a registered rule covers the layer's argument, and no other varying tensor")
            return operator(*args, **kwargs)
        if name in LAYOUT_ONLY or name == "lift_fresh":  # the latter brings in numbers from Python or NumPy
            return self._new_constant(operator(*args, **kwargs), unwritten=name in UNWRITTEN)
        if name == "to_copy" and address(args[0]) in self.unwritten:  # `torch.empty`, on its way to float64
            return self._new_constant(operator(*args, **kwargs), unwritten=True)
        if operator.is_view or name in UNMARKED_VIEWS or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)  # the same memory in another layout

        targets = _written(operator, args, kwargs)
        with self._noting(name):
            blind = bool(targets) and name in OVERWRITING
            read = (torch.zeros_like(args[0]), *self._operands(args[1:])) if blind else self._operands(args)
            options = self._operands(kwargs)
            is_step = bool(values_in((read, options)))
            before = [self._prepare_write(target, is_step) for target in targets]
        result = operator(*args, **kwargs)
        with self._noting(name):
            if self.refusal is None:
                value = self._result(name, operator, read, options, result) if is_step else None
                self._finish(result, value, targets, before)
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
        if name not in RULES or name in WHOLE or "out" in kwargs or not isinstance(result, Tensor):
            raise RefusalError("it is not among the supported operations")
        if name not in TESTS and (result.dtype != torch.float64 or result.layout != torch.strided):
            raise RefusalError(f"its result is {result.dtype}, and only real numbers in full precision are followed")
        function = getattr(torch.ops.aten, name) if operator._schema.is_mutable else operator
        value = self._add_step(name, function, *args, **kwargs)
        return None if name in TESTS else value

    def _prepare_write(self, target: Tensor, varies: bool) -> Tensor | None:
        """Get ready for an in-place write. Memory that is older than the call gives a copy, to compare afterwards."""
        key = address(target)
        if key in self.varying or not target.numel():
            return None
        if key not in self.made:
            if varies:
                raise RefusalError("the decoder keeps state: it writes what it computes from z into a lasting tensor")
            return target.clone()
        if varies:
            self.varying[key] = Memory(target)
            if key not in self.unwritten:
                self.varying[key].keep_constants(target)
        self.unwritten.discard(key)
        return None

    def _finish(self, result: Any, value: Value | None, targets: list[Tensor], before: list[Tensor | None]) -> None:
        """Note what the operation has left in memory."""
        for target, old in zip(targets, before, strict=True):
            if address(target) in self.varying:
                self.varying[address(target)].write(target, target.clone() if value is None else value)
            elif old is not None and self.earlier is not None and not old.equal(target):
                raise RefusalError("the decoder keeps state: each call changes one of its tensors")
        for tensor in [] if targets else tensors_in([result]):
            if value is not None:
                self._store(tensor, value)
            elif address(tensor) not in self.older:
                self.made[address(tensor)] = tensor

    def _new_constant(self, tensor: Tensor, unwritten: bool) -> Tensor:
        with self._pausing():
            self.made[address(tensor)] = tensor
            if unwritten:
                self.unwritten.add(address(tensor.zero_()))
        return tensor

    def _operands(self, arguments: Any) -> Any:
        return substitute(arguments, Tensor, self._operand)

    def _operand(self, tensor: Tensor) -> Value | Tensor:
        """The value that a tensor holds now, or the tensor as a constant that no later write can change."""
        key = address(tensor)
        if not tensor.numel():
            return tensor
        if key in self.varying:
            return self.varying[key].read(tensor, self._add_step)
        if key in self.unwritten:
            raise RefusalError(UNTRACED)
        if key in self.made:
            return tensor.detach().clone()
        if self.earlier is not None:
            if key in self.earlier.varying:
                raise RefusalError("the decoder keeps state: it uses a tensor that it computed from an earlier z")
            if key not in self.earlier.older and key not in self.earlier.made:
                raise RefusalError(UNTRACED)
        self.older[key] = tensor.detach()
        return self.older[key]

    def _varying_among(self, values: Sequence[Any]) -> set[int]:
        with self._pausing():
            keys = {address(tensor) for tensor in tensors_in(values) if tensor.numel()}
        return keys & self.varying.keys()

    def _add_step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Value:
        self.steps.append(Step(name, self.layers[-1], function, args, kwargs))
        return Value(len(self.steps))

    def _store(self, tensor: Tensor, value: Value) -> None:
        if tensor.numel():
            self.varying[address(tensor)] = Memory(tensor)
            self.varying[address(tensor)].write(tensor, value)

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
                self._store(result, value)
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
            operand, argument = self._operand(x), x.clone()
        if self.refusal is not None or not isinstance(operand, Value):
            return forward(x)
        self.in_registered_layer = True
        try:
            result = forward(argument)
        finally:
            self.in_registered_layer = False
        with self._noting("the call"):
            if not isinstance(result, Tensor) or result.dtype != torch.float64:
                raise RefusalError("a registered rule covers a layer that returns one real tensor")
            result = result.clone()
            self._store(result, self._add_step("registered", function, operand, module))
            if not argument.equal(x):  # the layer works in place
                if not (argument.shape == result.shape and argument.equal(result)):
                    raise RefusalError("it overwrites its argument")
                self.varying[address(x)].write(x.copy_(result), Value(len(self.steps)))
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


def _by_name(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an operation's arguments, with the defaults of its schema."""
    defaults = {argument.name: argument.default_value for argument in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _written(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that an operation changes in place, as its schema declares them."""
    names = [a.name for a in operator._schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    return tensors_in(_by_name(operator, args, kwargs)[name] for name in names)


def _draws_random_numbers(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Attention and RReLU carry torch's tag even where they draw none."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    given = _by_name(operator, args, kwargs)
    return given.get("dropout_p") != 0 and given.get("training") is not False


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
