"""Among related tables, whom one table's filter leaves out, the others leave out too."""

import pytest

import liop
from liop.owner.shared_filters import require_filters_shared
from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.patient_files import listed, patients

pytestmark = pytest.mark.slow


AGREED = "(FROM patients WHERE consent = 'yes')"


@pytest.mark.parametrize(
    ("first", "slip", "meant"),
    [
        ("FROM patients SEMI JOIN agreed", "LEFT JOIN agreed", "SEMI JOIN agreed"),
        ("FROM agreed LEFT JOIN patients", "LEFT JOIN codes", "SEMI JOIN agreed"),
        (
            f"FROM {AGREED} LEFT JOIN codes",
            f"LEFT JOIN codes USING (code) LEFT JOIN {AGREED}",
            f"LEFT JOIN codes USING (code) JOIN {AGREED}",
        ),
    ],
)
def test_what_is_only_joined_on_filters_nobody(first, slip, meant, save, init):
    init(save(patients(), "patients.csv"), save(listed("patient_id"), "visits.csv"))

    def check(join, where=""):
        text = init.output.read_text()
        for table, own, end in (("patients", first, ""), ("visits", f"FROM visits {join}", where)):
            key = f'select = "{own} USING (patient_id) {end}"'
            text = text.replace(f"[tables.{table}.source]", f"[tables.{table}.source]\n{key}")
        require_filters_shared(parse_policy(text))

    for where in ("", "WHERE cost > 0"):
        with pytest.raises(InputError, match="their rows of visits would be sealed"):
            check(slip, where)
    check(meant)


def with_selects(policy, **selects):
    for table, select in selects.items():
        key = f"[tables.{table}.source]"
        policy = policy.replace(key, f'{key}\nselect = "{select}"')
    return parse_policy(policy)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    "slip",
    [
        "FROM visits WHERE opted_out = 'no'",  # its copy of the column is stale
        "FROM visits ANTI JOIN (FROM patients WHERE opted_out = 'no') USING (patient_id)",
        "FROM visits v WHERE patient_id IN "
        "(SELECT patient_id FROM patients WHERE opted_out = 'no') OR v.opted_out = 'no'",
    ],
)
def test_filters_that_read_alike_must_leave_out_the_same_people(slip, shards, save, init, tmp_path):
    visits = patients(("no",)) + patients(("no",)).partition("\n")[2]
    files = [save(patients(), "patients.csv"), save(visits, "visits.csv")]
    init(*files)
    agreed = "FROM patients WHERE opted_out = 'no'"

    def rows(select, data=files):
        policy = with_selects(init.output.read_text(), patients=agreed, visits=select)
        (output := tmp_path / "bundle.liop").unlink(missing_ok=True)
        return liop.seal(data, policy, liop.SecretKey.generate(), output, shards=shards).rows

    with pytest.raises(InputError, match="rows of visits would be|rows in visits .40 of them"):
        rows(slip)
    assert rows(f"FROM visits SEMI JOIN ({agreed}) USING (patient_id)") == 80 + 160


def test_rows_from_python_are_compared_too_and_a_filter_on_dates_is_not(save, init, tmp_path):
    def events(years):
        return [{"patient_id": f"P{n:03}", "year": year} for n in range(60) for year in years(n)]

    labs = events(lambda n: (2021, 2022))
    draft = liop.draft_policy({"visits": labs, "labs": labs}, person="patient_id")

    def rows(visits, test="year <> 2020"):
        select = f"FROM data WHERE {test}"
        policy = with_selects(draft, visits=select, labs=select)
        (output := tmp_path / "bundle.liop").unlink(missing_ok=True)
        data = {"visits": iter(visits), "labs": iter(labs)}
        return liop.seal(data, policy, liop.SecretKey.generate(), output).rows

    assert rows(events(lambda n: (2020, 2020 + n % 2))) == 30 + 120
    assert rows(events(lambda n: (2020 + n % 2,)), "year > 2020") == 30 + 120
    with pytest.raises(InputError, match="rows in labs .30 of them"):
        rows(events(lambda n: (2020 + n % 2,)))
