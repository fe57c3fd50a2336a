"""A sweep's grid of options, from flags or a TOML file, as one configuration for each run."""

import hashlib
import itertools
import json
import math
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mdl_tools.errors import InputError, require, require_choice
from spectrum_core.options import RunConfig
from spectrum_studies.trainers import TRAINERS

CONFIGS = {trainer.name: trainer.config for trainer in TRAINERS.values()}
RESERVED = ("out", "resume", "overwrite", "parallel")  # options that a sweep sets, or cannot honour
UNNAMED = ("data", "device", "tensorboard")  # in a folder's name only where they vary, so that a study can move
MAX_RUNS = 100_000
QUOTED_LENGTH = 80  # of a line that a message shows
MAX_NAME_LENGTH = 150  # of a run's folder, which leaves room for a hash under file systems' 255


@dataclass(frozen=True)
class Study:
    """Each grid gives every combination of its options' values. The study is the union of its grids."""

    trainer: str = "multiview"
    seeds: Sequence[int] = (0,)
    grids: Sequence[Mapping[str, Any]] = field(default_factory=lambda: [{}])


def read_study(path: Path) -> Study:
    """Options at the top of the file hold for each `[grid]` or `[[grid]]`. A list is a range of values."""
    try:
        text = path.read_text("utf-8-sig")
        values = tomllib.loads(text)
    except (OSError, ValueError) as error:
        place = re.search(r"\(at line (\d+),", str(error)) if isinstance(error, tomllib.TOMLDecodeError) else None
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        quoted = f": {line[:QUOTED_LENGTH]!r}" if line else ""  # as repr has it, a no-break space can be seen
        raise InputError(f"cannot read {path} as TOML in UTF-8: {error}{quoted}") from None
    require(values, f"{path} is empty: it sets no option")
    trainer, seeds = values.pop("trainer", "multiview"), values.pop("seeds", [0])
    grids = _listed(values.pop("grid", {}))
    require(all(isinstance(grid, dict) for grid in grids), f"in {path}, grid must be a [grid] or [[grid]] table")
    return Study(str(trainer), _listed(seeds), [_spelled(values) | _spelled(grid) for grid in grids])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _spelled(options: Mapping[str, Any]) -> dict[str, Any]:
    """With `--latent-dim` and `latent-dim` both as `latent_dim`."""
    return {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}


def plan(study: Study, out: Path, shared: Mapping[str, Any]) -> list[RunConfig]:
    """Every run's configuration, checked before any work. `shared` overrides the grids."""
    require_choice("trainer", study.trainer, CONFIGS)
    config_class = CONFIGS[study.trainer]
    hints = {name: hint for name, hint in typing.get_type_hints(config_class).items() if name not in RESERVED}
    too_many = f"the study has more than the limit of {MAX_RUNS:,} runs"
    configs: dict[str, RunConfig] = {}
    for grid in study.grids:
        ranges = _ranges({"seed": list(study.seeds)} | _spelled(grid) | _spelled(shared), hints)
        require(math.prod(len(values) for values in ranges.values()) <= MAX_RUNS, too_many)
        named = [name for name, values in ranges.items() if name not in UNNAMED or len(values) > 1]
        for combination in itertools.product(*ranges.values()):
            options = dict(zip(ranges, combination, strict=True))
            folder = _folder_name({name: options[name] for name in named})
            config = config_class(**options, out=out / folder, resume=True)
            require(
                configs.setdefault(folder, config) == config,
                "grids that differ only in their data need one list of it",
            )
        require(len(configs) <= MAX_RUNS, too_many)
    return list(configs.values())


def _ranges(options: Mapping[str, Any], hints: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each option's values, in the option's type."""
    require("" not in _listed(options.get("data", "")), 'name the data with --data, or as data = "..." in the file')
    for name, values in options.items():
        require_choice("option", name, hints)
        require(_listed(values), f"{name} has no values")
    return {name: [_typed(name, hints[name], value) for value in _listed(values)] for name, values in options.items()}


def _typed(name: str, hint: Any, value: Any) -> Any:
    """`value` as the option's type. Text, as flags give it, is converted. Any other value must be of that type."""
    allowed, adapter = (hint, *typing.get_args(hint)), TypeAdapter(hint)
    if value == "None" and type(None) in allowed:
        return None
    try:
        if not isinstance(value, str):
            return adapter.validate_json(json.dumps(value, default=str), strict=True)  # in JSON, a list is a tuple
        if value.startswith("[") and str not in allowed:
            return adapter.validate_json(value)
        takes_names = tuple[str, ...] in allowed  # as --sources does. One name is then a tuple of one
        return adapter.validate_python([value] if takes_names else value)
    except ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}") from None


def _folder_name(options: Mapping[str, Any]) -> str:
    """The options in words. Where those must be changed or cut to make a name, a hash keeps it unique."""
    exact = "_".join(f"{name}={options[name]}" for name in sorted(options))
    safe = re.sub(r"[^\w=.,+-]", "-", exact)[:MAX_NAME_LENGTH]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"
