"""Fed rows are read as sealed ones were, and outlive restarts, seals and changes of policy."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import liop
from liop import limits as client_limits
from liop.connection.arrays import read_array
from liop.connection.loop import wait
from liop.connection.sessions import Connection, Session
from liop.owner.feeding import chain
from liop.owner.feeding.batching import Delivery
from liop.owner.feeding.delivering import Following
from liop_cli.main import main
from liop_protocol.session.messages import AppendBatch
from liop_protocol.stored.batch import Bookmark
from liop_protocol.stored.table import PERSON
from liop_simulator.node import SimulatedNode
from tests.support.live import COLUMNS, PRIVATE, SCREENED, eventually, readings, screened_policy

pytestmark = pytest.mark.slow

SOURCE = """
[source]
select = "SELECT * FROM export WHERE consent = 'yes' AND score >= '50'"
decimal_comma = true
thousands = "."
"""
HEAD = "host;load;note;consent;score\n"
LINKED = """
version = 2
[dataset]
name = "readings"
[workers]
count = 1
[tools.ask]
mode = "screened"
[tables.people]
person = "who"
columns = { who = { type = "text", tier = "forbidden" } }
[tables.visits]
belongs_to = { table = "people", key = "who" }
columns = { visit = { type = "integer", tier = "forbidden" }, who = { type = "text", tier = "forbidden" } }
[tables.labs]
belongs_to = { table = "visits", key = "visit" }
source = { select = "FROM results WHERE level < 9" }
columns = { visit = { type = "integer", tier = "forbidden" }, level = { type = "integer" } }
[tables.wards]
public = true
columns = { beds = { type = "integer" } }
"""  # noqa: E501


def written(path, text):
    path.write_text(text)
    return path


def policy_file(folder, extra="", columns=COLUMNS):
    return written(folder / "policy.toml", SCREENED.format(dataset="", tool="") + columns + extra)


def served(node, name="load", table="readings", code="d"):
    connection = Connection(liop.Profile.load(node.owner_profile), None, 60)
    try:
        data = wait(connection.in_session(lambda session: read_array(session, table, name)))
    finally:
        connection.close()
    return list(memoryview(data).cast(code))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fed")
    with SimulatedNode(readings(1, 2), policy_file(folder), folder / "state") as node:
        yield node


@pytest.fixture
def command(running, capsys, monkeypatch):
    """Runs a command as the node's owner. Gives its exit code and what it said."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(name, *words):
        owner = ["--key", running.state / "owner.key"]
        if name != "seal":
            owner = ["--profile", running.owner_profile]
        if name == "unlock":
            owner += ["--unsafe-allow-simulated"]
        code = main([name, *map(str, (*words, *owner))])
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def serve(running, command):
    def seal_and_unlock(*words):
        # The tests take turns on one node, with other options, tools and columns.
        afresh = "--drop-fed-rows" in words
        forget, accept = ["--unsafe-forget-options"] * afresh, ["--unsafe-accept-ledger"] * afresh
        assert command("seal", *words, *forget, "-o", running.bundle)[0] == 0
        assert command("unlock", running.bundle, *accept)[0] == 0

    return seal_and_unlock


@pytest.fixture
def start(serve, tmp_path):
    """A table with the loads 1 and 2. Gives the arguments that seal the same again."""
    data = written(tmp_path / "start.csv", "host,load,note\na,1,x\nb,2,y\n")
    words = (data, "--policy", policy_file(tmp_path))
    serve(*words, "--drop-fed-rows")
    return words


def more(tmp_path, *loads):
    return written(tmp_path / "more.csv", "host,load,note\n" + "".join(f"h,{n},z\n" for n in loads))


@pytest.mark.parametrize("rows", ["h,3,z\nh,4,z\n", "h,3,z\n", "h,,z\ng,4,z\n"])
def test_a_files_first_row_is_not_taken_for_a_header(running, serve, command, tmp_path, rows):
    data = written(tmp_path / "start.csv", "Machine,Percent,Remark\na,1,x\nb,2,y\n")
    words = ("--policy", policy_file(tmp_path), "--header", "--columns", "host,load,note")
    serve(data, *words, "--drop-fed-rows")
    bare = written(tmp_path / "bare.csv", rows)
    for name, *flags in (["feed"], ["feed", "--replace"], ["seal", *words, "-o", tmp_path / "b"]):
        code, said = command(name, bare, *flags)
        assert (code, "looks like a row" in said) == (2, True), said
    assert command("feed", bare, "--no-header")[0] == 0
    assert len(served(running)) == 2 + rows.count("\n")


def test_a_feed_reads_rows_as_the_seal_did_with_no_flag(running, serve, command, tmp_path):
    export = written(tmp_path / "export.csv", HEAD + "a;1,5;x;yes;100\nb;2;x;no;100\n")
    serve(export, "--policy", policy_file(tmp_path, SOURCE), "--missing", "?", "--drop-fed-rows")
    later = tmp_path / "later.csv"
    written(later, HEAD + "c;1.500;x;yes;100\nd;4;x;no;100\ne;5;x;yes;9\nf;6;x;yes;?\n")
    assert command("feed", later)[0] == 0
    # As text, 9 would pass the SELECT and 100 would not.
    code, said = command("feed", written(later, HEAD + "g;7;x;yes;9\nh;8;x;yes;high\n"))
    assert (code, "column 'score'" in said) == (2, True)
    with (
        liop.Feed(running.owner_profile) as feed,
        written(later, HEAD + "i;9;;no;60\n").open("rb") as pipe,
    ):
        assert [one.rows for one in feed.pipe(pipe)] == [0]
    assert served(running) == [1.5, 1500]
    assert b"consent" not in running.bundle.read_bytes()


def test_a_select_across_rows_replaces_and_never_appends(running, serve, command, tmp_path):
    select = "SELECT host, sum(load) AS load, max(note) AS note FROM more GROUP BY host"
    policy = policy_file(tmp_path, f'[source]\nselect = "{select}"')
    serve(more(tmp_path, 1, 2), "--policy", policy, "--drop-fed-rows")
    for flags in ([], ["--from-end", "--follow"]):
        code, said = command("feed", *flags, more(tmp_path, 4))
        assert (code, "GROUP BY" in said, "--replace" in said) == (2, True, True)
    assert served(running) == [3]
    assert command("feed", "--replace", more(tmp_path, 1, 2, 4))[0] == 0
    final = "--select", "FROM more", "--unsafe-allow-other-select"
    assert command("feed", *final, more(tmp_path, 9))[0] == 0
    assert served(running) == [7, 9]


def test_a_feeds_own_select_drops_no_filter_and_no_file(running, serve, command, tmp_path):
    export, mar, apr = (
        written(tmp_path / f"{name}.csv", HEAD + f"{name};{load};x;yes;100\nno;0;x;no;100\n")
        for load, name in enumerate(["export", "mar", "apr"], 1)
    )
    serve(export, "--policy", policy_file(tmp_path, SOURCE), "--drop-fed-rows")
    code, said = command("feed", "--select", "FROM mar UNION ALL FROM apr", mar, apr)
    assert code == 2 and "--unsafe-allow-other-select" in said
    same = "select * from MAR where mar.consent = 'yes'  and score >= '50'"
    code, said = command("feed", "--select", same, mar, apr)
    assert code == 2 and "does not read apr" in said
    assert command("feed", "--select", same, mar)[0] == 0
    assert served(running) == [1, 2]


def test_a_fold_cannot_choose_or_read_the_rows_anew(running, serve, command, tmp_path):
    export = written(tmp_path / "export.csv", HEAD + "a;1,5;x;yes;100\n")
    serve(export, "--policy", policy_file(tmp_path, SOURCE), "--drop-fed-rows")
    output = tmp_path / "folded.bundle"
    for key, source in {
        "select": SOURCE.replace("'50'", "'500'"),
        "missing": SOURCE + 'missing = ["1,5"]',
        "types": SOURCE + 'types.export.score = "text"',
    }.items():
        code, said = command("fold", "--policy", policy_file(tmp_path, source), "-o", output)
        assert (code, f"another `{key}`" in said, output.exists()) == (2, True, False)
    same = SOURCE + 'types.export.score = "integer"\nencoding = "cp1252"'
    assert command("fold", "--policy", policy_file(tmp_path, same), "-o", output)[0] == 0


def test_a_fold_keeps_nobody_who_has_left_the_sealed_file(running, start, command, tmp_path):
    def fold(rows, *flags):
        written(start[0], "host,load,note\n" + rows)
        return command("fold", *start[1:], "-o", tmp_path / "folded.liop", *flags)

    command("feed", more(tmp_path, 3))
    for rows in ("a,1,x\n", "b,2,y\n", "a,1,x\nb,2,\n", "a,1,x\nb,2,y\nh,3,z\ni,4,z\n", "?"):
        code, said = fold(rows)
        assert (code, "start.csv has changed" in said, "--replace" in said) == (2, True, True)
    assert fold("a,1.0,x\r\nb,2.0,y\r\n")[0] == 0
    assert fold("b,2,y\nh,3,z\n", "--unsafe-ignore-changed-files")[0] == 0
    assert command("feed", "--replace", start[0])[0] == 0
    assert fold("b,2,y\nh,3,z\n")[0] == 0
    assert fold("b,2,y\n")[0] == 2
    start[0].unlink()
    assert command("fold", *start[1:], "-o", running.bundle)[0] == 0


def test_a_seal_cannot_read_the_fed_rows_anew(running, start, command, tmp_path):
    assert command("feed", more(tmp_path, -999))[0] == 0
    code, said = command("seal", *start, "--missing=-999", "-o", running.bundle)
    assert (code, "new `missing`" in said) == (2, True)


def test_a_bundle_that_records_no_source_is_fed_only_with_its_policy(
    running, start, command, tmp_path, monkeypatch
):
    monkeypatch.setattr(chain, "decode_notes", lambda _: None)
    code, said = command("feed", more(tmp_path, 3))
    assert (code, "--policy" in said) == (2, True)
    assert command("feed", more(tmp_path, 4), *start[1:])[0] == 0
    assert served(running) == [1, 2, 4]


def test_sealing_the_same_files_again_keeps_what_was_fed(running, start, serve, command, tmp_path):
    command("feed", more(tmp_path, 3))
    liop.grant(start[2], liop.SecretKey.generate().public)
    serve(*start)
    command("feed", more(tmp_path, 4))
    # Without a column, and with no unlock between two seals.
    policy_file(tmp_path, columns=COLUMNS.replace('[columns.note]\ntype = "text"', ""))
    assert command("seal", *start, "-o", running.bundle, "--drop-fed-values")[0] == 0
    serve(*start)
    assert served(running) == [1, 2, 3, 4]
    command("feed", "--replace", more(tmp_path, 9))
    serve(*start)
    serve(*start)
    assert served(running) == [9]
    policy_file(tmp_path)
    code, said = command("seal", *start, "-o", running.bundle)
    assert (code, "stored without it" in said) == (2, True)


@pytest.mark.parametrize("name", ["seal", "fold"])
def test_a_policy_that_stores_less_of_fed_rows_needs_a_flag(
    running, start, command, tmp_path, name
):
    words = (name, *start[name == "fold" :], "-o")
    narrower = COLUMNS.replace('[columns.note]\ntype = "text"', "")
    policy_file(tmp_path, columns=narrower)
    assert command(*words, shutil.copy(running.bundle, tmp_path / "unfed.liop"))[0] == 0
    command("feed", more(tmp_path, 3))
    before = running.bundle.read_bytes()
    written(start[2], PRIVATE + COLUMNS)
    code, said = command(*words, running.bundle)
    assert (code, "the text of 'note'" in said) == (2, True)
    policy_file(tmp_path, columns=narrower)
    code, said = command(*words, running.bundle)
    assert (code, "the column 'note'" in said, running.bundle.read_bytes()) == (2, True, before)
    assert command(*words, running.bundle, "--drop-fed-values")[0] == 0
    assert (command("unlock", running.bundle)[0], served(running)) == (0, [1, 2, 3])


def test_whatever_would_drop_fed_rows_is_refused_until_a_flag_says_so(
    running, start, serve, command, tmp_path
):
    copy = shutil.copy(running.bundle, tmp_path / "copy.liop")
    command("feed", other := more(tmp_path, 3))
    before = running.bundle.read_bytes()
    for words in ((other, *start[1:], "-o", running.bundle), (*start, "-o", copy)):
        code, said = command("seal", *words)
        assert (code, "--drop-fed-rows" in said, "liop fold" in said) == (2, True, True)
    assert running.bundle.read_bytes() == before
    for _ in range(2):  # the second time, the rows are in the bundle and not in batches
        elsewhere = tmp_path / "elsewhere.liop"
        elsewhere.unlink(missing_ok=True)
        assert command("seal", *start, "-o", elsewhere)[0] == 0
        shutil.copy(elsewhere, running.bundle)
        code, said = command("unlock", elsewhere)
        assert (code, "liop fold" in said, served(running)) == (3, True, [1, 2, 3])
        assert command("fold", *start[1:], "-o", running.bundle)[0] == 0
        assert command("unlock", running.bundle)[0] == 0
    serve(*start)
    assert served(running) == [1, 2, 3]
    serve(other, *start[1:], "--drop-fed-rows")
    assert served(running) == [3]


def test_rows_that_arrive_between_seal_and_unlock_are_kept_and_following_goes_on(
    running, start, serve, command, tmp_path
):
    path = more(tmp_path, 3)
    with liop.Feed(running.owner_profile) as feed:
        next(feed.follow(path, from_start=True))
        command("seal", *start, "-o", running.bundle)
        feed.append(readings(4))
        assert command("unlock", running.bundle)[0] == 3
        serve(*start)
        with path.open("a") as file:
            file.write("h,5,z\n")
        assert next(feed.follow(path, from_start=True)).rows == 1
    assert served(running) == [1, 2, 3, 4, 5]


def test_an_edit_stops_following_and_the_advice_leads_on(running, start, command, tmp_path):
    path = more(tmp_path, 3, 4)
    with liop.Feed(running.owner_profile) as feed:
        next(feed.follow(path, from_start=True))
        code, said = command("feed", "--follow", "--from-start", more(tmp_path, 9, 4))
        assert (code, "--anew --from-end" in said, served(running)) == (2, True, [1, 2, 3, 4])
        assert next(feed.follow(path, from_start=True, anew=True)).rows == 2


def test_a_fold_gives_a_private_tool_no_rows_that_depend_on_others(
    running, serve, command, tmp_path
):
    source = '[source]\nselect = "FROM more ORDER BY load DESC LIMIT 2"\n'

    def fold(extra):
        policy = written(tmp_path / "private.toml", PRIVATE + COLUMNS + extra)
        return command("fold", "--policy", policy, "-o", tmp_path / "folded.liop")

    serve(more(tmp_path, 1, 2, 3), "--policy", policy_file(tmp_path, source), "--drop-fed-rows")
    for code, said in (fold(source), fold("")):
        assert (code, "LIMIT" in said) == (2, True)
    code, said = fold(source + "unsafe_trust_select = true")
    assert (code, "in what order" in said) == (2, True)
    window = SCREENED.format(dataset="window_rows = 2", tool="") + COLUMNS
    policy = written(tmp_path / "window.toml", window)
    serve(more(tmp_path, 1, 2, 3), "--policy", policy, "--drop-fed-rows")
    code, said = fold("")
    assert (code, "window" in said) == (2, True)


def test_another_owners_bundle_is_replaced_only_with_the_flag(running, start, command, tmp_path):
    output, other = tmp_path / "theirs.liop", liop.SecretKey.generate()
    for words in (("seal", *start), ("fold", *start[1:])):
        liop.seal(start[0], start[2], other, output, drop_fed_rows=True)
        before = output.read_bytes()
        code, said = command(*words, "-o", output)
        assert (code, "--drop-fed-rows" in said, output.read_bytes()) == (2, True, before)
        assert command(*words, "-o", output, "--drop-fed-rows")[0] == 0
    command("feed", more(tmp_path, 3))
    assert command("fold", *start[1:], "-o", output)[0] == 0
    renamed = written(tmp_path / "b.toml", start[2].read_text().replace('"readings"', '"b"'))
    assert command("seal", start[0], "--policy", renamed, "-o", output)[0] == 2


@pytest.mark.parametrize("name", ["fold", "seal"])
def test_rows_fed_after_a_fold_are_recovered_from_a_restarted_node(
    running, start, command, tmp_path, name
):
    own = shutil.copy(running.bundle, tmp_path / "own.liop")
    assert command(name, *start[name == "fold" :], "-o", own)[0] == 0
    command("feed", more(tmp_path, 3))
    shutil.copy(own, running.bundle)
    assert command("unlock", own)[0] == 3
    running.enclave.stop()
    running._start_enclave()
    code, said = command("unlock", own)
    kept = re.search(r"kept as (\S+):", said)[1]
    shutil.copy(kept, running.bundle)
    assert (code, command("unlock", kept)[0]) == (3, 0)
    assert command("fold", *start[1:], "-o", own)[0] == 0
    shutil.copy(own, running.bundle)
    assert (command("unlock", own)[0], served(running)) == (0, [1, 2, 3])
    assert list(tmp_path.glob("own.liop.kept/*/bundle")) == [Path(kept)]


@pytest.mark.parametrize("how", ["fed", "unfed", "sealed to drop rows"])
def test_a_restarted_node_goes_back_only_if_no_fed_row_is_lost(tmp_path, how):
    policy, older, later = screened_policy(), tmp_path / "older", tmp_path / "later"
    drops = how == "sealed to drop rows"
    with SimulatedNode(readings(1, 2), policy, tmp_path / "state", drop_fed_rows=drops) as node:

        def feed(load):
            with liop.Feed(node.owner_profile) as one:
                one.append(readings(load))

        def restart_on(bundle, *flags):
            shutil.copy(bundle, node.bundle)
            node._start_enclave()
            words = ["--profile", str(node.owner_profile), "--unsafe-allow-simulated", *flags]
            words += ["--unsafe-serve-older"]
            eventually(lambda: assert_equal(main(["unlock", str(bundle), *words]) in (0, 3), True))

        own = [1, 2, 3] if how == "fed" else [1, 2]
        if how == "fed":
            feed(3)
        shutil.copy(node.bundle, older)
        node.seal(readings(1, 2), policy)
        shutil.copy(node.bundle, later)
        node.unlock()
        restart_on(older)
        assert served(node) == own
        restart_on(later)
        feed(4)
        restart_on(older)
        with pytest.raises(liop.RefusedError, match="a later bundle has taken"):
            node.unlock()
        restart_on(later)
        assert served(node) == [*own, 4]
        restart_on(older, "--drop-fed-rows")
        assert served(node) == own
        liop.fold(node.owner_profile, policy, node.bundle)
        with liop.Owner(node.owner_profile) as owner:
            owner.unlock(node.bundle, unsafe_allow_simulated=True, drop_fed_rows=True)
        feed(5)
        assert served(node) == [*own, 5]


def test_a_simulation_that_lacks_a_batch_is_not_ready(tmp_path):
    start = (readings(1, 2), screened_policy(), tmp_path)
    with SimulatedNode(*start) as node, liop.Feed(node.owner_profile) as feed:
        feed.append(readings(3))
    next(tmp_path.rglob("*1.batch")).unlink()
    with pytest.raises(liop.InputError, match="not ready.*batch 1"), SimulatedNode(*start):
        pass
    assert not node.profile.exists()
    with SimulatedNode(*start, drop_fed_rows=True) as node:
        assert served(node) == [1, 2]


def test_a_bookmark_does_not_outlive_a_change_of_the_sealed_files(running, start, serve):
    with liop.Feed(running.owner_profile) as feed:
        feed._courier.deliver([], place=Following(Bookmark(bytes(32), bytes(32), 5)))
    for expected in (1, 0):
        serve(*start)
        with liop.Feed(running.owner_profile) as feed:
            assert len(feed._sender.chain.bookmarks) == expected
        start[0].write_text("host,load,note\na,7,x\n")


def test_ctrl_c_says_what_was_stored(running, start, command, tmp_path, monkeypatch):
    ask = Session.ask

    async def interrupting(session, request, shape):
        if isinstance(request, AppendBatch):
            os.kill(os.getpid(), signal.SIGINT)
        return await ask(session, request, shape)

    monkeypatch.setattr(Session, "ask", interrupting)
    said = "liop: interrupted; rows stored: 2\n"
    assert command("feed", more(tmp_path, 3, 4)) == (130, said)
    assert served(running) == [1, 2, 3, 4]


def test_a_pipe_stores_no_half_line_and_writes_no_file(running, start, tmp_path):
    """No file may grow, so a copy of the rows on the disk would fail the feed."""
    feed = [sys.executable, "-B", "-m", "liop_cli", "feed", "--profile", running.owner_profile, "-"]
    limited = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *feed]
    done = subprocess.run(limited, input=b"host,load,note\nh,3,z\nh,4,12", capture_output=True)
    assert (done.returncode, b"middle of a line" in done.stderr) == (2, True)
    assert served(running) == [1, 2, 3]


@pytest.mark.parametrize("how", [["--replace", "-"], ["--follow", "--from-start"]])
def test_no_other_feed_writes_a_file_either(running, start, tmp_path, how):
    rows = written(tmp_path / "rows.csv", "host,load,note\nh,3,z\n")
    feed = [sys.executable, "-B", "-m", "liop_cli", "feed", "--profile", running.owner_profile]
    limited = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *feed, *how, *[rows] * ("-" not in how)]
    with subprocess.Popen(limited, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(rows.read_bytes())
        process.stdin.close()
        said = process.stdout.readline()
        process.kill()
    assert b"1 stored" in said


def test_several_tables_are_sealed_fed_and_folded(running, serve, command, tmp_path):
    def files(**texts):
        return [written(tmp_path / f"{name}.csv", text) for name, text in texts.items()]

    def people_of_labs():
        who = dict(zip(served(running, "who", "people", "Q"), "abc", strict=False))
        return "".join(who[one] for one in served(running, PERSON, "labs", "Q"))

    policy = written(tmp_path / "policy.toml", LINKED)
    sealed = files(people="who\na\nb\n", visits="visit,who\n1,a\n2,b\n", wards="beds\n4\n")
    sealed += files(results="visit,level\n2,1\n1,9\n")
    serve(*sealed, "--policy", policy, "--drop-fed-rows")
    together = files(people="who\nc\n", visits="visit,who\n3,c\n", labs="visit,level\n3,2\n1,3\n")
    assert command("feed", *together)[0] == 0
    (unnamed,) = files(today="visit,level\n3,4\n3,9\n")
    assert command("feed", unnamed)[0] == 2
    assert command("feed", unnamed, "--table", "labs")[0] == 0
    with liop.Feed(running.owner_profile) as feed, liop.Feed(running.owner_profile) as other:
        for wrong, reason in (
            ({"labs": [{"visit": 7, "level": 1}]}, "reaches no person"),
            ({"wards": [{"beds": 1}]}, "public table"),
            ({"lab": [{"visit": 1, "level": 1}]}, "none of the tables"),
        ):
            with pytest.raises(liop.InputError, match=reason):
                feed.append(wrong)
        with pytest.raises(liop.InputError, match="--table"):
            next(feed.follow(unnamed, from_start=True))
        other.replace({"visits": [{"visit": 3, "who": "a"}]}, unsafe_leave_related_rows=True)
        next(feed.follow(unnamed, from_start=True, table="labs"))
        feed.replace({"visits": [{"visit": 3, "who": "b"}]}, unsafe_leave_related_rows=True)
        feed.append({"labs": [{"visit": 3, "level": 5}]})
    for _ in range(2):
        assert (served(running, "level", "labs"), people_of_labs()) == (
            [1, 2, 3, 4, 4, 5],
            "bcacab",
        )
        flags = ["--unsafe-ignore-changed-files"]
        assert command("fold", "--policy", policy, "-o", running.bundle, *flags)[0] == 0
        assert command("unlock", running.bundle)[0] == 0


def held_bytes(node):
    """The sizes of the enclave's shared buffers."""
    descriptors = Path(f"/proc/{node.enclave.process.pid}/fd").iterdir()
    buffers = [one.stat() for one in descriptors if "memfd:" in str(one.readlink())]
    files = {status.st_ino: status.st_blocks for status in buffers}
    return 512 * sum(files.values())


def test_a_private_node_keeps_its_rows_answers_and_size_across_restarts(tmp_path):
    policy = written(tmp_path / "p.toml", PRIVATE.replace("400", "100_000") + COLUMNS)
    count = "SELECT COUNT(*) AS n FROM readings"

    def asked(node):
        with liop.Client(node.profile) as client:
            return client.run("ask", count, epsilon=5000).value, client.remaining()[0].epsilon

    with SimulatedNode(readings(1, 2), policy, tmp_path / "state") as node:
        asked(node)
        with_two_rows, first = held_bytes(node), node.bundle.read_bytes()
        with liop.Feed(node.owner_profile) as feed:
            feed.replace(readings(*[5] * 5000))
        before = asked(node)
        assert with_two_rows >= 100_000 * (8 + 8 + 4)
        eventually(lambda: assert_equal(held_bytes(node), with_two_rows), seconds=10)
    with SimulatedNode(readings(1, 2), policy, tmp_path / "state") as node:
        assert (node.bundle.read_bytes(), asked(node)) == (first, before)
    assert before[0][0]["n"] == 5000


def test_the_enclaves_own_memory_does_not_follow_the_rows(tmp_path):
    policy = written(tmp_path / "p.toml", PRIVATE.replace("400", "800_000") + COLUMNS)
    sizes = []
    for count in (410_000, 790_000):
        lines = "".join(f"h{number},1,ok\n" for number in range(count))
        rows = written(tmp_path / "readings.csv", "host,load,note\n" + lines)
        with SimulatedNode(rows, policy, tmp_path / f"state{count}") as node:
            status = Path(f"/proc/{node.enclave.process.pid}/status").read_text()
            sizes.append(held_bytes(node) + 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1]))
    assert abs(sizes[0] - sizes[1]) < 2**21, "the rows between them take over 7 MB"


def assert_equal(one, other):
    assert one == other


@pytest.mark.parametrize("select", [(), ("--select", "FROM export")])
def test_a_file_without_the_skipped_line_keeps_its_first_row(
    running, command, serve, tmp_path, select
):
    file, policy = written(tmp_path / "export.csv", "0,1,2\na,1,z\nb,2,z\n"), policy_file(tmp_path)
    layout = ("--columns", "host,load,note", "--no-header", "--skip-lines", 1)
    serve(file, "--policy", policy, "--drop-fed-rows", *layout, *select)
    assert command("feed", written(file, '"0","1","2"\r\nc,3,z\r\n'))[0] == 0
    written(file, "d,4,z\ne,5,z\n")
    for flags in ((), ("--follow", "--from-start")):
        code, said = command("feed", file, *flags)
        assert (code, "--skip-lines 0" in said) == (2, True)
    assert command("feed", file, "--skip-lines", 0)[0] == 0
    assert command("feed", written(file, "7,8,9\nf,6,z\n"), "--no-header")[0] == 0
    assert served(running) == [1, 2, 3, 4, 5, 6]


def test_fed_rows_do_not_outlive_the_row_they_belong_to(running, serve, command, tmp_path):
    def files(**texts):
        return [written(tmp_path / f"{name}.csv", text) for name, text in texts.items()]

    policy = written(tmp_path / "linked.toml", LINKED)
    rest = files(people="who\na\nb\n", results="visit,level\n1,1\n", wards="beds\n4\n")
    words = (*rest, *files(visits="visit,who\n1,a\n2,b\n"), "--policy", policy)
    serve(*words, "--drop-fed-rows")
    with liop.Feed(running.owner_profile) as feed:
        feed.append({"labs": [{"visit": 2, "level": 5}]})
    files(visits="visit,who\n1,a\n")
    code, said = command("seal", *words, "-o", running.bundle)
    assert (code, "belong to rows that visits no longer has" in said) == (2, True), said
    files(visits="visit,who\n1,a\n2,b\n3,b\n")
    serve(*words)
    assert served(running, "level", "labs") == [1, 5]


def test_a_failed_delivery_is_abandoned_although_its_feed_stored_others(tmp_path, monkeypatch):
    monkeypatch.setattr(client_limits, "BATCH_PLAINTEXT_BYTES", 2000)
    with SimulatedNode(readings(1), screened_policy(), tmp_path) as node:
        with liop.Feed(node.owner_profile) as feed:

            def interrupt(delivery, was_stored=Delivery.was_stored):
                was_stored(delivery)
                feed.append(readings(2, first_host=1))
                raise KeyboardInterrupt

            monkeypatch.setattr(Delivery, "was_stored", interrupt)
            with pytest.raises(KeyboardInterrupt):
                feed.append(readings(*[3] * 500, first_host=2), unsafe_allow_repeats=True)
            # After the first part, the other rows and the abandonment.
            assert feed.append(readings(4, first_host=600)).batch == 4
        assert served(node) == [1, 2, 4]
