"""`liop init` on several files, and what an owner can declare."""

import shlex
import uuid

import pytest

import liop
from liop.key_columns import key_columns
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import BelongsTo
from liop_protocol.unmeasured.trusted.policy_text import parse_policy

pytestmark = pytest.mark.slow


def uid(kind, number):
    return uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}{number}")


# A table's header, its number of rows, and its row i.
SHOP = {
    "lineitem": ("l_orderkey,l_partkey,l_quantity", 90, lambda i: (i // 3, i % 7, i % 5)),
    "orders": ("o_orderkey,o_custkey,o_totalprice", 30, lambda i: (i, i % 10, i + 0.5)),
    "customer": ("c_custkey,c_name,c_nationkey", 12, lambda i: (i, f"Customer#{i:09}", i % 3)),
    "nation": ("n_nationkey,n_name", 4, lambda i: (i, "ABCD"[i])),
    "part": ("p_partkey,p_size", 9, lambda i: (i, 5)),
}
OMOP = {
    "person": ("person_id,gender_concept_id,person_source_value", 9, lambda i: (i, 8507, f"x{i}")),
    "visit_occurrence": (
        "visit_occurrence_id,person_id,visit_concept_id,preceding_visit_occurrence_id,provider_id",
        27,
        lambda i: (i, i // 3, 9201, i - 1 if i % 3 else "", ""),
    ),
    "measurement": (
        "measurement_id,person_id,visit_occurrence_id,unit_concept_id,value_as_number",
        54,
        lambda i: (i, i // 6, i // 2, 0, i / 2),
    ),
    "concept": ("concept_id,concept_name", 3, lambda i: ([8507, 9201, 8532][i], f"Thing {i}")),
}
CLINIC = {
    "encounters": (
        "Id,PATIENT,PROVIDER,COST",
        36,
        lambda i: (uid("e", i), uid("p", i // 3), uid("d", i % 5), i),
    ),
    "conditions": (
        "PATIENT,ENCOUNTER,CODE",
        20,
        lambda i: (uid("p", i // 3), uid("e", i), 44054006),
    ),
    "claims": ("Id,MEMBER,AMOUNT", 12, lambda i: (uid("c", i), uid("p", i), i)),
    "patients": ("Id,AGE", 12, lambda i: (uid("p", i), i)),
    "providers": ("Id,SPECIALITY,FEE", 6, lambda i: (uid("d", i), "AB"[i % 2], i)),
}


@pytest.fixture
def files(save):
    def files(tables):
        return [
            save(
                "\n".join([header, *(",".join(map(str, row(i))) for i in range(rows))]),
                f"{name}.csv",
            )
            for name, (header, rows, row) in tables.items()
        ]

    return files


@pytest.fixture
def sealed(files, init, tmp_path):
    def sealed(tables, *flags):
        policy = init(*files(tables), *flags)
        liop.seal(files(tables), init.output, liop.SecretKey.generate(), tmp_path / "bundle")
        return policy

    return sealed


def persons(policy):
    return {name: table.person for name, table in policy.dataset.private_tables.items()}


def test_a_shop_whose_columns_have_prefixes(sealed, init):
    policy = sealed(SHOP, "--public", "nation", "--public", "PART")
    assert persons(policy) == {"lineitem": None, "orders": "o_custkey", "customer": "c_custkey"}
    link = BelongsTo(table="orders", key="l_orderkey", references="o_orderkey")
    assert policy.tables["lineitem"].belongs_to == link and policy.dataset.name == "customer"
    assert key_columns(policy.dataset) == {("orders", "o_orderkey"), ("lineitem", "l_orderkey")}
    assert policy.columns["customer.c_nationkey"].bounds == (0, 3)
    assert policy.columns["nation.n_name"].values == tuple("ABCD")
    assert "orders: 30 rows, one for each o_orderkey, of 10 people" in init.shown
    assert "customer: 12 rows, one for each person" in init.shown


def test_a_study_with_a_vocabulary(sealed):
    policy = sealed(OMOP, "--public", "concept")
    assert set(persons(policy).values()) == {"person_id"}
    assert {column for _, column in key_columns(policy.dataset)} == {
        "visit_occurrence_id",
        "preceding_visit_occurrence_id",
        "measurement_id",
    }
    assert policy.columns["person.person_source_value"].forbidden
    for name, column in policy.columns.items():
        if name.endswith("_concept_id"):
            assert (column.type, column.forbidden) == ("category", False) and column.max_bytes


def test_a_public_tables_ids_stay_readable_and_are_listed_free(sealed):
    policy = sealed(CLINIC, "--public", "providers")
    assert list(persons(policy).values()) == ["PATIENT", "PATIENT", "MEMBER", "Id"]
    assert set(policy.columns["encounters.PROVIDER"].values) == {str(uid("d", i)) for i in range(6)}
    assert key_columns(policy.dataset) >= {("encounters", "Id"), ("conditions", "ENCOUNTER")}


PATIENTS = {"patients": ("patient_id,age", 9, lambda i: (i, i))}
VISITS = {"visits": ("visit_id,patient_id", 18, lambda i: (i, i // 2))}


def test_flags_and_quantities_that_end_in_a_tables_name_refer_to_nothing(sealed):
    header = "visit_id,new_patient,is_patient,miles_to_store,minutes_in_store"
    bills = (header, 18, lambda i: (i, i % 2, i % 2, i / 2, i))
    stores = ("store_id,size", 5, lambda i: (i, 3))
    policy = sealed(PATIENTS | VISITS | {"bills": bills, "stores": stores}, "--public", "stores")
    assert policy.tables["bills"].belongs_to == BelongsTo(table="visits", key="visit_id")
    own = [policy.columns[f"bills.{name}"] for name in header.split(",")[1:]]
    assert [column.type for column in own] == ["integer", "integer", "decimal", "integer"]
    assert own[-1].max != 4


@pytest.mark.parametrize("header", ["prior_visits,minutes", "visit_id,about_patient"])
def test_numbers_under_such_a_name_are_no_guess_at_the_people(files, header):
    calls = {"calls": (header, 18, lambda i: (i, i % 9))}
    with pytest.raises(InputError, match=r"calls\.csv: whose are its"):
        liop.draft_policy(files(PATIENTS | VISITS | calls))


@pytest.mark.parametrize(
    ("more", "asked", "flags"),
    [
        ({"wards": ("beds,floor", 3, lambda i: (i, i))}, "--public wards", "--public wards"),
        (
            {"gifts": ("from_patient_id,to_patient_id", 9, lambda i: (i, 8 - i))},
            "Both 'from_patient_id' and 'to_patient_id'",
            "--person patient_id --person gifts.to_patient_id",
        ),
        (
            {"scans": ("subject_id,size", 9, lambda i: (i, i))},
            "may name other people",
            "--person patient_id --person subject_id",
        ),
        (
            {"employees": ("employee_id,grade", 4, lambda i: (i, i))},
            "which people are to be protected",
            "--public employees",
        ),
        (
            VISITS | {"labs": ("stay,level", 9, lambda i: (i, i))},
            "--belongs-to labs.KEY=TABLE.KEY",
            "--belongs-to labs.stay=visits.visit_id",
        ),
        (VISITS | {"labs": ("visit_id,level", 20, lambda i: (i, i))}, "2 of its rows reach no", ""),
        ({"scans": ("patient_id,size", 9, lambda i: (f"00{i}", i))}, "no value in common", ""),
    ],
)
def test_a_doubt_stops_it_and_the_flag_settles_it(more, asked, flags, files, init):
    paths = files(PATIENTS | more)
    assert asked in init.refusal(*paths)
    if flags:
        assert len(init(*paths, *flags.split()).tables) == len(paths)


def test_a_row_number_beside_the_person_is_not_taken_for_them(files, init):
    tables = {
        "patients": ("row_id,subject_id,age", 9, lambda i: (i + 1, 101 + i, i)),
        "admissions": ("row_id,subject_id,days", 9, lambda i: (i + 1, 101 + i // 3, i)),
    }
    assert set(persons(init(*files(tables))).values()) == {"subject_id"}


LABS = {"labs": ("patient_id,level", 24, lambda i: (i // 2, i))}


@pytest.mark.parametrize(
    ("tables", "candidate"),
    [
        (LABS | {"patients": ("id,mrn", 12, lambda i: (i, f"M{i % 3}"))}, "mrn"),
        (LABS | {"intake": ("patient_id,chart_no", 12, lambda i: (i, i % 3))}, "chart_no"),
        (
            {
                "patients": ("id,age", 12, lambda i: (i, i)),
                "labs": ("patient_id,mrn", 12, lambda i: (i, f"M{i % 3}")),
            },
            "mrn",
        ),
        (
            {
                "patients": ("rec_id,age", 12, lambda i: (i, i)),
                "labs": ("rec_id,level", 9, lambda i: (i, i)),
            },
            "rec_id",
        ),
    ],
)
def test_another_table_does_not_settle_who_the_person_is(tables, candidate, files, init):
    asked = init.refusal(*files(tables))
    assert f"'{candidate}' (" in asked and "--person" in asked


@pytest.mark.parametrize("counter", ["", "index", "row_id", "entry_no"])
def test_two_counts_of_rows_make_no_link(counter, files, init):
    tables = {
        "patients": (f"{counter},id,age", 12, lambda i: (i, 7000 + i, i)),
        "doses": (f"{counter},mg", 9, lambda i: (8 - i, 5)),
    }
    assert "--belongs-to doses" in init.refusal(*files(tables), "--person", "patients.id")


SERIALS = {
    "patients": ("id,mrn,provider_id", 12, lambda i: (7000 + i, f"M{i}", i % 3)),
    "visits": (",id,patient_id", 24, lambda i: (i, i + 1, 7000 + i // 2)),
}


def test_a_serial_that_a_table_names_is_a_link(files, init):
    policy = init(*files(SERIALS | {"doses": ("visit_id,mg", 20, lambda i: (i + 1, i))}))
    assert persons(policy) == {"patients": "id", "visits": "patient_id", "doses": None}
    assert policy.tables["doses"].belongs_to.references == "id"


@pytest.mark.parametrize("resident", [lambda i: 7000 + i % 3, lambda i: f"R{i % 3:03}"])
def test_a_link_does_not_pass_over_a_column_that_could_name_people(resident, files, init):
    paths = files(SERIALS | {"doses": ("visit_id,resident", 20, lambda i: (i + 1, resident(i)))})
    assert "'resident' could name people" in init.refusal(*paths)
    assert init(*paths, "--belongs-to", "doses.visit_id=visits.id").tables["doses"].belongs_to


def test_what_is_declared_is_published_as_given(files, save, init):
    tables = {
        "patients": ("patient_id,age,sex,icd,ward", 9, lambda i: (i, i, "F", "C50", "A")),
        "rooms": ("label,beds", 2, lambda i: ("AB"[i], i)),
    }
    codes = save("\ufeffC50\r\nJ10\r\n\r\n", "codes.txt")
    paths = [*files(tables), "--public=rooms"]
    flags = f"--values sex=F,M --values icd={codes} --values ward=rooms.label --range age=0..110"
    columns = init(*paths, *flags.split()).tables["patients"].columns
    assert [columns[name].values for name in ("sex", "icd", "ward")] == [
        ("F", "M"),
        ("C50", "J10"),
        ("A", "B"),
    ]
    assert columns["age"].bounds == (0, 110) and "Left out" not in init.shown
    assert "two values of the type integer" in init.refusal(*paths, "--range", "age=5")
    assert "none of the tables" in init.refusal(*paths, "--public", "room")
    # A private table is no source of public values.
    assert "patients.icd" in init.refusal(*paths, "--values", "icd=patients.icd")


def test_a_policy_may_keep_a_list_in_a_file(save):
    save("C50\nJ10\n", "codes.txt"), save('code,name\nA,"x, y"\nB,z\n', "wards.csv")
    text = """[dataset]\nname = "t"\n[tools.analyze]\nmode = "screened"\n[columns]
icd = { type = "category", values_from = "codes.txt" }
ward = { type = "category", values_from = { file = "wards.csv", column = "code" } }"""
    path = save(text, "policy.toml")
    liop.grant(path, "anyone")
    assert [one.values for one in liop.load_policy(path).columns.values()] == [
        ("C50", "J10"),
        ("A", "B"),
    ]
    assert "values_from" in path.read_text()
    with pytest.raises(InputError, match="has no column 'kode'"):
        liop.load_policy(save(text.replace('"code"', '"kode"'), "policy.toml"))


@pytest.mark.parametrize(
    ("name", "cell"), [("resident_id", lambda r: r), ("kind", lambda r: f"R{r:04}")]
)
@pytest.mark.parametrize("flags", [[], ["--person", "id"]])
def test_a_table_of_staff_does_not_make_them_the_people(name, cell, flags, files, init):
    paths = files(
        {
            "users": ("id,grade", 9, lambda i: (i, "A")),
            "doses": (f"id,user_id,{name}", 36, lambda i: (i, i % 9, cell(i % 4))),
        }
    )
    asked = init.refusal(*paths, *flags)
    assert f"'{name}' (4 values)" in asked and "--person doses.COLUMN" in asked
    assert persons(init(*paths, "--public=users", "--person", name)) == {"doses": name}


def test_those_who_serve_the_people_are_no_rivals(files, init):
    header, rows, row = SHOP["orders"]
    orders = f"{header},o_clerk", rows, lambda i: (*row(i), f"Clerk#{i % 13:09}")
    policy = init(*files(SHOP | {"orders": orders}), "--public=nation", "--public=part")
    assert persons(policy)["orders"] == "o_custkey"
    policy = init(*files({name: CLINIC[name] for name in ("patients", "encounters")}))
    assert persons(policy) == {"patients": "Id", "encounters": "PATIENT"}


@pytest.mark.parametrize("key", ["id", "pk", "code"])
def test_a_bare_name_is_not_each_tables_own_key(key, files, init):
    def paths(people):
        visits = f"{key},{people}_id", 36, lambda i: (i, i % 9)
        return files({f"{people}s": (f"{key},age", 9, lambda i: (i, i)), "visits": visits})

    assert persons(init(*paths("patient"), "--person", key))["visits"] == "patient_id"
    assert "--person TABLE.COLUMN" in init.refusal(*paths("lodger"), "--person", key)
    assert persons(init(*paths("lodger"), "--person", f"lodgers.{key}"))["visits"] == "lodger_id"


def test_things_quantities_and_places_in_a_list_are_not_taken_for_other_people():
    customers = [{"customer_id": f"C{n:04}", "age": 20 + n % 50} for n in range(300)]
    orders = [
        {"order_id": f"O{n:04}-{visit}", "customer_id": f"C{n:04}", "visit_number": visit + 1}
        | {"store_id": (n + visit) % 40, "metres": 1001 + (n * 7 + visit) % 30 * 137}
        for n in range(300)
        for visit in range(1 + n % 4)
    ]
    items = [
        {
            "order_id": order["order_id"],
            "item_rank_no": line + 1,
            "sku": f"SKU-{(n + line) % 90:04}",
        }
        for n, order in enumerate(orders)
        for line in range(1 + n % 3)
    ]
    drafted = liop.draft_policy({"customers": customers, "orders": orders, "items": items})
    tables = parse_policy(drafted).tables
    assert [table.person for table in tables.values()] == ["customer_id", "customer_id", None]
    assert tables["items"].belongs_to.table == "orders"


STAYS = {
    "patients": ("patient_id,age", 12, lambda i: (f"P{i}", i)),
    "visits": ("visit_id,patient_id", 24, lambda i: (f"V{i}", f"P{i // 2}")),
    "orders": ("order_id,patient_id", 24, lambda i: (f"O{i}", f"P{i // 2}")),
}


@pytest.mark.parametrize(
    ("header", "row", "flag"),
    [
        ("the holder's,mg", lambda i: (f"P{i // 2}", 5), "labs.the holder's"),
        ("stay,mg", lambda i: (f"V{i}", 5), "labs.stay=visits.visit_id"),
        # One person's gap would choose the second link.
        (
            "visit_id,order_id",
            lambda i: (f"V{i}" * bool(i), f"O{i}"),
            "labs.order_id=orders.order_id",
        ),
    ],
)
def test_a_way_to_the_people_that_only_the_rows_show_must_be_declared(
    header, row, flag, files, init
):
    paths = files(STAYS | {"labs": (header, 24, row)})
    said, _, flags = init.refusal(*paths).partition("designed so, give ")
    assert "the names do not say whose the rows of labs are" in said
    assert flag in shlex.split(flags)
    assert len(init(*paths, *shlex.split(flags)).tables) == 4


@pytest.mark.parametrize(
    "tables",
    [
        {
            "patients": ("row_id,subject_id,age", 9, lambda i: (i, 100 + i, i)),
            "admissions": (
                "row_id,subject_id,hadm_id",
                18,
                lambda i: (i, 100 + i // 2, 9000 + 7 * i),
            ),
            "notes": ("row_id,hadm_id,score", 36, lambda i: (i, 9000 + 7 * (i // 2), i % 3)),
        },
        {
            "users": ("id,email,age", 9, lambda i: (i, f"u{i}@example.org", i)),
            "orders": ("id,user_id,store_id", 18, lambda i: (i, i // 2, i % 3)),
            "order_items": ("id,store_id,order_id", 36, lambda i: (i, i % 3, i // 2)),
            "returns": ("id,store_id,order_item_id", 9, lambda i: (i, i % 3, 4 * i)),
        },
        {
            "baseline": ("age,participant_id", 9, lambda i: (i, f"P{i}")),
            "sessions": ("session_id,participant_id", 18, lambda i: (f"S{i}", f"P{i // 2}")),
            "trials": ("session_id,seconds", 36, lambda i: (f"S{i // 2}", i % 5)),
        },
    ],
)
def test_usual_names_need_no_flag_in_any_order_of_the_files(tables, files, init):
    one, other = (init(*files(dict(sorted(tables.items(), reverse=n)))) for n in (False, True))
    assert persons(one) == persons(other) and None in persons(one).values()


def test_a_tables_own_ids_and_quantities_are_not_taken_for_people_or_keys(sealed):
    policy = sealed(
        {
            "customers": ("cust_id,balance", 30, lambda i: (f"C{i}", 7 * i)),
            "balances": ("cust_id,amount", 60, lambda i: (f"C{i // 2}", i)),
            "sales": ("sale_id,invoice_no,cust_id", 60, lambda i: (i, f"N{i}", f"C{i // 2}")),
            "returns": ("sale_id,cust_id", 20, lambda i: (i, f"C{i // 2}")),
            "payments": ("invoice_no,amount", 90, lambda i: (f"N{i % 60}", i)),
        }
    )
    assert {("sales", "sale_id"), ("returns", "sale_id")} <= key_columns(policy.dataset)
    assert policy.columns["customers.balance"].type == "integer"
    assert policy.tables["payments"].belongs_to == BelongsTo(table="sales", key="invoice_no")


def test_the_only_person_of_a_table_does_not_choose_its_list(files, init):
    drugs = {"drugs": ("name,mg", 6, lambda i: ("abcdef"[i] * 5, i))}
    paths = files(PATIENTS | drugs | {"reactions": ("patient_id,taken", 1, lambda i: (3, "bbbbb"))})
    assert "one person decides whether reactions.taken joins" in init.refusal(
        *paths, "--public=drugs"
    )


@pytest.mark.parametrize("spell", ["P{:03}".format, str])
@pytest.mark.parametrize(
    ("key", "public"),
    [("patient_id", "visits"), ("id", "visits"), ("patient_id", "patients"), ("id", "patients")],
)
def test_a_table_with_the_peoples_ids_is_not_made_public(key, public, spell, save, init):
    people = save(
        f"{key},age\n" + "".join(f"{spell(n)},{n % 9}\n" for n in range(1, 61)), "patients.csv"
    )
    rows = "".join(f"{spell(n % 60 + 1)},{n % 7 + 1}\n" for n in range(120))
    files = [people, save("patient_id,ward\n" + rows, "visits.csv")]
    person = "patient_id" if public == "patients" else key
    assert "has the ids of the people" in init.refusal(
        *files, "--public", public, "--person", person
    )
    wards = "id,new_patients\n" + "".join(f"{n},{n + 2}\n" for n in range(1, 8))
    init(*files, save(wards, "wards.csv"), "--public", "wards")


@pytest.mark.parametrize(
    ("heading", "first", "flags"),
    [
        ("patient_id", 7000050, ()),  # few of them are in the private table
        ("patient_id", 7000000, ("--each-row-is-one-person",)),
        ("subject_id", 7000000, ()),
        ("visit_id", 100, ()),
    ],
)
def test_nor_is_one_that_names_them_or_their_rows_otherwise(heading, first, flags, save, init):
    rows = "".join(f"{100 + n},{7000000 + n}\n" for n in range(60))
    labs = f"{heading},level\n" + "".join(f"{first + n},1.5\n" for n in range(60))
    files = [save("visit_id,patient_id\n" + rows, "visits.csv"), save(labs, "labs.csv")]
    flags = flags or ("--person", "patient_id")
    assert "has the ids of the people" in init.refusal(*files, "--public", "labs", *flags)
