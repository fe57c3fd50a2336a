"""What the recorder knows of torch's calls, beside their rules. Every list here is a list of what is allowed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mdl_tools.precision import tensors_in


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Python calls that use a tensor's layout, and its values at most through elementary operations.
METADATA = _names(
    "shape size dim ndim ndimension len numel nelement stride storage_offset element_size dtype device layout type "
    "get_device hash requires_grad grad_fn is_leaf is_contiguous is_floating_point is_complex is_cpu is_cuda is_mps "
    "is_meta is_nested is_sparse is_quantized result_type to type_as view_as reshape_as expand_as"
)
# Python calls that may hand back their own argument, when there is nothing to do.
MAY_DO_NOTHING = _names(
    "contiguous cpu double flatten ravel reshape squeeze unflatten expand broadcast_to broadcast_tensors movedim "
    "as_tensor asarray atleast_1d atleast_2d atleast_3d requires_grad detach real conj resolve_conj resolve_neg pos "
    "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout"
)
# Python calls that are one step each: their elementary operations would give a looser bound.
WHOLE = _names("pad batch_norm layer_norm group_norm instance_norm rms_norm")

# Elementary operations that leave their new memory unwritten, and all that take only a layout from their tensor.
UNWRITTEN = _names("empty empty_like empty_strided new_empty new_empty_strided")
LAYOUT_ONLY = UNWRITTEN | _names("zeros_like ones_like full_like new_zeros new_ones new_full")
OVERWRITING = _names("copy fill zero")  # in place, without reading what was there
_UNMARKED_VIEWS = _names("unsafe_view unsafe_split unsafe_split_with_sizes")


def call_name(function: Any) -> str:
    """A Python call's name, which is "add" for `add_` and `__add__` too, and "shape" for `x.shape`."""
    named = function.__self__ if function.__name__ in ("__get__", "__set__") else function
    return named.__name__.strip("_")


def operation_name(operator: Any) -> str:
    return operator.overloadpacket.__name__.strip("_")


def is_view(operator: Any) -> bool:
    """Whether it only shows the same memory in another layout."""
    return operator.is_view or torch.Tag.inplace_view in operator.tags or operation_name(operator) in _UNMARKED_VIEWS


def out_of_place(operator: Any) -> Any:
    return getattr(torch.ops.aten, operation_name(operator)) if operator._schema.is_mutable else operator


def written(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that an operation changes in place, as its schema declares them."""
    names = [a.name for a in operator._schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    return tensors_in(_by_name(operator, args, kwargs)[name] for name in names)


def draws_random_numbers(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Attention and RReLU carry torch's tag even where they draw none."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    given = _by_name(operator, args, kwargs)
    return given.get("dropout_p") != 0 and given.get("training") is not False


def _by_name(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an operation's arguments, with the defaults of its schema."""
    defaults = {argument.name: argument.default_value for argument in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs
