from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mdl_tools import Criteria, Grid, check_compatibility, count_patterns, share_interval, summarize_patterns
from mdl_tools.graphs import containment_graph, cooccurrence_graph


@given(st.integers(0, 999), st.integers(1, 20))
def test_counts_match_a_counter(seed, dim):
    spectra = (torch.rand(200, dim, generator=torch.Generator().manual_seed(seed)) < 0.1) * 2.0
    patterns, expected = count_patterns(spectra), Counter(map(tuple, spectra.tolist()))
    assert patterns.counts.tolist() == sorted(expected.values(), reverse=True)
    assert patterns.masks[patterns.index].equal(spectra > 0)
    assert patterns.find(torch.cat([spectra, torch.ones(1, dim)]))[:-1].equal(patterns.index)
    assert summarize_patterns(patterns).entropy_bits == pytest.approx(stats.entropy(list(expected.values()), base=2))


@given(st.integers(0, 999), st.integers(1, 20))
def test_the_class_code_is_the_mean_length_under_independent_gates(seed, dim):
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(60) % 7 % 3
    gates = torch.rand(60, dim, generator=generator) < torch.rand(3, dim, generator=generator)[labels] ** 3
    rates = torch.stack([gates[labels == label].double().mean(0) for label in labels])
    lengths = -rates.where(gates, 1 - rates).log2().sum(1)
    found = summarize_patterns(count_patterns(gates), labels)
    assert found.class_code_bits == pytest.approx(float(lengths.mean()))
    assert found.class_code_bits >= found.entropy_given_class_bits - 1e-9


def test_labels_and_warnings():
    labels = torch.arange(400) % 4
    by_class = summarize_patterns(count_patterns(torch.eye(4)[labels]), labels)
    assert (by_class.entropy_given_class_bits, by_class.adjusted_mutual_information) == pytest.approx((0, 1))
    assert not by_class.warnings
    assert count_patterns(torch.eye(4)).find(torch.ones(1, 4)).tolist() == [-1]
    assert "collapsed" in summarize_patterns(count_patterns(torch.zeros(9, 3))).warnings[0]
    assert "saturated" in summarize_patterns(count_patterns(torch.eye(50))).warnings[0]


def test_graphs():
    patterns = count_patterns(torch.tensor([[0, 0]] * 3 + [[1, 0]] * 2 + [[1, 1]]))
    assert set(containment_graph(patterns).edges) == {(0, 1), (1, 2)}
    graph = cooccurrence_graph([patterns, patterns], torch.tensor([7, 7, 7, 2, 2, 5]))
    assert graph.edges[(0, 1), (1, 1)]["count"] == 2
    assert (graph.number_of_edges(), graph.nodes[1, 0]["label"]) == (3, 7)


@given(st.lists(st.integers(1, 10_000), min_size=1, max_size=4))
def test_a_grid_is_what_its_half_widths_give(levels):
    grid = Grid(tuple(range(len(levels))), tuple(levels), 1.0, 3.0)
    assert [int(2 / (2 * alpha)) + 1 for alpha in grid.half_widths] == levels
    z = torch.cat([1 + 2 * torch.rand(50, len(levels)), torch.tensor([[1.0], [3.0]]).expand(2, len(levels))]).double()
    assert ((grid.quantize(z) - z).abs() <= torch.tensor(grid.half_widths, dtype=torch.float64)).all()


def test_compatibility_names_each_failure():
    errors, loose = torch.tensor([1.0, 3.0]), Criteria(min_samples=2)
    assert check_compatibility(errors, 10, 6, loose).compatible
    tight = check_compatibility(errors, 10, 5.9, loose)
    assert (tight.failed_conditions[0][:5], tight.smallest_epsilon) == ("error", 6)
    hopeless = check_compatibility(errors, 9, 6)
    assert [c.split(":")[0] for c in hopeless.failed_conditions] == ["samples", "dominant ratio"]
    assert hopeless.smallest_epsilon is None
    assert not check_compatibility(torch.tensor([1.0, torch.nan]), 10, 6, loose).compatible


def test_clopper_pearson():
    assert share_interval(torch.ones(100, dtype=torch.bool)) == pytest.approx((0.025**0.01, 1))
