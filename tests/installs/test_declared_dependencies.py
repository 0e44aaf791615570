"""The parts that install alone declare what they import, at the whole project's versions."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, version

import pytest

from liop_cli.main import main
from tests.support.shared import ROOT

PARTS = ("attestation", "protocol", "client")


def project(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def requirements(folder):
    extras = project(folder).get("optional-dependencies", {}).values()
    return {*project(folder)["dependencies"], *(one for extra in extras for one in extra)}


def imported(folder):
    for path in (ROOT / folder).glob("liop*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def pins(name):
    text = (ROOT / "requirements" / name).read_text()
    return set(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


@pytest.mark.slow
def test_each_part_declares_what_it_imports():
    providers = packages_distributions() | {"botocore": ["boto3"]}
    for part in PARTS:
        declared = set(map(name_of, requirements(part)))
        outside = {name for name in imported(part) if not name.startswith("liop")}
        for module in outside - sys.stdlib_module_names:
            assert declared & set(map(name_of, providers[module])), f"{part} imports {module}"


@pytest.mark.parametrize("part", PARTS)
def test_a_part_has_the_projects_versions(part):
    own = f"{project('.')['version']}+source"
    assert project(part)["version"] == own
    assert requirements(part) <= requirements(".") | {f"liop-{name}=={own}" for name in PARTS}


def test_the_demos_lock_has_every_dependency_and_no_test_tool():
    names = {name for name, _ in pins("run.txt")}
    assert pins("run.txt") <= pins("dev.txt"), "run `make lock`"
    assert set(map(name_of, project(".")["dependencies"])) <= names, "run `make lock`"
    assert names.isdisjoint({"pytest", "mypy", "moto", "pandas", "ziglang"})


def test_the_command_prints_its_version(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["--version"])
    assert (stopped.value.code, capsys.readouterr().out) == (0, f"liop {version('liop-enclave')}\n")
