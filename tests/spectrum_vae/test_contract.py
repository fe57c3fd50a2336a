"""An autoencoder and a source of samples that are written against the contracts alone."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import spectrum_vae
from mdl_tools import InputError
from mdl_tools.observer import Observer
from spectrum_core.samples import Batch
from spectrum_core.strict_json import to_json
from spectrum_vae import Autoencoder, blend_spectra, compress, decompress, measure_autoencoder, sample_spectra, spike

EPSILON = 0.2


class Planes:
    """Points near one of two squares in four dimensions: a quarter on the axes 1 and 3, the others on 0 and 2."""

    shapes = ((4,),)

    def __init__(self, count, seed=0, strays=0):
        generator = torch.Generator().manual_seed(seed)
        self.labels = (torch.arange(count) % 4 == 0).long()
        on_square = torch.arange(4) % 2 == self.labels[:, None]
        values, noise = torch.rand(2, count, 4, generator=generator)
        self.points = torch.where(on_square, 1 + 2 * values, 0.05 * noise)
        self.points[:strays] -= 5 * ~on_square[:strays]  # on a known pattern, but far from their square
        self.points[strays : 2 * strays] = 2  # reconstructed exactly, but on a new pattern

    def __len__(self):
        return len(self.points)

    def fingerprint(self):
        return str(self.points.tolist())

    def take(self, rows):
        return Batch((self.points[rows],), torch.ones(len(rows), 1, dtype=torch.bool))


class Toy:
    """The spectrum is the spiked sample. Its two patterns have one size, and neither is a prefix."""

    threshold, bound = 1.0, 3.0

    def __init__(self, name=b"toy"):
        self.name, self.decoder = name, nn.Sequential(nn.Linear(4, 4, bias=False), nn.Dropout(0.5))
        nn.init.eye_(self.decoder[0].weight)

    def encode(self, x):
        return spike(x, self.threshold, self.bound)

    def fingerprint(self):
        return b"a long beginning, that all toys share: " + self.name


class Able(Toy):
    """The same, with all that is optional."""

    shape, latent_dim, epsilon = (4,), 4, EPSILON
    masks = torch.tensor([[False, True, False, True], [True, False, True, False]])
    remainder_dims = torch.tensor([False, False, False, True])

    def transform(self):
        return torch.ones(4), torch.eye(4, 3, dtype=torch.float64), torch.zeros(3, dtype=torch.long)


class Heard(Observer):
    def __init__(self):
        self.shares = []

    def advance(self, done, total, figures):
        self.shares.append(done / total)

    def ran_to_the_end(self):
        return self.shares == sorted(self.shares) and self.shares[-1] == 1


def test_a_foreign_autoencoder_is_measured():
    model, heard = Toy(), Heard()
    assert isinstance(model, Autoencoder)
    report = measure_autoencoder(model, (Planes(1200), Planes(40, 1, strays=4)), epsilon=EPSILON, observer=heard)
    assert heard.ran_to_the_end()
    assert model.decoder[1].training  # dropout was off for the measurement alone
    assert report.compatible
    assert [(grid.dims, grid.count) for grid in report.grids] == [((0, 2), 900), ((1, 3), 300)]
    # The least Q₁Q₂ with 1/Q₁² + 1/Q₂² < 0.1², by brute force.
    points = min(p * q for p in range(1, 40) for q in range(1, 40) if p**-2 + q**-2 < 0.01)
    assert report.bits.certified == pytest.approx(math.log2(2 * points))
    held_out = report.held_out
    assert (held_out.within_half_epsilon, held_out.known_pattern) == (0.9, 0.9)
    # The 32 that pass both tests lie on the two squares as the training samples do.
    assert held_out.mean_code == pytest.approx(math.log2(points) - 0.75 * math.log2(0.75) - 0.25 * math.log2(0.25))
    assert (report.remainder.train, report.remainder.held_out) == (0, 0)
    assert report.patterns.adjusted_mutual_information == pytest.approx(1)


def test_the_remainder_is_counted_and_marked():
    report = measure_autoencoder(Able(), (Planes(1200), Planes(40, 1, strays=4)), evidence=True, name="<b>toy</b>")
    assert (report.remainder.train, report.remainder.held_out) == (0.25, (9 + 4) / 40)
    assert [grid.remainder for grid in report.grids] == [False, True]
    assert report.evidence.by_class.tolist() == [[900, 0], [0, 300]]
    torch.testing.assert_close(report.evidence.means[1], Planes(1200).points[::4].mean(0))
    page = report._repr_html_()
    assert "&lt;b&gt;toy&lt;/b&gt; is compatible" in page
    assert ("1 (remainder)" in page, "Pattern 1: 300 training rows" in page) == (True, True)
    assert page.count("data:image/png") == 4
    assert '"remainder": {"train": 0.25, "held_out": 0.325}' in to_json(report)


def test_no_held_out_sample_has_a_code():
    report = measure_autoencoder(Able(), (Planes(100), Planes(4, strays=2)))
    assert report.held_out.mean_code is None


@pytest.mark.parametrize("code", ["entropy", "fixed"])
@pytest.mark.parametrize("kind", [Toy, Able])
def test_both_codes_take_a_foreign_autoencoder(kind, code):
    source, heard = Planes(300, strays=4), (Heard(), Heard())
    coded = compress(kind(), source, EPSILON, code=code, observer=heard[0])
    decoded = decompress(kind(), coded.data, observer=heard[1])
    assert (decoded.samples - source.points).norm(dim=1).max() <= EPSILON
    assert all(observer.ran_to_the_end() for observer in heard)
    assert coded.bits_each < 32  # a quarter of float32
    if code == "fixed":
        # A model that lists its patterns has no grid for the new one.
        assert coded.fixed_length.escaped == (4 if kind is Toy else 8)
        assert coded.fixed_length.bits_each == pytest.approx(coded.fixed_length.certified_bits, abs=0.06)
    with pytest.raises(InputError, match="another checkpoint"):
        decompress(kind(b"other"), coded.data)


def test_each_dimension_may_have_its_own_interval():
    model, points = Toy(), Planes(200).points
    model.threshold, model.bound = torch.tensor([0.5, 1, 0.9, 1]), [3, 3, 3, 9.0]
    report = measure_autoencoder(model, Planes(200), epsilon=EPSILON)
    assert report.grids[1].bits > report.grids[0].bits + 1
    coded = compress(model, points, EPSILON, code="fixed")
    assert coded.fixed_length.escaped == 0
    assert (decompress(model, coded.data).samples - points).norm(dim=1).max() <= EPSILON
    assert 8 < sample_spectra(model, points[0] > 1, 100).max() <= 9


class Careless(nn.Module):
    """It overwrites its input, and names float32."""

    def __init__(self):
        super().__init__()
        self.half_scale = nn.Parameter(torch.tensor(0.5))

    def forward(self, z):
        return z.mul_(2) @ torch.eye(4, dtype=torch.float32) * self.half_scale


def test_a_careless_decoder_harms_nothing():
    model, points = Toy(), Planes(100).points
    model.decoder = Careless()
    assert measure_autoencoder(model, Planes(100), epsilon=EPSILON).held_out.within_epsilon_quantized == 1
    coded = compress(model, points, EPSILON, code="fixed")
    assert coded.fixed_length.escaped == 0
    assert (decompress(model, coded.data).samples - points).norm(dim=1).max() <= EPSILON


def test_a_broken_contract_is_named():
    narrow = Toy()
    narrow.decoder = nn.Linear(4, 3)
    for model, epsilon, words in ((nn.Identity(), 1, "lacks encode"), (Toy(), None, "no ε"), (narrow, 1, "3 values")):
        with pytest.raises(InputError, match=words):
            measure_autoencoder(model, Planes(20), epsilon=epsilon)


def test_a_foreign_source_trains_our_model(tmp_path):
    data = Planes(200), Planes(40, 1)
    config = spectrum_vae.VAEConfig(model="box", data="planes", out=tmp_path, epochs=1, epsilon=1.0, min_samples=200)
    report = spectrum_vae.measure(spectrum_vae.train(config, data=data), data)
    assert report.compatible
    model = spectrum_vae.load(tmp_path)
    assert isinstance(model, Autoencoder)
    assert replace(measure_autoencoder(model, data, criteria=config), path=report.path) == report


def test_draws_follow_the_patterns_samples():
    line = 1.8 + 0.1 * torch.randn(500, 1)
    spectra = torch.cat([line * torch.tensor([1, 0, 1.2, 0]), Planes(100).points[::4] * torch.tensor([0, 1, 0, 1])])
    draws = sample_spectra(Toy(), (0, 2), 4000, spectra.numpy())
    for some in (draws, sample_spectra(Toy(), (0, 2), 4000, spectra, neighbours=500)):
        torch.testing.assert_close(some.mean(0), spectra[:500].mean(0), atol=0.01, rtol=0)
        torch.testing.assert_close(some.T.cov(), spectra[:500].T.cov(), atol=1e-4, rtol=0.12)
    assert not torch.isin(draws[:20, 0], spectra).any()
    # Two clumps in one pattern: no draw falls between them.
    clumps = torch.cat([spectra[:500] * 0.8, spectra[:500] * 1.1]).clamp(max=3)[
        (line - 1.8).abs().repeat(2, 1)[:, 0] < 0.05
    ]
    assert (sample_spectra(Toy(), (0, 2), 200, clumps)[:, 0] - 1.7).abs().min() > 0.15
    assert draws.equal(sample_spectra(Toy(), spectra[0] > 0, 4000, spectra))

    uniform = sample_spectra(Able(), [1, 3], 4000, seed=1)
    assert not uniform[:, ::2].any()
    torch.testing.assert_close(
        uniform[:, 1].quantile(torch.linspace(0, 1, 5)), torch.linspace(1, 3, 5), atol=0.06, rtol=0
    )
    wide = sample_spectra(Toy(), [1, 3], 500, spectra, neighbours=25)[:, 1::2]
    assert (wide.min(), wide.max()) == (1, 3)
    for arguments, words in (
        ((Able(), [0, 1], 1), "never gives"),
        ((Able(), [4], 1), "from 0 to 3"),
        ((Toy(), [0, 2], 1), "latent_dim"),
        ((Toy(), [0], 1, spectra), "none of"),
        ((Toy(), spectra[0], 1), "z > 0"),
    ):
        with pytest.raises(InputError, match=words):
            sample_spectra(*arguments)


def test_a_blend_stays_in_one_box():
    first, second, other = torch.tensor([[1, 0, 3, 0.0], [3, 0, 2, 0], [0, 1, 0, 1]])
    path = blend_spectra(Toy(), first, second.numpy(), [0, 0.25, 1])
    assert path.tolist() == [[1, 0, 3, 0], [1.5, 0, 2.75, 0], [3, 0, 2, 0]]
    for arguments, words in (
        ((first, other), "two patterns"),
        ((first, second, 1.5), "from 0 to 1"),
        ((first, second / 4), "outside the box"),
        ((first + other, first + other), "never gives"),
        ((first.expand(2, 4), second, [0, 0.5, 1]), "3 weights"),
    ):
        with pytest.raises(InputError, match=words):
            blend_spectra(Able(), *arguments)
