"""Two sparse autoencoders on a language model's activations, ranked by the bits of real files.

    pip install transformers sae-lens
    python examples/sparse_autoencoder.py --out sae

The model is distilbert/distilgpt2, from the Hugging Face Hub. The text is Python's own language reference, or `--text`.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

import spectrum_vae

MODEL, LAYERS, CONTEXT = "distilbert/distilgpt2", 2, 128  # the residual stream after so many layers, in such windows
BATCH, RATE = 256, 2e-3


@torch.no_grad()
def activations_of(text: str, tokens: int) -> Tensor:
    """[tokens, 768], in the text's order."""
    from transformers import AutoModel, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split()), verbose=False).input_ids
    windows = torch.tensor(ids).unfold(0, CONTEXT, CONTEXT)[: -(-tokens // (CONTEXT - 1))]
    model = AutoModel.from_pretrained(MODEL).eval()
    model.h, model.ln_f = model.h[:LAYERS], nn.Identity()
    found = torch.cat([model(some, use_cache=False).last_hidden_state for some in windows.split(8)])
    return found[:, 1:].flatten(0, 1)[:tokens]  # a window's first token has a far larger norm than any other


def trained(x: Tensor, latent_dim: int, k: int, steps: int) -> nn.Module:
    """A TopK autoencoder. One that you load, from sae-lens or sparsify, goes on in the same way."""
    from sae_lens import SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig

    sae = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=x.shape[1], d_sae=latent_dim, k=k))
    sae.b_dec.data = x.mean(0)
    batches = (x[torch.randint(len(x), (BATCH,))] for _ in range(steps))
    return SAETrainer(SAETrainerConfig(steps * BATCH, BATCH, lr=RATE, lr_end=RATE), sae, batches).fit()


def ranked(models: dict[str, nn.Module], train: Tensor, test: Tensor, out: Path) -> spectrum_vae.Curves:
    """The tolerances are shares of the activations' RMS distance from their mean."""
    radius = float(train.var(0).sum().sqrt())
    curves = spectrum_vae.rate_distortion(models, train, test, epsilons=[round(s * radius, 1) for s in (0.3, 0.6)])
    curves.write_page(out / "curves.html")
    return curves


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a file of your own")
    parser.add_argument("--out", type=Path, default=Path("sae"))
    parser.add_argument("--tokens", type=int, default=10_000)
    parser.add_argument("--latent-dim", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=200)
    given = parser.parse_args()
    torch.manual_seed(0)
    text = given.text.read_text("utf-8") if given.text else " ".join(topics.values())
    activations = activations_of(text, given.tokens)
    train, test = activations.tensor_split([len(activations) * 9 // 10])
    models = {f"top {k}": trained(train, given.latent_dim, k, given.steps) for k in (8, 32)}
    print(ranked(models, train, test, given.out))
