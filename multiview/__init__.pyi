from .absence import thinned
from .classifier import Classifier
from .config import MultiviewConfig
from .encoders import fetch_weights
from .priors import GPMPrior
from .record import ClassifierRun
from .trained import TrainedClassifier, load, measure
from .training import Observer, train
from .trial import train_and_test
from .views import draw_views

__all__ = [
    "Classifier",
    "ClassifierRun",
    "GPMPrior",
    "MultiviewConfig",
    "Observer",
    "TrainedClassifier",
    "draw_views",
    "fetch_weights",
    "load",
    "measure",
    "thinned",
    "train",
    "train_and_test",
]
