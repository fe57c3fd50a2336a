"""Comparing runs that are not ours, through the contract for a record alone."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from scipy import stats

from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.pages import Plot, Table, Text, to_page
from spectrum_core.records import Activity, Label, Outcomes
from spectrum_core.strict_json import to_json
from spectrum_studies.comparing import record_of
from spectrum_studies.comparison import compare_records
from spectrum_studies.page.tables import comparison_blocks
from spectrum_studies.results import csv_rows
from spectrum_studies.trained import load
from spectrum_studies.trainers import TRAINERS, trainer_of

pytestmark = pytest.mark.usefixtures("rough_plots")
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Toy:
    """A network whose gap grows with its width. It has no β."""

    def __init__(self, width, seed=0, activity=None):
        self.path, self.options, self.seed, self.activity = f"toy-{width}", {"width": width}, seed, activity
        self.outcomes = Outcomes(gap=width / 100 + seed / 1000, test_error=(width * 3 % 7) / 10, test_samples=500)
        self.measures = {"sharpness": width + 0.00001, "$a_$": width * 5 % 8}
        self.labels = {"sharpness": Label("<b>sharpness</b>", "upper bound", needs_held_out=False)}


def layers(width, samples):
    """Two ReLU layers, of which the first shows `width` patterns."""
    first = torch.eye(width, dtype=torch.bool)[torch.arange(samples) % width]
    return Activity([first, torch.ones(samples, 3, dtype=torch.bool)], torch.arange(samples) % 2, ["fc1", "fc2"], "ab")


def words_of(blocks):
    return repr([block.caption if isinstance(block, Plot) else block for block in blocks])


def test_toy_records_are_compared_under_their_own_names():
    toys = [Toy(width, seed) for width in range(1, 9) for seed in (0, 1)]
    result = compare_records(toys)
    expected = stats.kendalltau([toy.measures["$a_$"] for toy in toys[::2]], range(8)).statistic
    assert result.correlations["$a_$"].gap.tau == pytest.approx(expected)
    assert result.verdict[-1].startswith("Of all measures, <b>sharpness</b> follows the gap most closely: τ = +1.00")
    assert json.loads(to_json(result))["labels"] == {
        "sharpness": {"name": "<b>sharpness</b>", "standing": "upper bound", "needs_held_out": False},
        "$a_$": {"name": "$a_$", "standing": "unstated", "needs_held_out": None},
    }
    blocks = comparison_blocks(result)
    assert ("β" in words_of(blocks), "pattern" in words_of(blocks)) == (False, False)
    settings = [block for block in blocks if isinstance(block, Table)][-1]
    assert dict(zip(settings.header, settings.rows[0], strict=True))["<b>sharpness</b>"] == "1.001 ± 0.000"
    page = to_page("toys", blocks).decode()
    assert (page.count("data:image/png"), "<b>" in page) == (2, False)


def test_activities_are_counted_on_equally_many_samples():
    result = compare_records([Toy(width, activity=layers(width, 60 * width)) for width in range(2, 9)])
    assert result.samples_counted == 120
    assert [run.measures["pattern_count"] for run in result.runs] == list(range(2, 9))
    assert {run.measures["pattern_count_view_2"] for run in result.runs} == {1}
    assert result.verdict[0] == "Fewer patterns go with a smaller gap: τ = +1.00 [+1.00, +1.00]."
    blocks = comparison_blocks(result)
    assert "β" not in words_of(blocks)
    figures = {block.name: block.draw() for block in blocks if isinstance(block, Plot)}
    assert (list(figures), figures["patterns_and_gap"].legends) == (
        ["patterns_and_gap", "correlations", "cooccurrence"],
        [],
    )


def test_toy_records_stand_beside_ours():
    ours = record_of(FIXTURES / "v1-classifier.pt", components=1)
    batched = replace(ours, options=ours.options | {"batch_encoders": True})
    result = compare_records([ours, batched, *(Toy(width) for width in range(1, 8))])
    assert result.labels["mdl_nats_per_sample"] == Label("MDL a sample", "upper bound", needs_held_out=True)
    assert (result.correlations["sharpness"].gap.tau, result.correlations["pattern_count"].gap.tau) == (1, None)
    blocks = comparison_blocks(result)
    assert isinstance(blocks[0], Text)
    assert [len(blocks[-1].rows), blocks[-1].rows[0][blocks[-1].header.index("runs")]] == [8, "2"]
    rows = csv_rows(result)
    assert (rows[0]["width"], rows[2]["width"], rows[2]["sharpness"]) == (None, 1, 1.00001)


def test_no_column_of_the_csv_hides_another():
    toys = [Toy(1), Toy(2)]
    for toy in toys:
        toy.options = {"gap": toy.options["width"], "sharpness": -toy.options["width"]}
        toy.measures["seed"] = 7
    row = csv_rows(compare_records(toys))[0]
    assert [row[name] for name in ("gap", "option:gap", "option:sharpness", "seed", "measure:seed")] == [
        0.01,
        1,
        -1,
        0,
        7,
    ]


def test_records_that_break_the_contract_are_refused():
    other = Toy(2)
    other.labels = {"sharpness": Label("<b>sharpness</b>", "estimate")}
    with pytest.raises(InputError, match="sharpness has two labels"):
        compare_records([Toy(1), other])
    with pytest.raises(InputError, match="dict is no run record"):
        compare_records([{"gap": 0.1}])
    with pytest.raises(InputError, match="4 labels"):
        Activity([torch.ones(3, 2)], torch.arange(4), ["fc"], "abcd")


@pytest.mark.parametrize("name", TRAINERS)
def test_each_kind_loads_its_checkpoints(name):
    path = FIXTURES / f"v1-{name}.pt"
    checkpoint = load_checkpoint(path)
    kind = TRAINERS[checkpoint.kind]
    assert trainer_of(kind.config.from_values(checkpoint.config)) is kind is TRAINERS[name]
    torch.testing.assert_close(load(path, device="cpu").model.state_dict(), checkpoint.weights)


def test_the_table_of_kinds_needs_no_torch():
    code = "import sys, spectrum_studies.trainers; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
