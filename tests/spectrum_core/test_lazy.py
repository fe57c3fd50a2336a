"""A program's own objects, and data past the memory limit, which must be the same as in memory."""

import hashlib
import threading
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import multiview
import spectrum_vae
from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import ReadAhead, Split, as_dataset, batches, lazy, load_data
from spectrum_core.matching.schema import Division, Schema
from spectrum_core.options import DataOptions, ReadingOptions

RNG = np.random.default_rng(0)
PIXELS, FEATURES = RNG.integers(256, size=(20, 6, 5, 3), dtype=np.uint8), RNG.normal(size=(20, 4))
LABELS = np.arange(20) % 3
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2).contiguous()
ROWS = torch.tensor([7, 0, 7, 3])


class Items(torch.utils.data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 20

    def __getitem__(self, row):
        return self.item(row)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(lazy, "VALUES_IN_A_CHUNK", 300)


@pytest.mark.parametrize(
    "data",
    [
        (PIXELS, LABELS),
        (IMAGES / 255, torch.tensor(LABELS)),
        (PIXELS, [str(label) for label in LABELS]),
        ((PIXELS, LABELS[:, None]), (PIXELS[:4], LABELS[:4])),
        {"X_train": IMAGES, "y_train": LABELS},
        TensorDataset(IMAGES / 255, torch.tensor(LABELS)),
        (Items(lambda row: (Image.fromarray(PIXELS[row]), row % 3)), None),
    ],
)
def test_every_object_is_the_same_data(data):
    released = hashlib.sha256(IMAGES.numpy().tobytes() + LABELS.astype(np.int64).tobytes()).hexdigest()
    assert as_dataset(data).train.fingerprint() == released


def test_a_tuple_is_two_splits_and_a_list_is_views():
    assert len(as_dataset((FEATURES, FEATURES[:3])).test) == 3
    assert as_dataset([FEATURES, PIXELS]).train.shapes == ((4,), (3, 6, 5))
    assert as_dataset(TensorDataset(IMAGES, IMAGES)).train.labels is None


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (lambda row: torch.rand(3), "random transforms"),
        (lambda row: torch.ones(2 + (row == 11)), r"sample 11 .* \[3\]"),
        (lambda row: {"x": 1}, "got dict"),
        (lambda row: (torch.ones(2), torch.ones(2), 0), r"\(\[a, b\], y\)"),
    ],
)
def test_a_dataset_that_cannot_serve(item, message):
    with pytest.raises(InputError, match=message):
        as_dataset(Items(item))


def in_files(**arrays):
    def make(folder, limit):
        for key, array in arrays.items():
            if limit:
                np.save(folder / key, array)
        return load_data(DataOptions(data=folder, memory_limit=limit))

    return make


def in_images(folder, limit):
    for row, pixels in enumerate(PIXELS):
        (folder / str(row % 3)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / str(row % 3) / f"{row}.png")
    return load_data(DataOptions(data=folder, memory_limit=limit))


def in_python(data):
    return lambda _, limit: as_dataset(data, options=ReadingOptions(memory_limit=limit))


SOURCES = {
    "uint8": in_files(x_train=PIXELS, y_train=LABELS),
    "floats that are 8-bit": in_files(x_train=PIXELS / 255),
    "floats, of which the last is not": in_files(x_train=np.concatenate([PIXELS / 255, PIXELS[:1] / 300])),
    "views": in_files(x_train_a=FEATURES, x_train_b=PIXELS),
    "absent views": in_files(x_train_a=np.where(LABELS[:, None], FEATURES, np.nan), x_train_b=PIXELS),
    "images": in_images,
    "a Dataset": in_python(Items(lambda row: ([FEATURES[row], IMAGES[row]], row % 3))),
    "Samples": in_python(Split((IMAGES, IMAGES), None, present=torch.tensor(LABELS[:, None] != [0, 1]))),
}


@pytest.mark.parametrize("source", SOURCES)
def test_lazy_data_is_what_it_is_in_memory(tmp_path, monkeypatch, source):
    held = SOURCES[source](tmp_path, 1).with_test_split().subset(12, seed=1)
    expected = held.train.fingerprint(), held.classes
    monkeypatch.setattr(lazy, "VALUES_IN_A_CHUNK", 300)
    unread = SOURCES[source](tmp_path, 0).with_test_split().subset(12, seed=1)
    assert held.train.in_memory and not (unread.train.in_memory or unread.test.in_memory)
    assert (unread.train.fingerprint(), unread.classes, unread.notes) == (*expected, held.notes)
    for name in ("labels", "rounding", "present"):
        torch.testing.assert_close(getattr(unread.train, name), getattr(held.train, name), rtol=0, atol=0)
    same = [(unread.train.take(ROWS), held.train.take(ROWS)), (unread.loaded().test.views, held.test.views)]
    same += zip(batches(unread.train, 5), batches(held.train, 5), strict=True)
    if not held.train.absent:
        same.append((unread.train.samples[ROWS], held.train.samples[ROWS]))
    for ours, theirs in same:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    moved = unread.train.to(torch.device("meta"))
    assert not moved.in_memory and moved.take(ROWS).views[0].is_meta


def test_a_late_chunk_decides_for_the_earlier_ones(small_chunks):
    images = np.concatenate([PIXELS / 255, PIXELS[:1] / 300]).astype(np.float32)
    assert as_dataset(images).train.samples.equal(torch.from_numpy(images).permute(0, 3, 1, 2))
    images[17, 0, 0, 0] = np.inf
    with pytest.raises(InputError, match="index 17"):
        as_dataset(images)


def test_checks_and_the_fingerprint_hold_only_a_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "VALUES_IN_A_CHUNK", 2**14)
    np.save(tmp_path / "x_train", np.ones((1000, 2000), np.float32))
    tracemalloc.start()
    options = DataOptions(data=tmp_path, memory_limit=0.007)
    Schema.of(load_data(options), Division(), options, search=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6  # the file holds 8e6 bytes
    assert load_data(DataOptions(data=tmp_path, memory_limit=0.009)).train.in_memory


def test_reading_ahead_happens_early_and_a_wrong_guess_changes_nothing():
    asked, read_early = [], threading.Event()

    def read(rows):
        asked.append(rows.item())
        if rows.item() == 1:
            read_early.set()
        return 12 // rows.item()

    reader = ReadAhead(read)
    assert reader.take(torch.tensor([2]), [torch.tensor([1]), torch.tensor([0])]) == 6
    assert read_early.wait(30)
    assert (reader.take(torch.tensor([1])), reader.take(torch.tensor([3])), asked.count(1)) == (12, 4, 1)
    with pytest.raises(ZeroDivisionError):
        reader.take(torch.tensor([0]))
    reader.close()


@pytest.mark.parametrize(
    ("package", "config"),
    [(spectrum_vae, partial(spectrum_vae.VAEConfig, model="box")), (multiview, multiview.MultiviewConfig)],
)
def test_mapped_files_and_tensors_train_alike(tmp_path, package, config, rough_fits):
    np.save(tmp_path / "x_train", FEATURES)
    np.save(tmp_path / "y_train", LABELS)
    given = TensorDataset(torch.tensor(FEATURES), torch.tensor(LABELS))
    weights = []
    for number, (data, limit) in enumerate([(None, 0), (given, 0), ((FEATURES, LABELS), 1)]):
        options = {"out": tmp_path / str(number), "epochs": 1, "latent_dim": 3, "device": "cpu", "memory_limit": limit}
        path = package.train(config(data=tmp_path, **options), data=data)
        weights.append(load_checkpoint(path).weights)
    torch.testing.assert_close(weights[:2], [weights[2]] * 2, rtol=0, atol=0)
    assert not any("differs" in note for note in package.measure(tmp_path / "0").notes)
