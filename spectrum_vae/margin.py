"""The margin: how far inside ε/2 training pushes its samples, so that unseen ones fall within ε/2 too.

Errors and margins are in units of ε/2 here.
"""

import math
from typing import Any, Protocol

import torch
from torch import Tensor

from spectrum_core.data import Split
from spectrum_vae.options import VAEConfig

LOWEST = 0.6  # under this, a few outlying validation samples would set the bits of all
HIGHEST = 0.997  # a hinge leaves its samples a little past the margin, so it aims just inside ε/2
STANDARD_ERRORS = 3  # the validation share is itself an estimate, so the rule aims this far above the coverage


class MarginRule(Protocol):
    """Chooses the margin in a first phase of training, which trains on `fit_rows` alone."""

    fit_rows: Tensor
    validation_rows: Tensor  # where there are none, the first phase is left out
    margin: float

    def after_epoch(self, errors: Tensor, searching: bool) -> dict[str, float]:
        """Move the margin, given all training samples' errors [N], and return figures for the history.

        `searching` says whether the epoch held out `validation_rows`.
        """

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class WorstValidation:
    """After each epoch, lower the margin by as much as a high quantile of the validation errors lies past ε/2.

    For a high coverage and a small validation set, that quantile is the worst validation sample.
    """

    def __init__(self, config: VAEConfig, split: Split, device: torch.device) -> None:
        self.fit_rows, self.validation_rows = (rows.to(device) for rows in split.divide(config.validation, config.seed))
        self.coverage, self.margin = config.coverage, HIGHEST

    def after_epoch(self, errors: Tensor, searching: bool) -> dict[str, float]:
        if not searching:
            return {}
        held_out = errors[self.validation_rows]
        standard_error = math.sqrt(self.coverage * (1 - self.coverage) / len(held_out))
        aim = min(1.0, self.coverage + STANDARD_ERRORS * standard_error)
        if float(errors[self.fit_rows].quantile(aim)) < 1:  # until then, a miss is not overfitting
            self.margin = min(max(self.margin + 1 - float(held_out.quantile(aim)), LOWEST), HIGHEST)
        return {"validation_within": float((held_out <= 1).float().mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"margin": self.margin}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.margin = state["margin"]


def margin_rule(config: VAEConfig, split: Split, device: torch.device) -> MarginRule:
    return WorstValidation(config, split, device)
