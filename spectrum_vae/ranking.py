"""Reports side by side, whether they were just measured or saved as JSON."""

import os
from collections.abc import Iterable
from pathlib import Path

import pydantic

from mdl_tools.errors import InputError, require
from spectrum_core.pages.ranking import Ranking
from spectrum_vae.measurement import VAEReport


def rank(reports: Iterable[VAEReport]) -> Ranking[VAEReport]:
    """Rank what `measure`, `measure_model` and `load_report` return. Those on other data are ranked apart."""
    given = list(reports)
    require(
        given and all(isinstance(report, VAEReport) for report in given),
        "`rank` takes a list of reports, from `measure`, `measure_model` or `load_report`",
    )
    return Ranking.of(given)


def load_report(path: str | os.PathLike[str]) -> VAEReport:
    """One VAE's report, as `write_json` or `measure --json` wrote it. It is taken at its word, and has no plots."""
    require(Path(path).is_file(), f"there is no report at {path}")
    try:
        return pydantic.TypeAdapter(VAEReport).validate_json(Path(path).read_bytes())
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"{path} is not one VAE's report ({cause}); save one with `write_json`") from None
