"""What becomes of bookmarks, and of people who opt out, when a fed table is sealed again."""

import contextlib

import pytest

import liop
from liop.connection.arrays import read_array
from liop.connection.loop import wait
from liop.connection.sessions import Connection
from liop.owner.feeding import following
from liop.owner.feeding.sending import Sender
from liop.owner.folding.lookups import lookups_of, require_as_sealed
from liop.owner.notes import Notes
from liop_simulator.node import SimulatedNode
from tests.support.live import parse_policy, start_afresh
from tests.support.private import private_policy

pytestmark = pytest.mark.slow

HEAD = """
version = 2
dataset.name = "clinic"
workers.count = 1
tools.ask.mode = "screened"
"""
WHO = 'who = { type = "text", tier = "forbidden" }'
COSTS = f'columns = {{ {WHO}, cost = {{ type = "integer" }} }}\n'
VISITS = '[tables.visits]\nperson = "who"\n' + COSTS
PEOPLE = '[tables.people]\nperson = "who"\n' + COSTS
BOTH = HEAD + PEOPLE + "source.keep_other_people = true\n" + VISITS
OPT_OUT = 'source.select = "FROM {} WHERE who NOT IN (SELECT who FROM optout)"\n'


class IdleError(Exception):
    pass


class Clinic:
    def __init__(self, node, folder):
        self.node, self.folder = node, folder

    def write(self, name, *costs):
        path = self.folder / f"{name}.csv"
        path.write_text("who,cost\n" + "".join(f"p{cost},{cost}\n" for cost in costs))
        return path

    def files(self, names="people visits"):
        return [self.folder / f"{name}.csv" for name in names.split()]

    def start(self, policy=BOTH, names="people visits"):
        start_afresh(self.node, parse_policy(policy), self.files(names))

    def seal(self, policy=BOTH, names="people visits", **options):
        key, node = self.node.state / "owner.key", self.node
        liop.seal(self.files(names), parse_policy(policy), key, node.bundle, **options)
        node._unsafe_accept_ledger = True  # another number of tables renames the fields
        node.unlock()

    def fold(self, policy=BOTH):
        liop.fold(self.node.owner_profile, parse_policy(policy), self.node.bundle)
        self.node.unlock()

    def feed(self):
        return liop.Feed(self.node.owner_profile)

    def follow(self, *costs, from_start=True, name="live"):
        """Until the file has no more. Gives the table."""
        with self.feed() as feed, contextlib.suppress(IdleError):
            list(feed.follow(self.write(name, *costs), from_start=from_start, table="visits"))
        return self.served()

    def served(self):
        connection = Connection(liop.Profile.load(self.node.owner_profile), None, 60)
        with contextlib.closing(connection):
            data = wait(connection.in_session(lambda one: read_array(one, "visits", "cost")))
        return list(memoryview(data).cast("d"))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    data = {name: [{"who": "a", "cost": 0}] for name in ("people", "visits")}
    state = tmp_path_factory.mktemp("again")
    with SimulatedNode(data, parse_policy(BOTH), state) as node:
        yield node


@pytest.fixture
def clinic(node, tmp_path, monkeypatch):
    class Impatient:
        def sleep(_):  # noqa: N805
            raise IdleError

    monkeypatch.setattr(following, "time", Impatient)
    clinic = Clinic(node, tmp_path)
    for name, costs in {"people": (1, 2, 3), "visits": (1,), "optout": (9,)}.items():
        clinic.write(name, *costs)
    return clinic


@pytest.mark.parametrize("from_start", [True, False])
def test_a_bookmark_outlives_changes_to_other_tables(clinic, from_start):
    clinic.start()
    rows = clinic.follow(2, from_start=from_start)
    clinic.write("people", 1, 2, 7)
    clinic.seal()
    clinic.seal(BOTH.replace(', cost = { type = "integer" }', "", 1))
    assert clinic.follow(2, 3, from_start=from_start) == [*rows, 3]
    clinic.seal(HEAD + VISITS, "visits")
    assert clinic.follow(2, 3, 4, from_start=from_start) == [*rows, 3, 4]
    clinic.seal()
    assert clinic.follow(2, 3, 4, 5, from_start=from_start) == [*rows, 3, 4, 5]


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize(
    ("later", "served"),
    [
        ((7, 3, 2), [7, 3, 2, 4, 5]),  # the fed rows are still there
        ((1,), [1, 2, 3, 4, 5]),  # they are gone
        ((1, 2, 3, 4), [1, 2, 3, 4, 5]),  # one from beyond the bookmark has joined them
    ],
)
def test_a_bookmark_lives_as_long_as_the_owners_files_have_its_rows(clinic, drops, later, served):
    clinic.start()
    clinic.follow(2, 3)
    if not drops:
        clinic.write("visits", 1, 2, 3)
        clinic.seal()
        clinic.fold()
    clinic.write("visits", *later)
    clinic.seal(drop_fed_rows=drops)
    assert clinic.follow(2, 3, 4, 5) == served


def test_a_followed_file_may_be_the_sealed_one(clinic):
    clinic.start()
    clinic.follow(1, from_start=False, name="visits")
    clinic.write("visits", 1, 2)
    clinic.seal()
    assert clinic.follow(1, 2, from_start=False, name="visits") == [1, 2]
    assert clinic.follow(1, 2, 3, from_start=False, name="visits") == [1, 2, 3]
    clinic.write("visits", 1, 2, 3, 4)
    clinic.fold()
    assert clinic.follow(1, 2, 3, 4, from_start=False, name="visits") == [1, 2, 3, 4]


def test_following_stops_if_some_of_its_next_rows_were_sealed(clinic):
    clinic.start()
    clinic.follow(2)
    clinic.write("visits", 1, 2, 4)
    clinic.seal(drop_fed_rows=True)
    with pytest.raises(liop.InputError, match="count twice.*--anew --from-end"):
        clinic.follow(2, 3, 4)


@pytest.mark.parametrize("linked", [False, True])
def test_fed_rows_are_not_carried_past_a_changed_lookup_file(clinic, linked):
    policy, names = BOTH + OPT_OUT.format("visits"), "people visits optout"
    if linked:
        visits = '[tables.visits]\nbelongs_to = { table = "people", key = "who" }\n' + COSTS
        policy = HEAD + PEOPLE + OPT_OUT.format("people") + visits
    clinic.start(policy, names)
    clinic.write("visits", 2)
    with clinic.feed() as feed:
        feed.append({"visits": clinic.files("visits" if linked else "visits optout")})
    clinic.write("visits", 1)
    clinic.fold(policy)
    clinic.write("optout", 9, 2)
    for keeps in (False, True):
        with pytest.raises(liop.InputError, match="file optout.*--drop-fed-rows"):
            clinic.seal(policy, names, keep_if_unchanged=keeps)
    with pytest.raises(liop.InputError, match="optout.csv.*--drop-fed-rows"):
        clinic.fold(policy)
    clinic.files("optout")[0].unlink()
    with pytest.raises(liop.InputError, match="optout.csv, which is gone"):
        clinic.fold(policy)
    clinic.write("optout", 9)
    clinic.seal(policy, names)
    assert clinic.served() == [1, 2]


def test_both_files_of_an_inner_join_are_watched_whichever_names_the_table(tmp_path):
    files = [tmp_path / "t.csv", tmp_path / "visits.csv"]
    for file in files:
        file.write_text("id\n1\n")
    options = liop.SourceOptions(select="FROM visits JOIN t USING (id)")
    watched = lookups_of(files, private_policy("", cap=1), options)
    assert watched["t"].keys() == {"t", "visits"}


def test_a_delivery_that_meets_a_new_bundle_reads_its_lookup_file_again(clinic, monkeypatch):
    policy, names = BOTH + OPT_OUT.format("visits"), "people visits optout"
    clinic.start(policy, names)
    send_all = Sender.send_all

    def overtaken(*arguments):
        monkeypatch.setattr(Sender, "send_all", send_all)
        clinic.write("optout", 2)
        clinic.seal(policy, names)
        return send_all(*arguments)

    monkeypatch.setattr(Sender, "send_all", overtaken)
    (clinic.folder / "later").mkdir()
    with clinic.feed() as feed:
        feed.append({"visits": [clinic.write("later/visits", 2, 3), *clinic.files("optout")]})
    assert clinic.served() == [1, 3]


@pytest.mark.parametrize(
    "select", [OPT_OUT, 'source.select = "SELECT v.* FROM {} v JOIN optout o ON v.who <> o.who"\n']
)
def test_a_delivery_brings_the_sealed_lookup_file(clinic, select):
    clinic.start(BOTH + select.format("visits"), "people visits optout")
    (clinic.folder / "later").mkdir()
    rows, stale = clinic.write("later/visits", 2, 9), clinic.write("later/optout", 2)
    with clinic.feed() as feed:
        for way in (feed.append, feed.replace):
            with pytest.raises(liop.InputError, match="later/optout.csv differs.*changed-lookups"):
                way([rows, stale])
        feed.append([rows, copy := clinic.write("later/optout", 9)])
        clinic.write("optout", 9, 2)
        with pytest.raises(liop.InputError, match="as it was sealed, which has changed since"):
            feed.append([rows, copy])
    assert clinic.served() == [1, 2]
    with liop.Feed(clinic.node.owner_profile, unsafe_allow_changed_lookups=True) as feed:
        feed.append([rows, clinic.write("later/optout", 2)])
    assert clinic.served() == [1, 2, 9]


def test_the_policy_may_name_the_file_that_brings_the_rows(clinic):
    select = 'source.select = "FROM optout JOIN visits USING (who, cost)"\n'
    clinic.write("optout", 1, 9)
    clinic.start(BOTH + select + 'source.rows_from = "Visits"\n', "people visits optout")
    (clinic.folder / "later").mkdir()
    rows, before = clinic.write("later/visits", 9), clinic.served()
    with clinic.feed() as feed:
        with pytest.raises(liop.InputError, match="later/optout.csv differs"):
            feed.append([rows, clinic.write("later/optout", 9, 2)])
        feed.append([rows, *clinic.files("optout")])
    assert clinic.served() == [*before, 9]


def test_an_empty_lookup_file_lists_nobody(clinic):
    text = BOTH.replace('"screened"', '"private"\nbudget.epsilon = 1') + OPT_OUT.format("visits")
    optout = clinic.write("optout")
    clinic.start(
        text.replace('person = "who"', 'person = "who"\nmax_rows = 9'), "people visits optout"
    )
    with liop.Feed(clinic.node.owner_profile, unsafe_allow_changed_lookups=True) as feed:
        assert feed.append([clinic.write("visits", 2, 3), optout]).rows == 2
        assert feed.append([clinic.write("visits"), optout]).rows == 0
        for content in ("", "p4\n"):
            optout.write_text(content)
            with pytest.raises(liop.InputError, match="optout.csv has no rows, and no header"):
                feed.append([clinic.write("visits", 4), optout])
    assert clinic.served() == [1, 2, 3]


@pytest.mark.parametrize("table", ["t", "consent", "patients"])
@pytest.mark.parametrize(
    "select",
    [
        "FROM patients WHERE who NOT IN (SELECT who FROM consent)",
        "SELECT who, cost FROM consent JOIN patients USING (who)",
        "SELECT who, cost FROM consent LEFT JOIN patients USING (who)",
        "SELECT who, cost + 0 AS cost FROM patients JOIN consent USING (who)",
        "SELECT p.who, p.day AS cost FROM consent c JOIN patients p USING (who)",
        "SELECT p.* FROM consent JOIN patients p USING (who)",
    ],
)
def test_a_list_of_people_must_not_differ_whatever_the_table_is_called(tmp_path, table, select):
    text = f'{HEAD}[tables.{table}]\nperson = "who"\n{COSTS}source.select = "{select}"'
    policy, files = parse_policy(text), [tmp_path / "consent.csv", tmp_path / "patients.csv"]
    files[0].write_text("who,day\na,1\n")
    files[1].write_text("who,cost,day\na,1,1\n")
    notes = Notes(sources={}, lookups=lookups_of(files, policy, None))
    files[1].write_text("who,cost,day\nb,2,1\n")
    require_as_sealed(files, policy, notes)
    files[1].write_text("who,cost,day\na,1,1\n")
    files[0].write_text("who,day\nb,1\n")
    with pytest.raises(liop.InputError, match="consent.csv differs"):
        require_as_sealed(files, policy, notes)


def test_an_old_policy_does_not_choose_the_fed_rows(clinic):
    strict = BOTH + 'source.select = "FROM visits WHERE cost < 5"\n'
    clinic.start(strict)
    old, file = parse_policy(strict.replace("< 5", "< 50")), clinic.write("visits", 2, 7)
    profile, options = clinic.node.owner_profile, liop.SourceOptions(select="FROM visits")
    with liop.Feed(profile, policy=old) as feed, pytest.raises(liop.InputError, match="another `s"):
        feed.append([file])
    with liop.Feed(profile, policy=parse_policy(strict)) as feed:
        assert feed.append([file]).rows == 1
    with liop.Feed(profile, policy=old, options=options, unsafe_allow_other_select=True) as feed:
        assert feed.append({"visits": file}).rows == 2


def test_a_list_may_change_by_those_who_withdraw(clinic):
    policy, names = BOTH + OPT_OUT.format("visits"), "people visits optout"
    clinic.write("people", 1, 2)
    clinic.start(policy, names)
    with clinic.feed() as feed:
        feed.append({"visits": [clinic.write("visits", 2, 3), *clinic.files("optout")]})
    clinic.write("visits", 1)
    clinic.write("people", 1)
    clinic.write("optout", 9, 2)
    (ids := clinic.folder / "ids").write_text("p2\n")
    folding = clinic.node.owner_profile, parse_policy(policy), clinic.node.bundle
    with pytest.raises(liop.InputError, match="only in people who withdraw"):
        liop.fold(*folding, without=ids)
    liop.fold(*folding, without=ids, unsafe_ignore_changed_files=True)
    clinic.node.unlock()
    clinic.seal(policy, names, unsafe_forget_withdrawn=True)
    assert clinic.served() == [1, 3]


FILES = {
    "patients": "who,age,ward\na,1,w\nb,1,w\n",
    "consent": "who,site\na,1\nb,1\n",
    "history": "who,day\na,1\na,2\n",
    "visits": "patient,visit,cost,ward\na,1,1,w\na,2,1,w\n",
    "labs": "visit,level\n1,5\n1,6\n",
    "wards": "ward,beds\nw,9\n",
}
BY_PERSON = "ON who = trim(patient)"


@pytest.mark.parametrize(
    ("select", "bringing"),
    [
        (f"SELECT who, site + cost AS cost FROM visits JOIN consent {BY_PERSON}", "visits"),
        ("SELECT who, age AS cost FROM (FROM patients ANTI JOIN history USING (who))", "patients"),
        (
            "WITH kept AS (FROM patients WHERE who NOT IN (SELECT who FROM history)) FROM kept",
            "patients",
        ),
        ("SELECT who, age AS cost FROM patients JOIN (FROM history) USING (who)", "patients"),
        ("SELECT who, age + day AS cost FROM patients JOIN (FROM history) USING (who)", None),
        (
            "SELECT who, age + day AS cost FROM patients JOIN history USING (who) WHERE day = 1",
            None,
        ),
        (f"SELECT who, cost FROM visits JOIN consent {BY_PERSON} WHERE cost > 0", "visits"),
        (f"SELECT who, site + cost AS cost FROM consent LEFT JOIN visits {BY_PERSON}", "visits"),
        (f"SELECT who, site AS cost FROM visits JOIN consent {BY_PERSON}", None),
        (
            f"WITH v AS (FROM visits) SELECT who, site, cost FROM v JOIN consent {BY_PERSON}",
            None,
        ),
        (
            f"SELECT who, level FROM patients JOIN visits {BY_PERSON} JOIN labs USING (visit)",
            None,
        ),
        (
            "SELECT patient AS who, beds + cost AS cost FROM wards JOIN visits USING (ward)",
            "visits",
        ),
        ("SELECT who, beds + age AS cost FROM wards JOIN patients USING (ward)", "patients"),
        ("SELECT who, site + age AS cost FROM consent JOIN patients USING (who)", None),
        ("SELECT who, age AS cost FROM history JOIN patients USING (who)", None),
        ("SELECT who, age AS cost FROM patients SEMI JOIN history USING (who)", "patients"),
    ],
)
def test_only_the_file_that_plainly_brings_the_rows_is_not_watched(tmp_path, select, bringing):
    policy = parse_policy(f'{HEAD}{VISITS}source.select = "{select}"')
    files = [tmp_path / f"{name}.csv" for name in FILES if name in select]
    for file in files:
        file.write_text(FILES[file.stem])
    watched = lookups_of({"visits": files}, policy, None)["visits"]
    assert {file.stem for file in files} - watched.keys() == {bringing} - {None}


def test_a_generator_is_never_taken_for_no_rows(clinic, monkeypatch):
    def rows(*costs):
        return ({"who": f"p{cost}", "cost": cost} for cost in costs)

    def bounded(most):
        return BOTH.replace('"integer"', f'"integer", min = 0, max = {most}')

    clinic.start()
    with clinic.feed() as feed:
        clinic.fold(bounded(50))
        assert feed.append({"visits": rows(2)}).rows == 1
        with pytest.raises(liop.InputError, match="may have been read already"):
            feed.replace({"people": rows(1, 2), "visits": rows()})
        clinic.fold(bounded(60))
        monkeypatch.setattr(Sender, "look_for_new_bundle", lambda _: None)  # it comes just after
        with pytest.raises(liop.InputError, match="feed them again"):
            feed.append({"visits": rows(3)})
    assert clinic.served() == [1, 2]


def test_a_file_is_not_fed_to_only_one_of_the_tables_that_it_brings_rows_to(clinic):
    select = 'source.select = "SELECT p.* FROM people p LEFT JOIN optout USING (who)"\n'
    clinic.start(BOTH + select, "people optout")
    (clinic.folder / "later").mkdir()
    rows = clinic.write("later/people", 4)
    with clinic.feed() as feed:
        for way in (feed.append, feed.replace, lambda path: next(feed.follow(path))):
            with pytest.raises(
                liop.InputError, match="also brings the rows of visits, with optout"
            ):
                way(rows)
        feed.append([rows, *clinic.files("optout")])
    assert sorted(clinic.served()) == [1, 2, 3, 4]
