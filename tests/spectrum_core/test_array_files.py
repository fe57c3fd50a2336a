"""Arrays as other programs save them: MATLAB's files, other keys, single files and IDX."""

import gzip
import urllib.error
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import load_data, reload_data
from spectrum_core.options import DataOptions

RNG = np.random.default_rng(0)
A, B, SQUARE = (RNG.normal(size=(6, width)).astype(np.float32) for width in (2, 4, 6))
PIXELS, LABELS = RNG.integers(256, size=(6, 5, 7), dtype=np.uint8), np.arange(6) % 3


def load(path, needs_labels=True, for_training=True, **options):
    return load_data(DataOptions(data=path, **options), needs_labels=needs_labels, for_training=for_training)


def holds(split, *arrays):
    return all(np.array_equal(view.squeeze(1), array) for view, array in zip(split.views, arrays, strict=True))


def save_version_5(path, variables):
    def cell(values):
        elements = np.empty((1, len(values)), object)
        for k, value in enumerate(values):
            elements[0, k] = value
        return elements

    savemat(path, {name: cell(value) if isinstance(value, list) else value for name, value in variables.items()})


def save_version_7_3(path, variables):
    """MATLAB's HDF5: arrays transposed, cells as references, text as uint16, and sparse matrices by columns."""

    def write(group, name, value):
        if isinstance(value, list):
            elements = [write(file.require_group("#refs#"), f"{name}{k}", v).ref for k, v in enumerate(value)]
            return group.create_dataset(name, data=np.array(elements)[:, None], dtype=h5py.ref_dtype)
        if sparse.issparse(value):
            node = group.create_group(name)
            node["data"], node["ir"], node["jc"] = value.data, value.indices, value.indptr.astype(np.uint64)
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            return node
        is_text = isinstance(value, str)
        node = group.create_dataset(name, data=(np.array([list(map(ord, value))], np.uint16) if is_text else value).T)
        node.attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)


@pytest.mark.parametrize("save", [save_version_5, save_version_7_3])
@pytest.mark.parametrize(
    ("key", "labels", "form"),
    [
        ("Y", LABELS[:, None], np.asarray),
        ("y", LABELS[None] + 1.0, np.transpose),
        ("gt", LABELS[:, None], sparse.csc_array),
        ("truth", LABELS[None], lambda view: sparse.csc_array(view.T)),
        ("labels", [["a", "bb", "c"][k] for k in LABELS], np.asarray),
    ],
)
def test_a_cell_of_views(tmp_path, save, key, labels, form):
    views = [form(view.astype(float)) for view in (A, SQUARE, B)]
    save(tmp_path / "a.mat", {"X": views, key: labels, "feas": ["Left", "é", "right"]})
    dataset = load(tmp_path / "a.mat")
    assert holds(dataset.train, A, SQUARE, B)
    assert (dataset.train.labels.tolist(), dataset.view_names) == (LABELS.tolist(), ("Left", "é", "right"))
    assert holds(load(tmp_path / "a.mat", sources=["right", "Left"]).train, B, A)


@pytest.mark.parametrize(
    ("variables", "message", "remedy", "views"),
    [
        ({"X": [SQUARE.T, SQUARE.T], "Y": LABELS}, "ambiguous.*--channels", {"channels": "first"}, (SQUARE, SQUARE)),
        ({"x1": A, "x2": B.T, "gnd": LABELS}, "x1, x2.*--sources", {"sources": ("x1", "x2")}, (A, B)),
        ({"X": [A, B], "Y": LABELS, "gt": LABELS[::-1]}, "differ.*--label", {"label": "Y"}, (A, B)),
        ({"X": [A, B[:5]], "Y": LABELS}, "2: 5×4, and 6 labels", {"sources": ("1",)}, (A,)),
    ],
)
def test_a_doubtful_mat_file_names_its_remedy(tmp_path, variables, message, remedy, views):
    save_version_5(tmp_path / "a.mat", variables)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.mat")
    assert holds(load(tmp_path / "a.mat", **remedy).train, *views)


@pytest.mark.parametrize(
    ("arrays", "note"),
    [
        ({"x_train": A, "y_train": LABELS, "x_val": -A, "y_val": LABELS}, "Held out x_val, y_val"),
        ({"X_train": A, "y_train": LABELS, "X_valid": -A, "y_valid": LABELS, "X_test": A}, "Left out X_test"),
        (
            {f"{split}_images": x for split, x in (("train", A), ("val", 2 * A), ("test", -A))}
            | {f"{split}_labels": LABELS[:, None] for split in ("train", "val", "test")},
            "Left out val_images, val_labels",
        ),
    ],
)
def test_other_keys(tmp_path, arrays, note):
    np.savez(tmp_path / "a.npz", **arrays)
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    for dataset in (load(tmp_path / "a.npz"), load(tmp_path)):
        assert holds(dataset.train, A) and holds(dataset.test, -A)
        assert dataset.test.labels.tolist() == LABELS.tolist()
        assert note in dataset.notes[0]


def test_a_run_that_passed_over_x_val_still_finds_its_data(tmp_path, vae_path):
    np.savez(tmp_path / "a.npz", x_train=A)
    then = load(tmp_path / "a.npz").with_test_split()
    record = {key: value for key, value in then.record().items() if key != "reading"}
    np.savez(tmp_path / "a.npz", x_train=A, x_val=-A)
    assert reload_data(replace(load_checkpoint(vae_path), data=record)).train.samples.equal(then.train.samples)


def test_single_files(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    np.save(tmp_path / "y.npy", LABELS)
    Image.fromarray(PIXELS[0]).save(tmp_path / "one.png")
    labelled = load(tmp_path / "x.npy", label=tmp_path / "y.npy").train
    assert holds(labelled, PIXELS) and labelled.labels.tolist() == LABELS.tolist()
    one = load(tmp_path / "one.png").train
    assert holds(one, PIXELS[:1]) and one.names.tolist() == ["one.png"]


def test_compress_takes_x_test_alone(cli, tmp_path, vae_path, digits):
    np.savez(tmp_path / "a.npz", x_test=digits.test.samples[:10].numpy())
    arguments = "--data", tmp_path / "a.npz", "--out", tmp_path / "a.smdl", "--split", "test", "--json"
    assert cli("compress", vae_path, *arguments).json["samples"] == 10


def test_labels_of_many_columns_only_stop_a_classifier(cli, tmp_path):
    np.savez(tmp_path / "a.npz", x_train=RNG.normal(size=(30, 4)), y_train=np.ones((30, 14)))
    arguments = "--data", tmp_path / "a.npz", "--out", tmp_path / "run", "--epochs", 1, "--device", "cpu"
    cli("train-multiview", *arguments).refuses("(30, 14)")
    trained = cli("train-vae", *arguments)
    assert trained.code == 0 and "labels are not needed here" in trained.err and "no labels" in trained.err
    assert cli("measure", tmp_path / "run", "--json").json["samples"] == 24


def put_idx(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", PIXELS), ("labels-idx1", LABELS.astype(np.uint8))):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            (folder / f"{split}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize(
    ("name", "folder", "last"), [("mnist", "MNIST", "2"), ("fashion-mnist", "FashionMNIST", "Pullover")]
)
def test_idx_files_by_name_and_as_a_folder(tmp_path, monkeypatch, name, folder, last):
    def offline(*_, **__):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr("urllib.request.urlopen", offline)
    with pytest.raises(InputError, match=f"Put train-images.* in .*{folder}/raw.*digits"):
        load(name, data_root=str(tmp_path))
    put_idx(tmp_path / folder / "raw")
    put_idx(tmp_path / "packed", ".gz")
    named, packed = load(name, data_root=str(tmp_path)), load(tmp_path / "packed")
    assert holds(named.test, PIXELS) and named.classes[-1] == last
    assert packed.test.labels.equal(torch.tensor(LABELS)) and packed.train.fingerprint() == named.train.fingerprint()
    with pytest.raises(InputError, match=f"--data .*{folder}/raw"):
        load(tmp_path / folder)


@pytest.mark.parametrize(
    ("file", "write", "data", "message"),
    [
        ("cifar-10-batches-py/data_batch_1", None, ".", "--data cifar10 --data-root "),
        ("cifar-10-batches-py/data_batch_1", None, "cifar-10-batches-py", "--data cifar10 --data-root "),
        ("a.pkl", None, "a.pkl", r"in no format.*\.npz, \.npy, \.mat, \.csv"),
        ("a.pt", lambda path: torch.save(A, path), "a.pt", "in no format"),
        ("a.mat", None, "a.mat", "not a whole MATLAB"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "a.npy", "Python objects"),
        ("a.npy", lambda path: np.save(path, RNG.normal(size=(9, 20, 5))), "a.npy", "--pixel-range.*N×F"),
    ],
)
def test_what_is_not_read_says_what_is(tmp_path, file, write, data, message):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (write or (lambda path: path.write_bytes(b"\x80\x04 something else")))(tmp_path / file)
    with pytest.raises(InputError, match=message):
        load(tmp_path / data)
