import gzip
import os

import duckdb
import pytest

import liop
from liop import limits as client_limits
from liop_cli.main import main
from liop_protocol import codec, limits
from liop_protocol.errors import InputError
from liop_protocol.stored.folder import read_index
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.bundles import POLICY, opened

KEY = liop.SecretKey.generate()
GRANTING = POLICY + 'capabilities = ["logs"]\n[capabilities.logs]\nfolder = "logs"\n'


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs/old").mkdir(parents=True)
    (tmp_path / "logs/old/é.log").write_bytes(b"one\ntwo")
    (tmp_path / "policy.toml").write_text(GRANTING)
    return tmp_path / "logs"


def seal(logs, output="bundle"):
    liop.seal([{"age": 30}], logs.parent / "policy.toml", KEY, logs.parent / output)
    return opened((logs.parent / output).read_bytes(), KEY)


def test_regular_files_are_sealed_and_the_local_path_is_not(logs):
    os.mkfifo(logs / "pipe")
    (logs / "loop").symlink_to(logs)
    bundle = seal(logs)
    index = read_index(memoryview(bundle.folders["logs"]))
    assert (index.entries, index.lines) == ({"old": None, "old/é.log": 7}, 2)
    assert bundle.policy.capabilities["logs"].folder == ""


def test_a_policy_without_capabilities_does_not_mention_them():
    assert b"capabilit" not in codec.encode(parse_policy(POLICY))


@pytest.mark.parametrize(
    ("limit", "says"),
    [
        ("MAX_FOLDER_ENTRIES", "files and folders"),
        ("MAX_FOLDER_BYTES", "holds over"),
        ("MAX_FOLDER_DEPTH_LEVELS", "levels deep"),
        ("MAX_FOLDER_PATH_BYTES", "the path"),
    ],
)
def test_a_folder_past_a_limit_is_refused(logs, monkeypatch, limit, says):
    monkeypatch.setattr(limits if hasattr(limits, limit) else client_limits, limit, 1)
    with pytest.raises(InputError, match=says):
        seal(logs)


def test_a_folder_must_be_real_and_hold_none_of_the_owners_secrets(logs):
    with pytest.raises(InputError, match="must not read"):
        seal(logs, "logs/bundle")
    moved = logs.rename(logs.with_name("elsewhere"))
    with pytest.raises(InputError, match="No such file"):
        seal(logs)
    logs.symlink_to(moved)
    with pytest.raises(InputError, match="symbolic link"):
        seal(logs)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (POLICY + 'capabilities = ["logs"]', r"not in \[capabilities\]"),
        (GRANTING.replace("mode =", 'logic = "return 1"\nmode ='), "JavaScript"),
        (GRANTING.replace("age =", '"capability:logs" ='), "a column's name"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(text, says):
    with pytest.raises(InputError, match=says):
        parse_policy(text)


def test_a_folder_holds_no_copy_of_a_key(logs):
    assert main(["keygen", "-o", str(logs / "backup")]) == 0
    with pytest.raises(InputError, match="backup, which logic must not read"):
        liop.seal([{"age": 30}], logs.parent / "policy.toml", KEY, logs.parent / "bundle")


@pytest.mark.parametrize(
    ("text", "select"), [("age,ssn\n30,7\n", None), ("age\n30\n9\n", "FROM t WHERE age > 17")]
)
def test_a_folder_may_hold_the_table_only_if_all_of_it_is_sealed(logs, text, select):
    sealing = logs / "t.csv", logs.parent / "policy.toml", KEY, logs.parent / "bundle"
    (logs / "t.csv").write_text(text)
    with pytest.raises(InputError, match="t.csv, which logic must not read"):
        liop.seal(*sealing, options=liop.SourceOptions(select=select))
    (logs / "t.csv").write_text("age\n30\n")
    assert liop.seal(*sealing).rows == 1


@pytest.mark.parametrize(
    "content",
    [
        b"ssn,age\n7,30\n",
        b"Export\nAge;Town;SSN\n30;K\xf6ln;7\n",
        b'{"age": 30}\n{"ssn": 7, "age": 30}\n{"ssn": 8, "a',
        gzip.compress(b"ssn\tage\n7\t30\n", mtime=0),
        "ssn,age\n7,30\n".encode("utf-16"),
        None,
    ],
    ids=["csv", "titled", "growing", "packed", "wide", "parquet"],
)
def test_a_folder_holds_no_other_file_with_a_forbidden_column(logs, content):
    policy = logs.parent / "policy.toml"
    hidden = 'ssn = { type = "text", tier = "forbidden" }\nage ='
    policy.write_text(policy.read_text().replace("age =", hidden))
    sealing = [{"ssn": "1", "age": 30}], policy, KEY, logs.parent / "bundle"
    (logs / "app.log").write_text("SELECT ssn, age FROM people\n1,2\n")
    (logs / "ages.csv").write_text("age\n30\n")
    (logs / "access.log").write_text("/index.html,200\n")
    (logs / "broken").write_bytes(b"PK\x03\x04\xff")
    assert liop.seal(*sealing).rows == 1
    if content:
        (logs / "old" / "fed.1").write_bytes(content)
    else:
        duckdb.sql("SELECT 7 AS ssn, 30 AS age").write_parquet(str(logs / "old" / "fed.1"))
    with pytest.raises(InputError, match="fed.1, which logic must not read"):
        liop.seal(*sealing)


@pytest.mark.parametrize(
    "content",
    [b"7,1,30\n", gzip.compress(b'"7;a";1;30\n8;;\n9;2;31\n"1', mtime=0)],
    ids=["plain", "growing"],
)
def test_nor_one_that_has_such_rows_and_no_header(logs, content):
    policy = logs.parent / "policy.toml"
    hidden = 'ssn = { type = "text", tier = "forbidden" }\nward = { type = "integer" }\nage ='
    policy.write_text(policy.read_text().replace("age =", hidden))
    sealing = [{"ssn": "1", "ward": 1, "age": 30}], policy, KEY, logs.parent / "bundle"
    (logs / "towns.csv").write_text("town,wards,people\nBonn,3,30\n")
    (logs / "sizes.csv").write_text("1,2,3,4\n4,5,6,7\n")
    assert liop.seal(*sealing).rows == 1
    (logs / "fed.1").write_bytes(content)
    with pytest.raises(InputError, match="fed.1, which logic must not read"):
        liop.seal(*sealing)


def test_nor_one_with_the_tables_columns_and_more(logs):
    sealing = [{"age": 30}], logs.parent / "policy.toml", KEY, logs.parent / "bundle"
    (logs / "ages.csv").write_text("age\n30\n")
    (logs / "notes.txt").write_text("What counts:\nage\n")
    assert liop.seal(*sealing).rows == 1
    (logs / "fed.csv").write_text("ssn,age\n7,30\n")
    with pytest.raises(InputError, match="fed.csv, which logic must not read"):
        liop.seal(*sealing)
