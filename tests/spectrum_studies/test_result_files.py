"""`compare` and `reproduce` replace their own output, and nothing else without --overwrite."""

import json
import shutil

import pytest
from matplotlib.figure import Figure

from spectrum_cli import output
from spectrum_cli.commands.comparing import DIGESTS
from spectrum_cli.commands.reproducing import ROW_KEYS

pytestmark = pytest.mark.usefixtures("rough_plots")


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    """Compares a table of runs into `out`. Each plot is a few bytes that differ from call to call."""
    rows = [f"{k},{k * k % 7 / 10},{k / 10},{k},{k}" for k in range(8)]
    (tmp_path / "table.csv").write_text("\n".join(["path,gap,test_error,option:size,measure:norm", *rows]))
    numbers = iter(range(1000))
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: file.write(b"Matplotlib %d" % next(numbers)))
    return lambda *more: cli("compare", tmp_path / "table.csv", "--out", tmp_path / "out", *more)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["runs.csv", "index.html", "comparison.json", "correlations.png", "correlations.pdf"])
@pytest.mark.parametrize("folder", ["new", "ours", "ours, without its digests"])
def test_a_users_file_stays(compare, tmp_path, name, folder):
    (out := tmp_path / "out").mkdir()
    if folder != "new":
        assert compare().code == 0
    if "without" in folder:
        (out / DIGESTS).unlink()
    (out / name).write_text('{"path": "mine"}')
    before = contents(out)
    compare().refuses("--overwrite")
    assert contents(out) == before
    assert compare("--overwrite").code == 0
    assert (out / name).read_bytes() != before[name]


def test_our_own_folder_is_written_again_until_a_user_edits_its_table(compare, tmp_path):
    out = tmp_path / "out"
    assert compare().code == 0
    (out / DIGESTS).unlink()  # as an earlier release left it
    for _ in range(2):
        before = (out / "correlations.pdf").read_bytes()
        assert compare().code == 0
        assert (out / "correlations.pdf").read_bytes() != before
    with (out / "runs.csv").open("a") as table:
        table.write("a run of mine,0,0.1,0.2\r\n")
    compare().refuses("runs.csv", "--overwrite")


def test_a_result_of_reproduce_replaces_only_another(cli, example, tmp_path):
    done = example("reproduce")
    shutil.copytree(done.folder, out := tmp_path / "out")
    again = [out if word == str(done.folder) else word for word in done.arguments]
    assert output.is_json_with(ROW_KEYS, (out / "table2-2.json").read_bytes())
    (out / "table2-2.json").write_text('{"row": "my notes"}')
    cli(*again).refuses("table2-2.json", "--overwrite")
    assert cli(*again, "--overwrite").json == json.loads((out / "table2-2.json").read_text())

    (out / "pie.json").write_text("[1]")
    cli("reproduce", "pie", "--out", out).refuses("pie.json", "--overwrite")


@pytest.mark.parametrize("command", ["measure", "certify"])
def test_a_report_does_not_replace_a_users_page(cli, classifier_path, tmp_path, command):
    (page := tmp_path / "index.html").write_text("<h1>My page</h1>")
    cli(command, classifier_path, "--report", page).refuses("index.html", "--overwrite")
    assert page.read_text() == "<h1>My page</h1>"


def test_the_verdict_explains_its_symbols_right_under_its_headline(compare):
    headline, explanation, *_ = compare().out.splitlines()
    assert ("τ" in headline, explanation.startswith("τ is Kendall's rank correlation")) == (True, True)
