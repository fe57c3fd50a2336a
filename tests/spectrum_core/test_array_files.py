"""Arrays as other programs save them: MATLAB's files, other keys, single files and IDX."""

import gzip
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy import sparse
from scipy.io import savemat

from mdl_tools import InputError
from spectrum_core.data import as_dataset, load_data
from spectrum_core.options import DataOptions

RNG = np.random.default_rng(0)
A, B, SQUARE = (RNG.normal(size=(6, width)).astype(np.float32) for width in (2, 4, 6))
PIXELS, LABELS = RNG.integers(256, size=(6, 5, 7), dtype=np.uint8), np.arange(6) % 3


def load(path, needs_labels=True, **options):
    return load_data(DataOptions(data=path, **options), needs_labels=needs_labels)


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


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update({name: array.numpy() for name, array in arrays.items()})


@pytest.mark.parametrize(
    ("name", "save"),
    [("a.pt", lambda p, a: torch.save(a, p)), ("a.safetensors", lambda p, a: save_file(a, p)), ("a.h5", save_hdf5)],
)
def test_files_of_tensors(tmp_path, name, save):
    x, y = torch.tensor(A), torch.tensor(LABELS)
    save(tmp_path / name, {"embeddings": x})
    assert holds(load(tmp_path / name).train, A)
    save(tmp_path / name, {"X_train": x, "y_train": y, "test/data": -x, "test/target": y.flip(0)})
    dataset = load(tmp_path / name)
    assert holds(dataset.train, A) and holds(dataset.test, -A) and dataset.test.labels.equal(y.flip(0))
    save(tmp_path / name, {"one": x, "other": -x})
    with pytest.raises(InputError, match=r"one, other.*x_train"):
        load(tmp_path / name)


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_matrix,
        sparse.coo_array,
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: np.ma.masked_equal(x, -9999),
        lambda x: x.astype(object),
    ],
)
def test_other_containers(form):
    x = np.eye(6)[:, :4] * 3
    for data in ((form(x), LABELS), {"x_train": form(x), "y_train": LABELS}):
        assert holds(as_dataset(data).train, x)


def test_sparse_files_and_the_size_limit(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(A))
    torch.save((torch.tensor(A).to_sparse(), torch.tensor(LABELS)), tmp_path / "a.pt")
    assert holds(load(tmp_path / "a.npz").train, A) and holds(load(tmp_path / "a.pt").train, A)
    with pytest.raises(InputError, match="past the limit"):
        as_dataset(sparse.coo_array((10**6, 10**6)))


def test_what_is_masked_is_missing():
    masked = np.ma.masked_equal(np.where(np.arange(6)[:, None] == 4, -9999, B), -9999)
    with pytest.raises(InputError, match=r"NaN.*index 4"):
        as_dataset(masked)
    assert as_dataset([A, masked]).train.present[:, 1].tolist() == [True] * 4 + [False, True]


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", np.nan, "a", "b", "a"],
        ["a", "b", None, "a", "b", "a"],
        np.array(["a", "b", np.nan, "a", "b", "a"], object),
        np.ma.masked_equal([0, 1, -1, 0, 1, 0], -1),
        np.ma.masked_equal(list("ab-aba"), "-"),
    ],
)
def test_a_missing_label_has_its_index(labels):
    with pytest.raises(InputError, match=r"y_train.*index 2"):
        as_dataset((A, labels))
    assert as_dataset((A, labels), needs_labels=False).train.labels is None


def test_whole_doubles_in_a_mat_file_are_no_bytes(tmp_path):
    """MATLAB stores them as bytes, and says in the array's class that they are doubles."""
    bits = PIXELS % 2
    savemat(tmp_path / "a.mat", {"x_train": bits, "notes": {}, "spectrum": np.array([1j])})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    assert content[144] == 9  # the class uint8
    content[144] = 6
    (tmp_path / "a.mat").write_bytes(content)
    assert holds(load(tmp_path / "a.mat").train, bits * 255)
    savemat(tmp_path / "a.mat", {"X": B, "Y": LABELS, "options": {}, "deep": {"inner": {}}})
    assert holds(load(tmp_path / "a.mat").train, B)
    savemat(tmp_path / "a.mat", {"x_train": B * 1j})
    with pytest.raises(InputError, match="numbers"):
        load(tmp_path / "a.mat")


@pytest.mark.parametrize("memory_limit", [0, 1])
def test_an_array_s_columns_are_dropped_by_number(tmp_path, memory_limit):
    np.save(tmp_path / "a.npy", B)
    assert holds(load(tmp_path / "a.npy", drop=("1", "3"), memory_limit=memory_limit).train.loaded(), B[:, [1, 3]])
    with pytest.raises(InputError, match="numbers from 1"):
        load(tmp_path / "a.npy", drop=("id",))


def test_a_named_set_is_fetched_once(tmp_path, monkeypatch):
    fetches, start = [], Barrier(3)

    def usps(root, train, download):
        if not (tmp_path / "usps.bz2").exists():
            fetches.append(root)
            time.sleep(0.05)
            (tmp_path / "usps.bz2").touch()
        return SimpleNamespace(data=PIXELS, targets=LABELS)

    def ask(_):
        start.wait()
        return load("usps", data_root=str(tmp_path))

    monkeypatch.setattr("torchvision.datasets.USPS", usps)
    with ThreadPoolExecutor(3) as pool:
        assert all(holds(dataset.train, PIXELS) for dataset in pool.map(ask, range(3)))
    assert len(fetches) == 1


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
    trained = cli("train-vae", "--model", "box", *arguments)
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
        ("a.pt", lambda path: torch.save(torch.nn.ReLU(), path), "a.pt", "not a whole file of tensors"),
        ("a.h5", None, "a.h5", "not a whole HDF5"),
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
