import pytest

from liop_enclave.data.mock import mock_tables
from liop_protocol.stored.dataset import Dataset, TableSpec
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.table import type_code


def test_mock_rows_are_complete_and_do_not_depend_on_the_table(bench, bench_of):
    source = "return records.map(r => Object.values(r).map(String))"
    rows = bench.run(source, mock=True, room=65536)
    assert rows == bench_of([]).run(source, mock=True, room=65536)
    assert len({row[0] for row in rows}) == 200
    assert {row[5] for row in rows} == {"north", "south"}
    assert not any("null" in row for row in rows)


@pytest.mark.parametrize(
    "column",
    [
        Column(type="integer", min=-(2**53), max=2**53),
        Column(type="integer", min=5000),
        Column(type="integer", max=-7),
        Column(type="integer", min=3, max=3),
        Column(type="decimal", min=0.001, max=0.002),
        Column(type="date", min="2030-01-01"),
        Column(type="date", max="1900-01-01"),
        Column(type="timestamp", min="2025-01-01T00:00:00", max="2025-01-01T00:00:01"),
    ],
)
def test_mock_values_keep_within_the_bounds(column):
    cells = (
        mock_tables(Dataset(name="t", tables={"t": TableSpec(columns={"x": column})}), 50)["t"]
        .values["x"]
        .view()
        .cast(type_code(column))
    )
    low, high = column.bounds
    assert len(cells) == 50
    assert low <= min(cells) <= max(cells) <= high


@pytest.mark.parametrize("kind", ["text", "category", "integer"])
def test_mock_tables_join_on_a_person_that_is_not_forbidden(kind):
    column = Column(type=kind, values=("a", "b") if kind == "category" else ())
    specs = {
        name: TableSpec(columns={name: column}, person=name, max_rows_per_person=most)
        for name, most in (("id", 1), ("owner", 3))
    }
    ids, owners = (
        table.values[name].view().cast(type_code(column)).tolist()
        for name, table in mock_tables(Dataset(name="t", tables=specs), 50).items()
    )
    assert owners == ids * 3
