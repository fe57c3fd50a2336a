"""Files on other machines: one that another program has open, and a file system without locks."""

import errno
import os
from pathlib import Path

import pytest

from mdl_tools import InputError
from spectrum_core import files
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.pages import Text, claimed_page, to_page

# The start of a page of the first release.
FIRST_PAGE = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Description length</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
"""


def write(path, content):
    with files.replacing(path) as file:
        file.write(content)


def hold_open(patch, tries):
    """As on Windows, the next `tries` attempts to replace a file are refused."""
    replace, refusals = Path.replace, iter(range(tries))

    def refusing(source, target):
        if next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    patch.setattr(Path, "replace", refusing)
    patch.setattr(files, "PAUSES", (0, 0, 0))


def test_a_file_that_is_open_for_a_moment_is_replaced(tmp_path, monkeypatch):
    hold_open(monkeypatch, 3)
    write(tmp_path / "a", b"new")
    assert (os.listdir(tmp_path), (tmp_path / "a").read_bytes()) == (["a"], b"new")


def test_a_file_that_stays_open_loses_neither_version(tmp_path, monkeypatch):
    write(tmp_path / "a", b"old")
    hold_open(monkeypatch, 4)
    with pytest.raises(files.FileInUseError, match=r"open in another program.*a\.partial"):
        write(tmp_path / "a", b"new")
    assert [(tmp_path / name).read_bytes() for name in ("a", "a.partial")] == [b"old", b"new"]
    write(tmp_path / "a", b"newer")
    assert os.listdir(tmp_path) == ["a"]


def without_flock(patch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    patch.setattr(pytest.importorskip("fcntl"), "flock", flock)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_that_refuses_locks_is_named(tmp_path, monkeypatch, code):
    without_flock(monkeypatch, code)
    with pytest.raises(InputError, match=r"has no locks.*another disk"), files.claimed(tmp_path / "a"):
        pass
    assert os.listdir(tmp_path) == []


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_file_system_that_has_no_flock_still_has_one_writer(tmp_path, monkeypatch):
    without_flock(monkeypatch, errno.ENOSYS)
    with files.claimed(tmp_path / "a"):
        write(tmp_path / "a", b"new")
        with pytest.raises(InputError, match="another process"), files.claimed(tmp_path / "a"):
            pass
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("content", [b"", FIRST_PAGE, to_page("<b>ε</b>", [Text("ours")])], ids=["empty", "v1", "now"])
def test_our_own_page_may_be_replaced(tmp_path, content):
    write(page := tmp_path / "a.html", content)
    with claimed_page(page, overwrite=False):
        write(page, b"new")
    assert page.read_bytes() == b"new"


@pytest.mark.parametrize(
    "content",
    [b"<!doctype html><p>On spectrum-mdl", b"<!doctype html><body>" + to_page("In a notebook", [], whole=False)],
    ids=["a user's", "a notebook that shows one of ours"],
)
def test_any_other_page_needs_overwrite(tmp_path, content):
    write(page := tmp_path / "a.html", content)
    with pytest.raises(InputError, match="--overwrite"), claimed_page(page, overwrite=False):
        pass
    with claimed_page(page, overwrite=True):
        assert page.read_bytes() == content


def test_training_goes_on_while_its_checkpoint_is_open_elsewhere(cli, tmp_path, monkeypatch):
    hold_open(monkeypatch, 2 * 4)  # all the tries of two epochs
    sizes = "--epochs", 3, "--train-size", 50, "--encoder", "mlp"
    result = cli("train-multiview", "--data", "digits", *sizes, "--out", tmp_path)
    assert (result.code, "open in another program" in result.err, "Training on " in result.err) == (0, True, True)
    assert (os.listdir(tmp_path), len(load_checkpoint(tmp_path).history)) == (["ckpt.pt"], 3)
