"""Converting stored rows for another policy, and the frozen samples of format 2."""

import contextlib
import shutil

import pytest

import liop
from liop.owner.folding.on_disk import StoredBundle
from liop.owner.folding.rows import converted, fingerprint, joined, require_nothing_lost
from liop.owner.notes import decode_notes
from liop.owner.tables import read_tables
from liop_protocol.stored.table import PERSON
from tests.support.bundles import opened
from tests.support.live import COLUMNS, PRIVATE, SCREENED, parse_policy
from tests.support.shared import ROOT

V1, V2 = ROOT / "tests/samples/v1", ROOT / "tests/samples/v2"
# Without its path, so that sealing remembers nothing among the frozen samples.
OWNER = liop.SecretKey(liop.load_key(V1 / "owner.key").unsafe_secret_bytes())
ROWS = [
    {"host": "a", "load": 1, "note": "x", "kind": "cat"},
    {"host": "b", "load": None, "note": None, "kind": None},
    {"host": "a", "load": 3, "note": "y", "kind": "dog"},
    {"host": "c", "load": 4, "note": "x", "kind": "dog"},
]


def policy_with(kind):
    return parse_policy(SCREENED.format(dataset="", tool="") + COLUMNS + f"[columns.kind]\n{kind}")


def category(*values):
    return policy_with(f'type = "category"\nvalues = {list(values)}')


def encoded(rows, policy):
    return read_tables(rows, policy, OWNER).tables["readings"]


def test_cut_joined_and_relabelled_rows_equal_those_read_afresh():
    old, new = category("cat", "dog"), category("dog", "eel")
    parts = joined([encoded(ROWS[:3], old), encoded(ROWS[3:], old)], old, "readings", 1)
    carried = converted(parts, "readings", old, new)
    assert fingerprint(carried, new, "readings") == fingerprint(
        encoded(ROWS[1:], new), new, "readings"
    )
    assert fingerprint(carried, new, "readings") != fingerprint(parts, old, "readings")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ('type = "category"\nvalues = ["cat", "dog"]', "may have one of the new `values`"),
        ('type = "text"', "the type category"),
        ('type = "category"\ntier = "forbidden"', "pseudonyms"),
        ('type = "category"\nvalues = ["cat"]\nmax_bytes = 8', "max_bytes"),
    ],
)
def test_a_policy_that_needs_what_was_not_stored_is_refused(kind, reason):
    old = category("cat")
    with pytest.raises(liop.InputError, match=reason):
        converted(encoded(ROWS, old), "readings", old, policy_with(kind))


def kind(*values, more=""):
    return f'[columns.kind]\ntype = "category"\nvalues = {list(values)}\n{more}'


SHOWN, SPELLED = SCREENED.format(dataset="", tool="") + COLUMNS, "max_bytes = 8"
WINDOW = SCREENED.format(dataset="window_rows = {}", tool="") + COLUMNS


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (SHOWN + kind("cat"), SHOWN, "the column 'kind'"),
        (SHOWN + kind("cat", "dog"), SHOWN + kind("cat"), "1 of the `values`"),
        (SHOWN + kind("cat", "eel"), SHOWN + kind("cat"), None),
        (SHOWN + kind("cat", more=SPELLED), SHOWN + kind("cat"), "max_bytes"),
        (SHOWN + kind("cat", "dog", more=SPELLED), SHOWN + kind("cat", "dog"), None),
        (SHOWN, PRIVATE + COLUMNS, "the text of 'note'"),
        (PRIVATE + COLUMNS, PRIVATE + COLUMNS.replace('[columns.note]\ntype = "text"', ""), None),
        (SHOWN, WINDOW.format(3), "newest 3 rows"),
        (SHOWN, WINDOW.format(4), None),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_only_a_policy_that_would_lose_something_of_fed_rows_is_refused(old, new, lost):
    old, new = parse_policy(old), parse_policy(new)
    with pytest.raises(liop.InputError, match=lost) if lost else contextlib.nullcontext():
        require_nothing_lost(encoded(ROWS, old), "readings", old, new)


def test_rows_fed_to_a_bundle_of_format_1_go_into_the_next(tmp_path):
    shutil.copy(V1 / "bundle.liop", tmp_path)
    shutil.copytree(ROOT / "tests/live/frozen/v1.feed", tmp_path / "bundle.liop.feed")
    sealed = liop.seal(V1 / "rows.csv", V1 / "policy.toml", OWNER, tmp_path / "bundle.liop")
    table = opened((tmp_path / "bundle.liop").read_bytes(), OWNER).tables["sample"]
    assert (sealed.rows, table.people, memoryview(table.values["age"]).cast("d")[3]) == (4, 4, 77)
    assert table.strings["note"].decode() == '["first","zürich","fed"]'


def test_format_2_stays_readable():
    stored, policy = StoredBundle(V2 / "bundle.liop", OWNER), liop.load_policy(V2 / "policy.toml")
    bundle = stored.open(lambda pieces: memoryview(b"".join(pieces)))
    assert (stored.manifest.format, policy.version, bundle.policy.dataset) == (2, 2, policy.dataset)
    assert (
        decode_notes(bundle.secrets.notes).sources["patients"] == policy.table_sources["patients"]
    )
    assert [table.rows for table in bundle.tables.values()] == [2, 2, 1, 2]
    assert bytes(bundle.tables["wards"].strings["ward"]) == b'["east","west"]'
    fed, _, batches = stored.replay(bundle)
    first, second = bundle.tables["patients"].values["patient_id"].cast("Q")[:2]
    assert batches == 2
    assert bytes(fed["visits"].values["ward\x000"]).split(b"\0")[0] == b"east"
    assert list(fed["visits"].values["ward"].cast("H")) == [0, 1, 2]
    assert list(fed["labs"].values["level"].cast("d")) == [1.5, 2.5, 3.5]
    assert list(fed["labs"].values[PERSON].cast("Q")) == [second, first, second]
