"""Images of every depth, and the layouts in which folders hold them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin, features

from mdl_tools import InputError
from spectrum_core.data import as_float, load_data
from spectrum_core.options import DataOptions

RAMP = np.linspace(0, 1, 30, dtype=np.float32).reshape(6, 5)
GREY = (RAMP * 255).astype(np.uint8)


def load(path, needs_labels=True, **options):
    return load_data(DataOptions(data=path, **options), needs_labels=needs_labels)


def put(path, array=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)


def fill(root, folders):
    for number, folder in enumerate(folders.split()):
        put(root / folder / "0.png", np.full((6, 5), 100 + number, np.uint8))


def first(path, **options):
    return as_float(load(path, **options).train.samples[0, 0]).numpy()


@pytest.mark.parametrize(
    ("name", "array", "white"),
    [
        ("a.tif", RAMP, None),
        ("a.tif", (RAMP * 200).astype(np.int32), 200),
        ("a.png", (RAMP * 4095).astype(np.uint16), 4095),
        ("a.tif", (RAMP * 4095).astype(np.uint16), 4095),
        ("a.png", (RAMP * 16).astype(np.uint8), 16),
    ],
)
def test_a_range_applies_before_any_rounding(tmp_path, name, array, white):
    put(tmp_path / name, array)
    assert first(tmp_path, pixel_range=white and (0, white)) == pytest.approx(array / (white or 1), abs=1e-7)


@pytest.mark.parametrize(("white", "stated"), [(65535, None), (4095, (0, 4095)), (1.0, None)])
def test_a_tiff_in_which_white_is_zero(tmp_path, white, stated):
    stored = (1 - RAMP) * white
    put(tmp_path / "a.tif", stored if white == 1 else stored.round().astype(np.uint16), tiffinfo={262: 0})
    assert first(tmp_path, pixel_range=stated) == pytest.approx(RAMP, abs=0.5 / 255)


@pytest.mark.parametrize(("largest", "dtype"), [(4095, ">u2"), (65535, ">u2"), (100, "u1")])
def test_a_pgm_states_its_own_white(tmp_path, largest, dtype):
    values = (RAMP * largest).round().astype(dtype)
    (tmp_path / "a.pgm").write_bytes(f"P5\n5 6\n{largest}\n".encode() + values.tobytes())
    for stated in (None, (0, largest)):
        assert first(tmp_path, pixel_range=stated) == pytest.approx(values / largest, abs=0.51 / 255)


def test_a_stack_of_pages_is_not_one_sample(tmp_path):
    put(tmp_path / "stack.tif", save_all=True, append_images=[Image.fromarray(GREY)] * 3)
    with pytest.raises(InputError, match="several pages"):
        load(tmp_path / "stack.tif")


def test_folders_sort_as_text_where_paths_do_not(tmp_path, monkeypatch):
    fill(tmp_path, "ant Zebra")
    monkeypatch.setattr(Path, "__lt__", lambda a, b: str(a).lower() < str(b).lower())  # as on Windows
    assert load(tmp_path).train.names.tolist() == ["Zebra/0.png", "ant/0.png"]


def test_a_test_image_never_takes_the_label_of_its_namesake(tmp_path):
    for name in ("train/0.png", "train/1.png", "test/0.png"):
        put(tmp_path / name)
    (tmp_path / "labels.csv").write_text("0,pug\n1,collie\n")
    dataset = load(tmp_path, label="labels.csv")
    assert (dataset.train.labels.tolist(), dataset.test.labels) == ([1, 0], None)


def test_32_bits_need_their_range_as_arrays_do(tmp_path):
    put(tmp_path / "a.tif", (RAMP * 200).astype(np.int32))
    with pytest.raises(InputError, match=r"a\.tif runs from 0 to 200.*--pixel-range"):
        load(tmp_path)


@pytest.mark.parametrize("array", [GREY, np.dstack([GREY] * 3), GREY * np.uint16(257), GREY / np.float32(255)])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_on_its_side(tmp_path, array, compression):
    put(tmp_path / "a.tif", np.rot90(array).copy(), tiffinfo={0x0112: 6}, compression=compression)
    assert np.array_equal(load(tmp_path).train.samples[0, 0], GREY)


@pytest.mark.parametrize("pixel_range", [None, (0, 4095)])
def test_a_transparent_value_of_16_bits_is_white(tmp_path, pixel_range):
    put(tmp_path / "a.png", np.array([[0, 7], [7, 0]], np.uint16), transparency=7)
    assert first(tmp_path, pixel_range=pixel_range).tolist() == [[0, 1], [1, 0]]


def test_all_that_pillow_reads_is_read_and_the_rest_is_counted(tmp_path):
    suffixes = ["jpg", "jfif", "ppm", "pgm", "tga", *(["avif"] if "avif" in features.get_supported() else [])]
    for suffix in suffixes:
        put(tmp_path / suffix / f"a.{suffix}")
    put(tmp_path / "jpg" / "b", format="PNG")
    put(tmp_path / "jpg" / "pages.tif", save_all=True, append_images=[Image.fromarray(GREY)] * 29)
    for name in ("b.heic", "c.txt", "Thumbs.db"):
        (tmp_path / "jpg" / name).write_text("something else")
    dataset = load(tmp_path)
    assert (dataset.classes, len(dataset.train)) == (tuple(sorted(suffixes)), len(suffixes) + 2)
    assert "not images: 2, such as b.heic" in dataset.notes[0]
    assert "first page or frame of 1 of the files, such as pages.tif" in dataset.notes[1]


def test_a_png_with_much_text_gets_its_path(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "x" * 2**21, zip=True)
    put(tmp_path / "wordy.png", pnginfo=text)
    with pytest.raises(InputError, match=r"wordy\.png"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("folders", "classes", "held_out"),
    [
        ("training_set/cat training_set/dog test_set/dog", "cat dog", "test_set/dog/0.png"),
        ("pets/train/cat pets/train/dog pets/test/cat", "cat dog", "pets/test/cat/0.png"),
        ("train/cat train/dog valid/dog test", "cat dog", "valid/dog/0.png"),
        ("train/cat train/dog valid/dog test/images", "cat dog", "valid/dog/0.png"),
        ("train/cat train/dog valid/dog test/cat", "cat dog", "test/cat/0.png"),
        ("pets/cat pets/dog", "cat dog", None),
        ("cat/images dog/images", "cat dog", None),
        ("car plane train", "car plane train", None),
    ],
)
def test_splits_and_classes(tmp_path, folders, classes, held_out):
    fill(tmp_path, folders)
    dataset = load(tmp_path)
    assert dataset.classes == tuple(classes.split())
    assert (dataset.test and dataset.test.names.item()) == held_out


@pytest.mark.parametrize(
    "folders", ["rgb/a rgb/b depth/a depth/b", "train/rgb/a train/rgb/b train/depth/a train/depth/b"]
)
def test_a_folder_for_each_view(tmp_path, folders):
    fill(tmp_path, folders)
    with pytest.raises(InputError, match="--sources depth rgb"):
        load(tmp_path)
    assert load(tmp_path, label="folders").classes == ("depth", "rgb")
    dataset = load(tmp_path, sources=("rgb", "depth"))
    assert (dataset.view_names, dataset.classes) == (("rgb", "depth"), ("a", "b"))
    assert [view[:, 0, 0, 0].tolist() for view in dataset.train.views] == [[100, 101], [102, 103]]
    put(tmp_path / folders.split()[0] / "1.png")
    with pytest.raises(InputError, match=r"1\.png has no partner in depth"):
        load(tmp_path, sources=("rgb", "depth"))
    with pytest.raises(InputError, match="--sources depth rgb"):
        load(tmp_path)


@pytest.mark.parametrize("folders", ["train/good test/good test/crack", "train/a train/b test/images"])
def test_test_labels_that_training_lacks_only_stop_a_classifier(tmp_path, folders):
    fill(tmp_path, folders)
    with pytest.raises(InputError, match="lacks"):
        load(tmp_path)
    dataset = load(tmp_path, needs_labels=False)
    assert (dataset.train.labels[0], dataset.test.labels) == (0, None)
    assert "test labels are not needed" in dataset.notes[0]


def test_labels_from_a_table_of_file_names(tmp_path):
    for name in "abc":
        put(tmp_path / "images" / f"{name}.png")
    (tmp_path / "labels.csv").write_text("id,breed\nc,pug\nimages/b.png,collie\na.png,pug\n")
    dataset = load(tmp_path, label="labels.csv")
    assert (dataset.classes, dataset.train.labels.tolist()) == (("collie", "pug"), [1, 0, 1])
    put(tmp_path / "images" / "d.png")
    with pytest.raises(InputError, match=r"no row for the image images/d\.png"):
        load(tmp_path, label="labels.csv")
