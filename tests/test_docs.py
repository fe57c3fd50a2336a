"""What the manual shows is true of the code: its examples run, its commands parse, and its names and links exist."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from spectrum_cli.main import _parse

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]}


def blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def prose(text):
    return re.sub("```.*?```", "", text, flags=re.DOTALL)


def anchors(text):
    """As GitHub makes them from the headings."""
    headings = re.findall("^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p, text in PAGES.items() if blocks(text, "python")], ids=lambda p: p.name)
def test_python_examples_run(
    page, tmp_path, monkeypatch, vae_path, neural_path, classifier_path, rough_fits, rough_plots
):
    """A page's examples are one program, which finds the runs that the tutorial trains."""
    monkeypatch.chdir(tmp_path)
    Path("run-digits").symlink_to(vae_path.parent)
    Path("run-neural").symlink_to(neural_path.parent)
    Path("run-halves").symlink_to(classifier_path.parent)
    exec("\n".join(blocks(PAGES[page], "python")), {})


def test_commands_parse():
    lines = "".join(block for text in PAGES.values() for block in blocks(text, "sh")).replace("\\\n", "")
    commands = re.findall(r"(?:^spectrum-mdl|-m spectrum_cli) (.*)", lines, re.MULTILINE)
    assert len([_parse(command.split()[0], command.split()[1:]) for command in commands]) > 15


def test_links_lead_to_a_file_and_to_a_heading_in_it():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(text))]
    broken = []
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = (page.parent / file).resolve() if file else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text("utf-8"))):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert links
    assert not broken, "\n".join(broken)


def test_the_architecture_names_real_code():
    names = re.findall(r"`((?:mdl_tools|multiview|spectrum_\w+)\.[\w.]+)`", PAGES[DOCS / "architecture.md"])
    assert len([pkgutil.resolve_name(name) for name in names]) > 50


@pytest.mark.parametrize("package", ["mdl_tools", "spectrum_vae", "multiview", "spectrum_studies"])
def test_the_reference_has_every_exported_name_with_its_real_arguments(package):
    module = importlib.import_module(package)
    section = PAGES[DOCS / "reference.md"].split(f"## {package}\n")[1].split("\n## ")[0]
    listed = dict(re.findall(r"^\| `(\w+)([^`]*)`", section, re.MULTILINE))
    assert set(listed) == set(module.__all__)
    for name, arguments in listed.items():
        exported = getattr(module, name)
        if arguments:
            assert set(re.findall(r"\w+", arguments)) <= set(inspect.signature(exported).parameters), name
