"""Pipes and growing files, cut into whole rows."""

import gzip
import io
import os
import random
import shutil
import threading

import pytest

from liop import SourceOptions, limits
from liop.owner.feeding import following, piping, successors
from liop.owner.feeding.cutting import Cutter
from liop_protocol.errors import InputError
from liop_protocol.keys import digest
from liop_protocol.stored.batch import Bookmark

PLAIN = SourceOptions()


class Trickle(io.RawIOBase):
    def __init__(self, data, size):
        self._pieces = (data[start : start + size] for start in range(0, len(data), size))

    def read(self, _):
        return next(self._pieces, b"")


class IdleError(Exception):
    pass


def piped(stream, options=PLAIN):
    return (
        step[0].content for step in piping.piped(stream, Cutter("it", options, ("a", "b"))) if step
    )


def grow(path, text):
    with path.open("ab") as file:
        file.write(text)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


@pytest.fixture
def follow(monkeypatch):
    """Follows until nothing is left to do. Each of `meanwhile` runs in place of a pause."""
    bookmarks = {}

    def run(path, *meanwhile, from_start=None, anew=False):
        steps, fed = iter(meanwhile), []
        run.fed = fed

        def sleep(seconds):
            if seconds != successors.SETTLE_SECONDS:
                (next(steps, None) or stop)()

        def stop():
            raise IdleError

        monkeypatch.setattr(following.time, "sleep", sleep)
        known = list(bookmarks.values())
        with pytest.raises(IdleError):
            for step in following.followed(
                path,
                "",
                lambda: Cutter("it", PLAIN, ("a", "b")),
                known,
                from_start,
                anew,
                ("a", "b"),
            ):
                if step:
                    rows, bookmark = step
                    bookmarks[bookmark.source] = bookmark
                    fed += rows.content.splitlines()[1:] if rows else []
        return b" ".join(fed).decode()

    run.bookmarks = bookmarks
    return run


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("head", "rows", "options"),
    [
        (b"a,b\n", [b"1,2\n", b'3,"x\n""y"\n', b"4,5\n"], PLAIN),
        (b"a,b\n", [b'1,5ft 4" Lee\n', b"2,x\n", b'3, "y\nz"\n'], PLAIN),
        (b"a;b\n", [b'1;x,"y\n', b'"2\n";z\n'], PLAIN),
        (b"\xef\xbb\xbfa,b\r\n", [b"1,2\r\n", b"3,4\r\n"], PLAIN),
        (b"a,b\r", [b"1,2\r", b"3,4\r"], PLAIN),
        (b"title\n\na,b\n", [b"1,2\n"], SourceOptions(skip_lines=1)),
        (b"title\n\na,b\n", [b"1,2\n", b"3,4\n"], PLAIN),
        (b"", [b"1,2\n", b"3,4\n"], SourceOptions(columns=("a", "b"))),
        (b"", [b"1,2\n", b"3,4\n"], PLAIN),
        (b"", [b'{"a": "5\\" pipe"}\n', b'{"a": 2}'], PLAIN),
    ],
)
def test_however_bytes_arrive_each_row_comes_once_and_whole(head, rows, options, size):
    chunks = list(piped(Trickle(head + b"".join(rows), size), options))
    assert all(chunk.startswith(head) for chunk in chunks)
    bodies = [chunk.removeprefix(head).strip() for chunk in chunks]
    assert b"\n".join(bodies).splitlines() == b"".join(rows).splitlines()
    if size == 1:
        assert bodies == [row.strip() for row in rows]


@pytest.mark.parametrize("text", [b"a,b\n1,2\n3,12", b'{"a": 1, "b": 2}\n{"a": 3, "b": 12'])
def test_a_pipe_that_ends_in_mid_line_gives_its_whole_lines_alone(text):
    chunks = piped(Trickle(text, 1000))
    assert next(chunks) == text[: text.rindex(b"\n") + 1]
    with pytest.raises(InputError, match="middle of a line"):
        next(chunks)


def test_a_file_needs_no_last_line_break_and_a_pipe_that_replaces_does():
    assert list(piped(io.BytesIO(b"a,b\n3,12"))) == [b"a,b\n3,12\n"]
    reader, writer = os.pipe()
    os.write(writer, b"a,b\n1,2\n3,12")
    os.close(writer)
    with os.fdopen(reader, "rb") as stream, pytest.raises(InputError, match="nothing was stored"):
        piping.whole(stream)


def test_what_is_not_lines_is_refused_by_name(monkeypatch):
    with pytest.raises(InputError, match="CSV or JSON Lines"):
        list(piped(io.BytesIO(b'[{"a": 1}]')))
    with pytest.raises(InputError, match=r"never closed. The 2 line\(s\) .* not stored"):
        list(piped(Trickle(b'a,b\n1,1\n"1,\n2,2\n', 4)))
    monkeypatch.setattr(limits, "MAX_SOURCE_LINE_BYTES", 20)
    with pytest.raises(InputError, match="quote left open"):
        list(piped(Trickle(b'a,b\n1,1\n"1\n' + b"2\n" * 50, 4)))


def test_a_row_that_is_held_back_is_reported_once(follow, path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "UNFINISHED_ROW_SECONDS", -1)
    path.write_bytes(b'a,b\n1,1\n2,"x\n3,3\n')
    assert follow(path, lambda: 0, lambda: 0, from_start=True) == "1,1"
    assert caplog.messages == ["it: the row at byte 8 waits for a closing quote"]


def test_a_first_run_asks_about_the_rows_that_are_there(follow, path):
    path.write_bytes(b'a,b\n1,1\n2,"x\n')
    with pytest.raises(InputError, match="--from-start.*--from-end"):
        follow(path)
    assert follow(path, lambda: grow(path, b'y"\n3,'), from_start=False) == '2,"x y"'


@pytest.mark.parametrize(
    ("text", "from_start"), [(b"", None), (b"a,b\n", None), (b"a,b\n1,1\n", False)]
)
def test_a_feed_that_stops_before_its_first_delivery_loses_nothing(follow, path, text, from_start):
    path.write_bytes(text)
    assert follow(path, from_start=from_start) == ""
    grow(path, b"2,2\n" if text else b"a,b\n2,2\n")
    assert follow(path, from_start=from_start) == "2,2"


def test_a_file_is_fed_once_under_any_name(follow, path, tmp_path):
    path.write_bytes(b"a,b\n1,1\n")
    assert follow(path, from_start=True) == "1,1"
    (tmp_path / "sub").mkdir()
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    for number, name in enumerate(["sub/../log.csv", "soft", "hard"], 2):
        grow(path, b"%d,0\n" % number)
        assert follow(tmp_path / name, from_start=True) == f"{number},0"


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize(
    ("text", "fed"),
    [
        (b"a,b\n7,7\n8,8\n9,9\n", "7,7 8,8 9,9"),
        (b"a,b\n7,7\n8,8\n", "7,7 8,8"),
        (b"a,b\n7,7\n", "7,7"),
        (b"a,b\n1,1\n2,2\n3,3\n", "3,3"),
    ],
)
@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_that_is_written_anew_gives_its_new_rows(follow, path, text, fed, running, in_place):
    def rewrite():
        draft = path if in_place else path.with_name("draft")
        draft.write_bytes(text)
        draft.replace(path)

    path.write_bytes(b"a,b\n1,1\n2,2\n")
    if running:
        assert follow(path, rewrite, from_start=True) == f"1,1 2,2 {fed}"
    else:
        follow(path, from_start=True)
        rewrite()
        if fed != "3,3":  # nothing shows that the old file had no more rows
            with pytest.raises(InputError, match="after byte 12.*--anew --from-start"):
                follow(path, from_start=True)
        assert follow(path, from_start=True, anew=fed != "3,3") == fed


def test_a_rotated_file_is_read_until_its_writer_has_moved_on(follow, path):
    old = path.with_name("log.1")
    path.write_bytes(b"a,b\n1,1\n")
    steps = (
        lambda: (path.rename(old), path.touch()),
        lambda: grow(old, b"2,2\n"),
        lambda: grow(path, b"a,b\n1,1\n"),
    )
    assert follow(path, *steps, from_start=True) == "1,1 2,2 1,1"


def test_a_file_whose_bookmark_may_have_been_forgotten_is_not_fed_again_unasked(follow, path):
    path.write_bytes(b"a,b\n1,1\n")
    for number in range(following.MAX_BOOKMARKS):
        source = digest("another file", bytes([number]))
        follow.bookmarks[source] = Bookmark(source, source, 1)
    with pytest.raises(InputError, match="--anew"):
        follow(path, from_start=True)
    assert follow(path, from_start=True, anew=True) == "1,1"


def test_a_bookmark_of_format_1_still_counts(follow, path):
    path.write_bytes(b"a,b\n1,1\n2,2\n")
    source = digest("feed source", bytes(path))
    inode = digest("feed file", str(path.stat().st_ino).encode())
    follow.bookmarks[source] = Bookmark(source, inode, 8)
    assert follow(path) == "2,2"


def lines(numbers, head=b"a,b\n", row=b"%d,x\n"):
    return head + b"".join(row % number for number in numbers)


def put(path, text, how):
    if how == "with a backup":
        path.rename(path.with_name("log.csv~"))
    draft = path if how == "in place" else path.with_name("draft")
    draft.write_bytes(text)
    draft.replace(path)


FED = range(100, 400)
EDITS = {
    "a cell": lines(FED).replace(b"250,x", b"250,y"),
    "a row less": lines(n for n in FED if n != 250),
    "new rows on top": lines([*range(900, 999), *FED]),
    "sorted": lines(reversed(FED)),
    "its end": lines(range(397, 500)),
    "saved otherwise": lines(FED, b"B;A\r\n", b'"x";%d\r\n'),
    "another column": lines(FED, b"a,b,c\n", b"%d,x,1\n"),
    "as JSON": lines(FED, b"", b'{"a": %d, "b": "x"}\n'),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("how", ["in place", "renamed over", "with a backup", "while stopped"])
def test_an_edited_file_is_not_fed_again(follow, path, edit, how):
    path.write_bytes(lines(FED))
    if how == "while stopped":
        follow(path, from_start=True)
        put(path, EDITS[edit], how)
    else:
        with pytest.raises(InputError, match="repeats rows"):
            follow(path, lambda: put(path, EDITS[edit], how), from_start=True)
        assert len(follow.fed) == len(FED)
    for from_start in (None, True, False):  # as a service would start it again
        with pytest.raises(InputError, match="--replace.*--anew"):
            follow(path, from_start=from_start)
        assert not follow.fed
    path.write_bytes(lines([1]))
    assert follow(path, from_start=True, anew=True) == "1,x"


def test_a_single_late_repeat_stops_the_feed_until_it_is_told(follow, path):
    path.write_bytes(lines(FED))
    steps = (lambda: path.write_bytes(lines([1])), lambda: grow(path, b"2,x\n101,x\n"))
    for meanwhile in (steps, ()):
        with pytest.raises(InputError, match="repeats rows"):
            follow(path, *meanwhile, from_start=True)
    assert follow(path, lambda: grow(path, b"3,x\n"), from_start=False, anew=True) == "3,x"
    assert follow(path, from_start=True, anew=True) == "1,x 2,x 101,x 3,x"


@pytest.mark.parametrize("values", [5, 1000, 10_000])
@pytest.mark.parametrize("running", [True, False])
def test_rows_that_repeat_by_nature_are_told_from_an_edit(follow, path, values, running):
    first, second = (random.Random(seed).choices(range(values), k=400) for seed in (1, 2))
    path.write_bytes(lines(first))
    steps = [lambda: path.write_bytes(lines(second)), lambda: path.write_bytes(lines(second[1:]))]
    if not running:
        follow(path, from_start=True)
        path.rename(path.with_name("log.1"))
        steps.pop(0)()
    with pytest.raises(InputError, match="repeats rows"):
        follow(path, *steps, from_start=True)
    assert follow.fed[-400:] == lines(second).splitlines()[1:]


def rotate(path, name, text):
    path.rename(path.with_name(name))
    path.write_bytes(text)


def test_files_that_come_and_go_while_the_feed_waits_are_all_read(follow, path, monkeypatch):
    look, looked = successors.Successors._look, threading.Semaphore(0)
    monkeypatch.setattr(successors, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(successors.Successors, "_look", lambda it: (look(it), looked.release()))

    def stall():
        for number in (2, 3):
            rotate(path, "gone", lines([number]))
            while looked.acquire(blocking=False):
                pass
            assert looked.acquire(timeout=60) and looked.acquire(timeout=60)

    path.write_bytes(lines([1]))
    assert follow(path, stall, from_start=True) == "1,x 2,x 3,x"


def test_a_file_that_the_feed_never_saw_is_named(follow, path, monkeypatch):
    monkeypatch.setattr(successors, "POLL_SECONDS", 3600)
    path.write_bytes(lines([1]))
    with pytest.raises(InputError, match=r"saw it, so \S+log.2 may hold"):
        follow(
            path,
            lambda: (rotate(path, "log.1", lines([2])), rotate(path, "log.2", lines([3]))),
            from_start=True,
        )
    with pytest.raises(InputError, match=r"log.2 may hold.*--anew --from-start"):
        follow(path)
    assert follow(path, from_start=True, anew=True) == "3,x"


@pytest.mark.parametrize(
    ("first", "move", "name"),
    [
        ([1], os.rename, "log.csv.1"),
        ([1], os.rename, "yesterday"),
        ([1], shutil.copy, "log-2026-03-01.csv"),
        ([], os.rename, "log.csv.1"),
    ],
)
def test_a_file_that_was_rotated_while_no_feed_ran_is_read_to_its_end(
    follow, path, first, move, name
):
    older = path.with_name("log.csv.2")
    older.write_bytes(lines([9]))
    os.utime(older, (0, 0))
    path.write_bytes(lines(first))
    follow(path, from_start=True)
    grow(path, b"2,x\n")
    move(path, path.with_name(name))
    path.write_bytes(lines([3]))
    assert (follow(path, from_start=True), follow(path)) == ("2,x 3,x", "")


def test_a_rotated_file_that_is_gone_stops_the_feed_until_it_is_back(follow, path, tmp_path):
    path.write_bytes(lines([1]))
    follow(path, from_start=True)
    path.unlink()
    path.write_bytes(lines([3]))
    for from_start in (None, True, False):
        with pytest.raises(InputError, match="log.csv.1.*--anew --from-start"):
            follow(path, from_start=from_start)
    (tmp_path / "log.csv.1").write_bytes(lines([1, 2]))
    assert follow(path) == "2,x 3,x"


def test_a_log_that_is_copied_and_emptied_loses_no_row(follow, path):
    def stall():
        grow(path, b"2,x\n")
        shutil.copy(path, path.with_name("log.csv.1"))
        path.write_bytes(lines([3]))

    path.write_bytes(lines([1]))
    assert follow(path, stall, from_start=True) == "1,x 2,x 3,x"


def test_a_link_that_was_pointed_at_the_next_file_loses_no_row(path, follow):
    old, new = path.with_name("monday.csv"), path.with_name("tuesday.csv")
    old.write_bytes(b"a,b\n1,1\n")
    path.symlink_to(old)
    assert follow(path, from_start=True) == "1,1"
    old.write_bytes(b"a,b\n1,1\n2,2\n")
    new.write_bytes(b"a,b\n3,3\n")
    path.unlink()
    path.symlink_to(new)
    assert follow(path) == "2,2 3,3"


@pytest.mark.parametrize(
    ("first", "second", "head"),
    [("log.csv.2", "log.csv.1", b""), ("log-2026-Dec-30.csv", "log-2026-Dec-31.csv", b"a,b\n")],
)
def test_no_file_between_two_rotations_is_passed_over(path, follow, first, second, head):
    path.write_bytes(b"a,b\n1,1\n")
    follow(path, from_start=True)
    for name, rows in ((first, b"2,2\n"), (second, b"3,3\n")):
        path.rename(path.with_name(name))
        path.write_bytes(head + rows)
    with pytest.raises(InputError, match=f"rotated again.*{second}"):
        follow(path)


def dated(path, text, seconds):
    path.write_bytes(text)
    os.utime(path, (seconds, seconds))


@pytest.mark.parametrize(
    ("first", "skipped", "linked"),
    [
        ("r-2027-01-31.csv", "r-2027-02-01.csv", "r-2027-02-02.csv"),
        ("2027-01-01-log.csv", "2027-01-02-log.csv", None),
        ("log.csv.2", "log.csv.1.gz", None),
        ("oldest.csv", "older.csv", None),
        ("monday.csv", "tuesday.csv", "wednesday.csv"),
    ],
)
def test_nor_is_one_under_any_other_name(path, follow, first, skipped, linked):
    def name(target):
        path.unlink(missing_ok=True)
        path.symlink_to(target)

    dated(path.with_name(first) if linked else path, b"a,b\n1,1\n", 100)
    if linked:
        name(first)
    follow(path, from_start=True)
    name(linked) if linked else path.rename(path.with_name(first))
    dated(path.with_name(skipped), b"a,b\n2,2\n", 200)
    dated(path, b"a,b\n3,3\n", 300)
    with pytest.raises(InputError, match=f"rotated again.*{skipped}"):
        follow(path)
    path.with_name(skipped).unlink()
    assert follow(path) == "3,3"


def test_a_stream_with_a_like_name_is_no_gap(path, follow):
    def rotate():
        path.rename(path.with_name("log.csv.1"))
        dated(path.with_name("log-2.csv"), b"a,b\n2,2\n", 200)
        dated(path, b"a,b\n3,3\n", 300)

    dated(path, b"a,b\n1,1\n", 100)
    dated(path.with_name("log-2.csv"), b"a,b\n", 100)
    assert follow(path, rotate, from_start=True) == "1,1 3,3"


@pytest.mark.parametrize("head", [b"", b"a,b\n"])
def test_rows_that_are_added_to_an_archive_are_not_fed_again(path, follow, head):
    archive = path.with_name("archive.csv")
    path.write_bytes(b"a,b\n1,1\n")
    steps = (
        lambda: (path.rename(archive), path.write_bytes(b"a,b\n2,2\n")),
        lambda: (grow(archive, head + b"2,2\n"), path.write_bytes(b"a,b\n3,3\n")),
        lambda: grow(archive, head + b"3,3\n"),
    )
    assert follow(path, *steps, from_start=True) == "1,1 2,2 3,3"


def test_the_files_of_another_stream_are_no_gap(path, follow):
    dated(path, b"a,b\n1,1\n", 100)
    follow(path, from_start=True)
    path.rename(path.with_name("log.csv.1"))
    for other in ("log2.csv", "log2.csv.1", "log.csv.2.gz", "log.csv.1.xz"):
        dated(path.with_name(other), b"a,b\n2,2\n", 50 if other.endswith("gz") else 200)
    dated(path, b"a,b\n3,3\n", 300)
    assert follow(path) == "3,3"


def test_rows_that_are_written_late_to_a_renamed_file_are_fed(path, follow):
    old = path.with_name("log.csv.1")
    path.write_bytes(b"a,b\n1,1\n")
    steps = (
        lambda: (path.rename(old), path.write_bytes(b"a,b\n2,2\n")),
        lambda: grow(old, b"3,3\n4,"),
        lambda: (grow(old, b"4\n"), grow(path, b"5,5\n")),
    )
    assert follow(path, *steps, from_start=True) == "1,1 2,2 3,3 5,5 4,4"
    assert follow(path) == ""


@pytest.mark.parametrize("from_start", [True, False])
def test_a_folder_link_that_has_moved_on_hides_no_row(tmp_path, follow, from_start):
    for month in ("03", "04"):
        (tmp_path / month).mkdir()
        (tmp_path / month / "log.csv").write_text(f"a,b\n{month},1\n")
    (link := tmp_path / "now").symlink_to("03")
    assert follow(link / "log.csv", from_start=True) == "03,1"
    link.unlink()
    link.symlink_to("04")
    with pytest.raises(InputError, match="not the file that was last followed"):
        follow(link / "log.csv", from_start=from_start)
    assert follow(link / "log.csv", from_start=True, anew=True) == "04,1"
    assert follow(link / "log.csv") == follow(tmp_path / "04/log.csv") == ""


def moved_on(path, follow, first=b"a,b\n1,1\n"):
    old = path.with_name("log.csv.1")
    path.write_bytes(first)
    follow(path, lambda: (path.rename(old), path.write_bytes(b"a,b\n2,2\n")), from_start=True)
    return old


@pytest.mark.parametrize("first", [b"a,b\n", b"a,b\n1,1\n"])
def test_so_are_those_that_come_while_no_feed_runs(path, follow, first):
    old = moved_on(path, follow, first)
    grow(old, b"3,3\n4,")
    assert follow(path) == "3,3"
    grow(old, b"4\n")
    old.rename(path.with_name("log.csv.2"))
    path.rename(old)
    path.write_bytes(b"a,b\n5,5\n")
    assert sorted(follow(path).split()) == ["4,4", "5,5"]
    assert follow(path) == ""


def test_a_last_row_without_its_line_break_is_not_fed_again(path, follow):
    old = moved_on(path, follow, b'{"a":1,"b":1}\n{"a":1,"b":2}')
    grow(old, b'\n{"a":1,"b":3}\n')
    assert follow(path) == '{"a":1,"b":3}'


def test_a_file_with_the_inode_of_an_empty_one_is_not_taken_for_it(path, follow):
    grow(moved_on(path, follow, b"a,b\n").rename(path.with_name("other.csv")), b"8,8\n")
    assert follow(path) == ""


def test_renamed_files_that_were_merged_meanwhile_are_not_fed_again(path, follow):
    old = moved_on(path, follow)
    oldest = old.rename(path.with_name("log.csv.2"))
    follow(path, lambda: (path.rename(old), path.write_bytes(b"a,b\n3,3\n")))
    grow(oldest, b"2,2\n")
    old.unlink()
    assert follow(path) == ""


@pytest.mark.parametrize("late", [b"", b"3,3\n"])
def test_and_packing_the_renamed_file_meanwhile_hides_none(path, follow, late):
    old, packed = moved_on(path, follow), path.with_name("log.csv.1.gz")
    packed.write_bytes(gzip.compress(old.read_bytes() + late))
    old.unlink()
    if late:
        with pytest.raises(InputError, match=r"written to .*log\.csv\.1\.gz .* after byte 8"):
            follow(path)
        packed.unlink()
    assert follow(path) == ""


@pytest.mark.parametrize("unread", [b"", b"2,2\n"])
def test_a_copy_that_was_packed_at_once_hides_no_row(path, follow, unread):
    def rotate():
        path.with_name("log.csv.1.gz").write_bytes(gzip.compress(path.read_bytes() + unread))
        path.write_bytes(b"a,b\n3,3\n")

    dated(path.with_name("log.csv.2.gz"), gzip.compress(b"a,b\n0,0\n"), 100)
    path.write_bytes(b"a,b\n1,1\n")
    if unread:
        with pytest.raises(InputError, match=r"log\.csv\.1\.gz may hold rows .* after byte 8"):
            follow(path, rotate, from_start=True)
    else:
        assert follow(path, rotate, from_start=True) == "1,1 3,3"


@pytest.mark.parametrize(("name", "pack"), [("log.csv.1.gz", gzip.compress), ("log.csv.1", bytes)])
def test_nor_does_one_of_a_file_that_had_no_row_when_it_was_last_seen(path, follow, name, pack):
    dated(path.with_name("log.csv.2.gz"), gzip.compress(b"a,b\n0,0\n"), 100)
    path.write_bytes(b"a,b\n")
    assert follow(path, from_start=True) == follow(path) == ""
    path.with_name(name).write_bytes(pack(b"a,b\n"))
    assert follow(path) == ""
    path.with_name(name).write_bytes(pack(b"a,b\n1,1\n"))
    path.write_bytes(b"a,b\n2,2\n")
    with pytest.raises(InputError, match=f"{name} may hold rows that were not fed"):
        follow(path)


def test_a_file_that_lost_its_header_is_not_read_in_another_order(path, follow):
    path.write_bytes(b"b,a\n1,2\n")
    with pytest.raises(InputError, match="--columns"):
        follow(path, lambda: path.write_bytes(b"3,4\n5,6\n"), from_start=True)
    assert follow.fed == [b"1,2"]


def test_a_row_is_not_passed_over_as_a_header():
    renaming = SourceOptions(header=True, columns=("a", "b"))
    assert list(piped(io.BytesIO(b"x,y\np,2\n"), renaming)) == [b"x,y\np,2\n"]
    for header in (b"x,y\n", b",y\n", b"x,2024\n"):
        assert list(piped(io.BytesIO(header + b"1,2\n"), renaming)) == [header + b"1,2\n"]
    for rows in (
        b"o,1\np,2\n",
        b"o,1\n",
        b"o,\np,2\n",
        b"o,yes\np,no\nq,yes\n",
        b"K1,1\n7,2\nK2,3\n",
    ):
        with pytest.raises(InputError, match="looks like a row"):
            list(piped(io.BytesIO(rows), renaming))
