"""A JumpReLU sparse autoencoder on a language model's activations, measured in one call.

    pip install transformers
    python examples/sparse_autoencoder.py --out sae

The model is distilbert/distilgpt2, from the Hugging Face Hub. The text is Python's own language reference, or `--text`.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

import spectrum_vae

MODEL, LAYERS, CONTEXT = "distilbert/distilgpt2", 3, 128  # the residual stream after so many layers, in such windows
BATCH, RATE = 256, 2e-3
SPARSITY = 2e-3  # the loss for each active dimension, as a share of the activations' variance
WINDOW = 0.1  # of the sigmoid whose gradient a threshold takes


@torch.no_grad()
def activations_of(text: str, tokens: int) -> Tensor:
    """[tokens, 768], in the text's order, centred and scaled to a mean square of 1."""
    from transformers import AutoModel, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split()), verbose=False).input_ids
    windows = torch.tensor(ids).unfold(0, CONTEXT, CONTEXT)[: -(-tokens // (CONTEXT - 1))]
    model = AutoModel.from_pretrained(MODEL).eval()
    model.h, model.ln_f = model.h[:LAYERS], nn.Identity()
    # A window's first token has a far larger norm than any other, and is left out.
    found = torch.cat(
        [model(some, use_cache=False).last_hidden_state[:, 1:].flatten(0, 1) for some in windows.split(8)]
    )
    centred = found[:tokens] - found[:tokens].mean(0)
    return centred / centred.std()


class SparseAutoencoder(nn.Module):
    """z_k = u_k where u_k > θ_k, and 0 elsewhere."""

    def __init__(self, size: int, latent_dim: int) -> None:
        super().__init__()
        self.read, self.decoder = nn.Linear(size, latent_dim), nn.Linear(latent_dim, size)
        self.decoder.weight.data = self.read.weight.data.T.clone()
        self.log_threshold = nn.Parameter(torch.zeros(latent_dim))

    def encode(self, x: Tensor) -> Tensor:
        u = self.read(x)
        return u * (u > self.log_threshold.exp())

    def loss(self, x: Tensor) -> Tensor:
        u, threshold = self.read(x), self.log_threshold.exp()
        soft = torch.sigmoid((u - threshold) / WINDOW)
        active = (u > threshold) + (soft - soft.detach())
        return (self.decoder(u * active) - x).square().mean() + SPARSITY * active.sum(1).mean()


def main(activations: Tensor, latent_dim: int, steps: int, **options):
    """Trains on the first four fifths, and holds out the rest. `options` go to `measure_model`."""
    train, test = activations.tensor_split([len(activations) * 4 // 5])
    sae = SparseAutoencoder(activations.shape[1], latent_dim)
    optimizer = torch.optim.Adam(sae.parameters(), RATE, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        sae.loss(train[torch.randint(len(train), (BATCH,))]).backward()
        optimizer.step()

    with torch.no_grad():  # JumpReLU has no upper bound, so each dimension's is a little over its largest value
        threshold = sae.log_threshold.exp()
        bound = 1.01 * sae.encode(activations).amax(0).maximum(threshold)
    return spectrum_vae.measure_model(sae.encode, sae.decoder, train, test, threshold=threshold, bound=bound, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a file of your own")
    parser.add_argument("--out", type=Path, default=Path("sae"))
    parser.add_argument("--tokens", type=int, default=10_000)
    parser.add_argument("--latent-dim", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=500)
    given = parser.parse_args()
    torch.manual_seed(0)
    text = given.text.read_text("utf-8") if given.text else " ".join(topics.values())
    report = main(activations_of(text, given.tokens), given.latent_dim, given.steps, name="The sparse autoencoder")
    report.write_json(given.out / "report.json")
    report.write_page(given.out / "report.html")
    print(report, *report.failed_conditions, *report.remedies, sep="\n")
