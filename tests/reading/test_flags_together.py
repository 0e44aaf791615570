"""No flag of `liop init` is passed over in silence because of another."""

import pytest

from liop.owner.reading.spellings import SURE_MARKERS
from tests.support.tables import sole

pytestmark = pytest.mark.slow

EACH = "--each-row-is-one-person"
ROWS = "".join(
    f"P{n},{7 * n},{20 + n},{'FM'[n % 2]},{'NA' if n % 3 else 'lupus'}\n" for n in range(30)
)


@pytest.fixture
def data(save):
    return save("patient_id,serial,age,sex,dx\n" + ROWS)


def test_a_key_is_declared_where_each_row_is_one_person(data, init):
    serial = init(data, EACH, "--key-column", "serial").columns["serial"]
    assert serial.key and serial.forbidden


def test_a_screened_draft_keeps_its_bound_on_rows(data, init):
    assert sole(init(data, "--mode=screened", "--max-rows=77")).max_rows == 77


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (f"{EACH} --belongs-to data.serial=data.age", "not both"),
        (f"{EACH} --skip-rows-without-person", "not both"),
        ("--units-row --no-header", "not both"),
        ("--unsafe-trust-select", "add --select"),
        ("--mode screened --key-column serial", "private tool"),
        ("--values age=1,2 --range age=0..9", "not both"),
        ("--values sex=F,M --forbid SEX", "not both"),
        ("--range age=0..9 --forbid age", "not both"),
        ("--range age=0..9 --range data.age=0..99", "not both"),
        ("--range serial=0..9 --key-column serial", "a key is forbidden"),
        ("--values patient_id=P1,P2", "a person or a key"),
        ("--values age=1,2 --type age=integer", "read as category"),
        ("--unit age=y --type age=category", "read as category"),
        ("--date-format age=excel --type age=integer", "read as integer"),
        ("--values sex=F,M --missing M", "reads as missing"),
        ("--values dx=NA,lupus", "--missing-in 'data.dx='"),
        ("--values sex=F, --values sex=M,", "twice"),
        ("--type age=text --type age=integer", "twice"),
        ("--unit age=y --unit age=d", "twice"),
        ("--date-format excel --date-format unix", "twice"),
        ("--max-rows 50 --max-rows data=60", "twice"),
        ("--belongs-to serial=age --belongs-to sex=dx", "twice"),
        ("--missing-in dz=NA", "no column 'dz'"),
        ("--select FROM(data) --type agee=decimal", "no column 'agee'"),
    ],
)
def test_flags_that_undo_each_other_are_refused(flags, reason, data, init):
    assert reason in init.refusal(data, *(n.replace("(data)", " data") for n in flags.split()))


def test_what_stays_forbidden_or_public_is_pointed_out(data, save, init):
    rates = save("band,age\nA,1\nB,2\n", "rates.csv")
    init(data, rates, "--public=rates", "--forbid=age", "--type=patient_id=category")
    assert "'age' is not forbidden here" in init.notes
    assert "'patient_id' is forbidden, in spite of --type category" in init.notes


def test_a_declaration_beats_a_guess_under_any_spelling_of_the_name(save, init):
    path = save(
        "patient_id,dx,mass\n"
        + "".join(f"P{n},{'NA' if n % 3 else 'flu'},{n} kg\n" for n in range(30))
    )
    assert init(path).source == {
        "loose_ids": "bare",
        "missing": sorted([*SURE_MARKERS, "NA", "NaN", "nan"]),
        "missing_by_column": {"dx": ["NA"]},
        "units": {"mass": "kg"},
    }
    told = init(path, "--missing-in=DX=", "--type=Mass=category").source
    assert (told["missing"], told["missing_by_column"].keys()) == (
        sorted(SURE_MARKERS),
        {"patient_id", "mass"},
    )
    assert "'mass'" in init.refusal(path, "--unit=Mass=lb")
