"""An output replaces only its own kind, appears whole or not at all, and is checked first."""

import contextlib
import multiprocessing
import os
import resource
import shlex
import shutil
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

import liop
from liop.disk import drafts, kinds, outputs
from liop_cli.image_files import image_draft
from liop_cli.main import main
from liop_parent import logs, places
from liop_protocol.stored.ledger import Entry, Event, seal_entry

SAMPLES = Path(__file__).parents[1] / "samples/v1"
POLICY = """
[dataset]
name = "ages"
[columns]
age = { type = "integer" }
[tools.analyze]
mode = "screened"
"""
# Each command, and the one file in the folder that it may replace.
WRITERS = {
    "run --profile profile.toml ask query.sql --receipt {}": "receipt.json",
    "run --profile profile.toml ask query.sql --plot {}": "plot",
    "budget --profile profile.toml --export {}": "counts.json",
    "profile --from profile.toml --key-file owner.key -o {}": "profile.toml",
    "init ages.csv --force -o {}": "policy.toml",
    "seal ages.csv --policy policy.toml --key owner.key -o {}": "bundle.liop",
    "keygen -o {}": None,
}
OFFLINE = [command for command in WRITERS if "--profile" not in command]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """Nothing listens where its profile points, so a command that tries to spend exits with 1."""
    monkeypatch.chdir(tmp_path)
    for name in ("receipt.json", "bundle.liop", "ledger.db"):
        shutil.copy(SAMPLES / name, name)
    Path("ages.csv").write_text("patient_id,age\np1,40\np2,50\n")
    Path("ages.json").write_text('[{"age": 40}]')
    Path("cases.json").write_text('{"2025": {"north": {"flu": 31}}}')
    Path("model.toml").write_text('tables = ["ages"]\n[dataset]\nname = "ages"\n[tools.lint]')
    Path("site.toml").write_text('owner_key = "id_rsa"\nimages = ["logo.png"]')
    Path("counts.json").write_text('{"anyone": {"analyze": {"age": 1}}}')
    Path("plot").write_bytes(b"\x89PNG Software A plot by liop-enclave")
    Path("report.pdf").write_bytes(b"%PDF-1.7")
    Path("query.sql").write_text("SELECT COUNT(*) FROM ages")
    Path("policy.toml").write_text(POLICY)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        liop.Profile(
            address=f"127.0.0.1:{deaf.getsockname()[1]}",
            dataset="ages",
            owner_key=liop.create_key("owner.key").public,
            images=({"pcr0": "1" * 96},),
            key_file="owner.key",
        ).save("profile.toml")
        yield


@pytest.fixture(params=["unnamed drafts", "named drafts"])
def _each_file_system(request, monkeypatch):
    if request.param == "named drafts":
        monkeypatch.setattr(drafts, "_open_unnamed", lambda *_: None)


def snapshot():
    return {
        str(path): path.read_bytes() if path.is_file() else stat.S_IFMT(path.lstat().st_mode)
        for path in Path().rglob("*")
    }


def liop_command(command, output=""):
    return main(shlex.split(command.format(output)))


@contextlib.contextmanager
def full_disk(room_bytes):
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, limit[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[:4] + command[-10:])
def test_no_command_replaces_another_kind_of_file(command, capsys):
    os.mkfifo("pipe")
    Path("link").symlink_to("ages.csv")
    Path("loop").symlink_to("loop")
    Path("folder").mkdir()
    before = snapshot()
    for output in {*before, "absent/../ages.csv", "ages.csv/out", "x" * 300} - {WRITERS[command]}:
        assert liop_command(command, output) == 2, output
        assert output in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[:4] + command[-10:])
def test_no_command_replaces_a_null_device(command, capsys):
    """It reads as an empty file, which may be replaced. This one is the test's own."""
    try:
        os.mknod("null", stat.S_IFCHR | 0o666, Path(os.devnull).stat().st_rdev)
    except PermissionError:
        pytest.skip("making a device needs root")
    Path("link").symlink_to("null")
    before = snapshot()
    for output in ("null", "link"):
        assert liop_command(command, output) == 2
        said = capsys.readouterr().err
        assert f"{output} {'is not a regular file' if WRITERS[command] else 'exists'}" in said
    assert snapshot() == before


@pytest.mark.parametrize("command", [command for command in WRITERS if WRITERS[command]])
def test_its_own_kind_and_an_empty_file_pass(command, capsys):
    Path("empty").touch()
    for output in (WRITERS[command], "empty"):
        if command in OFFLINE:
            old = Path(output).stat().st_ino
            assert liop_command(command, output) == 0
            assert Path(output).stat().st_ino != old
        else:
            assert liop_command(command, output) == 1
            assert "gave no answer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --profile profile.toml ask query.sql --receipt a.png --plot ./a.png", "two outputs"),
        ("run --profile profile.toml ask query.sql --plot answer.docx", "its suffix must be"),
        ("watch --profile profile.toml ask query.sql --receipts ages.csv", "Not a directory"),
        ("sim ages.csv --policy policy.toml --state .", "is not a profile"),
        ("eif build -o ages.csv", "is not an image"),
        ("eif build -o image.eif", "image.measurements.json exists"),
    ],
    ids=lambda value: value[-20:],
)
def test_other_outputs_are_checked_before_any_work(command, message, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `liop sim` would take over pytest's
    shutil.copy("policy.toml", "owner.toml")
    shutil.copy("ages.json", "image.measurements.json")
    before = snapshot()
    assert liop_command(command) == 2
    assert message in capsys.readouterr().err
    assert snapshot() == before


def test_the_parent_appends_only_to_an_audit_log():
    with pytest.raises(liop.InputError, match="no audit log"):
        places.audit_log("ages.csv")
    entry = Entry(
        format=1, position=0, previous="", time_ms=0, dataset_version=1, event=Event(decision="fed")
    )
    for _ in range(2):
        logs.audit([seal_entry(b"key", entry)], [logs.append_to(places.audit_log("audit.jsonl"))])
    assert len(Path("audit.jsonl").read_text().splitlines()) == 2


def test_an_image_and_its_companions_are_replaced_together_or_not_at_all():
    def build(mark):
        with image_draft(Path("out/a.eif")) as draft:
            draft.write_bytes(b".eif" + mark)
            measured = b'{"Measurements": {"PCR0": "%s"}}' % mark
            draft.with_suffix(".measurements.json").write_bytes(measured)
            if mark != b"3":
                bill = b'{"metadata": {"component": {"name": "liop-enclave", "version": "%s"}}}'
                draft.with_suffix(".cdx.json").write_bytes(bill % mark)

    build(b"1")
    build(b"2")
    with pytest.raises(liop.InputError):
        build(b"3")
    assert [b"2" in path.read_bytes() for path in Path("out").iterdir()] == [True] * 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.measurements.json", '{"Measurements": {"height": 170}}'),
        ("a.cdx.json", '{"bomFormat": "CycloneDX", "metadata": {"component": {"name": "shop"}}}'),
    ],
)
def test_an_image_replaces_no_companion_that_only_looks_like_its_own(name, text):
    Path(name).write_text(text)
    with pytest.raises(liop.InputError, match="exists and is not"), image_draft(Path("a.eif")):
        pass


def test_the_sdk_refuses_too():
    before = snapshot()
    for saved in (liop.Receipt.load("receipt.json"), liop.Profile.load("profile.toml")):
        with pytest.raises(liop.InputError, match="exists and is not a"):
            saved.save("ages.csv")
    assert snapshot() == before


def test_the_file_that_takes_the_printed_answer_is_no_output(capfd):
    with pytest.raises(liop.InputError, match="where this command prints"):
        outputs.check(("/dev/fd/1", kinds.RECEIPT))


@pytest.mark.usefixtures("_each_file_system")
@pytest.mark.parametrize(
    "command",
    [
        "keygen -o new.key",
        "init ages.csv -o new.toml",
        "grant anyone --policy policy.toml",
        *(command.format(own) for command, own in WRITERS.items() if own),
    ],
    ids=lambda command: command[:4] + command[-10:],
)
def test_a_full_disk_changes_nothing_and_costs_nothing(command, capsys):
    before = snapshot()
    with full_disk(room_bytes=40):
        code = liop_command(command)
    assert (code, "cannot write" in capsys.readouterr().err) == (1, True)
    assert snapshot() == before


@pytest.mark.usefixtures("_each_file_system")
def test_links_and_permissions_outlive_an_edit_and_a_key_is_private():
    Path("policy.toml").chmod(0o640)
    Path("link.toml").symlink_to("policy.toml")
    liop.grant("link.toml", liop.create_key("new.key").public)
    assert Path("link.toml").is_symlink() and "allow" in Path("policy.toml").read_text()
    assert stat.S_IMODE(Path("policy.toml").stat().st_mode) == 0o640
    assert stat.S_IMODE(Path("new.key").stat().st_mode) == 0o600
    with pytest.raises(liop.InputError, match="exists"):
        liop.create_key("new.key")


@pytest.mark.usefixtures("_each_file_system")
def test_a_name_that_we_chose_replaces_nothing():
    for content in "abc":
        outputs.create_numbered(Path("7-1.json"), content)
    names = "7-1.json", "7-1.2.json", "7-1.3.json"
    assert [Path(name).read_text() for name in names] == list("abc")


def test_a_file_that_appears_during_the_work_is_not_replaced():
    def save_the_table(*_):
        Path("late").write_text("age\n40\n")

    with pytest.raises(liop.InputError, match="is not a bundle"):
        liop.seal("ages.csv", "policy.toml", "owner.key", "late", progress=save_the_table)
    assert Path("late").read_text() == "age\n40\n"


def seal_and_die():
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    liop.seal("ages.csv", "policy.toml", "owner.key", "bundle.liop", progress=die)


def test_a_killed_seal_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = snapshot()
    child = multiprocessing.get_context("fork").Process(target=seal_and_die)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert snapshot() == before


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("can't start new thread"),
        ImportError("_duckdb.so: failed to map segment from shared object"),
    ],
    ids=["table", "thread", "library"],
)
def test_a_seal_that_runs_out_of_memory_says_so(error, monkeypatch, capsys):
    """These are what `ulimit -v` brings about, by where the limit falls."""
    monkeypatch.setattr(drafts.UnfinishedFile, "sync", Mock(side_effect=error))
    before = snapshot()
    assert liop_command("seal ages.csv --policy policy.toml --key owner.key -o bundle.liop") == 1
    assert "out of memory" in capsys.readouterr().err
    assert snapshot() == before


def test_where_drafts_need_names_the_next_write_removes_an_abandoned_one(monkeypatch):
    monkeypatch.setattr(drafts, "_open_unnamed", lambda *_: None)
    for name in (".liop-draft-old", ".liop-draft-in-use"):
        Path(name).touch()
    os.utime(".liop-draft-old", (0, 0))
    liop.create_key("new.key")
    assert [path.name for path in Path().glob(".liop-*")] == [".liop-draft-in-use"]


def test_edits_of_one_policy_at_once_are_all_kept():
    leaving, coming = ([liop.SecretKey.generate().public for _ in range(n)] for n in (4, 16))
    for agent in leaving:
        liop.grant("policy.toml", agent)
    with ThreadPoolExecutor(24) as threads:  # a lock on a file treats them as it does processes
        edits = [threads.submit(liop.grant, "policy.toml", agent) for agent in coming]
        edits += [threads.submit(liop.revoke, "policy.toml", agent) for agent in leaving]
        approvals = [
            threads.submit(liop.approve, "policy.toml", b"return %d" % n) for n in range(4)
        ]
    tool = liop.load_policy("policy.toml").tools["analyze"]
    assert all(edit.result() == ["analyze"] for edit in edits)
    assert sorted(tool.allow) == sorted(coming)
    assert sorted(tool.approved_logic) == sorted(one.result() for one in approvals)
