from .classifier import Classifier, load
from .config import MultiviewConfig
from .measurement import measure
from .priors import GPMPrior
from .training import Observer, train
from .views import draw_views

__all__ = ["Classifier", "GPMPrior", "MultiviewConfig", "Observer", "draw_views", "load", "measure", "train"]
