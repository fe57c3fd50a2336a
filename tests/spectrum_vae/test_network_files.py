"""Files that go through networks: `fit_codec`, the controls in a report, and curves."""

import copy
import csv
import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

import spectrum_vae
from mdl_tools import InputError
from spectrum_core.strict_json import to_json
from spectrum_vae import compress, decompress, fit_codec, load_codec, rate_distortion
from spectrum_vae.codec import fitting, latents
from spectrum_vae.codec.fidelity import Fidelity

EPSILON, SIZE = 0.3, 32


class Waves(nn.Module):
    """The true decoder of a knotted surface: 2 values, which PCA needs 32 axes for. The second is in small units."""

    def __init__(self, wave=torch.sin):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.wave, self.weight = wave, nn.Parameter(9 * torch.randn(2, SIZE - 2, generator=generator))

    def forward(self, z):
        z = z * torch.tensor([1, 1000.0])
        return torch.cat([z, self.wave(z @ self.weight)], 1)


def first_two(x):
    return x[:, :2] / torch.tensor([1, 1000.0])


def waves(count, seed):
    with torch.no_grad():
        return Waves()(first_two(torch.rand(count, 2, generator=torch.Generator().manual_seed(seed))))


def dead(inputs=2, outputs=SIZE):
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    return layer


TRAIN, TEST = waves(800, 0), waves(200, 1)


@pytest.fixture(scope="module")
def codec():
    return fit_codec(first_two, Waves(), TRAIN)


def worst(codec, x, epsilon):
    decoded = decompress(codec, compress(codec, x, epsilon).data).samples
    assert decoded.shape == x.shape
    return float((decoded.double() - x).flatten(1).norm(dim=1).max())


def test_a_true_decoder_nears_the_bits_of_its_surface_and_a_dead_one_is_the_control(codec):
    """The surface has an area of about ‖w₁‖‖w₂‖/2, of which one code covers at most πε²."""
    least = math.log2(float(Waves().weight.detach().norm(dim=1).prod()) / 2 / (math.pi * EPSILON**2))
    assert least < compress(codec, TEST, EPSILON).sample_bits.mean() < 1.4 * least
    plain, with_dead = (
        compress(fit_codec(*pair, TRAIN), TEST, EPSILON) for pair in ((None, None), (first_two, dead()))
    )
    assert with_dead.bits_each == plain.bits_each > 3 * least


@pytest.mark.parametrize("epsilon", [1e-3, EPSILON, 50])
def test_foreign_samples_keep_the_promise(codec, epsilon):
    assert worst(codec, torch.cat([TEST[:20], 30 * torch.randn(10, SIZE), torch.zeros(1, SIZE)]), epsilon) <= epsilon


def test_a_unit_of_a_whitened_latent_moves_the_output_by_a_unit():
    weight, z = torch.randn(3, 7) * torch.tensor([[100], [1], [0.01]]), torch.randn(500, 3) @ torch.randn(3, 3)
    layout, mixture, _, labels = latents.fit_latents(z, lambda z: z @ weight, 1)
    axes = mixture.synthesis[0] @ weight
    torch.testing.assert_close((axes @ axes.T)[:2, :2], torch.eye(2), atol=0.05, rtol=0)
    singular = torch.linalg.svdvals((z - z.mean(0)) @ weight) / math.sqrt(len(z))
    coordinates = mixture.coordinates(layout.values(z, labels), labels)
    torch.testing.assert_close(coordinates.std(0)[:2], singular[:2], rtol=0.05, atol=0)


@pytest.mark.parametrize("patterns", ["few", "many"])
def test_a_sparse_code_earns_its_pattern(patterns):
    """The decoder is not affine, or else many patterns would take the code of a sparse autoencoder."""
    decoder = nn.Linear(48, 48, bias=False)
    nn.init.orthogonal_(decoder.weight)
    masks = torch.zeros(40 if patterns == "few" else 900, 48)
    masks.scatter_(1, torch.rand(masks.shape).topk(3).indices, 1)
    z = masks[torch.randint(len(masks), (900,))] * (1 + torch.rand(900, 48))
    x = decoder(z).detach()
    clipping = nn.Sequential(nn.Hardtanh(0, 2), decoder)
    codec = fit_codec(lambda x: nn.functional.threshold(x @ decoder.weight, 0.5, 0).to_sparse(), clipping, x[:700])
    assert len(codec.tables["layout.constants"]) > 1 if patterns == "few" else codec.tables["latent.analysis"].ndim == 2
    own, plain = (compress(each, x[700:], EPSILON).bits_each for each in (codec, codec.without_networks()))
    assert own < 0.7 * plain and worst(codec, x[700:], EPSILON) <= EPSILON


class Attending(nn.Module):
    """A VAE on sequences [4, 8], with all that has no certificate or differs in training."""

    def __init__(self):
        super().__init__()
        self.inward = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(8, 4), nn.Dropout())
        self.outward = nn.Sequential(nn.Linear(2, 8), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
        self.norm = nn.GroupNorm(2, 4)

    def encode(self, x):
        return self.inward(x).chunk(2, -1)

    def decode(self, z):
        return self.norm(self.outward(z))


def test_any_autoencoder_is_taken_as_it_is_and_left_so(tmp_path):
    model, x = Attending(), TRAIN[:200].view(-1, 4, 8)
    before, networks = (
        copy.deepcopy(model.state_dict()),
        {"encoder": lambda x: model.encode(x)[0], "decoder": model.decode},
    )
    codec = fit_codec(**networks, train=x)
    assert codec.has_latents and worst(codec, x[:30], 1.0) <= 1
    assert model.training and model.inward[0].training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    codec.save(tmp_path / "a.pt")
    data = compress(codec, x[:30].numpy(), 1.0).data
    expected = decompress(codec, data).samples
    assert decompress(load_codec(tmp_path / "a.pt", **networks), data).samples.equal(expected)
    nn.init.zeros_(model.norm.weight)  # as further training would
    assert decompress(codec, data).samples.equal(expected)


def test_other_networks_and_damaged_tables_are_refused(codec, tmp_path):
    codec.save(path := tmp_path / "a.pt")
    nudged = Waves()
    nudged.weight.data[0, 0] += 1e-6
    for encoder, decoder in ((first_two, nudged), (first_two, Waves(torch.cos)), (lambda x: x[:, 1:3], Waves())):
        with pytest.raises(InputError, match="not the one that the codec was fitted to"):
            load_codec(path, encoder=encoder, decoder=decoder)
    with pytest.raises(InputError, match="give encoder= and decoder="):
        load_codec(path)
    with pytest.raises(InputError, match="another checkpoint or codec"):
        decompress(replace(codec, decoder_fingerprint=b"other"), compress(codec, TEST[:3], 1).data)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_codec(path, encoder=first_two, decoder=Waves())


@pytest.mark.parametrize(
    ("encoder", "decoder", "words"),
    [
        (lambda x: x[:, :2] + torch.randn(len(x), 2), Waves(), "encoder .* is random"),
        (lambda x: x[:, :2] * math.nan, Waves(), "encoder .* NaN"),
        (lambda x: (x[:, :2] - 0.01).log(), Waves(), "encoder gives NaN"),
        (first_two, Waves(lambda u: u - u.mean(0)), "the rest of its batch"),
        (first_two, lambda z: z, "decoder must be a torch.nn.Module"),
    ],
)
def test_networks_that_cannot_keep_the_promise_are_named(encoder, decoder, words):
    with pytest.raises(InputError, match=words):
        fit_codec(encoder, decoder, TRAIN[:400])


def test_a_pixel_between_two_levels_is_counted_at_the_worse():
    fidelity, halfway = Fidelity(1.0, images=True, eight_bit=True), torch.tensor([[100.5 / 255]], dtype=torch.float64)
    for nudge in (-1e-7, 1e-7):
        assert fidelity.squared_errors(halfway + nudge, torch.zeros(1, 1).double()).sqrt() == pytest.approx(101 / 255)


def test_a_sharpened_file_is_shorter_and_decodes_without_avx(neural_path, tmp_path, digits, monkeypatch):
    monkeypatch.setattr(fitting, "SHARPENED_IMAGES", 0)
    monkeypatch.setattr(fitting, "SHARPENED_SIDE", 0)
    monkeypatch.setattr("spectrum_vae.codec.sharpener.PASSES", 6)
    model, x = spectrum_vae.load(neural_path), digits.test.samples
    codec = fitting.fit_to_model(model, digits.train.samples, sharpens=True)
    coded = compress(codec, x, 0.8)
    assert coded.bits_each < compress(codec.without_sharpener(), x, 0.8).bits_each

    torch.save((codec.tables, coded.data), tmp_path / "in.pt")
    script = f"""import torch, spectrum_vae as vae
tables, data = torch.load({str(tmp_path / "in.pt")!r})
model = vae.load({str(neural_path)!r})
model.stored_codec["tables"] = tables
torch.save(vae.decompress(model, data).samples, {str(tmp_path / "out.pt")!r})"""
    plain = {"ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain | {"OMP_NUM_THREADS": "2"}, check=True)
    assert (torch.load(tmp_path / "out.pt").double() - x).flatten(1).norm(dim=1).max() <= 0.8


def test_a_report_has_its_controls_and_ranks_by_the_file(neural_path, tmp_path, digits):
    model, report = spectrum_vae.load(neural_path), spectrum_vae.measure(neural_path)
    held_out = model.known_data.splits().dataset.held_out
    assert report.file_bits == pytest.approx(compress(model, held_out).bits_each)
    assert report.baseline.file_bits == pytest.approx(
        compress(fit_codec(None, None, digits.train.samples), held_out, model.epsilon).bits_each
    )
    box = spectrum_vae.measure_autoencoder(model.box, (digits.train, held_out), controls=False)
    assert (report.baseline.certified_bits, report.baseline.mean_code) == (box.bits.certified, box.held_out.mean_code)
    report.write_json(tmp_path / "a.json")
    assert to_json(spectrum_vae.load_report(tmp_path / "a.json")) == to_json(report)

    def having(path, saved, certified, error):
        file = replace(report.file, bits=report.file.without_networks - saved, own_error=error)
        file = replace(file, saved_interval=(saved - 0.2, saved + 0.2), dead_decoder=path == "dead")
        bits = replace(report.bits, certified=certified)
        return replace(report, path=path, file=file, file_bits=file.bits, bits=bits)

    models = (
        ("dead", 0, 3, 1),
        ("lucky", 0.1, 5, 1),
        ("linear", 0, 4, 2),
        ("mlp", -0.1, 4, 1),
        ("attention", 1, None, 3),
    )
    ranking = spectrum_vae.rank([having(*each) for each in models])
    assert [each.path for each in ranking.reports] == ["attention", "mlp", "linear", "lucky", "dead"]
    page = ranking._repr_html_()
    assert "shortest file is that of attention" in page and "its networks save nothing" in page


def test_a_report_names_a_dead_decoder():
    decoder = dead()
    report = spectrum_vae.measure_model(
        lambda x: 1 + x[:, :2], decoder, TRAIN[:200], TEST[:50], threshold=1, bound=2, epsilon=12, evidence=False
    )
    assert report.file_bits == report.baseline.file_bits and "The decoder ignores" in report._repr_html_()
    assert report.file.own_error == pytest.approx(float((TEST[:50] - decoder.bias.detach()).norm(dim=1).mean()))


def test_curves_are_real_files_beside_pca(codec):
    curves = rate_distortion({"mine": (first_two, Waves()), "dead": (first_two, dead())}, TRAIN, TEST, epsilons=[3, 2])
    assert list(curves.bits) == ["mine", "dead", "pca"]
    mine, without = curves.points[1], curves.bits["dead"][1]
    assert mine.bits_low < mine.bits < mine.bits_high and mine.bits < mine.bits_without_networks == without
    assert all(point.worst_error <= point.epsilon for point in curves.points)
    assert (mine.weight_bytes, curves.points[-1].weight_bytes) == (4 * 2 * (SIZE - 2), 0)
    with pytest.raises(InputError, match="always added"):
        rate_distortion({"pca": codec}, TRAIN, TEST, epsilons=[1])


def test_the_curve_command(cli, tmp_path, vae_path, digits):
    command = "curve", vae_path, "--epsilons", 2, "--out", tmp_path, "--json"
    (tmp_path / "curve.png").write_text("mine")
    cli(*command).refuses("curve.png", "--overwrite")
    result = cli(*command, "--overwrite").json
    model = spectrum_vae.load(vae_path)
    held_out = model.known_data.splits().dataset.held_out
    coded = compress(model, held_out, 2)
    assert result["bits"][str(vae_path)] == [coded.bits_each] and len(result["bits"]["pca"]) == 1
    row = next(csv.DictReader((tmp_path / "curve.csv").read_text("utf-8-sig").splitlines()))
    squares = (decompress(model, coded.data).samples - held_out.samples).square().mean((1, 2, 3))
    assert float(row["mean_psnr"]) == pytest.approx(float(-10 * squares.log10().mean()), abs=1e-3)
    assert json.loads(row["worst_error"]) == pytest.approx(8 * float(squares.max().sqrt()), abs=1e-4)
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("curve.png", "samples.png"))


def test_every_sample_has_a_kind(neural_path, digits):
    table = spectrum_vae.TrainedVAE(neural_path).encode("digits")
    assert (table["kind"] == spectrum_vae.load(neural_path).kinds_of(digits.test.samples).numpy()).all()
