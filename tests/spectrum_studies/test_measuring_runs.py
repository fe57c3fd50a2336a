"""Our own runs in a comparison: their figures, the file that keeps those, and the fixed loss."""

import shutil

import numpy as np
import pytest

import multiview
from spectrum_cli.output import to_csv
from spectrum_core.data import as_dataset
from spectrum_core.strict_json import to_json
from spectrum_studies import compare, record_cache, record_of
from spectrum_studies.results import csv_rows

pytestmark = pytest.mark.usefixtures("rough_plots")
RIVALS = {"inverse_margin", "noise_flatness", "noise_pac_bayes", "path_norm_over_margin"}


def write_data(file, test_samples=40):
    x = np.random.default_rng(0).normal(size=(120, 12))
    y = x[:, 0] > 0
    np.savez(file, x_train=x[:80], y_train=y[:80] + 0, x_test=x[-test_samples:], y_test=y[-test_samples:] + 0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixed-loss")
    write_data(folder / "data.npz")
    options = {"data": str(folder / "data.npz"), "latent_dim": 8, "regularizer": "none", "device": "cpu"}
    options |= {"until_loss": 0.1, "train_size": 60}
    for name, epochs in (("fitted", 300), ("stopped", 1)):
        multiview.train(multiview.MultiviewConfig(out=folder / "runs" / name, epochs=epochs, **options))
    return folder


def test_a_record_has_the_numbers_of_measure_and_the_baselines(trained):
    path = trained / "runs" / "fitted"
    report = multiview.measure(path, components=1)
    ours = record_of(path, components=1)
    (counted,) = compare(ours).runs
    assert counted.measures["class_code_bits"] == pytest.approx(report.patterns.class_code_bits)
    assert {key for key in RIVALS if ours.measures[key] > 0} == RIVALS
    assert (ours.gap, ours.bounds, ours.data_digest) == (report.gap, report.bounds, report.data_digest)
    assert ours.measures["mdl_nats_per_sample"] == report.nats_a_sample


def test_a_run_that_missed_its_loss_is_left_out_and_the_table_has_every_figure(trained, tmp_path):
    result = compare(trained / "runs", cache=False)
    ((path, why),) = result.left_out.items()
    assert ("stopped" in path, "not under 0.1" in why, len(result.runs)) == (True, True, 1)
    assert list(trained.rglob("*.figures.npz")) == []
    fitted, stopped = csv_rows(result)
    assert (fitted["reached_loss"], stopped["reached_loss"]) == (True, False)
    bounds = result.runs[0].bounds
    assert (fitted["bounds_n"], fitted["bounds_lossy_distortion"]) == (bounds.n, bounds.lossy.distortion)
    (tmp_path / "runs.csv").write_bytes(to_csv([fitted, stopped]))
    again = compare(tmp_path / "runs.csv")
    assert (again.runs[0].measures, list(again.left_out)) == (result.runs[0].measures, [path])


def test_figures_are_kept_until_the_checkpoint_or_the_data_changes(trained, tmp_path, monkeypatch):
    calls, record = [], multiview.TrainedClassifier.record
    monkeypatch.setattr(multiview.TrainedClassifier, "record", lambda *a: calls.append(a) or record(*a))
    run, data = shutil.copytree(trained / "runs" / "fitted", tmp_path / "run"), tmp_path / "data.npz"
    write_data(data)

    def measured(bounds=False):
        calls.clear()
        return to_json(compare(run, data, bounds=bounds)), len(calls)

    quick, first = measured()
    assert (first, measured(), "mdl_nats" in quick) == (1, (quick, 0), False)
    whole, first = measured(bounds=True)
    assert (first, measured(bounds=True), measured()) == (1, (whole, 0), (quick, 0))

    kept = run / "ckpt.pt.figures.npz"
    kept.write_bytes(kept.read_bytes()[:-40])
    assert measured() == (quick, 1)
    monkeypatch.setattr(record_cache, "VERSION", 0)
    assert measured() == (quick, 1)
    write_data(data, test_samples=30)
    assert measured()[1] == 1
    shutil.copy(trained / "runs" / "stopped" / "ckpt.pt", run)
    assert measured()[1] == 1

    kept.unlink()
    kept.mkdir()  # so that it cannot be written
    assert [measured()[1], measured()[1]] == [1, 1]


def test_runs_on_one_file_read_it_once(trained, monkeypatch):
    calls = []
    monkeypatch.setattr(record_cache, "as_dataset", lambda *a, **k: calls.append(a) or as_dataset(*a, **k))
    compare(trained / "runs", bounds=False, cache=False)
    assert len(calls) == 1
