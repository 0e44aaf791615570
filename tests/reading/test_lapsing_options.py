"""A filter or a flag that one seal had does not lapse in the next by being left out."""

import shlex
import shutil
from pathlib import Path

import pytest

import liop
from liop_cli.main import main

POLICY = """
[dataset]
name = "patients"
[columns]
cost = { type = "decimal", scale = 3 }
[tools.analyze]
mode = "screened"
"""
CONSENT = "FROM patients WHERE consent = 'yes'"
SELECT = f'--select "{CONSENT}"'
FLAG = "--unsafe-forget-options"


@pytest.fixture
def seal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("patients.csv").write_text("cost,consent\n1.500,yes\n999,no\n")
    liop.create_key("owner.key")

    def run(flags="", source="", output="a.liop"):
        Path("p.toml").write_text(f"{POLICY}[source]\n{source}")
        command = f"seal patients.csv --policy p.toml --key owner.key -o {output} {flags}"
        return main(shlex.split(command)), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        (SELECT, "select"),
        ("--missing 999", "missing"),
        ("--decimal-comma --thousands .", "decimal_comma"),
        ("--encoding cp1252", "encoding"),
    ],
)
def test_a_flag_that_is_left_out_is_refused_until_the_owner_says_so(seal, flags, key):
    assert seal(flags)[0] == 0
    before = Path("a.liop").read_bytes()
    for output in ("a.liop", "b.liop"):
        code, said = seal(output=output)
        assert code == 2 and f"`{key}`" in said and FLAG in said
    assert Path("a.liop").read_bytes() == before and not Path("b.liop").exists()
    assert seal(flags)[0] == seal(FLAG)[0] == seal()[0] == 0


def test_a_select_may_be_changed_or_moved_to_the_policy_but_not_lost(seal):
    wider = 'select = "FROM patients"'
    assert seal(SELECT, wider)[0] == 0
    assert seal("", wider)[0] == 2  # the policy's own would take the flag's place
    assert seal(f'--select "{CONSENT} AND cost IS NOT NULL"', wider)[0] == 0
    assert seal(f'--select "FROM patients WHERE cost IS NOT NULL" {FLAG}', wider)[0] == 0
    assert seal("", f'select = "{CONSENT} AND cost IS NOT NULL"')[0] == 0
    assert seal("", f'select = "{CONSENT}"')[0] == 0
    assert seal()[0] == 2
    assert "consent" not in Path("owner.key.ledgers").read_text()


def test_a_flag_does_not_silently_take_the_place_of_the_policys_filter(seal):
    stored = f'select = "{CONSENT}"'
    code, said = seal('--select "FROM patients"', stored)
    assert code == 2 and "by consent" in said and not Path("a.liop").exists()
    assert seal(f'--select "{CONSENT} AND cost IS NOT NULL"', stored)[0] == 0
    assert seal(f'--select "FROM patients" {FLAG}', stored)[0] == 0


def test_another_key_of_the_policy_is_the_owners_to_remove(seal):
    assert seal("--missing 999", 'missing = ["999"]')[0] == seal()[0] == 0


def test_without_a_memory_the_bundle_that_is_replaced_shows_its_select(seal):
    assert seal(SELECT)[0] == 0
    Path("owner.key.ledgers").unlink(missing_ok=True)
    shutil.rmtree("state", ignore_errors=True)
    code, said = seal()
    assert code == 2 and "`select`" in said
