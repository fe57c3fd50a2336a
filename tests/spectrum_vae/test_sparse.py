"""Sparse autoencoders and activations. Two small classes have the interfaces of sae-lens and of sparsify."""

import math
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import spectrum_vae
from mdl_tools import InputError
from spectrum_vae import compress, decompress, fit_codec, load_codec, measure_model, rate_distortion
from spectrum_vae.pretrained import networks

SIZE, ACTIVE, EPSILON = 32, 3, 0.3


class Lens(nn.Module):
    """An orthogonal dictionary, and so many latents that never spike. Its rows are scaled when they are used."""

    def __init__(self, dead=16):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        rows = torch.linalg.qr(torch.randn(SIZE, SIZE, generator=generator))[0]
        self.W_dec = nn.Parameter(3 * torch.cat([rows, torch.zeros(dead, SIZE)]))
        self.b_dec, self.cfg = nn.Parameter(torch.ones(SIZE)), SimpleNamespace(rescale_acts_by_decoder_norm=True)

    def encode(self, x):
        return nn.functional.threshold((x - self.b_dec) @ self.W_dec.T / 3, 0.5, 0)

    def decode(self, z):
        return z @ self.W_dec / 3 + self.b_dec


class Sparsify(Lens):
    def __init__(self):
        super().__init__()
        self.W_dec.data /= 3
        self.cfg, self.W_skip = SimpleNamespace(transcode=False), None

    def encode(self, x):
        values, indices = ((x - self.b_dec) @ self.W_dec.T).topk(ACTIVE)
        return SimpleNamespace(top_acts=values, top_indices=indices)

    def decode(self, top_acts, top_indices):
        return (top_acts[..., None] * self.W_dec[top_indices]).sum(1) + self.b_dec


def planted(count):
    generator = torch.Generator().manual_seed(1)
    dims = torch.rand(count, SIZE, generator=generator).topk(ACTIVE).indices
    z = torch.zeros(count, SIZE + 16).scatter_(1, dims, 1 + 2 * torch.rand(count, ACTIVE, generator=generator))
    return (Lens().decode(z) + 0.01 * torch.randn(count, SIZE, generator=generator)).detach(), z


X, Z = planted(700)
TRAIN, TEST = X.split(400)


@pytest.fixture(scope="module")
def codec():
    sae = Lens()
    return fit_codec(sae.encode, sae.decode, TRAIN, components=2)


def worst(codec, x, epsilon):
    return float((decompress(codec, compress(codec, x, epsilon).data).samples.double() - x).norm(dim=1).max())


def test_the_parts_of_a_file_are_near_their_entropies_and_add_up(codec):
    coded = compress(codec, TEST, EPSILON)
    rate, parts = ACTIVE / SIZE, coded.parts
    gates = -SIZE * (rate * math.log2(rate) + (1 - rate) * math.log2(1 - rate))
    assert parts.latents == ACTIVE and gates < parts.pattern < 1.03 * gates
    least = math.log2(2**ACTIVE / (4 / 3 * math.pi * EPSILON**3))  # a cube of side 2, in balls of radius ε
    assert least < parts.values + parts.residual < least + 4
    header = 8 * len(coded.data) - len(TEST) * (parts.pattern + parts.values + parts.residual)
    assert 0 < header < 8 * 160
    assert coded.bits_each < 0.8 * compress(codec.without_networks(), TEST, EPSILON).bits_each


@pytest.mark.parametrize("epsilon", [1e-3, EPSILON, 500])
def test_foreign_samples_keep_the_promise(codec, epsilon):
    assert worst(codec, torch.cat([TEST[:9], 30 * torch.randn(3, SIZE), torch.ones(1, SIZE)]), epsilon) <= epsilon


def test_images_keep_the_promise_as_8_bit_pixels():
    pixels = (255 * (Z[:, :36] / 3)).byte().view(-1, 1, 6, 6)
    codec = fit_codec(nn.Flatten(), nn.Identity(), pixels[:200], components=1)
    decoded = decompress(codec, compress(codec, pixels[400:], 0.1).data).samples
    assert codec.is_sparse and ((decoded * 255).round() - pixels[400:]).flatten(1).norm(dim=1).max() <= 25.5


def test_both_libraries_and_a_wide_dictionary_give_the_same_file(codec, tmp_path, monkeypatch):
    expected, sae = compress(codec, TEST[:50], EPSILON), Sparsify()
    monkeypatch.setattr(networks, "WIDE", 0)
    fit_codec(sae.encode, sae.decode, TRAIN, components=2).save(tmp_path / "a.pt")
    loaded = load_codec(tmp_path / "a.pt", encoder=sae, decoder=sae)
    assert compress(loaded, TEST[:50], EPSILON).bits_each == pytest.approx(expected.bits_each, rel=0.02)
    assert loaded.weight_bytes == 4 * (SIZE + 16 + 1) * SIZE and worst(loaded, TEST[:50], EPSILON) <= EPSILON


def test_a_decoder_that_does_more_than_its_dictionary_is_run_as_it_is():
    sae = Lens()
    sae.cfg.rescale_acts_by_decoder_norm = False
    torch.testing.assert_close(networks.as_modules(sae, sae)[1](Z), sae.decode(Z))


def test_what_no_bit_would_count_is_refused():
    class Normalizing(Lens):
        def encode(self, x):
            self.scale = x.norm(dim=1, keepdim=True)
            return super().encode(x / self.scale)

        def decode(self, z):
            return super().decode(z) * vars(self).pop("scale")

    skipping, transcoder = Sparsify(), Sparsify()
    skipping.W_skip, transcoder.cfg.transcode = torch.eye(SIZE), True
    for sae, words in ((Normalizing(), "what was last encoded"), (skipping, "skip"), (transcoder, "transcoder")):
        for entry in (fit_codec, measure_model):
            with pytest.raises(InputError, match=words):
                entry(sae.encode, sae.decode, TRAIN)


def test_a_report_needs_no_box_and_splits_the_bits(tmp_path):
    sae = Lens().bfloat16()
    report = measure_model(sae.encode, sae.decode, TRAIN.bfloat16(), TEST[100:200].bfloat16())
    seen, unseen = ([tuple(z.nonzero()[:, 0].tolist()) for z in part] for part in (Z[:400], Z[500:600]))
    assert report.patterns.count == len(set(seen))
    assert report.patterns.unseen_mass == list(Counter(seen).values()).count(1) / 400
    assert report.held_out.known_pattern == np.mean([pattern in seen for pattern in unseen]) > 0
    assert report.epsilon == pytest.approx(report.error.mean, rel=0.01) == pytest.approx(0.01 * SIZE**0.5, rel=0.2)
    assert report.bits.certified is None and report.networks_help and "the pattern, of 3.0" in report._repr_html_()
    report.write_json(tmp_path / "a.json")
    assert spectrum_vae.load_report(tmp_path / "a.json") == report


def test_few_patterns_get_a_certificate_on_the_box_that_encloses_them():
    x = 1 + torch.rand(300, 2)
    report = measure_model(nn.Identity(), nn.Identity(), x[:250], x[250:], epsilon=0.2, evidence=False)
    assert report.bits.certified == pytest.approx(math.log2(8 * 7), abs=0.3)  # cells with half a diagonal of ε/2
    with pytest.raises(InputError, match="no spectrum is negative"):
        measure_model(nn.Identity(), nn.Identity(), x - 2)


def test_the_example_ranks_whole_objects(tmp_path, rough_plots):
    ranked = runpy.run_path(Path(__file__).parents[2] / "examples" / "sparse_autoencoder.py")["ranked"]
    curves = ranked({"mine": Sparsify()}, TRAIN[:150], TEST[:100], tmp_path)
    assert curves.bits["mine"][0] < curves.bits["pca"][0] and curves.points[0].pattern_bits > 0
    assert "bits by part" in (tmp_path / "curves.html").read_text("utf-8")


def test_sequences_of_tokens_get_the_remedy_at_every_entry(codec, cli, tmp_path):
    x, sae, plain = TRAIN.view(-1, 8, SIZE), Sparsify(), (nn.Linear(SIZE, 4), nn.Linear(4, SIZE))
    remedy = rf"x\.reshape\(-1, {SIZE}\)"
    for call in (
        *(lambda pair=pair: fit_codec(*pair, x) for pair in ((sae, sae), plain, (None, None))),
        *(lambda pair=pair: measure_model(*pair, x) for pair in ((sae, sae), plain)),
        *(lambda each=each: rate_distortion({"a": each}, x, epsilons=[1]) for each in (sae, plain, codec)),
        lambda: compress(codec, x, 1),
    ):
        with pytest.raises(InputError, match=remedy):
            call()
    torch.save(x.bfloat16(), tmp_path / "x.pt")
    cli("train-vae", "--data", tmp_path / "x.pt", "--out", tmp_path / "run").refuses(f"x.reshape(-1, {SIZE})")


def test_bfloat16_is_read_or_named(codec, tmp_path):
    x = TEST[:20].bfloat16()
    assert compress(codec, x, EPSILON).data == compress(codec, x.float(), EPSILON).data
    torch.save(x, tmp_path / "x.pt")
    save_file({"acts": x}, tmp_path / "x.safetensors")
    np.save(tmp_path / "x.npy", x.view(torch.int16).numpy().view("V2"))
    for name in ("x.pt", "x.safetensors"):
        assert spectrum_vae.load_data(spectrum_vae.DataOptions(data=str(tmp_path / name))).train.samples.equal(
            x.float()
        )
    with pytest.raises(InputError, match="bfloat16; save them as float32"):
        spectrum_vae.load_data(spectrum_vae.DataOptions(data=str(tmp_path / "x.npy")))
