"""Pretrained features of images, as an .npz file that `--data` takes.

python benchmarks/features.py --data cifar10.npz --out cifar10-dinov2.npz --train 5000 --test 2000
python benchmarks/features.py --data cifar10.npz --out cifar10-halves.npz --train 3000 --test 3000 --halves

A feature is the class token of DINOv2 (Oquab et al., 2023), which saw no label, scaled to length 1.
This needs `pip install ".[features]"`, and downloads the model from huggingface.co.
"""

import argparse

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

import spectrum_vae

MODEL = "facebook/dinov2-small"
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
IMAGENET_DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
BATCH = 8


@torch.inference_mode()
def features(model: nn.Module, images: Tensor, height: int) -> np.ndarray:
    """[N, 384], of uint8 images [N, 3, H, W] that are enlarged to this height."""
    size = height, height * images.shape[3] // images.shape[2]
    found = []
    for batch in images.split(BATCH):
        enlarged = nn.functional.interpolate(batch / 255, size, mode="bicubic").clamp(0, 1)
        tokens = model(pixel_values=(enlarged - IMAGENET_MEAN) / IMAGENET_DEVIATION).pooler_output
        found.append(nn.functional.normalize(tokens.float()))
    return torch.cat(found).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--out", required=True)
    parser.add_argument("--train", type=int, required=True, help="how many training images, from the first")
    parser.add_argument("--test", type=int, required=True, help="how many test images, from the first")
    parser.add_argument("--halves", action="store_true", help="give two views: the left half, and the right half")
    parser.add_argument("--height", type=int, default=224, help="in pixels, as the network sees the images")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    options = parser.parse_args()
    dataset = spectrum_vae.load_data(spectrum_vae.DataOptions(data=options.data)).with_test_split()
    model = AutoModel.from_pretrained(MODEL).to(getattr(torch, options.dtype)).eval()
    arrays = {"classes": np.array(dataset.classes)}
    for name, split, count in (("train", dataset.train, options.train), ("test", dataset.held_out, options.test)):
        images = split.samples[:count]
        views = zip(("_left", "_right"), images.chunk(2, dim=3), strict=True) if options.halves else [("", images)]
        for suffix, view in views:
            arrays[f"x_{name}{suffix}"] = features(model, view, options.height)
        arrays[f"y_{name}"] = split.required_labels[:count].numpy()
    np.savez(options.out, **arrays)


if __name__ == "__main__":
    main()
