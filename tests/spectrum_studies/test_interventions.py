"""Planted truths, the verdicts that they get, and what the command writes about them."""

import csv
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from mdl_tools import InputError
from spectrum_cli.output import to_csv
from spectrum_core.pages import Plot, Table
from spectrum_core.strict_json import to_json
from spectrum_studies import Run, compare, load_record, read_table, save_record
from spectrum_studies.page.tables import comparison_blocks
from spectrum_studies.results import csv_rows


def planted(truth, seed=0, seeds=4, noise=0.004, penalty="pattern_penalty", key="pattern_count"):
    """`truth(penalty, label noise, size)` gives ln count and the gap. Each seed has its own luck, too."""
    rng, runs = np.random.default_rng(seed), []
    luck = rng.normal(size=seeds)
    for (p, n, s), k in itertools.product(itertools.product((0, 1), (0, 1), (0, 1, 2)), range(seeds)):
        log_count, gap = truth(p, n, s)
        count = float(np.exp(5 + log_count + 0.05 * (luck[k] + rng.normal())))
        gap = float(0.2 + gap + noise * (luck[k] + rng.normal()))
        options = {penalty: 0.05 * p, "label_noise": 0.15 * n, "size": (500, 1000, None)[s]}
        runs.append(Run(f"{p}{n}{s}-{k}", gap, gap, {key: count}, options, k, test_samples=10_000))
    return runs


def cause(p, n, s):
    log_count = -1.2 * p + 0.4 * n
    return log_count, 0.05 * log_count - 0.03 * s


def symptom(p, n, s):
    return -1.2 * p + 0.4 * n, 0.05 * n - 0.03 * s


def cancelling(p, n, s):
    return n + 0.5 * s, 0.06 * n - 0.035 * s


@pytest.mark.parametrize(
    ("truth", "changes", "conclusion", "words"),
    [
        (cause, {}, "cause", "A cause: the gap follows the pattern count."),
        (lambda p, n, s: (-p, 0.05 * (p + n)), {}, "cause", "A cause: the gap moves against the pattern count."),
        (symptom, {}, "symptom", "A symptom: "),
        (lambda p, n, s: (-p + n, 0.05 * (p + n)), {}, "reversed", "Not the cause"),
        (lambda p, n, s: (-p, 0.05 * n), {}, "neither", "Neither"),
        (symptom, {"noise": 0.05}, "cannot tell", "Cannot tell"),  # too wide
        (cancelling, {}, "cannot tell", "Cannot tell"),  # the penalty does not move the count
        (lambda p, n, s: (-0.08 * p + 3 * n, -0.0008 * p + 0.03 * n), {}, "cannot tell", "Cannot tell"),  # a small push
        (cause, {"penalty": "dropout"}, "cannot tell", "Cannot tell"),  # nobody said that it acts through the count
        (symptom, {"penalty": "dropout"}, "symptom", "A symptom: "),
    ],
)
def test_a_planted_truth_gets_its_verdict(truth, changes, conclusion, words):
    results = [compare(planted(truth, seed, **changes)) for seed in range(6)]
    right = [result for result in results if result.intervention.conclusion == conclusion]
    assert len(right) >= 5  # the intervals are 95%
    assert right[0].verdict[0].startswith(words)


def test_the_effects_are_the_planted_ones_and_the_verdict_says_what_they_allow():
    result = compare(planted(symptom))
    effects = {contrast.name: contrast for contrast in result.effects}
    penalty = effects.pop("pattern_penalty from 0 to 0.05")
    count = penalty.measures["pattern_count"]
    assert (count.estimate, count.scale, count.pairs) == (pytest.approx(np.exp(-1.2), rel=0.05), "ratio", 24)
    expected = {"label_noise from 0 to 0.15": 0.05, "size from 500 to 1000": -0.03, "size from 500 to None": -0.06}
    assert {name: found.gap.estimate for name, found in effects.items()} == pytest.approx(expected, abs=0.004)
    assert f"a fall of up to {np.ceil(-1e4 * penalty.gap.low) / 100:.2f} points" in result.verdict[1]
    assert "only whole seeds as independent" in result.verdict[2]
    assert "settings as independent" in compare(planted(symptom, seeds=1)).verdict[2]


def test_factors_that_cancel_are_named():
    result = compare(planted(cancelling))
    assert result.correlations["pattern_count"].gap.sign == 0
    (sentence,) = [sentence for sentence in result.verdict if sentence.startswith("Factors cancel")]
    assert "with the gap under label_noise (ψ = +1.00), and against it under size (ψ = -1.00)" in sentence
    assert "cancel" not in " ".join(compare(planted(cause)).verdict)


def test_a_measure_that_one_option_alone_moves_does_not_lead():
    runs = planted(lambda p, n, s: (-p + n - abs(s - 0.3), 0.05 * (-p + n - abs(s - 0.7))))  # the count is nearly right
    result = compare([replace(run, measures={**run.measures, "noise": run.options["label_noise"]}) for run in runs])
    assert result.correlations["noise"].granulated_tau.tau > result.correlations["pattern_count"].granulated_tau.tau
    (sentence,) = [sentence for sentence in result.verdict if sentence.startswith("Where one option changes")]
    assert "pattern count follows the gap best" in sentence


def test_the_user_names_the_intervention_and_the_measure():
    runs = planted(cause, penalty="sam_radius", key="sharpness")
    runs = [replace(run, measures={"width": 1.0, **run.measures}) for run in runs]
    assert "cannot tell a cause from a symptom" in compare(runs).verdict[-1]
    result = compare(runs, intervention="sam-radius", measure="sharpness")
    assert result.verdict[0].startswith("A cause: the gap follows sharpness. Taking sam_radius from 0 to 0.05")
    with pytest.raises(InputError, match=r"'radius' does not vary.*sam_radius, label_noise, size"):
        compare(runs, intervention="radius")
    with pytest.raises(InputError, match=r"no run has the measure 'sharp'.*width, sharpness"):
        compare(runs, measure="sharp")


def test_runs_that_share_no_seed_make_no_pairs():
    result = compare([replace(run, seed=k) for k, run in enumerate(planted(cause))])
    assert (result.effects, result.intervention) == ([], None)
    assert "differ in pattern_penalty alone" in result.verdict[-1]


def test_options_that_change_together_are_one_factor():
    runs = planted(symptom)
    tied = [replace(run, options=run.options | {"noisy": run.options["label_noise"] > 0}) for run in runs]
    found, expected = (compare(each).correlations["pattern_count"] for each in (tied, runs))
    assert (found.granulated_tau, found.sign_error) == (expected.granulated_tau, expected.sign_error)
    assert "label_noise & noisy" in found.granulated_tau_by_option


def test_runs_csv_reads_back_with_the_runs_that_were_left_out(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "render", lambda plot, kind: b"")
    odd = {"=total": "mean", "name": "-a", "seed": (1, 2)}
    runs = [
        replace(run, reached_loss=k != 5, options=run.options | odd, measures=run.measures | {"=x": k, "Gap": -k})
        for k, run in enumerate(planted(symptom))
    ]
    first = compare(runs)
    (tmp_path / "runs.csv").write_bytes(to_csv(csv_rows(first)))
    assert read_table(tmp_path / "runs.csv")[0].options == runs[0].options | {"seed": "(1, 2)"}
    printed = cli("compare", tmp_path / "runs.csv", "--out", tmp_path / "again").out
    before, after = json.loads(to_json(first)), json.loads((tmp_path / "again" / "comparison.json").read_text())
    for key in ("verdict", "correlations", "effects", "intervention", "left_out"):
        assert after[key] == before[key]

    assert (len(after["runs"]), list(after["left_out"])) == (47, [runs[5].path])
    for text in (printed, (tmp_path / "again" / "index.html").read_text("utf-8")):
        assert f"Left out {runs[5].path}: it did not reach the fixed loss" in text
    rows = list(csv.DictReader((tmp_path / "again" / "runs.csv").read_text("utf-8-sig").splitlines()))
    assert [row["path"] for row in rows if row["reached_loss"] == "False"] == [runs[5].path]
    assert not any(column.startswith("=") for column in rows[0])
    assert load_record(save_record(runs[5], tmp_path / "unfitted")).reached_loss is False

    count = after["correlations"]["pattern_count"]
    assert (set(count["granulated_tau"]), 0 <= count["conditional_information"] <= 1) == ({"tau", "low", "high"}, True)
    assert count["sign_error"]["mean"] <= count["sign_error"]["p90"] <= count["sign_error"]["max"]


def test_no_figure_or_table_has_an_empty_row_or_a_panel_twice():
    runs = [replace(run, measures=run.measures | {"constant": 1.0}) for run in planted(symptom)]
    blocks = comparison_blocks(compare(runs))
    figures = {block.name: block.draw() for block in blocks if isinstance(block, Plot)}
    assert list(figures) == ["effects", "sign_errors", "patterns_and_gap", "correlations"]
    for name in ("sign_errors", "correlations"):
        assert [label.get_text() for label in figures[name].axes[0].get_yticklabels()] == ["pattern count"]
    assert [row for block in blocks if isinstance(block, Table) for row in block.rows if row[0] == "constant"] == []
    scatter = figures["patterns_and_gap"]
    entries = [text.get_text().strip() for text in scatter.legends[0].texts]
    assert (len(scatter.axes), entries) == (1, ["pattern_penalty = 0", "pattern_penalty = 0.05"])

    unfitted = [replace(run, test_error=run.gap + run.seed / 10, saturated=run.seed == 0) for run in runs]
    (scatter,) = [
        b.draw() for b in comparison_blocks(compare(unfitted)) if getattr(b, "name", "") == "patterns_and_gap"
    ]
    assert (len(scatter.axes), scatter.legends[0].texts[-1].get_text()) == (2, " saturated")


def test_infinite_and_wild_measures_leave_the_others_as_they_are():
    runs, rng = planted(symptom, seeds=2), np.random.default_rng(0)
    values = [np.inf, -np.inf, np.nan, *10 ** rng.uniform(-100, 100, len(runs) - 3)]
    wild = [replace(run, measures=run.measures | {"x": x}) for run, x in zip(runs, values, strict=True)]
    result = compare(wild, measure="x")
    assert result.correlations["pattern_count"] == compare(runs).correlations["pattern_count"]
    assert result.intervention.conclusion == "cannot tell"
    assert result.intervention.contrast.measures["x"].pairs == len(runs) / 2 - 3
