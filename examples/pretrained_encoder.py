"""A pretrained ResNet18 as the encoder of one view, beside the default encoder for the other.

    pip install huggingface_hub
    python examples/pretrained_encoder.py --data cifar10 --out resnet

The weights are timm's resnet18.a1_in1k, from the Hugging Face Hub. `--weights` takes a .safetensors file instead.
To load the run later, the architecture alone will do. In the folder that holds examples/:

    spectrum-mdl measure resnet --encoder examples.pretrained_encoder:Backbone
"""

import argparse
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import models
from torchvision.transforms import functional

import multiview

REPOSITORY = "timm/resnet18.a1_in1k"
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIDE = 64  # pixels. It was trained on 224, which is slow on a CPU


class Backbone(nn.Module):
    """Images in [0, 1] to 512 features. An encoder prepares its own input, as its pretraining did."""

    def __init__(self, weights: str | None = None) -> None:
        super().__init__()
        self.resnet = models.resnet18()
        if weights:
            self.resnet.load_state_dict(load_file(weights))
        self.resnet.fc = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        coloured = functional.resize(images, [SIDE, SIDE]).expand(-1, 3, -1, -1)
        return self.resnet(functional.normalize(coloured, IMAGENET_MEAN, IMAGENET_DEVIATION))


def downloaded_weights() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, "model.safetensors")


def main(data: str, out: Path, weights: str | None, freeze: bool, train_size: int | None, epochs: int) -> Path:
    backbone = Backbone(weights or downloaded_weights()).requires_grad_(not freeze)
    config = multiview.MultiviewConfig(
        data=data, out=out, views="clean,heavy", latent_dim=16, train_size=train_size, epochs=epochs, batch_size=32
    )
    return multiview.train(config, encoders=[backbone, None])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--out", type=Path, default=Path("resnet"))
    parser.add_argument("--weights")
    parser.add_argument("--freeze", action="store_true", help="train only what comes after the ResNet")
    parser.add_argument("--train-size", type=int)
    parser.add_argument("--epochs", type=int, default=8)
    print(multiview.measure(main(**vars(parser.parse_args())), encoders=Backbone()))
