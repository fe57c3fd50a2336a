import importlib
import pkgutil
import re
from pathlib import Path

import pytest

from spectrum_cli.main import _parse

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}


def blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", [p for p, text in PAGES.items() if blocks(text, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch, vae_path, neural_path, classifier_path, rough_fits):
    monkeypatch.chdir(tmp_path)
    Path("run-digits").symlink_to(vae_path.parent)
    Path("run-neural").symlink_to(neural_path.parent)
    Path("run-halves").symlink_to(classifier_path.parent)
    exec("\n".join(blocks(PAGES[page], "python")), {})


def test_commands_parse():
    lines = "".join(block for text in PAGES.values() for block in blocks(text, "sh")).replace("\\\n", "")
    commands = re.findall(r"(?:^spectrum-mdl|-m spectrum_cli) (.*)", lines, re.MULTILINE)
    assert len([_parse(command.split()[0], command.split()[1:]) for command in commands]) > 15


def test_links_lead_somewhere():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_index_of_the_papers_names_real_functions():
    names = re.findall(r"`((?:mdl_tools|multiview|spectrum_\w+)\.[\w.]+)`", PAGES[ROOT / "docs" / "architecture.md"])
    assert len([pkgutil.resolve_name(name) for name in names]) > 50


@pytest.mark.parametrize("package", ["mdl_tools", "spectrum_vae", "multiview", "spectrum_studies"])
def test_the_reference_has_every_exported_name(package):
    section = PAGES[ROOT / "docs" / "reference.md"].split(f"## {package}\n")[1].split("\n## ")[0]
    assert set(importlib.import_module(package).__all__) == set(re.findall(r"^\| `(\w+)", section, re.MULTILINE))
