from .classifier import Classifier, load
from .config import MultiviewConfig
from .measurement import measure
from .priors import GPMPrior
from .progress import Observer
from .training import train
from .views import draw_views

__all__ = ["Classifier", "GPMPrior", "MultiviewConfig", "Observer", "draw_views", "load", "measure", "train"]
