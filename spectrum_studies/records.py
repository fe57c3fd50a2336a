"""The names of a run's record that this package exports. Lazy exports must come from inside a package."""

from spectrum_core.records import Activity, Label, Outcomes, Run, RunRecord

__all__ = ["Activity", "Label", "Outcomes", "Run", "RunRecord"]
