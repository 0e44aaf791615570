"""Neither a join nor a renamed key loses fed rows or values in silence."""

import io
import subprocess
import sys

import pytest

import liop
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode

pytestmark = pytest.mark.slow

TAKEN = "SELECT v.patient_id, p.sex, v.cost FROM"


@pytest.mark.parametrize(
    ("select", "is_filter"),
    [
        (f"{TAKEN} patients p JOIN visits v ON p.patient_id = v.patient_id", False),
        ("FROM visits JOIN patients USING (patient_id)", False),
        (f"{TAKEN} visits v, patients p WHERE p.patient_id = v.patient_id AND 1 = 1", False),
        (
            f"WITH p AS (FROM patients) {TAKEN} visits v JOIN p "
            "ON p.patient_id = v.patient_id || ''",
            False,
        ),
        (f"{TAKEN} visits v JOIN patients p USING (patient_id) WHERE p.sex IN ('F', 'M')", True),
        ("SELECT v.* FROM patients JOIN visits v USING (patient_id)", True),
    ],
)
def test_new_peoples_rows_are_refused_or_counted(select, is_filter, tmp_path):
    def visits(people):
        files[1].write_text("patient_id,cost\n" + "".join(f"P{n:03},{n}\n" for n in people))

    files = [tmp_path / "patients.csv", tmp_path / "visits.csv"]
    files[0].write_text("patient_id,sex\n" + "".join(f"P{n:03},{'FM'[n % 2]}\n" for n in range(60)))
    visits([*range(60)] * 2)
    policy = parse_policy(
        liop.draft_policy(files, options=liop.SourceOptions(select=select, rows_from="visits"))
    )
    with SimulatedNode(files, policy, tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            visits(range(5))
            assert feed.append(files).rows == 5
            with pytest.raises(liop.InputError, match="brings only one"):
                list(feed.pipe(io.BytesIO(b"patient_id,cost\nP001,1\n")))
            for people in () if is_filter else (range(60, 80), range(50, 80)):
                visits(people)
                with pytest.raises(liop.InputError, match=r"would lose \(20 of them"):
                    feed.append(files)
        visits(range(50, 80))
        with liop.Feed(node.owner_profile, skip_unmatched_rows=not is_filter) as feed:
            delivered = feed.append(files)
        assert (delivered.rows, delivered.table_rows) == (10, 135)
        assert "the `select` gives 10 rows of the 30 in visits" in delivered.warnings


def test_a_renamed_key_is_refused_and_a_new_one_is_named_once(tmp_path):
    def rows(start, *keys):
        return [{"patient_id": f"P{n}", key: 50} for n, key in enumerate(keys, start)]

    data = {"patients": rows(0, *["age"] * 60), "wards": [{"ward": "north"}]}
    policy = parse_policy(liop.draft_policy(data, public=["wards"]))
    with SimulatedNode(data, policy, tmp_path) as node:
        renamed = {"patients": rows(60, "age", "age_years")}
        with liop.Feed(node.owner_profile) as feed:
            with pytest.raises(liop.InputError, match="lack 'age' have 'age_years'"):
                feed.append(renamed)
            for start, is_named in ((70, True), (71, False)):
                delivered = feed.append({"patients": [rows(start, "age")[0] | {"hba1c": 1}]})
                assert any("hba1c" in note for note in delivered.warnings) == is_named
        with liop.Feed(node.owner_profile, drop_fed_values=True) as feed:
            assert feed.append(renamed).table_rows == 64


def test_rows_that_are_passed_over_or_come_twice_get_a_note(tmp_path):
    (path := tmp_path / "visits.csv").write_text("patient_id,cost\nP1,1\nP1,2\nP2,3\n")
    policy = parse_policy(liop.draft_policy(path, person="patient_id", mode="screened"))
    with SimulatedNode(path, policy, tmp_path / "state") as node:
        path.write_text(path.read_text() + "P3,4\n")
        words = ["feed", "--profile", node.owner_profile, "--follow", "--from-end", path]
        command = [sys.executable, "-m", "liop_cli", *words]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as following:
            said = following.stderr.readline()
            following.kill()
        assert "has changed since it was sealed" in said
        with liop.Feed(node.owner_profile) as feed:
            notes = ["".join(feed.append(path).warnings) for _ in range(2)]
        assert ["count twice" in one for one in notes] == [False, True]


def test_a_file_without_a_header_is_not_read_in_another_order_than_the_sealed_one(tmp_path):
    (path := tmp_path / "visits.csv").write_text("patient_id,high,low\nP1,120,80\nP2,130,85\n")
    policy = parse_policy(liop.draft_policy(path, person="patient_id", mode="screened"))
    path.write_text("patient_id,low,high\nP1,80,120\nP2,85,130\n")
    (bare := tmp_path / "today.csv").write_text("P3,80,120\n")
    with SimulatedNode(path, policy, tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            with pytest.raises(liop.InputError, match="another order"):
                feed.append(bare)
            assert "sealed from this very file" in "".join(feed.append(path).warnings)
