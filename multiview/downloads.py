"""What a run downloads, fetched ahead of the processes that train."""

from multiview.config import MultiviewConfig
from multiview.encoders import pretrained_weights


def fetch_weights(config: MultiviewConfig) -> None:
    """Put ResNet18's ImageNet weights in torch's cache, if this run starts from them."""
    if (config.encoder, config.weights) == ("resnet18", "imagenet"):
        pretrained_weights(config.weights)
