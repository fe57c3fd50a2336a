"""A user's own network, given as a module or as the name MODULE:FACTORY of a function that builds it.

Such a name comes from an argument or a flag, each time. A checkpoint holds only the marker `OWN`, and names no code.
"""

import copy
import importlib
import inspect
import itertools
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from mdl_tools.errors import InputError, require
from spectrum_core.failures import with_type
from spectrum_core.options import FACTORY_FORM, is_factory

ModuleSource = nn.Module | str
AnyModule = TypeVar("AnyModule", bound=nn.Module)
Restored = TypeVar("Restored")


def own_module(given: ModuleSource | None, role: str, *, seed: int = 0, **offered: Any) -> nn.Module:
    """A module that is ours to train and move: a copy of the one given, or what the named factory returns.

    Arguments:
        given: A module, or MODULE:FACTORY. With None, the error says what to pass.
        role: "encoder" or "decoder", which is also the name of its flag.
        seed: Of torch's global generator while the factory runs, so that a run's seed decides its start.
        offered: What the factory may ask for, by naming it as a parameter. It gets only those that it names.
    """
    require(
        given is not None,
        f"this model has your own {role}, and a checkpoint holds its weights but no code; "
        f"give --{role} MODULE:FACTORY, or from Python pass the module",
    )
    module = _built(given, role, seed, offered) if isinstance(given, str) else given
    if not isinstance(module, nn.Module):
        found = f"{given} returned" if isinstance(given, str) else "got"
        raise InputError(f"the {role} must be a torch.nn.Module; {found} a {type(module).__name__}")
    try:
        return copy_of(module)  # a factory, too, may return a module that its program goes on using
    except (RuntimeError, TypeError) as error:
        if isinstance(given, str):
            return module
        raise InputError(f"cannot copy the {role} ({with_type(error)}); give it as MODULE:FACTORY") from error


def first_that_fits(restore: Callable[..., Restored], *sources: Any) -> Restored:
    """`restore(*networks)`, with a network from each source. A source may name several factories, with commas between.

    The first choice that raises no `InputError` is taken.
    """
    named = (map(str.strip, source.split(",")) if isinstance(source, str) else [source] for source in sources)
    failures = {}
    for chosen in itertools.product(*named):
        try:
            return restore(*chosen)
        except InputError as error:
            failures[" with ".join(one if isinstance(one, str) else "your module" for one in chosen)] = error
    if len(failures) == 1:
        raise failures.popitem()[1]
    causes = ". ".join(f"{names}: {error}" for names, error in failures.items())
    raise InputError(f"none of the networks named is the one that it was trained with. {causes}")


def copy_of(module: AnyModule) -> AnyModule:
    """A deep copy, also of a module that keeps a computed tensor, which torch's own refuses.

    The older `weight_norm` and `spectral_norm`, and pruning, keep the weight that they compute before each call.
    """
    kept = (value for part in module.modules() for value in (*vars(part).values(), *part.buffers(recurse=False)))
    computed = [value for value in kept if isinstance(value, torch.Tensor) and not value.is_leaf]
    return copy.deepcopy(module, memo={id(tensor): tensor.detach().clone() for tensor in computed})


def _built(name: str, role: str, seed: int, offered: dict[str, Any]) -> object:
    require(is_factory(name), f"the {role} {name!r} is not {FACTORY_FORM}")
    with _importing_from_here(), torch.random.fork_rng(devices=[]):
        factory = _imported(name, role)
        arguments = _arguments_for(factory, name, offered)
        torch.default_generator.manual_seed(seed)  # after the import, which draws only the first time
        try:
            return factory(**arguments)
        except Exception as error:
            raise InputError(f"the {role}'s factory {name} failed with {with_type(error)}") from error


@contextmanager
def _importing_from_here() -> Iterator[None]:
    """`python -m` looks in the current folder first. An installed command does not look there at all."""
    folder = os.getcwd()
    sys.path.insert(0, folder)
    importlib.invalidate_caches()  # a notebook may have written the file a moment ago
    try:
        yield
    finally:
        sys.path.remove(folder)


def _imported(name: str, role: str) -> Callable[..., object]:
    try:
        factory = pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"cannot import the {role} {name} ({with_type(error)}); wanted is {FACTORY_FORM}, "
            "where the module is installed or lies in the current folder"
        ) from error
    require(
        callable(factory) and not isinstance(factory, nn.Module),
        f"{name} is a {type(factory).__name__}; wanted is a function or a class that builds the {role}",
    )
    return factory


def _arguments_for(factory: Callable[..., object], name: str, offered: dict[str, Any]) -> dict[str, Any]:
    try:
        signature = inspect.signature(factory)
        arguments = {key: value for key, value in offered.items() if key in signature.parameters}
        signature.bind(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot call {name} ({error}); a factory takes no arguments, or by name any of: {', '.join(offered)}"
        ) from None
    return arguments
