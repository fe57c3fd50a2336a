"""Work over runs of either trainer: sweeps, comparisons, outputs for each sample, and the published rows."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `--help` need not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
