"""The commands that train or compare many runs."""

from spectrum_cli.commands.studies.comparing import compare
from spectrum_cli.commands.studies.reproducing import reproduce
from spectrum_cli.commands.studies.sweeping import sweep

__all__ = ["compare", "reproduce", "sweep"]
