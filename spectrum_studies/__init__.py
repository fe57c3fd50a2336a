"""Work over many runs: sweeps, comparisons, and the published rows."""
