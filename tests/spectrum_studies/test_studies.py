import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from mdl_tools import InputError
from multiview import MultiviewConfig
from spectrum_studies.grids import Study, plan, read_study
from spectrum_studies.published import ROWS
from spectrum_studies.relations import Run, relate
from spectrum_studies.verdicts import verdict

STUDIES = Path(__file__).parents[2] / "benchmarks" / "studies"


def made_up(count_and_gap, seed, betas=4, sizes=8, seeds=2):
    rng, runs = np.random.default_rng(seed), []
    for beta, size in itertools.product(range(betas), range(sizes)):
        count, gap = count_and_gap(beta, *rng.normal(size=2))
        for _ in range(seeds):
            runs.append(Run("", gap + 0.01 * rng.normal(), gap, {"pattern_count": count}, {"beta": beta, "size": size}))
    return runs


def findings(count_and_gap, **sizes):
    return [relate(made_up(count_and_gap, seed, **sizes))["pattern_count"].finding("gap") for seed in range(20)]


def test_a_planted_relation_is_found():
    assert set(findings(lambda beta, x, y: (x - beta, x - beta + 0.3 * y))) == {"rises"}
    runs = made_up(lambda beta, x, y: (x, 0.3 * y - x), 0)
    assert verdict(runs, relate(runs))[0].startswith("Fewer patterns go with a larger gap")


@pytest.mark.parametrize("seeds", [1, 10])
def test_no_relation_is_claimed_however_many_seeds(seeds):
    found = findings(lambda beta, x, y: (x, y), seeds=seeds)
    assert found.count("rises") + found.count("falls") <= 2  # of 20, with 95% intervals


def test_a_relation_that_beta_explains_is_not_claimed():
    def by_beta(beta, x, y):
        return 0.3 * x - beta, 0.3 * y - beta

    assert findings(by_beta).count("beta") >= 18
    assert set(findings(by_beta, betas=12, sizes=1)) == {"unchecked"}


@pytest.mark.parametrize(("slope", "winners"), [(0, 0), (3, 1)])
def test_a_measure_wins_only_if_its_interval_leaves_out_zero(slope, winners):
    runs = made_up(lambda beta, x, y: (x, slope * x + y), 0)
    relations = relate(runs)
    assert (relations["pattern_count"].gap.low > 0) == bool(winners)
    sentences = verdict(runs, relations)
    assert sum("follows the gap most closely" in sentence for sentence in sentences) == winners
    assert sum("no winner" in sentence for sentence in sentences) == 1 - winners


def test_too_few_settings_give_no_tau():
    runs = made_up(lambda beta, x, y: (beta, beta), 0, betas=3, sizes=1, seeds=9)
    assert relate(runs)["pattern_count"].gap.tau is None
    assert "Too few" in verdict(runs, relate(runs))[0]


def test_a_file_and_flags_plan_the_same_runs(tmp_path):
    text = 'data = "digits"\r\nseeds = [0, 1]\r\n[grid]\r\n'
    text += 'beta = [0, 1e-1]\r\nlatent-dim = 8\r\nviews = "L,R"\r\nlossy = false\r\n'
    (tmp_path / "a.toml").write_bytes(text.encode("utf-8-sig"))
    flags = {"data": "digits", "beta": ["0", ".1"], "latent_dim": ["8"], "views": ["L,R"], "lossy": ["False"]}
    configs = plan(read_study(tmp_path / "a.toml"), tmp_path, {})
    assert configs == plan(Study(seeds=[0, 1]), tmp_path, flags)
    assert len({config.out for config in configs}) == 4


@pytest.mark.parametrize(
    "grid",
    [
        *({"betta": 1}, {"beta": "much"}, {"epochs": 1.5}, {"beta": []}, {"threshold": [1, 9]}, {"views": 3}),
        *({"epochs": True}, {"lossy": "maybe"}, {"rates": [0.1, 0.2, 0.3]}, {"rates": "[1, 1]"}, {"latent": "cubic"}),
    ],
)
def test_a_wrong_grid_is_refused_before_any_work(grid):
    with pytest.raises(InputError, match=next(iter(grid))):
        plan(Study(grids=[grid]), Path(), {"data": "digits"})


def test_text_becomes_each_type_of_option():
    text = {"rates": "[1, 0.5, 0]", "beta": "None", "epochs": "3", "views": "clean", "batch_encoders": "true"}
    (config,) = plan(Study(), Path(), {"data": "[1].npz", **text})
    assert [getattr(config, name) for name in text] == [(1, 0.5, 0), None, 3, "clean", True]
    assert config.out.name.startswith("batch_encoders=True_beta=None_epochs=3_rates=-1.0,-0.5,-0.0-_seed=0")


def test_one_name_is_a_tuple_of_one():
    configs = plan(Study(), Path(), {"data": "views.npz", "sources": ["a", "b", '["a", "b"]'], "drop": "id"})
    assert [(c.sources, c.drop) for c in configs] == [(("a",), ("id",)), (("b",), ("id",)), (("a", "b"), ("id",))]


def test_too_many_runs_are_refused_before_any_is_planned():
    many = list(range(1, 1001))
    with pytest.raises(InputError, match="100,000"):
        plan(Study(grids=[{"epochs": many, "batch_size": many, "bound": 0.1}]), Path(), {"data": "digits"})


def test_the_presets_and_the_studies_are_valid():
    views = [len(MultiviewConfig(data=row.data, out="", views=row.views).view_names) for row in ROWS.values()]
    assert views == [1] * 5 + [2] * 8 + [3] * 3 + [4] * 7 + [8] * 2
    assert min(len(plan(read_study(file), Path(), {})) for file in STUDIES.glob("*.toml")) >= 4


def test_underfitting_is_told_apart():
    runs = made_up(lambda beta, x, y: (x - 9 * (beta > 1), y - 9 * (beta > 1)), 0, seeds=1)
    for run in runs:
        run.measures["train_error"] = 0.5 * (run.options["beta"] > 1)
    expected = stats.kendalltau([r.measures["pattern_count"] for r in runs[:16]], [r.gap for r in runs[:16]]).statistic
    assert (
        f"Among the 16 with a training error under 10%, τ of the count is {expected:+.2f}"
        in verdict(runs, relate(runs))[-1]
    )
