"""A newcomer's slips get a plain message, and lose nothing."""

import shlex
import socket
from pathlib import Path

import pytest

import liop
from liop_cli.main import main


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """Its profile names a port that is ours, and on which nothing listens."""
    monkeypatch.chdir(tmp_path)
    Path("ages.csv").write_text("age\n40\n")
    Path("query.sql").write_text("SELECT COUNT(*) FROM ages")
    Path("policy.toml").write_text(
        '[dataset]\nname = "ages"\n[columns]\nage = { type = "integer" }\n'
        '[tools.analyze]\nmode = "screened"\n'
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        liop.Profile(
            address=f"127.0.0.1:{deaf.getsockname()[1]}",
            dataset="ages",
            owner_key=liop.create_key("owner.key").public,
            images=({"pcr0": "1" * 96},),
        ).save("profile.toml")
        yield


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("profile --from profile.toml -o owner.key", 2, "owner.key holds a secret key"),
        ("profile --from profile.toml -o .", 2, ". is a folder"),
        ("grant owner.key --policy policy.toml", 2, "liop keygen --show"),
        ("run --profile profile.toml ask 'return 1'", 2, "no file has that name"),
        (f"run --profile profile.toml ask 'return {'1 + ' * 99}1'", 2, "no file has that name"),
        ("run --profile profile.toml ask query.sql", 1, "Is the node running?"),
        ("sim ages.csv --policy policy.toml --state ages.csv", 2, "needs a folder"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_slip_is_explained_and_changes_no_file(command, code, message, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `liop sim` would take over pytest's
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(shlex.split(command)) == code
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command",
    [
        "fold --profile profile.toml --policy policy.toml -o new --without jan --without feb",
        "revoke anyone --policy policy.toml --profile profile.toml --profile other.toml",
        "init ages.csv -o new --select 'FROM ages WHERE age > 17' --select 'FROM ages'",
        "gateway --profile profile.toml --interceptor checks:deny --interceptor checks:log",
    ],
)
def test_a_second_value_does_not_silently_replace_the_first(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(shlex.split(command))
    assert "takes one value, and was given two" in capsys.readouterr().err
