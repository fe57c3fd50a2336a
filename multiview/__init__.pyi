from .classifier import Classifier
from .config import MultiviewConfig
from .priors import GPMPrior
from .record import ClassifierRun
from .trained import TrainedClassifier, load, measure
from .training import Observer, train
from .views import draw_views

__all__ = [
    "Classifier",
    "ClassifierRun",
    "GPMPrior",
    "MultiviewConfig",
    "Observer",
    "TrainedClassifier",
    "draw_views",
    "load",
    "measure",
    "train",
]
