"""Whose rows these are, and which columns point at people."""

import datetime as dt
import re
import runpy
from itertools import zip_longest
from pathlib import Path

import pytest
from msgspec.structs import replace

import liop
from liop.owner.reading import read_table
from liop.owner.shared_filters import require_filters_shared
from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.tables import sole

pytestmark = pytest.mark.slow

CASES = runpy.run_path(str(Path(__file__).parents[1] / "cases/defaults/make.py"))
TABLES = {name: (header, rows) for name, header, rows in CASES["tables"]()}


def text(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.mark.parametrize(
    ("name", "candidates", "secret"),
    [("doses", ["id", "resident"], "Moreau"), ("trial", ["record_id"], "1042")],
)
def test_a_doubtful_person_is_asked_for_and_never_published(name, candidates, secret, save, init):
    path = save(text(*TABLES[name]), f"{name}.csv")
    asked = init.refusal(path, "--mode", "screened")
    assert re.findall(r"'(\w+)' \(", asked) == candidates
    assert "--person COLUMN" in asked and "--each-row-is-one-person" in asked
    policy = init(path, "--person", candidates[-1].upper())
    assert sole(policy).person == candidates[-1] and sole(policy).max_rows_per_person > 1
    assert secret not in init.output.read_text()


@pytest.mark.parametrize(
    ("file", "header", "row", "person"),
    [
        ("patients", "id,age", lambda i: (i, i), "id"),
        ("visits", "visit_id,patient_id,mrn", lambda i: (i // 2, i // 4, i // 4), "patient_id"),
        ("visits", "patient_id,BP", lambda i: (i, f"{110 + i % 20}/80"), "patient_id"),
        ("visits", "id,age", lambda i: (i, i), None),
        ("visits", "weight,age", lambda i: (i, i), None),
        ("visits", "patient_id,carer", lambda i: (i // 2, f"C{i % 7:03}"), None),
        ("logins", "user_id,email", lambda i: (i, f"u{i % 5}@example.org"), None),
        ("marks", "subject,mark", lambda i: (["art", "maths", "music"][i % 3], i), None),
    ],
)
def test_the_person_is_guessed_only_where_no_other_could_be(file, header, row, person, save, init):
    path = save(text(header, map(row, range(60))), f"{file}.csv")
    if person:
        assert sole(init(path)).person == person
    else:
        assert "--person COLUMN" in init.refusal(path)


def born(person):
    return dt.date(1940, 1, 1) + dt.timedelta(person * 503)


IDENTIFYING = {
    "reach": lambda p: 6_125_550_100 + p * 37,
    "tlf": lambda p: 41_234_567 + p * 991,
    "joignable": lambda p: f"06 12 34 {p:02} 78",
    "d1": born,
    "d2": lambda p: f"{born(p):%Y%m%d}",
    "d3": lambda p: f"{born(p):%d %b %Y}",
    "Geburtsdatum": lambda p: f"1/{p % 9 + 1}/{60 + p % 30}",
    "birth_datetime": lambda p: f"2019-03-{p % 28 + 1:02} 04:00:00",
    "born": lambda p: 20_000 + p * 99,
    "carer": lambda p: ["Alice Moreau", "Bram Okafor", "Dora Patel"][p % 3],
}
HARMLESS = {
    "birth_year": lambda p: 1950 + p,
    "birth_weight": lambda p: 3000 + p,
    "revenue": lambda p: 12_345_678 + p * 997,
    "hired": lambda p: dt.date(2015 + p % 9, 3, 4),
    "illness": lambda p: ["Heart Disease", "Lung Cancer", "Healthy"][p % 3],
}


def test_telephones_birth_dates_and_names_are_forbidden_by_their_values(save, init):
    cells = IDENTIFYING | HARMLESS
    rows = [(p, *(cell(p) for cell in cells.values())) for p in range(40) for _ in range(3)]
    path = save(text(",".join(["who", *cells]), rows))
    policy = init(path, "--person", "who")
    forbidden = {name for name, column in policy.columns.items() if column.forbidden}
    assert forbidden == {"who", *IDENTIFYING}
    assert "--type 'reach=integer'" in init.notes
    assert not init(path, "--person", "who", "--type", "reach=integer").columns["reach"].forbidden


NAMES = ["Alice Moreau", "John Smith", "Dora Patel", "Mary Jones"]
# What each of 300 people has in a column, and the cells of one more.
UNMOVED = {
    "referral": (lambda p: ["GP", "self", "emergency"][p % 3], NAMES),
    "setting": (lambda p: ["In patient", "outpatient", "emergency"][p % 3], ["Long stay"]),
    "phone": (lambda p: p % 2, [2]),
    "outcome": (lambda p: "ok", [f"a{n}@example.org" for n in range(400)]),
    "spare": (lambda p: "", ["a@example.org"]),
    "mood": (lambda p: "calm", ["word " * 70] * 400),
    "steps": (lambda p: p, range(6_125_550_100, 6_125_551_600)),
    "hired": (lambda p: dt.date(2015 + p % 9, 3, 4), [born(n % 40) for n in range(400)]),
}
STILL_FORBIDDEN = {
    "carer": (lambda p: NAMES[p % 4], ["none"] * 1500),
    "kin": (lambda p: "none" if p % 5 else NAMES[p % 4], []),
    "reach": (lambda p: 6_125_550_100 + p * 37, [0] * 1500),
    "contact": (lambda p: f"a{p % 3}@example.org", ["none"] * 1500),
    "d1": (lambda p: born(p % 40), [dt.date(2020, 1, 1) + dt.timedelta(n) for n in range(1500)]),
    "shop_id": (lambda p: 10 + p, ["07"]),
}


@pytest.mark.parametrize("tall_rows", [50_000, 0])
def test_one_person_does_not_decide_what_is_forbidden(tall_rows, save, init, monkeypatch):
    monkeypatch.setattr("liop.owner.drafting.crowd.TALL_ROWS", tall_rows)
    cells = UNMOVED | STILL_FORBIDDEN
    rows = [(p, *(cell(p) for cell, _ in cells.values())) for p in range(300)]
    rows += [(300, *row) for row in zip_longest(*(own for _, own in cells.values()), fillvalue="")]
    policy = init(save(text(",".join(["who", *cells]), rows)), "--person", "who")
    forbidden = {name for name, column in policy.columns.items() if column.forbidden}
    assert forbidden == {"who", *STILL_FORBIDDEN}


def test_one_person_does_not_make_rare_text_of_the_others_numbers(save, init):
    rows = [(p, p) for p in range(50)] + [(50, f"word {'abcde'[n % 5]}") for n in range(200)]
    assert "--type 'level=text'" in init.refusal(save(text("patient_id,level", rows)))


def test_a_flag_that_names_no_column_is_refused(save, init):
    path = save("patient_id,age\n1,2\n")
    assert "the nearest is 'patient_id'" in init.refusal(path, "--person", "patent_id")
    assert "none of the types" in init.refusal(path, "--type", "age=int")


def test_an_owner_who_takes_rows_for_people_hears_of_a_recurring_id(save, init):
    assert sole(init(save(text(*TABLES["trial"])), "--each-row-is-one-person")).person is None
    assert "'record_id' has values that recur" in init.notes


def doses(name, cell):
    """Thirty nurses each give doses to several of forty residents."""
    return text(f"user_id,{name}", [(i % 30, cell(i % 40)) for i in range(240)])


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *(
            (name, lambda r: r + 1)
            for name in (
                *("resident_number", "ChildNum", "child #", "id_enfant", "childid", "bewohnernr"),
                *("child_code", "child_identifier", "tenant"),
            )
        ),
        ("kind", lambda r: 1000 + r),
        ("kind", lambda r: 100 + r * 617 % 900),
        ("kind", lambda r: 10_000 + r * 6173),
        ("kind", lambda r: f"{r:03}"),
        ("kind", lambda r: f"R{r}"),
        ("kind", lambda r: f"{r * 2654435761 % 2**32:08x}"),
        ("kind", lambda r: f"AB/{r}/X"),
        ("child_code", lambda r: f"R{r:04}"),
    ],
)
def test_whatever_could_be_an_id_and_cuts_across_the_person_is_a_rival(name, cell, save, init):
    asked = init.refusal(save(doses(name, cell)))
    assert f"'{name}' (40 values)" in asked and "--person COLUMN" in asked


@pytest.mark.parametrize(("name", "cell"), [("last_name", lambda r: "Z" + "o" * r), ("dob", born)])
def test_a_person_with_many_surnames_or_birthdays_is_not_the_person(name, cell, save, init):
    assert "--person COLUMN" in init.refusal(save(doses(name, cell)))


def test_quantities_and_codes_are_no_rivals(save, init):
    cells = {
        "mg": lambda r: r + 1,
        "sbp": lambda r: 110 + r,
        "dose": lambda r: 1000 + 50 * r,
        "salary": lambda r: 40_001 + 37 * r,
        "joined": lambda r: 1980 + r,
        "term": lambda r: f"Fall {2000 + r}",
        "billed": lambda r: f"{2020 + r // 12}-{r % 12 + 1:02}",
        "num_items": lambda r: r,
        "line_number": lambda r: r % 7,
        "value_as_number": lambda r: r,
        "zip_code": lambda r: 10_001 + r,
        "dx": lambda r: f"{'CEIJK'[r % 5]}{r + 10}",
    }
    path = save(doses(",".join(cells), lambda r: ",".join(str(c(r)) for c in cells.values())))
    assert sole(init(path)).person == "user_id"


def test_nor_are_the_numbers_in_a_diary(save, init):
    rows = [(n % 40, f"2025-01-{n // 40 + 1:02}", 80 + n % 53) for n in range(1000)]
    assert sole(init(save(text("user_id,date,glucose", rows)))).person == "user_id"
    assert "'glucose'" in init.refusal(save(text("user_id,date,glucose", rows * 2)))


@pytest.mark.parametrize("number", [str, "R{:04}".format])
@pytest.mark.parametrize(
    ("heading", "people"),
    [("姓名", "王芳 李娜 张伟"), ("bewoner", "jansen visser"), ("kamer", "3 7 9")],
)
def test_an_id_may_number_a_log_whatever_its_file_is_called(number, heading, people, save, init):
    def path(age):
        own = people.split()
        rows = [(number(n), own[n % len(own)], age(n, n % len(own))) for n in range(600)]
        return save(text(f"id,{heading},age", rows), "patients.csv")

    assert repr(heading) in init.refusal(path(lambda row, who: 60 + 9 * who + row // 400))
    assert sole(init(path(lambda row, _: 20 + row % 61))).person == "id"


def returning(spell):
    """Each row has an id of its own, and one of 600 people has 40 rows."""
    return [(n, spell(min(n, 599)), n % 7) for n in range(640)]


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("id,nhs_number,x", lambda p: 4_000_000_000 + 7919 * p),
        ("id,ssn,x", "123-45-{:04}".format),
        ("id,email,x", "u{}@example.org".format),
        ("id,patient_name,x", lambda p: "Alice " + "".join("abcdefghij"[int(n)] for n in str(p))),
        ("user_id,resident,x", lambda p: ["Okafor", "Lindqvist", "Nakamura"][p % 3]),
        ("id,pupil,x", lambda p: ["Okafor", "Lindqvist", "Nakamura"][p % 3]),
    ],
)
def test_no_guess_is_made_where_another_column_gathers_rows(header, spell, save, init):
    assert "--person" in init.refusal(save(text(header, returning(spell)), "patients.csv"))


def test_one_repeat_of_a_persons_own_id_is_enough_to_ask(save, init):
    rows = [(f"U{n}", f"P{min(n, 598)}") for n in range(600)]
    assert "--person" in init.refusal(save(text("user_id,patient_id", rows)))


def test_ids_that_differ_only_in_capitals_are_asked_about(save, init):
    path = save(text("patient_id,x", [(f"P{n}", 1) for n in range(60)] + [("p7", 1)]))
    assert "differ only in capitals" in init.refusal(path)
    assert len(people_in(path, init(path, "--exact-ids"))) == 61


def test_later_ids_in_other_capitals_are_the_same_people(save, init):
    first = save(text("patient_id,age", [(f"AB{n}", 40) for n in range(60)]))
    later = save(text("patient_id,age", [(f"ab{n}", 40) for n in range(60)]), "b.csv")
    policy = init(first)
    assert people_in(first, policy) == people_in(later, policy)


def test_other_ids_that_capitals_tell_apart_stay_apart(save, init):
    path = save(
        text("patient_id,case_id", [(f"P{n // 2}", f"{'aA'[n % 2]}{n // 2}") for n in range(60)])
    )
    assert "--exact-ids" in init.refusal(path)
    table, _ = read_table(path, init(path, "--exact-ids"), pseudonym_key=bytes(32))
    assert len(set(table.values["case_id"].cast("Q"))) == 60


@pytest.mark.parametrize(
    ("own", "listed"), [("a{}@x.org", "A{}@x.org"), ("0{}", "{}"), ("T{}", "T{}\u200b")]
)
def test_a_list_by_another_id_misses_nobody_either(own, listed, save, init, tmp_path):
    rows = [(f"P{n}", own.format(n)) for n in range(100, 400)]
    files = save(text("patient_id,token", rows), "patients.csv"), tmp_path / "optouts.csv"
    save(text("token", [(own.format(n),) for n in range(100, 200)]), "optouts.csv")
    select = "FROM patients WHERE token NOT IN (SELECT token FROM optouts)"
    policy = init(*files, "--select", select)
    assert read_table(files, policy, pseudonym_key=bytes(32))[0].rows == 200
    save(text("token", [(listed.format(n),) for n in range(100, 200)]), "optouts.csv")
    with pytest.raises(InputError, match="optouts.token, patients.token with others"):
        read_table(files, policy, pseudonym_key=bytes(32))


@pytest.mark.parametrize(
    "spell", ["u{}@example.org".format, "abcdef12-0000-4000-8000-{:012}".format]
)
def test_an_email_or_a_uuid_is_one_person_in_any_case(spell, save, init):
    path = save(
        text("who,x", [(one, 1) for n in range(60) for one in (spell(n), spell(n).upper())])
    )
    policy = init(path, "--person=who")
    assert read_table(path, policy, pseudonym_key=bytes(32))[0].people == 60
    assert "two people of one" in init.refusal(path, "--person=who", "--exact-ids")
    # A policy without the key must go on giving the pseudonyms that its bundles hold.
    earlier = replace(policy, source={})
    assert read_table(path, earlier, pseudonym_key=bytes(32))[0].people == 120


@pytest.mark.parametrize(("one", "other"), [("{:05}", "{}"), ("AB{:05}", "ab{:05}")])
def test_no_tables_are_linked_that_spell_one_id_otherwise(one, other, save, init):
    ids = range(9900, 10100)
    patients = save(text("patient_id,age", [(one.format(n), 40) for n in ids]), "patients.csv")
    rows = [((other if n < 10000 else one).format(n), 1) for n in ids] * 2
    visits = save(text("patient_id,cost", rows), "visits.csv")
    assert "only in capitals, punctuation or leading zeros" in init.refusal(patients, visits)
    if other == "{}":
        assert "--zero-padded 'patient_id=5'" in init.notes
        policy = init(patients, visits, "--zero-padded=patient_id=5")
        assert people_in(patients, policy, "patients") == people_in(visits, policy, "visits")


def people_in(path, policy, table=None):
    read, _ = read_table(path, policy, pseudonym_key=bytes(32), table=table)
    return set(read.values["patient_id"].cast("Q"))


@pytest.mark.parametrize("spelled", ["{}", "{}.0"])
@pytest.mark.parametrize("odd", [[], [100_000]])
def test_later_ids_without_their_zeros_are_the_same_people(spelled, odd, save, init):
    ids = [*range(60), *odd]
    first = save(text("patient_id,age", [(f"{n:05}", 40) for n in ids]))
    later = save(text("patient_id,age", [(spelled.format(n), 40) for n in ids]), "b.csv")
    policy = init(first)
    assert people_in(first, policy) == people_in(later, policy)


@pytest.mark.parametrize(
    "select",
    [
        "FROM customers WHERE {0}(email) NOT IN (SELECT {0}(email) FROM optouts)",
        "SELECT *, {0}(email) IN (SELECT {0}(email) FROM optouts) AS gone FROM customers",
    ],
)
def test_a_list_of_who_opted_out_misses_nobody_for_their_capitals(select, save, init):
    customers = save(
        text("email,age", [(f"Ann{n}@x.org", 40) for n in range(300)]), "customers.csv"
    )
    optouts = save(text("email", [(f"ann{n}@x.org",) for n in range(150)]), "optouts.csv")
    assert "with lower()" in init.refusal(customers, optouts, "--select", select.format("trim"))
    init(customers, optouts, "--select", select.format("lower"))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("P-{:04}", "p{}"),
        ("AB{:04}X", "ab_{:04}/x"),
        ("N-A-{}", "NA {}"),
        ("0{}", "0{}.00"),
        ("043 476 {:04}", "43476{:04}"),
        ("00000000-0000-4000-8000-{:012}", "00000000000040008000{:012}"),
    ],
)
def test_later_ids_in_other_punctuation_are_the_same_people(first, later, save, init):
    paths = [
        save(text("patient_id,age", [(own.format(n), 40) for n in range(1, 61)]), f"{name}.csv")
        for name, own in (("a", first), ("b", later))
    ]
    policy = init(paths[0])
    assert people_in(paths[0], policy) == people_in(paths[1], policy)
    assert len(people_in(paths[0], policy)) == 60


def test_ids_whose_punctuation_matters_stay_apart(save, init):
    ids = ["1-23", "12-3", "a.b@x.org", "ab@x.org", "a05b1", "a5b01", "-7", "7"]
    path = save(text("patient_id,age", [(one, 40) for one in ids]))
    assert len(people_in(path, init(path))) == len(ids)
    path = save(text("patient_id,age", [(one, 40) for one in [*ids, "123"]]))
    assert "differ only in punctuation" in init.refusal(path)


def test_a_table_that_is_added_to_a_draft_reads_ids_as_the_others_do(save, init):
    rows = text("patient_id,x", [(f"P{n:03}", 1) for n in range(60)])
    patients, visits, labs = (save(rows, f"{name}.csv") for name in ("patients", "visits", "labs"))
    init(patients, visits)
    added = init.output.read_text() + (
        '[tables.labs]\nperson = "patient_id"\nmax_rows = 99\n'
        'columns.patient_id = { type = "text", tier = "forbidden" }\n'
    )
    for policy in map(parse_policy, (added, added + "[tables.labs.source]\n")):
        assert people_in(labs, policy, "labs") == people_in(patients, policy, "patients")
    with pytest.raises(InputError, match="differ in `loose_ids`"):
        people_in(labs, parse_policy(added + "source.loose_ids = false\n"), "labs")


@pytest.mark.parametrize(
    ("own", "later", "test"),
    [
        ("{:05}", "{}", "patient_id NOT IN ('{}', '{}')"),
        ("AB{}", "ab{}", "patient_id NOT IN (VALUES ('{}'), ('{}'))"),
        ("AB{}", "\uff21\uff22{}", "NOT list_contains(['{}', '{}'], trim(patient_id))"),
        ("{:05}", "\uff10{}", "patient_id IS DISTINCT FROM '{}' AND patient_id <> ALL (['{}'])"),
    ],
)
def test_a_list_within_the_select_misses_nobody(own, later, test, save, init):
    select = f"FROM data WHERE {test.format(own.format(11), own.format(12))}"
    path = save(text("patient_id,age", [(own.format(n), 40) for n in range(60)]))
    policy = init(path, "--select", select)
    assert len(people_in(path, policy)) == 58
    save(text("patient_id,age", [(later.format(n), 40) for n in range(60)]))
    with pytest.raises(InputError, match="takes them for different people"):
        people_in(path, policy)


def test_a_refusal_in_other_capitals_is_not_missed_within_one_file(save, init):
    select = "FROM data WHERE patient_id NOT IN (SELECT patient_id FROM data WHERE consent = 'no')"
    rows = [(f"P{n}", "yes") for n in range(60)] + [(f"p{n}", "no") for n in range(9)]
    path = save(text("patient_id,consent", rows))
    assert "takes them for different people" in init.refusal(path, "--select", select)


def test_a_byte_order_mark_within_a_file_makes_no_other_person(save, init):
    path = save("patient_id,age\nP1,1\nP2,2\n\ufeffP1,3\n")
    assert len(people_in(path, init(path))) == 2


def test_a_draft_through_a_select_may_have_any_name(save, init):
    path = save(text("patient_id,age", [(f"P{n}", n) for n in range(60)]))
    assert init(path, "--name=study", "--select=FROM data WHERE age > 9").dataset.name == "study"


@pytest.mark.parametrize("people", ["patients", "baseline"])
def test_a_filter_on_the_people_must_reach_their_other_tables(people, save, init, tmp_path):
    rows = [(f"P{n}", "yes" if n % 3 else "no") for n in range(60)]
    files = [save(text("patient_id,consent", rows), f"{people}.csv"), tmp_path / "visits.csv"]
    save(text("patient_id,cost", [(f"P{n % 60}", 1) for n in range(120)]), "visits.csv")
    init(*files)
    init.output.write_text(init.output.read_text().replace("max_rows_per_person", "# "))
    agreed = f"FROM {people} WHERE consent = 'yes'"

    def sealed(more):
        policy = init.output.read_text()
        for table, key in ((people, f'select = "{agreed}"'), ("visits", more)):
            policy = policy.replace(f"[tables.{table}.source]", f"[tables.{table}.source]\n{key}")
        key, output = liop.SecretKey.generate(), tmp_path / f"{len(more)}.liop"
        return liop.seal(files, parse_policy(policy), key, output).rows

    for more in (
        "",
        'select = "FROM visits WHERE cost > 0"',
        f'select = "FROM visits SEMI JOIN {people} USING (patient_id)"',
    ):
        with pytest.raises(InputError, match="their rows of visits would be sealed"):
            sealed(more)
    assert sealed("keep_other_people = true") == 40 + 120
    assert sealed(f'select = "FROM visits SEMI JOIN ({agreed}) USING (patient_id)"') == 40 + 80


def test_zeros_are_given_back_in_the_files_and_not_again_in_the_result(save, init):
    path = save(text("patient_id,zip", [(f"P{n}", 2139) for n in range(300)]))
    select = "SELECT patient_id, left(zip, 3) AS zip FROM data"
    assert init(path, "--zero-padded=zip=5", "--select", select).columns["zip"].values == ("021",)


@pytest.mark.parametrize("union", ["UNION ALL", "UNION ALL BY NAME"])
def test_files_that_are_only_united_are_sealed(union, save, init, tmp_path):
    rows = text("patient_id,x", [(f"P{n}", n) for n in range(60)])
    files = [save(rows, "a.csv"), save(rows, "b.csv")]
    policy = init(*files, "--select", f"SELECT patient_id, x FROM a {union} SELECT * FROM b")
    assert liop.seal(files, policy, liop.SecretKey.generate(), tmp_path / "c.liop").rows == 120


@pytest.mark.parametrize("staff", ["user_id", "employee_id", "email"])
def test_whoever_may_have_made_the_entries_is_not_taken_for_their_people(staff, save, init):
    def path(heading):
        rows = [(f"u{i // 3}@example.org", ["huber", "王", "bauer"][i % 3]) for i in range(600)]
        return save(text(f"{staff},{heading}", rows), "doses.csv")

    assert "'bewohner' (3 values)" in init.refusal(path("bewohner"))
    assert sole(init(path("device"))).person == staff


@pytest.mark.parametrize(
    ("filtered", "repeated"),
    [
        ("baseline", "FROM baseline WHERE agreed = 'yes'"),
        ("baseline", "FROM baseline WHERE patient_id <> 'P1'"),
        ("visits", "FROM visits WHERE agreed"),
    ],
)
def test_nor_is_such_a_filter_missed_under_another_name(filtered, repeated):
    tables = {"baseline": 1, "visits": 9, "deceased_patients": 1}
    selects = {
        name: f"FROM {name} WHERE patient_id IN (SELECT patient_id FROM baseline)"
        for name in tables
    }
    policy = (
        'version = 2\n[dataset]\nname = "d"\n[budget]\nepsilon = 1\n[tools.ask]\nmode = "private"\n'
    )
    for name, most in tables.items():
        policy += (
            f'[tables.{name}]\nperson = "patient_id"\nmax_rows = 99\nmax_rows_per_person = {most}\n'
            'columns = { patient_id = { type = "text", tier = "forbidden" } }\n'
            f'source = {{ select = "{(selects | {filtered: repeated})[name]}", '
            f"keep_other_people = {str(name == filtered).lower()} }}\n"
        )
    with pytest.raises(InputError, match=f"the `select` of {filtered} may leave people out"):
        require_filters_shared(parse_policy(policy))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("customer_id,recipient", "moreau novak"),
        ("member_id,given_to", "2 3"),
        ("uid,wer", "a b"),
        ("user_id,bed", "7 17"),
        ("user_id,kamer", "1 2"),
        ("email,bewohner", "12 40"),
        ("team_member_id,wer", "huber bauer"),
    ],
)
def test_nor_is_anybody_whose_rows_may_be_for_another(header, cells, save, init):
    rows = [(f"U{n // 4}", cells.split()[n % 2]) for n in range(400)]
    assert f"{header.split(',')[1]!r} (2 values)" in init.refusal(save(text(header, rows)))


def test_a_column_that_is_forbidden_by_hand_shows_no_list_and_no_range(save, tmp_path):
    policy = parse_policy(
        '[dataset]\nname = "d"\n[tools.analyze]\nmode = "screened"\n[columns]\n'
        'who = { type = "category", tier = "forbidden", values = ["moreau"] }\n'
        'born = { type = "date", tier = "forbidden", min = 1931-07-09, max = 1999-01-01 }\n'
    )
    path = save("who,born\nmoreau,1931-07-09\n")
    liop.seal(path, policy, liop.SecretKey.generate(), bundle := tmp_path / "bundle")
    assert re.findall(rb"born|moreau|1931-07", bundle.read_bytes()) == [b"born"]


@pytest.mark.parametrize("spell", ["P{:05}".format, "u{}@example.org".format, "x".__mul__])
def test_a_list_without_a_header_does_not_lose_its_first_person(spell, save, init):
    path = save(text("patient_id,age", [(spell(n), 40) for n in range(1, 60)]), "patients.csv")
    listed = save("".join(f"{spell(n)}\n" for n in (7, 8, 9)), "optout.csv")
    select = "FROM patients WHERE patient_id NOT IN (FROM optout)"
    policy = replace(init(path), source={"select": select})
    with pytest.raises(InputError, match="optout.csv: its first line could be a header or data"):
        read_table([path, listed], policy, pseudonym_key=bytes(32))
    listed.write_text("patient_id\n" + listed.read_text())
    assert read_table([path, listed], policy, pseudonym_key=bytes(32))[0].rows == 56


def test_serial_dates_that_look_like_people_are_named_as_the_cause(save, init):
    path = save(text("patient_id,seen", [(f"P{n}", 45293 + n % 84) for n in range(300)]))
    assert "--date-format" in init.refusal(path)
