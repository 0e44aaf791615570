"""Replacing one table leaves nobody's rows behind in the others without a word."""

import contextlib
import io
import shutil
import signal

import pytest

import liop
from liop.disk.key_file import as_key
from liop.owner.feeding.leaving import review
from liop.owner.folding.on_disk import StoredBundle
from liop.owner.notes import Notes, encode_notes
from liop.owner.reading import read_table
from liop_cli.main import main
from liop_protocol.stored.table import PERSON
from liop_protocol.unmeasured.trusted.secret_key import SecretKey
from liop_simulator.node import SimulatedNode
from tests.support.live import parse_policy

WHO = 'who = { type = "text", tier = "forbidden" }'
VISIT = 'visit = { type = "integer", tier = "forbidden" }'
TEST = 'test = { type = "integer", tier = "forbidden" }'
SCREENED = 'version = 2\ndataset.name = "clinic"\nworkers.count = 1\ntools.ask.mode = "screened"\n'
PRIVATE = SCREENED.replace("screened", "private") + "budget.epsilon = 10\n"
EACH_ROW = "each_row_is_one_person = true"
SHARED = f"""
[tables.people]
max_rows = 50
person = "who"
columns = {{ {WHO} }}
[tables.visits]
max_rows = 50
person = "who"
columns = {{ {VISIT}, {WHO} }}
"""
LINKED = f"""
[tables.labs]
max_rows = 50
belongs_to = {{ table = "visits", key = "visit" }}
columns = {{ {TEST}, {VISIT} }}
[tables.levels]
max_rows = 50
belongs_to = {{ table = "labs", key = "test" }}
columns = {{ {TEST} }}
"""
POLICY = parse_policy(PRIVATE + SHARED + LINKED)


def people(*names):
    return {"people": [{"who": who} for who in names]}


def visits(*names):
    return {"visits": [{"visit": n, "who": who} for n, who in enumerate(names, 1) if who]}


def labs(*numbers):
    return {
        "labs": [{"test": 10 + n, "visit": n} for n in numbers],
        "levels": [{"test": 10 + n} for n in numbers],
    }


# Person 3 has no visit, and person 4 is not among the people.
DATA = people(1, 2, 3) | visits(1, 1, 2, 4) | labs(1, 2)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with SimulatedNode(DATA, POLICY, tmp_path_factory.mktemp("withdrawing")) as node:
        yield node


@pytest.fixture
def feed(node):
    with liop.Feed(node.owner_profile) as feed:
        feed.replace(DATA)
        yield feed


@pytest.mark.slow
def test_people_leave_with_all_their_rows(feed):
    with pytest.raises(liop.InputError, match="Replace visits, labs, levels too"):
        feed.replace(people(2, 3))
    with pytest.raises(liop.InputError, match="1 rows of visits in service.*Replace visits too"):
        feed.replace(people(1, 3))
    assert feed.replace(people(1, 2)).warnings == []
    assert feed.replace(people(1) | visits(1, 1, None, 4)).table_rows == 8


@pytest.mark.parametrize("second", [None, 2])
@pytest.mark.slow
def test_linked_rows_are_not_stranded(feed, second):
    with pytest.raises(liop.InputError, match="1 rows of labs and 1 rows of levels"):
        feed.replace(visits(1, second, 2, 4))
    feed.replace(visits(1, second, 2, 4) | labs(1))


@pytest.mark.slow
def test_a_newer_window_of_events_passes_with_a_note(feed):
    notes = feed.replace(visits(1, 1, None, 4)).warnings
    assert "no longer in visits still have 1 rows of people" in notes[-1]


@pytest.mark.slow
def test_rows_that_were_left_on_purpose_stop_only_a_fold(node, feed, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (file := tmp_path / "visits.csv").write_text("visit,who\n1,1\n3,2\n4,4\n")
    command = ["feed", str(file), "--replace", "--profile", str(node.owner_profile)]
    assert [main(command), main([*command, "--unsafe-leave-related-rows"]), main(command)] == [
        2,
        0,
        0,
    ]
    folding = node.owner_profile, POLICY, tmp_path / "bundle"
    with pytest.raises(liop.InputError, match="1 rows of labs belong to rows that visits no"):
        liop.fold(*folding)
    assert liop.fold(*folding, unsafe_ignore_changed_files=True).rows == 10
    feed.replace(labs(1))
    assert liop.fold(*folding).rows == 8


@pytest.mark.parametrize("kind", ['"text"', '"integer"', '"category", values = ["1", "2", "3"]'])
def test_a_person_who_is_not_hidden_is_known_in_other_tables(kind):
    policy = parse_policy(SCREENED + SHARED.replace('"text", tier = "forbidden"', kind))

    def read(data):
        return {
            name: read_table(rows, policy, pseudonym_key=bytes(32), table=name)[0]
            for name, rows in data.items()
        }

    served = read(people(1, 2, 3) | visits(2, 2))
    with pytest.raises(liop.InputError, match="2 rows of visits"):
        list(review(read(people(3, 1)), served, policy.dataset))
    assert not list(review(read(people(2)), served, policy.dataset))


def rows_in(node, policy, folder):
    return liop.fold(node.owner_profile, policy, folder / "counted").rows


@pytest.mark.slow
def test_a_seal_does_not_keep_the_rows_of_people_who_left_in_silence(tmp_path):
    with SimulatedNode(DATA, POLICY, tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            feed.append(labs(4))
        sealing = POLICY, node.owner_key, node.bundle
        with pytest.raises(liop.InputError, match="2 rows of labs.*fold --without"):
            liop.seal(DATA | people(2, 3), *sealing)
        notes = liop.seal(DATA | people(1, 3), *sealing).warnings
        assert any("1 rows of visits belong to people whom people no" in one for one in notes)


def test_nor_does_a_seal_that_has_no_fed_rows(tmp_path):
    sealing = POLICY, SecretKey.generate(), tmp_path / "bundle"
    liop.seal(DATA, *sealing)
    notes = liop.seal(DATA | people(2, 3), *sealing).warnings
    named = [note.split()[3] for note in notes if "whom people no longer has" in note]
    assert named == ["visits", "labs", "levels"]


def as_files(folder, data):
    for name, rows in data.items():
        lines = [rows[0], *(row.values() for row in rows)]
        (folder / f"{name}.csv").write_text("".join(",".join(map(str, n)) + "\n" for n in lines))
    return [folder / f"{name}.csv" for name in data]


@pytest.mark.slow
@pytest.mark.parametrize("files_first", [False, True])
def test_a_fold_takes_people_out_and_they_stay_out(tmp_path, monkeypatch, files_first):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    data, fewer = DATA | labs(1, 3), people(2, 3) | visits(None, None, 2, 4) | labs(3)
    (policy := tmp_path / "policy.toml").write_text(PRIVATE + SHARED + LINKED)
    ids = tmp_path / "ids"
    with SimulatedNode(as_files(tmp_path, data), POLICY, tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            feed.append(people(5, 6) | labs(2, 4))
        ids.write_text("1\n\n9\n")
        with pytest.raises(liop.InputError, match="line 3: no table has that person"):
            liop.fold(node.owner_profile, POLICY, node.bundle, without=ids)
        ids.write_text("who\n1\n6\n")
        as_files(tmp_path, fewer if files_first else data)
        command = f"fold --profile {node.owner_profile} --policy {policy} -o {node.bundle}"
        for _ in range(2):
            assert main([*command.split(), "--without", str(ids)]) == 0
            node.unlock()
        # People 2, 3 and 5; visits 3 and 4, each with its lab and level.
        assert rows_in(node, POLICY, tmp_path) == 3 + 2 * 3
        files, sealing = as_files(tmp_path, data), (POLICY, node.owner_key)
        for output, drops in ((node.bundle, False), (node.bundle, True), (tmp_path / "b", False)):
            with pytest.raises(liop.InputError, match="2 rows of visits.*--without` took out"):
                liop.seal(files, *sealing, output, drop_fed_rows=drops)
        assert liop.seal(as_files(tmp_path, fewer), *sealing, node.bundle).rows == 9
        assert liop.seal(data, *sealing, tmp_path / "b", unsafe_forget_withdrawn=True).rows == 11
        assert liop.seal(data, *sealing, tmp_path / "b").rows == 11


@pytest.mark.slow
def test_people_stay_out_of_shards(tmp_path):
    (ids := tmp_path / "ids").write_text("1\n")
    with SimulatedNode(DATA | labs(1, 3), POLICY, tmp_path / "state") as node:
        assert (
            liop.fold(node.owner_profile, POLICY, tmp_path / "b", without=ids, shards=2).rows == 6
        )
        with pytest.raises(liop.InputError, match="--without` took out"):
            liop.seal(DATA, POLICY, node.owner_key, tmp_path / "c", shards=2)


@pytest.mark.slow
@pytest.mark.parametrize("tools", [PRIVATE, SCREENED], ids=["private", "screened"])
def test_a_withdrawal_may_empty_a_table(tmp_path, tools):
    def write(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return [tmp_path / f"{name}.csv" for name in texts]

    noted = SHARED.replace(VISIT, f'{VISIT}, note = {{ type = "text" }}')
    policy, state = parse_policy(tools + noted + LINKED), tmp_path / "state"
    first = {"people": "who\n1\n2\n", "visits": "visit,who,note\n1,1,a\n"}
    first |= {"labs": "test,visit\n11,1\n", "levels": "test\n11\n"}
    last = {name: text.split()[0] + "\n" for name, text in first.items()} | {"people": "who\n2\n"}
    with SimulatedNode(write(**first), policy, state) as node:
        with liop.Feed(node.owner_profile) as feed:
            files = write(**last)
            with pytest.raises(liop.InputError, match="visits.csv has no rows"):
                feed.replace(files[1:])
            for cut_off in ("", "visit\n"):
                with pytest.raises(liop.InputError, match="visits.csv has no rows"):
                    feed.replace(write(**last | {"visits": cut_off}))
            assert feed.replace(write(**last)).table_rows == 1
        assert rows_in(node, policy, tmp_path) == 1
        node.enclave.stop()
        node.recover()
        assert rows_in(node, policy, tmp_path) == 1
    for texts in (first, last):
        with SimulatedNode(write(**texts), policy, state) as node:
            assert node.sealed.rows == 1 or texts is first
            assert liop.fold(node.owner_profile, policy, node.bundle).rows == 1
            node.unlock()
    with SimulatedNode(files, policy, state) as node:
        with liop.Feed(node.owner_profile) as feed:
            assert feed.append({"visits": [{"visit": 2, "who": 2, "note": "b"}]}).table_rows == 2
        assert node.seal(files, policy).rows == 2


@pytest.mark.slow
def test_carried_rows_go_with_a_row_that_became_another_persons(tmp_path):
    with SimulatedNode(DATA, POLICY, tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            feed.append(labs(3))
        for _ in range(2):
            liop.seal(DATA | visits(1, 1, 3, 4), POLICY, node.owner_key, node.bundle)
            bundle = StoredBundle(node.bundle, as_key(node.owner_key)).open(b"".join)
            whose = bundle.tables["visits"].values["who"][:24]
            for name in ("labs", "levels"):
                table = bundle.tables[name]
                assert (table.values[PERSON][:24], table.people) == (whose, 2)


@pytest.mark.slow
def test_a_replacement_of_every_table_leaves_nobodys_rows_either(feed):
    for data in (DATA | people(1, 3), people(1, 3) | visits(1, 1, 2, 4)):
        with pytest.raises(liop.InputError, match="1 rows of visits of people who leave people"):
            feed.replace(data)
    assert feed.replace(DATA | people(1, 3), unsafe_leave_related_rows=True).table_rows == 10


@pytest.mark.slow
def test_people_may_leave_a_table_that_lists_only_some(feed):
    feed.replace(DATA | visits(1, 2))
    notes = feed.replace(DATA | visits(1, 3) | labs(1)).warnings
    assert "no longer in visits still have 1 rows of people" in notes[-1]


def test_a_few_strangers_in_another_table_do_not_hide_who_leaves():
    def read(data):
        return {
            name: read_table(rows, POLICY, pseudonym_key=bytes(32), table=name)[0]
            for name, rows in data.items()
        }

    old = people(*range(1, 21)) | visits(*range(1, 22))
    with pytest.raises(liop.InputError, match="1 rows of visits of people who leave people"):
        list(review(read(old | people(*range(2, 21))), read(old), POLICY.dataset))


@pytest.fixture(scope="module", params=[PRIVATE, SCREENED], ids=["private", "screened"])
def lacking(request, tmp_path_factory):
    """A feed that began before person 2 withdrew, and its node."""
    policy = parse_policy(request.param + SHARED + LINKED)
    folder = tmp_path_factory.mktemp("lacking")
    (ids := folder / "ids").write_text("2\n")
    with (
        SimulatedNode(DATA, policy, folder / "state") as node,
        liop.Feed(node.owner_profile, every_seconds=0.3) as feed,
    ):
        liop.fold(node.owner_profile, policy, node.bundle, without=ids)
        node.unlock()
        yield feed, node, policy


def piped(feed, table, text):
    deliveries = list(feed.pipe(io.BytesIO(text.encode()), table=table))
    return sum(one.rows for one in deliveries), [n for one in deliveries for n in one.warnings]


@pytest.mark.slow
def test_a_file_or_a_call_with_somebody_who_withdrew_is_refused(lacking, tmp_path):
    feed = lacking[0]
    before = feed.stored_rows
    for way in (
        lambda: feed.append(people(2, 7)),
        lambda: feed.append(as_files(tmp_path, people(7, 2)), unsafe_allow_repeats=True),
        lambda: feed.replace(people(1, 2, 3), unsafe_leave_related_rows=True),
    ):
        with pytest.raises(liop.InputError, match="1 rows of people.*--without` took out"):
            way()
    assert feed.stored_rows == before


@pytest.mark.slow
def test_a_followed_file_goes_on_without_somebody_who_withdrew(lacking, tmp_path):
    feed, file = lacking[0], tmp_path / "people.csv"
    for text, rows in (("who\n2\n", 0), ("8\n2\n9\n", 2), ("10\n", 1)):
        with file.open("a") as growing:
            growing.write(text)
        with contextlib.closing(feed.follow(file, from_start=True)) as deliveries:
            delivered = next(deliveries)
        assert (delivered.rows, len(delivered.warnings)) == (rows, text.count("2"))


@pytest.mark.slow
def test_a_pipe_goes_on_without_somebody_who_withdrew(lacking):
    feed = lacking[0]
    rows, notes = piped(feed, "visits", "visit,who\n5,2\n6,1\n")
    assert (rows, "left out 1 rows of visits" in notes[-1]) == (1, True)
    # The fold took visit 3 out, and the pipe left out visit 5.
    rows, notes = piped(feed, "labs", "test,visit\n13,3\n15,5\n16,6\n")
    assert (rows, "left out 2 rows of labs" in notes[-1]) == (1, True)
    rows, notes = piped(feed, "levels", "test\n15\n16\n")
    assert (rows, "left out 1 rows of levels" in notes[-1]) == (1, True)
    with pytest.raises(liop.InputError, match="--without` took out"):
        feed.append(labs(3))
    # A row whose visit is late must not be lost. Only a test has the number 13.
    with pytest.raises(liop.InputError, match="reaches no person"):
        piped(feed, "labs", "test,visit\n17,13\n")
    assert feed.append({"visits": [{"visit": 5, "who": 1}]} | labs(5)).rows == 3


@pytest.mark.slow
def test_a_key_without_its_memory_knows_who_withdrew(lacking, tmp_path, monkeypatch):
    _, node, policy = lacking
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    key = shutil.copy(node.owner_key.path, tmp_path)
    with (
        liop.Feed(node.owner_profile, key=key) as feed,
        pytest.raises(liop.InputError, match="--without` took out"),
    ):
        feed.append(people(2))
    liop.fold(node.owner_profile, policy, tmp_path / "bundle", key=key)
    (tmp_path / "owner.key.ledgers").unlink()
    with pytest.raises(liop.InputError, match="--without` took out"):
        liop.seal(DATA, policy, key, tmp_path / "bundle", drop_fed_rows=True)


def test_the_size_of_notes_does_not_show_a_withdrawal():
    sizes = {
        len(encode_notes(Notes(sources={"t": {}}, withdrawn=bytes(8 * n)))) for n in (0, 1, 1000)
    }
    assert len(sizes) == 1


@pytest.mark.slow
def test_a_bundle_from_before_a_withdrawal_is_not_served_again(tmp_path):
    (ids := tmp_path / "ids").write_text("1\n")
    with SimulatedNode(DATA, POLICY, tmp_path / "state") as node:

        def withdraw_meanwhile(*_):
            if not (tmp_path / "folded").exists():
                liop.fold(node.owner_profile, POLICY, tmp_path / "folded", without=ids)

        sealing = DATA, POLICY, node.owner_key, tmp_path / "overlapping"
        liop.seal(*sealing, progress=withdraw_meanwhile)
        with liop.Owner(node.owner_profile) as owner:
            for bundle in (node.bundle, tmp_path / "overlapping"):
                with pytest.raises(liop.InputError, match="--unsafe-serve-withdrawn"):
                    owner.unlock(bundle, unsafe_allow_simulated=True)
            owner.unlock(node.bundle, unsafe_allow_simulated=True, unsafe_serve_withdrawn=True)
        for again in (
            lambda: liop.seal(*sealing),
            lambda: node.seal(DATA, POLICY, keep_if_unchanged=True),
        ):
            with pytest.raises(liop.InputError, match="--without` took out"):
                again()
        each = SHARED.split("[tables.visits]")[0].replace('person = "who"', EACH_ROW)
        with pytest.raises(liop.InputError, match="1 rows of people.*--without` took out"):
            liop.seal(people(1, 2), parse_policy(PRIVATE + each), node.owner_key, tmp_path / "b")
        other = SHARED.replace(
            'person = "who"\ncolumns = { visit', 'person = "visit"\ncolumns = { visit'
        )
        data = people(2) | {"visits": [{"visit": 7, "who": 1}]}
        with pytest.raises(liop.InputError, match="1 rows of visits.*--without` took out"):
            liop.seal(
                data,
                parse_policy(PRIVATE + other.replace("integer", "text")),
                node.owner_key,
                tmp_path / "b",
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("whose", "column"),
    [
        ('person = "who"', WHO.replace("text", "decimal")),
        ('person = "who"', WHO.replace("text", "integer")),
        (EACH_ROW, 'n = { type = "integer" }'),
        ('person = "n"', 'n = { type = "text", tier = "forbidden" }'),
        (EACH_ROW, 'n = { type = "integer", tier = "forbidden" }'),
        (EACH_ROW, 'who = { type = "integer" }'),
    ],
)
def test_a_policy_that_could_not_show_who_withdrew_is_refused(lacking, tmp_path, whose, column):
    key = lacking[1].owner_key
    table = f"[tables.people]\nmax_rows = 50\n{whose}\ncolumns = {{ {column} }}"
    rows = [{"who": "02", "n": 7}]
    with pytest.raises(liop.InputError, match="--without` took"):
        liop.seal(rows, parse_policy(PRIVATE + table), key, tmp_path / "bundle")


def test_an_id_withdraws_without_its_leading_zeros(tmp_path):
    padded = parse_policy(PRIVATE + "source.loose_ids = true\n" + SHARED)
    (ids := tmp_path / "ids").write_text("7\n")
    with SimulatedNode(people("007", "008") | visits(7, 8), padded, tmp_path / "state") as node:
        assert liop.fold(node.owner_profile, padded, node.bundle, without=ids).rows == 2


def test_an_email_address_withdraws_in_any_case(tmp_path):
    caseless = parse_policy(PRIVATE + "source.loose_ids = true\n" + SHARED)
    data = people("ann@x.org", "bo@x.org") | visits("Ann@X.org", "ann@x.org", "bo@x.org")
    (ids := tmp_path / "ids").write_text("ANN@x.org\n")
    with SimulatedNode(data, caseless, tmp_path / "state") as node:
        assert liop.fold(node.owner_profile, caseless, node.bundle, without=ids).rows == 2
        back, output = people("Ann@X.org") | visits("bo@x.org"), tmp_path / "b"
        with pytest.raises(liop.InputError, match="--without` took out"):
            liop.seal(back, caseless, node.owner_key, output)
        with pytest.raises(liop.InputError, match="another `loose_ids`"):
            liop.seal(back, parse_policy(PRIVATE + SHARED), node.owner_key, output)


def test_a_table_whose_file_chooses_anothers_rows_is_not_fed(tmp_path):
    select = 'source.select = "FROM visits SEMI JOIN people USING (who)"\nmax_rows_per_person = 9\n'
    files = as_files(tmp_path, people(1, 2) | visits(1, 2, 3))
    policy = parse_policy(PRIVATE + SHARED + select)
    with SimulatedNode(files, policy, tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            for deliver, data in (
                (feed.append, people(3)),
                (feed.replace, people(1)),
                (feed.append, files),
            ):
                with pytest.raises(liop.InputError, match="chosen by the sealed file of people"):
                    deliver(data)
            assert feed.append({"visits": files}).rows == 2
        loose = liop.SourceOptions(loose_ids=True)
        with pytest.raises(liop.InputError, match="another `loose_ids`"):
            with liop.Feed(node.owner_profile, options=loose) as feed:
                feed.append({"visits": files})
        edited = parse_policy(PRIVATE + "source.loose_ids = true\n" + SHARED + select)
        with pytest.raises(liop.InputError, match="another `loose_ids`"):
            liop.fold(node.owner_profile, edited, node.bundle)
        with pytest.raises(liop.InputError, match="another `loose_ids`"):
            liop.seal(files, edited, node.owner_key, node.bundle)
