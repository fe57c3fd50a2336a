"""Data past the memory limit goes by the batch, and gives what data in memory does, bit for bit."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

import multiview
from multiview import draws
from multiview.bounds import Encoded
from multiview.classifier import Classifier, scale_rows
from multiview.encoders import SCALE_SAMPLES
from multiview.task import ClassifierTask
from multiview.views import draw_view
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Dataset, LazyView, Split
from spectrum_core.options import DataOptions
from spectrum_core.seeding import stream
from spectrum_studies import record_of
from spectrum_studies.certification import certify
from spectrum_studies.trained import encode, predict

RUNS = {  # images of 20 pixels a side are jittered
    "images": {"views": "L+heavy,R,clean", "fresh_views": True, "label_noise": 0.1},
    "gaps": {"view_dropout": 0.3, "input_dropout": 0.1, "until_loss": 1e-3},
}


def config(**options):
    small = {"data": "x", "out": "x", "latent_dim": 4, "components": 2, "batch_size": 16, "epochs": 2, "device": "cpu"}
    return multiview.MultiviewConfig(**small | options)


def lazy(samples, read=None):
    return LazyView(read or samples.__getitem__, np.arange(len(samples)), tuple(samples.shape[1:]), samples.dtype)


def save_arrays(folder, name):
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    arrays = {
        "x_train": rng.integers(128, size=(120, 20, 20), dtype=np.uint8) + 60 * labels.astype("u1")[:, None, None]
    }
    if name == "gaps":
        arrays = {f"x_train_{view}": rng.normal(size=(120, 5)) + labels[:, None] for view in "ab"}
        arrays["x_train_b"][::4] = np.nan
    for key, array in (arrays | {"y_train": labels}).items():
        np.save(folder / key, array)


@pytest.fixture(autouse=True)
def by_the_batch(monkeypatch):
    """Blocks are small, so that there are several. Only a batch's worth of samples may be loaded."""
    monkeypatch.setattr("multiview.views.DRAWING_BATCH", 25)
    monkeypatch.setattr("multiview.classifier.ENCODING_BATCH", 32)
    loaded = LazyView.loaded
    monkeypatch.setattr(LazyView, "loaded", lambda view: loaded(view) if len(view) <= 32 else pytest.fail("loaded"))


@pytest.mark.parametrize("name", RUNS)
def test_the_memory_limit_changes_no_result(name, tmp_path, ctrl_c, rough_fits):
    (folder := tmp_path / "data").mkdir()
    save_arrays(folder, name)
    options = config(data=str(folder), train_size=60, **RUNS[name])
    path = multiview.train(replace(options, out=tmp_path / "memory"))
    streamed = replace(options, out=tmp_path / "disk", memory_limit=0, resume=True)
    with pytest.raises(KeyboardInterrupt):
        multiview.train(streamed, ctrl_c(5))
    one, other = load_checkpoint(path), load_checkpoint(multiview.train(streamed))
    torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=0)
    assert [row | {"seconds": 0} for row in one.history] == [row | {"seconds": 0} for row in other.history]

    def results(data):
        report, record = multiview.measure(path, data, components=1), record_of(path, data, bounds=False)
        tables = encode(path, data, "train"), encode(path, data, "test"), predict(path, data, "train")
        numbers = report.accuracy, report.patterns, report.views, report.bounds, record.measures
        examples = [images.tolist() for images in report.evidence.examples]
        columns = [column.tolist() for table in tables for column in table.columns.values()]
        certificate = certify(path, data)
        return numbers, examples, columns, certificate.cells, certificate.bound, certificate.head

    assert results(DataOptions(data=str(folder), memory_limit=0)) == results(DataOptions(data=str(folder)))


@pytest.mark.parametrize("name", ["U", "ultimate", "LB+light"])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_row_has_the_same_view_in_any_batch(name, shared, dtype):
    images = (torch.rand(60, 3, 9, 7) * (255 if dtype == torch.uint8 else 1)).to(dtype)
    whole, unread = (draw_view(source, name, stream(0), shared) for source in (images, lazy(images)))
    order = torch.randperm(60)
    for rows in (order, order[:7], order[:1], order[:0], slice(20, 30), 59):
        assert unread[rows].equal(whole[rows])
    assert unread.part(order).part(order[:9])[2:].equal(whole[order][order[:9]][2:])


def test_a_step_reads_each_batch_once_for_all_views_and_ahead_in_another_thread():
    images, reads, third_read = torch.rand(64, 1, 4, 4), [], threading.Event()

    def read(rows):
        reads.append((threading.current_thread(), rows.tolist()))
        if len(reads) == 3:
            third_read.set()
        return images[rows]

    dataset = Dataset("x", Split((lazy(images, read),), torch.arange(64) % 2), None, ("a", "b"), ("",), "NCHW")
    task = ClassifierTask(config(views="L,R,light", validation=0, encoder="mlp"), dataset, torch.device("cpu"))
    reads.clear()
    third_read.clear()
    task.step(0, 0)
    assert third_read.wait(60)
    for index in range(1, 4):
        task.step(0, index)
    assert [rows for _, rows in reads] == [task.schedule.batch(0, index).tolist() for index in range(4)]
    assert threading.current_thread() not in {thread for thread, _ in reads}


@pytest.mark.parametrize("samples", [0, 3, 32, 33, 47, 48, 101])
def test_the_test_draws_are_the_same_in_runs(monkeypatch, samples):
    monkeypatch.setattr(draws, "RUN_SAMPLES", 2 * draws.NORMAL_GROUP)
    model, labels = Classifier(config(latent_dim=3), [(2,)] * 3, "abc"), torch.arange(samples) % 3
    mu, sigma, present = torch.randn(samples, 3, 3), torch.rand(samples, 3, 3), torch.rand(samples, 3) < 0.7
    generator = stream("test draws")
    noises = [torch.randn(mu.shape, generator=generator) for _ in range(5)]  # drawn whole
    each = torch.stack([model.head.logits(mu, sigma, noise, present).softmax(1) for noise in noises]).detach()
    assert model.head.drawn_labels(mu, sigma, 5, present).equal(each.argmax(2))
    wanted = each.mean(0)
    torch.testing.assert_close(model.head.mean_probabilities(mu, sigma, present), wanted)
    torch.testing.assert_close(
        model.head.label_probabilities(mu, sigma, labels, present), wanted[range(samples), labels]
    )


def test_narrowing_latents_in_place_is_indexing_them():
    whole = Encoded(torch.randn(700, 2, 3), torch.rand(700, 2, 3), torch.arange(700), torch.rand(700, 2) < 0.5)
    rows = torch.randperm(700)[:600].sort().values
    wanted = whole[rows]
    torch.testing.assert_close(vars(whole.narrowed(rows)), vars(wanted), rtol=0, atol=0)


def test_the_scale_comes_from_the_rows_that_an_encoder_would_choose():
    features, rows = torch.randn(3 * SCALE_SAMPLES, 2), torch.arange(2 * SCALE_SAMPLES + 7)
    ours, whole = (Classifier(config(), [(2,)], "ab") for _ in range(2))
    ours.prepare([lazy(features)], rows)
    whole.encoders[0].prepare(features[rows], "random")
    torch.testing.assert_close(ours.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert len(scale_rows(None, 0, rows)) <= SCALE_SAMPLES


def test_the_scale_is_taken_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr("spectrum_core.data.lazy.VALUES_IN_A_CHUNK", 3 * 64)
    features = torch.stack([torch.randn(1000), 1e6 + torch.randn(1000), torch.full((1000,), 0.1)], 1)
    view, sizes = lazy(features), []

    def read(rows):
        sizes.append(len(rows))
        return view.read(rows)

    model = Classifier(config(), [(3,)], "ab")
    model.prepare([replace(view, read=read)], torch.arange(1000))
    exact = features.numpy().astype(np.float64)
    np.testing.assert_allclose(model.encoders[0].mean, exact.mean(0), rtol=1e-6)
    np.testing.assert_allclose(model.encoders[0].deviation, [*exact.std(0)[:2], 1], rtol=1e-6)
    assert max(sizes) == 64
