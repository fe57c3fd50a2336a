"""A study's grid of options, from flags or a TOML file, as one configuration for each run."""

import hashlib
import itertools
import re
import tomllib
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mdl_tools.errors import InputError, require, require_choice
from spectrum_core.options import RunConfig
from spectrum_studies.kinds import KINDS

TRAINERS: dict[str, type[RunConfig]] = {kind.trainer: kind.config for kind in KINDS.values()}
RESERVED = ("out", "resume", "overwrite", "parallel")
MAX_RUNS = 100_000


@dataclass(frozen=True)
class Study:
    """Each grid gives every combination of its options' values. The study is the union of its grids."""

    trainer: str = "multiview"
    seeds: Sequence[int] = (0,)
    grids: Sequence[Mapping[str, Any]] = field(default_factory=lambda: [{}])


def read_study(path: Path) -> Study:
    """Options at the top of the file hold for each `[grid]` or `[[grid]]`. A list is a range of values."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as TOML in UTF-8: {error}") from None
    trainer, seeds, grids = (
        values.pop("trainer", "multiview"),
        values.pop("seeds", [0]),
        _listed(values.pop("grid", {})),
    )
    require(all(isinstance(grid, dict) for grid in grids), f"in {path}, grid must be a [grid] or [[grid]] table")
    return Study(str(trainer), _listed(seeds), [_spelled(values) | _spelled(grid) for grid in grids])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _spelled(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}


def plan(study: Study, out: Path, shared: Mapping[str, Any]) -> list[RunConfig]:
    """Every run's configuration, checked before any work. `shared` overrides the grids."""
    require_choice("trainer", study.trainer, TRAINERS)
    kind = TRAINERS[study.trainer]
    hints = {name: hint for name, hint in typing.get_type_hints(kind).items() if name not in RESERVED}
    configs: dict[str, RunConfig] = {}
    for grid in study.grids:
        ranges: dict[str, Any] = {"seed": list(study.seeds)} | {
            n: _listed(v) for n, v in (_spelled(grid) | _spelled(shared)).items()
        }
        require("data" in ranges, "name the data with --data")
        for name, values in ranges.items():
            require_choice("option", name, hints)
            require(values, f"{name} has no values")
            ranges[name] = [_typed(name, hints[name], value) for value in values]
        for combination in itertools.product(*ranges.values()):
            require(len(configs) < MAX_RUNS, f"the study has more than the limit of {MAX_RUNS:,} runs")
            options = dict(zip(ranges, combination, strict=True))
            name = _folder_name({n: v for n, v in options.items() if n not in ("data", "device") or len(ranges[n]) > 1})
            config = kind(**options, out=out / name, resume=True)
            require(
                configs.setdefault(name, config) == config,
                "grids that differ only in their data need one list of it",
            )
    return list(configs.values())


def _typed(name: str, hint: Any, value: Any) -> Any:
    """`value` as the option's type. Flags give text, which is read as TOML where no text is wanted."""
    kinds = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    origins = [typing.get_origin(kind) or kind for kind in kinds]
    if value == "None" and type(None) in origins:
        return None
    if isinstance(value, str) and (str in origins or typing.Literal in origins):
        return value
    try:
        if isinstance(value, str):
            value = float(value) if float in origins else tomllib.loads(f"v = {value.lower()}")["v"]
        if type(value) in origins or (type(value) is int and float in origins):
            return float(value) if float in origins else value
        if isinstance(value, list) and tuple in origins:
            return tuple(map(float, value))
    except (ValueError, TypeError):
        pass
    wanted = {
        int: "a whole number",
        float: "a number",
        bool: "true or false",
        tuple: "a list of lists of numbers",
    }
    raise InputError(f"{name} takes {wanted.get(origins[0], 'text')}, got {value!r}")


def _folder_name(options: Mapping[str, Any]) -> str:
    exact = "_".join(f"{name}={options[name]}" for name in sorted(options))
    safe = re.sub(r"[^\w=.,+-]", "-", exact)[:150]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"
