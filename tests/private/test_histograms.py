"""The steps that find a value's bin agree with a search among the edges."""

import numpy as np
import pytest

from liop.sql.person.assembler import assemble
from liop.sql.person.circuit import InputArray, as_float, gate
from liop.sql.person.code import Code
from liop.sql.totals.histograms import edges_up_to
from liop_protocol.stored.plan import LIMIT_UNITS
from tests.support.private import Bench, measure, private_policy


@pytest.mark.parametrize(
    "edges",
    [
        np.arange(200.0),
        np.arange(-3, 4.0),
        np.sinh(np.linspace(-8, 9, 250)),
        1.6e12 + 864e5 * np.arange(250),
        np.r_[np.arange(9) * 1e-9, 1e30 + np.arange(9) * 1e15],
    ],
    ids=["even", "few", "widening", "far from zero", "two clusters"],
)
def test_a_quantiles_bin_is_the_number_of_edges_up_to_its_value(edges):
    values = np.r_[
        edges, np.nextafter(edges, -np.inf), edges[1:] / 2 + edges[:-1] / 2, 1e300, -1e300
    ]
    values = values[(values == 0) | (abs(values) > 1e-100)]
    bench = Bench(private_policy('x = { type = "decimal" }'), [{"x": x} for x in values.tolist()])
    code = Code(by_row=True)
    x = gate("at", code.rows_of("t"), detail=InputArray("t", "x", True), is_float=True)
    code.emit("sum", 0, edges_up_to(x, edges), as_float(1))
    plan = assemble(code, bench.dataset, "t", [measure(len(edges) + 1)])
    expected = np.bincount(np.searchsorted(edges, values, "right")) * LIMIT_UNITS
    assert bench.totals(plan).measures[0].totals == expected.tolist()
