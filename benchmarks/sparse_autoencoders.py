"""Sparse autoencoders on a language model's activations: their files, and the memory that measuring one takes.

It needs transformers and sae-lens, and `memory` needs Linux. docs/results/codec.md gives the commands in their order.
"""

import re
import resource
import threading
import time
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from torch import Tensor, nn
from tyro.conf import Positional

import spectrum_vae

MODEL, LAYERS, CONTEXT, SIZE = "distilbert/distilgpt2", 2, 128, 768  # the residual stream after so many layers
HELD_OUT = 80 * (CONTEXT - 1)  # tokens, of windows of their own
BATCH, RATE = 512, 2e-3
SAMPLING_SECONDS = 0.05
Dtype = Literal["bfloat16", "float32"]  # bfloat16 is far slower on a processor that has no instructions for it


@torch.no_grad()
def activations(texts: Positional[list[Path]], tokens: int, out: Path, dtype: Dtype = "bfloat16") -> None:
    """Writes x_train.npy and x_test.npy, in float16. The model runs on shuffled windows of the text."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, ids = AutoTokenizer.from_pretrained(MODEL), []
    for path in texts:
        words = re.sub(r"([-=~*])\1{3,}", " ", path.read_text("utf-8")).split()  # without the rules under headings
        ids += tokenizer(" ".join(words), verbose=False).input_ids
    windows = torch.tensor(ids).unfold(0, CONTEXT, CONTEXT)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    if len(windows) * (CONTEXT - 1) < tokens + HELD_OUT + 32 * CONTEXT:
        raise SystemExit(f"the texts have only {len(ids):,} tokens")
    model = AutoModel.from_pretrained(MODEL).eval().to(getattr(torch, dtype))
    model.h, model.ln_f = model.h[:LAYERS], nn.Identity()
    batches = iter(windows.split(8))
    out.mkdir(parents=True, exist_ok=True)
    for name, count in (("x_test", HELD_OUT), ("x_train", tokens)):
        rows, done = np.lib.format.open_memmap(out / f"{name}.npy", "w+", np.float16, (count, SIZE)), 0
        while done < count:  # a window's first token has a far larger norm than any other, and is left out
            found = model(next(batches), use_cache=False).last_hidden_state[:, 1:].flatten(0, 1)[: count - done]
            rows[done : done + len(found)] = found.half().numpy()
            done += len(found)


def mapped(data: Path, split: str) -> np.ndarray:
    return np.load(data / f"x_{split}.npy", mmap_mode="r")


def train(data: Path, latents: int, k: int, tokens: int, out: Path, dtype: Dtype = "bfloat16") -> None:
    """A TopK autoencoder, by sae-lens's own trainer, in one pass over the last so many training tokens."""
    from sae_lens import SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig

    torch.manual_seed(0)
    x, steps = torch.from_numpy(np.array(mapped(data, "train")[-tokens:])), tokens // BATCH
    sae = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=SIZE, d_sae=latents, k=k))
    sae.b_dec.data = x[:10_000].float().mean(0)
    schedule = {"lr": RATE, "lr_end": RATE / 10, "lr_warm_up_steps": steps // 20, "lr_decay_steps": steps // 3}
    config = SAETrainerConfig(steps * BATCH, BATCH, autocast=dtype == "bfloat16", **schedule)  # no logs to wandb
    batches = (x[rows].float() for rows in torch.randperm(tokens).split(BATCH))
    SAETrainer(config, sae, batches).fit().save_inference_model(out)


def loaded(folder: Path) -> nn.Module:
    from sae_lens import SAE

    return SAE.load_from_disk(folder)


@torch.no_grad()
def describe(name: str, sae: nn.Module, x: Tensor) -> None:
    z = sae.encode(x)
    errors, spread = (sae.decode(z).float() - x).norm(dim=1), (x - x.mean(0)).norm(dim=1)
    print(
        f"{name}: {(z != 0).sum(1).float().mean():.1f} active of {z.shape[1]:,}, a mean error of {errors.mean():.2f}, "
        f"and {1 - errors.square().sum() / spread.square().sum():.1%} of the variance explained. "
        f"The RMS distance from the mean is {spread.square().mean().sqrt():.2f}."
    )


def rank(folders: Positional[list[Path]], data: Path, epsilons: list[float], samples: int) -> None:
    """The tables are fitted to the first training tokens, which no autoencoder was trained on."""
    seen, test = mapped(data, "train")[: 2**16], mapped(data, "test")[:samples]
    models = {folder.name: loaded(folder) for folder in folders}
    for name, sae in models.items():
        describe(name, sae, torch.from_numpy(test.astype(np.float32)))
    curves = spectrum_vae.rate_distortion(models, seen, test, epsilons=epsilons)
    print(f"{curves.samples:,} held-out tokens.", *curves.notes)
    for point in curves.points:
        print({name: round(value, 2) if isinstance(value, float) else value for name, value in vars(point).items()})


def memory(folder: Positional[Path], data: Path, samples: int, epsilon: float) -> None:
    """The peak of all resident memory is the kernel's own. That of RssAnon, which has no mapped file, is sampled."""
    private = [0]

    def watch() -> None:
        while True:
            private[0] = max(private[0], int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]))
            time.sleep(SAMPLING_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
    sae, seen, test = loaded(folder), mapped(data, "train")[:samples], mapped(data, "test")
    report = spectrum_vae.measure_model(sae.encode, sae.decode, seen, test, epsilon=epsilon)
    print(report, report.error, report.held_out, report.file, *report.notes, sep="\n")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"Peak RSS {peak * 1024 / 1e9:.2f} GB, RssAnon {private[0] * 1024 / 1e9:.2f} GB, {time.process_time():.0f} s")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (activations, train, rank, memory)})
