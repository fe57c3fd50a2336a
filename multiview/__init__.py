"""The K-view classifier, its priors, and studies over many runs."""

from typing import TYPE_CHECKING

from mdl_tools.lazy import lazy_exports

if TYPE_CHECKING:
    from multiview.classifier import Classifier, load
    from multiview.config import MultiviewConfig
    from multiview.measurement import measure
    from multiview.priors import GPMPrior
    from multiview.training import train
    from multiview.views import draw_views
else:
    __getattr__ = lazy_exports(__name__)

__all__ = ["Classifier", "GPMPrior", "MultiviewConfig", "draw_views", "load", "measure", "train"]
