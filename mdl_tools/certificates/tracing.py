"""Run a decoder once, and carry an enclosure through every torch call that its forward makes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mdl_tools.certificates.enclosure import Enclosure, RefusalError
from mdl_tools.certificates.rules import RULES
from mdl_tools.robustness import Box

Layer = TypeVar("Layer", bound=nn.Module)
_LIPSCHITZ: dict[type, Callable[[Any, torch.Size], float]] = {}

# These read a tensor's layout, never its values.
_METADATA = frozenset(
    {"shape", "size", "dim", "ndim", "len", "numel", "dtype", "device", "is_cuda", "is_floating_point"}
    | {"new_zeros", "new_ones", "zeros_like", "ones_like"}
)


def register_rule(layer: type[Layer], lipschitz: Callable[[Layer, torch.Size], float]) -> None:
    """Certify modules of exactly this type, from one tensor to one tensor, by a Lipschitz bound.

    `lipschitz(module, input_shape)` must give an L with ‖f(x) - f(y)‖₂ ≤ L ‖x - y‖₂ for all x and
    y. It is trusted: a wrong L gives a wrong certificate.
    """
    _LIPSCHITZ[layer] = lipschitz


class MaxMin(nn.Module):
    """Sorts each channel of the first half with its partner in the second. It is 1-Lipschitz."""

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=1)
        return torch.cat([first.maximum(second), first.minimum(second)], dim=1)


register_rule(MaxMin, lambda module, shape: 1.0)


class _Tracer(TorchFunctionMode):
    """The forward runs on real tensors, and each that depends on z has its enclosure here.

    Those tensors require a gradient and nothing else does. So one that was computed out of our
    sight, as in TorchScript, is recognized, and never taken for a constant.
    """

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[int, tuple[Tensor, Enclosure, int]] = {}
        self.layers: list[str] = []
        self.paused = False

    def track(self, tensor: Tensor, enclosure: Enclosure) -> None:
        self.known[id(tensor)] = tensor, enclosure, tensor._version

    def lookup(self, tensor: Tensor) -> Enclosure | Tensor:
        if id(tensor) not in self.known:
            if tensor.requires_grad:
                raise RefusalError("a tensor was computed by code that cannot be traced")
            return tensor
        _, enclosure, version = self.known[id(tensor)]
        if tensor._version != version:
            raise RefusalError("a tensor was changed in place through a view of it")
        return enclosure

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        named = function.__self__ if function.__name__ == "__get__" else function
        name = named.__name__.strip("_")
        if self.paused or name in _METADATA:
            return function(*args, **kwargs)
        where = f"{name} in {self.layers[-1]}"
        try:
            operands, options = tree_map_only(Tensor, self.lookup, (args, kwargs))
            if not any(isinstance(leaf, Enclosure) for leaf in tree_leaves((operands, options))):
                return function(*args, **kwargs)
            options.pop("inplace", None)
            if name not in RULES:
                raise RefusalError("it is not among the supported operations")
            try:
                inspect.signature(RULES[name]).bind(function, *operands, **options)
            except TypeError as error:
                raise RefusalError(f"these arguments are not supported ({error})") from None
            enclosed = RULES[name](function, *operands, **options)
        except RefusalError as error:
            raise RefusalError(f"no rule for {where}: {error}") from None
        result = function(*args, **kwargs)
        for tensor, enclosure in zip(tree_leaves(result), tree_leaves(enclosed), strict=True):
            if isinstance(enclosure, Enclosure):
                self.track(tensor, enclosure)
        return result

    def call(self, module: nn.Module, label: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for a module's forward: notes its name, and applies a registered rule."""
        self.layers.append(label)
        if type(module) in _LIPSCHITZ and not self.paused:
            self.paused = True
            result = self._by_lipschitz(module, forward, *args, **kwargs)
            self.paused = False
        else:
            result = forward(*args, **kwargs)
        self.layers.pop()
        return result

    def _by_lipschitz(self, module: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) != 1 or kwargs:
            raise RefusalError(f"the rule for {self.layers[-1]} covers one positional tensor only")
        x = self.lookup(args[0])
        result = forward(args[0])
        if isinstance(x, Enclosure):
            gram = x.gram() * float(_LIPSCHITZ[type(module)](module, x.centre.shape)) ** 2
            radius, centre = (x.reach @ gram.abs() @ x.reach).sqrt(), result.detach().clone()
            low, high = centre - radius, centre + radius
            if type(module) is MaxMin:  # sorting is monotone
                x = x.narrowed()
                low, high = forward(x.low), forward(x.high)
            self.track(result, x.opaque(centre, low, high, gram))
        return result


@torch.enable_grad()
def enclose(box: Box, low: Tensor | None = None) -> Enclosure:
    """The enclosure of the decoder's output. `low` [|P|] lowers the box's floor from a."""
    dims = list(box.dims)
    floor, ceiling = torch.zeros(2, 1, box.latent_dim, dtype=torch.float64)
    floor[0, dims], ceiling[0, dims] = box.threshold if low is None else low, box.bound
    centre = (floor + ceiling) / 2
    axes = torch.eye(box.latent_dim, dtype=torch.float64)[dims, None]
    pair = centre.repeat(2, 1)
    if not box.decoder(pair.clone()).nan_to_num().equal(box.decoder(pair.clone()).nan_to_num()):
        raise RefusalError("the decoder is random: two calls on one spectrum differ")

    tracer = _Tracer()
    spectrum = centre.clone().requires_grad_().clone()
    tracer.track(spectrum, Enclosure(centre, floor, ceiling, axes, (ceiling - centre)[0, dims]))
    tracer.layers.append(type(box.decoder).__name__)
    modules = dict(box.decoder.named_modules())
    if any(isinstance(module, torch.jit.ScriptModule) for module in modules.values()):
        raise RefusalError("no rule for TorchScript: pass the module as it was before scripting")
    originals = {name: module.forward for name, module in modules.items()}
    try:
        for name, module in modules.items():
            label = type(module).__name__ + (f" (layer {name!r})" if name else "")
            module.forward = functools.partial(tracer.call, module, label, originals[name])
        with tracer:
            output = box.decoder(spectrum)
    finally:
        for name, module in modules.items():
            module.forward = originals[name]
    result = tracer.lookup(output)
    return result if isinstance(result, Enclosure) else tracer.known[id(spectrum)][1].constant(result)
