"""What a VAE's page shows."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from mdl_tools import InputError
from spectrum_core.data import Dataset, Split
from spectrum_core.pages import Plot, Text
from spectrum_core.pages.ranking import Ranking
from spectrum_vae import measure_autoencoder, spike
from spectrum_vae.page.curves import training_curves
from spectrum_vae.page.patterns import patterns_picture


class Scaled:
    """Dimension k is pixel k, scaled by k + 1."""

    threshold, bound = 1.0, 3.0

    def __init__(self, size):
        self.scales = torch.arange(1.0, size + 1) / (3 * size)
        self.decoder = nn.Sequential(nn.Linear(size, size, bias=False), nn.Unflatten(1, (1, 2, -1)))
        self.decoder[0].weight.data = self.scales.diag()

    def encode(self, x):
        return spike(x.flatten(1) / self.scales, 1, 3)

    def fingerprint(self):
        return b""


def measured(masks, labels=None, classes=(), **options):
    model = Scaled(masks.shape[1])
    x, unseen = (torch.where(masks, 1.1 + 1.8 * u, 0.5 * u) * model.scales for u in torch.rand(2, *masks.shape))
    split, test = (Split((values.unflatten(1, (1, 2, -1)),), labels) for values in (x, unseen))
    dataset = Dataset("", split, test, classes, ("",), "NCHW")
    return measure_autoencoder(model, dataset, epsilon=0.5, evidence=True, **options), (split.samples, test.samples)


def figures(reports):
    return {block.name: block for block in Ranking([reports]).blocks() if isinstance(block, Plot)}


@pytest.fixture(scope="module")
def ladder():
    torch.manual_seed(0)
    lengths = torch.tensor([3, 3, 3, 0, 1, 1]).repeat(200)
    return *measured(torch.arange(4) < lengths[:, None], (lengths > 0).long(), ("<b>x</b>", "$a_$")), lengths


def test_a_portrait_shows_its_own_pattern(ladder):
    report, (x, _), lengths = ladder
    evidence, own = report.evidence, x[lengths == 3]
    portrait = evidence.portraits[0]
    torch.testing.assert_close(evidence.means[0], own.mean(0))
    assert portrait.hardest.equal(own[own[:, 0, 1, 1].argsort(descending=True)[:5]])  # the silent pixel is the error
    assert list(portrait.walks) == [2, 1]
    walk = portrait.walks[2].flatten(1)
    assert (walk.diff(dim=0) > 1e-6).tolist() == [[False, False, True, False]] * 4
    assert ((portrait.draws.flatten(1) > 0) == (torch.arange(4) < 3)).all()
    assert (portrait.typical - own.mean(0)).norm() < 0.3 * (own[:5] - own.mean(0)).norm()
    assert evidence.portraits[2].walks == {}  # the dormant pattern has no dimension


def test_the_table_by_class_and_the_map(ladder):
    drawn = figures(ladder[:1])
    table = drawn["classes"].draw().axes[0]
    assert [label.get_text() for label in table.get_xticklabels()] == ["P2", "P1", "P0"]
    assert table.images[0].get_array().tolist() == [[100, 0, 0], [0, 100, 100]]
    assert [label.get_text() for label in table.get_yticklabels()] == ["<b>x</b>", r"\$a_\$"]
    pattern_map = drawn["map"].draw().axes[0]
    dots = [tuple(dot.get_offsets()[0]) for dot in pattern_map.collections]
    arrows = {(dots.index(tuple(t.xyann)), dots.index(tuple(t.xy))) for t in pattern_map.texts if not t.get_text()}
    assert arrows == {(2, 1), (1, 0)}
    assert len(patterns_picture(ladder[0]).axes[0].images) == 3 * 6
    with pytest.raises(InputError, match="evidence=True"):
        patterns_picture(replace(ladder[0], evidence=None))


def test_the_share_is_drawn_against_the_bits(ladder):
    report, (_, x), _ = ladder
    bits, shares = figures([report])["bits"].draw().axes[1].lines[0].get_data()
    errors = (x - Scaled(4).decoder(Scaled(4).encode(x))).flatten(1).norm(dim=1)
    assert list(bits) == list(report.evidence.bits_by_epsilon.values())
    assert list(shares) == pytest.approx(
        [float((errors <= e / 2).float().mean()) for e in report.evidence.bits_by_epsilon]
    )
    assert shares[0] < 0.9 < shares[-1]


@pytest.mark.parametrize("count", [1, 200])
def test_one_pattern_and_very_many_without_labels(count):
    masks = torch.arange(count).repeat(2)[:, None] >> torch.arange(8) & 1 > 0
    report, _ = measured(masks)
    drawn = figures([report])
    assert ("classes" in drawn, "map" in drawn, "training" in drawn) == (False, count > 1, False)
    assert ("Only 32 of the 200" in drawn["patterns-1"].caption) == (count > 1)
    assert all(plot.draw().axes for plot in drawn.values())


def test_curves_have_gaps_where_a_phase_records_nothing():
    history = [{"epoch": 1, "a": 3.0, "seconds": 1}, {"epoch": 2, "b": 1.0}, {"epoch": 3, "a": 2.0, "b": 0.0}]
    curves = {axis.get_title(): axis.lines[0].get_ydata().tolist() for axis in training_curves(history).axes}
    assert str(curves) == "{'a': [3.0, nan, 2.0], 'b': [nan, 1.0, 0.0]}"


def test_a_ranking_says_when_shares_differ(ladder):
    def model(name, bits, share, epsilon=0.5):
        report = ladder[0]
        intervals = {"within_half_epsilon": (share - 0.002, share + 0.002)}
        held_out = replace(report.held_out, within_half_epsilon=share, intervals=intervals)
        changes = {"bits": replace(report.bits, certified=bits), "held_out": held_out, "evidence": None}
        return replace(report, path=f"runs/{name}/ckpt.pt", epsilon=epsilon, compatible=True, **changes)

    def said(*reports):
        return " ".join(block.text for block in Ranking.of(reports).blocks() if isinstance(block, Text))

    assert "differ" not in said(model("a", 30, 0.99), model("b", 40, 0.99), model("c", 9, 0.9, epsilon=1))
    apart = said(model("a", 40, 0.995), model("b", 30, 0.98))
    assert "differ, from 98.00% to 99.50%, so their bits do not compare" in apart
    assert ("overlap" in apart, "highest share too" in apart) == (False, False)
    close = said(model("a", 40, 0.99), model("b", 30, 0.991))
    assert ("overlap" in close, "highest share too" in close) == (True, True)
    plot = figures([model("b", 30, 0.98), model("a", 40, 0.995)])["ranking"]
    points, names = plot.draw().axes[0].get_legend_handles_labels()
    assert ([point.get_xydata().tolist() for point in points], names) == (
        [[[30, 0.98]], [[40, 0.995]]],
        ["1  b", "2  a"],
    )
    assert plot.render("png")
