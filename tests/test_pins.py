"""Each lower pin allows only versions that have what the code uses."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
PINS = {pin.name: pin.specifier for pin in map(Requirement, PROJECT["dependencies"])}


def test_every_dependency_has_a_lower_pin_and_no_other():
    assert {name: [clause.operator for clause in pin] for name, pin in PINS.items()} == {name: [">="] for name in PINS}


@pytest.mark.parametrize(
    ("name", "too_old", "lacks"),
    [
        ("networkx", "3.2.1", "hide_ticks"),
        ("pillow", "10.0.1", "has_transparency_data"),
        ("numpy", "1.26.4", "default of int64 on Windows"),
        ("filelock", "4.0.12", "lock for a file system without flock"),
        ("scipy", "1.12.0", "build for NumPy 2"),
    ],
)
def test_a_version_that_lacks_what_we_use_is_shut_out(name, too_old, lacks):
    assert too_old not in PINS[name], f"{name} {too_old} has no {lacks}"


@pytest.mark.parametrize(
    ("machine", "has_a_build"),
    [("x86_64", True), ("AMD64", True), ("arm64", True), ("aarch64", False), ("ARM64", False)],  # arm64 is a Mac
)
def test_the_range_coder_is_asked_for_only_where_it_has_a_build(machine, has_a_build):
    (pin,) = (pin for pin in map(Requirement, PROJECT["dependencies"]) if pin.name == "constriction")
    assert pin.marker.evaluate({"platform_machine": machine}) == has_a_build
