import io
import struct
import urllib.error
import zipfile
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from mdl_tools import InputError
from spectrum_vae import DataOptions, load_data

PIXELS = np.random.default_rng(0).integers(256, size=(12, 6, 5, 3), dtype=np.uint8)
LABELS = np.arange(12) % 3
EXPECTED = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


@pytest.fixture
def load(tmp_path):
    def read(options=None, **arrays):
        np.savez(tmp_path / "é data.npz", **arrays)
        return load_data(DataOptions(data=tmp_path / "é data.npz", **(options or {})))

    return read


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (PIXELS, {}),
        (PIXELS.transpose(0, 3, 1, 2), {}),
        (np.asfortranarray(PIXELS), {}),
        (PIXELS / 255, {}),
        ((PIXELS / 255).astype(">f4"), {}),
        (PIXELS.astype(np.float32), {"pixel_range": (0, 255)}),
        (PIXELS.astype(np.int64), {"pixel_range": (0, 255)}),
        (PIXELS / 127.5 - 1, {"pixel_range": (-1, 1)}),
    ],
)
def test_layouts_and_ranges_agree(load, array, options):
    dataset = load(options, X_Train=array, Y_TRAIN=LABELS, x_test=array, y_test=LABELS)
    assert dataset.train.samples.equal(EXPECTED)
    assert dataset.test.samples.equal(EXPECTED)
    assert dataset.train.rounding is None


def test_grey_ambiguous_and_several_views(load):
    assert load(x_train=PIXELS[..., 0]).train.samples.equal(EXPECTED[:, :1])
    assert load({"channels": "last"}, x_train=PIXELS[:, :3]).train.samples.equal(EXPECTED[:, :, :3])
    several = load(x_train_a=np.ones((4, 2)), x_train_b=np.full((4, 3), 900))
    assert several.view_names == ("a", "b")
    assert several.train.samples[0].tolist() == [1, 1, 900, 900, 900]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (LABELS[:, None], "0 1 2"),
        (LABELS.astype(float), "0 1 2"),
        (LABELS + 1, "1 2 3"),
        (LABELS * 5 - 1, "-1 4 9"),
        (np.array(["a", "b", "é"])[LABELS], "a b é"),
        (np.array([b"a", b"b", b"c"])[LABELS], "a b c"),
    ],
)
def test_labels_agree(load, labels, names):
    dataset = load(x_train=PIXELS, y_train=labels, x_test=PIXELS[1:], y_test=labels[1:])
    assert dataset.train.labels.tolist() == LABELS.tolist()
    assert dataset.test.labels.tolist() == LABELS[1:].tolist()
    assert dataset.classes == tuple(names.split())


def test_what_rounding_lost_is_recorded(load):
    table = np.array([[1.7e9 + 50, 0.5], [1.7e9, 0.25]])  # float32 has steps of 128 there
    assert load(x_train=table).train.rounding.tolist() == [50, 0]
    assert load(x_train=np.array([[2**60 + 1], [2**24 + 1], [7]])).train.rounding.tolist() == [1, 1, 0]
    both = load(x_train_a=table, x_train_b=table[:, :1] - 98, x_train_c=np.ones((2, 1), np.float32)).train
    assert both.rounding.tolist() == pytest.approx([np.hypot(50, 48), 30])
    assert both[torch.tensor([1])].rounding.tolist() == [30]

    ordinary = np.random.default_rng(0).normal(size=(9, 4))
    exact, rounded = load(x_train=ordinary).train, load(x_train=ordinary.astype(np.float32)).train
    assert (exact.fingerprint(), rounded.rounding) == (rounded.fingerprint(), None)
    assert 0 < exact.rounding.max() < 1e-6


def test_snapped_and_clamped_pixels_are_recorded(load):
    images = np.zeros((3, 2, 2))
    images[0], images[1, 0, 0] = 100 / 255 + 2e-6, -8e-6
    split = load(x_train=images).train
    assert split.samples.dtype == torch.uint8
    assert split.rounding.tolist() == pytest.approx([4e-6, 8e-6, 0])


def with_nan():
    features = np.ones((12, 3))
    features[7, 1], features[9, 0] = np.nan, np.inf
    return features


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS}, "images.*x_train"),
        ({"x_train": PIXELS[:, :3]}, "--channels"),
        ({"x_train": PIXELS.astype(float)}, "0 to 255.*--pixel-range"),
        ({"x_train": PIXELS / 127.5 - 1}, "-1 to 1.*--pixel-range"),
        ({"x_train": with_nan()}, "x_train.*index 7"),
        ({"x_train": PIXELS, "y_train": LABELS[:10]}, "y_train.*index 10"),
        ({"x_train": PIXELS[:0]}, "x_train has no samples"),
        ({"x_train": PIXELS, "y_train": LABELS % 2, "x_test": PIXELS, "y_test": LABELS}, "y_test.*index 2"),
        ({"x_train": PIXELS, "y_train": LABELS / 2}, "y_train.*index 1"),
        ({"x_train": PIXELS, "y_train": np.eye(3)[LABELS]}, "one-hot"),
        ({"x_train": PIXELS, "y_train": LABELS.astype(object)}, "astype"),
        ({"x_train": PIXELS, "x_test": PIXELS[:, :5]}, "x_test"),
        ({"x_train_a": PIXELS, "x_test_b": PIXELS}, "x_test_a is missing"),
    ],
)
def test_bad_arrays(load, arrays, message):
    with pytest.raises(InputError, match=message):
        load(**arrays)


def test_a_missing_test_split_is_seeded_and_mentioned(load):
    first, second = (load(x_train=PIXELS, y_train=[0] * 11 + [1]).with_test_split() for _ in range(2))
    assert (len(first.train), len(first.test), first.train.labels.max()) == (10, 2, 1)
    assert first.test.samples.equal(second.test.samples)
    assert "seeded" in first.notes[0]


def test_a_huge_array_is_refused_from_its_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 32, 32)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    with pytest.raises(InputError, match="limit"):
        load_data(DataOptions(data=tmp_path / "a.npz"))
    (tmp_path / "a.npz").write_bytes(b"PK\x03\x04 cut")
    with pytest.raises(InputError, match="not a whole"):
        load_data(DataOptions(data=tmp_path / "a.npz"))


def put(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(PIXELS[0])).save(path, **options)


@pytest.mark.parametrize(
    ("folders", "classes", "held_out"),
    [
        (["train/a", "train/b", "test/b"], ("a", "b"), 1),
        (["Train/a", "Train/b", "val/a"], ("a", "b"), 1),
        (
            ["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/a", "seg_pred"],
            ("a", "b"),
            1,
        ),
        (["=1+1", "é b"], ("=1+1", "é b"), 0),
        (["."], (), 0),
    ],
)
def test_folder_layouts(tmp_path, folders, classes, held_out):
    for folder in folders:
        put(tmp_path / folder / "x.png")
        put(tmp_path / folder / ".ipynb_checkpoints" / "x.png")
        for litter in (".DS_Store", "._x.png", "Thumbs.db", "README.md"):
            (tmp_path / folder / litter).write_text("not an image")
    dataset = load_data(DataOptions(data=tmp_path))
    assert (dataset.classes, len(dataset.train), len(dataset.test or ())) == (
        classes,
        max(1, len(classes)),
        held_out,
    )
    assert dataset.train.samples[0].equal(EXPECTED[0])


def test_images_are_read_as_they_look(tmp_path):
    colour, ramp = Image.fromarray(PIXELS[0]), np.linspace(0, 65535, 30).astype(np.uint16).reshape(6, 5)
    exif = Image.Exif()
    exif[0x0112] = 6
    put(tmp_path / "0.webp", lossless=True)
    put(tmp_path / "1.png", colour.quantize(64))
    put(tmp_path / "2.png", colour.convert("RGBA"))
    put(tmp_path / "3.PNG", colour.transpose(Image.Transpose.ROTATE_90), exif=exif)
    put(tmp_path / "4.png", Image.fromarray(ramp))
    put(tmp_path / "5.png", Image.new("RGBA", (5, 6), (0, 0, 0, 0)))
    put(tmp_path / "6.JPG", Image.new("L", (50, 40), 100))
    put(tmp_path / "7.jpeg", Image.new("CMYK", (5, 6), (0, 0, 0, 255)))
    dataset = load_data(DataOptions(data=tmp_path))
    images = dataset.train.samples
    assert all(image.equal(EXPECTED[0]) for image in images[:4])
    assert np.array_equal(images[4, 1], (ramp / 257).round())
    assert [image.unique().tolist() for image in images[5:]] == [[255], [100], [0]]
    assert "Resized 1 of 8" in dataset.notes[0]


def test_bad_images(tmp_path):
    put(tmp_path / "bad.png")
    whole = (tmp_path / "bad.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 12_000, 12_000) + whole[24:29]
    huge = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    for data, message in ((whole[:80], r"bad\.png"), (huge, "limit")):
        (tmp_path / "bad.png").write_bytes(data)
        with pytest.raises(InputError, match=message):
            load_data(DataOptions(data=tmp_path))


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "usps"])
def test_a_named_set_with_no_network(tmp_path, monkeypatch, name):
    def offline(*_, **__):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr("urllib.request.urlopen", offline)
    with pytest.raises(InputError, match=f"Put .* in {tmp_path}.*digits"):
        load_data(DataOptions(data=name, data_root=str(tmp_path)))


def test_a_named_set_on_disk(tmp_path):
    import bz2

    line = "3 " + " ".join(f"{k + 1}:1" for k in range(256)) + "\n"
    for file in ("usps.bz2", "usps.t.bz2"):
        (tmp_path / file).write_bytes(bz2.compress(line.encode()))
    dataset = load_data(DataOptions(data="usps", data_root=str(tmp_path)))
    assert (dataset.test.samples.shape, dataset.test.samples.min(), dataset.classes) == (
        (1, 1, 16, 16),
        255,
        ("2",),
    )
