import math

import pytest
import torch
from scipy import optimize

from spectrum_vae.margin import HIGHEST, SteadyTail, WorstValidation, difficulty, spread_by_difficulty


def rule(kind, held_out, coverage=0.99):
    return kind(torch.arange(100), torch.arange(100, 100 + held_out), coverage)


@pytest.mark.parametrize("held_out", [30, 729, 5000])
def test_the_aim_lies_four_standard_errors_inside_the_coverage(held_out):
    missing = optimize.brentq(lambda p: p + 4 * math.sqrt(p / held_out) - 0.01, 0, 1, xtol=1e-15)
    assert 1 - rule(SteadyTail, held_out).aim() == pytest.approx(missing)


def test_the_tail_finds_a_known_quantile_more_steadily_than_the_worst_sample():
    draws = torch.empty(400, 729).exponential_()
    steady, worst = (torch.tensor([rule(k, 729).reach(row) for row in draws]) for k in (SteadyTail, WorstValidation))
    assert steady.mean() == pytest.approx(-math.log(1 - rule(SteadyTail, 729).aim()), rel=0.02)
    assert steady.std() < 0.55 * worst.std()


@pytest.mark.parametrize("held_out", [1, 3, 200])
def test_the_margin_falls_only_once_the_fitted_samples_pass(held_out):
    steady = rule(SteadyTail, held_out)
    steady.after_epoch(torch.full((100 + held_out,), 1.1), searching=True)
    assert steady.margin == HIGHEST
    figures = steady.after_epoch(torch.tensor([0.9] * 100 + [1.1] * held_out), searching=True)
    assert (steady.margin, figures) == (pytest.approx(HIGHEST - 0.1), {"validation_within": 0})


def test_validation_takes_its_share_of_the_hardest_samples():
    samples = torch.randn(1000, 6) * torch.linspace(3, 0.5, 6)
    samples[:20] *= 10
    assert difficulty(samples).topk(20).indices.max() < 20
    fit, aside = spread_by_difficulty(samples, 0.1)
    assert (len(aside), int((aside < 20).sum())) == (100, 2)
    assert torch.cat([fit, aside]).sort().values.equal(torch.arange(1000))
    assert len(spread_by_difficulty(samples, 0)[1]) == 0
