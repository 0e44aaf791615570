"""Runs private tools' kernels in this process, so that a test can see the totals before noise."""

import asyncio
import dataclasses
import json
from unittest import mock

import msgspec
from msgspec.structs import replace

from liop.connection.public_tables import plain_values
from liop.owner.tables import read_tables
from liop.sql import compile_query
from liop.sql.compiler import public_columns
from liop.sql.person.circuit import float_bits
from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.private import deadline, engine, noise, scan, slices
from liop_enclave.tools.private.arrangement import arrange
from liop_enclave.tools.private.merging_loop import MergingLoop, for_one_row
from liop_enclave.tools.private.pair_loop import PairLoop, can_be_paired
from liop_enclave.tools.private.person_loop import PersonLoop
from liop_enclave.tools.private.scan import run_kernel
from liop_protocol import limits
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored import table as layout
from liop_protocol.stored.plan import PLAN_VERSION, Input, Measure, Plan
from liop_protocol.stored.steps import loop_fuel
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey
from tests.support.inline_pool import InlinePool
from tests.support.tables import make_table

ONE_TOOL = '\n[budget]\nepsilon = 1e9\n[tools.ask]\nmode = "private"\n'
NEGLIGIBLE = Cost(limits.MAX_EPSILON)


def private_policy(columns, *, cap=None, max_rows=1000):
    """A table named t. With a `cap`, its people are told apart by the column `id`."""
    unit, person = "each_row_is_one_person = true", ""
    if cap:
        unit = f'person = "id"\nmax_rows_per_person = {cap}'
        person = 'id = { type = "text", tier = "forbidden" }\n'
    dataset = f'[dataset]\nname = "t"\nmax_rows = {max_rows}\n{unit}\n'
    return parse_policy(f"{dataset}[columns]\n{person}{columns}{ONE_TOOL}")


def plan_of(text, arrays=(), *, each="person", measures=None, inputs=None, **fields):
    """A plan written by hand, as steps such as `const:3 f.const:0.5 sum`."""
    steps = []
    for step in text.split():
        name, _, number = step.partition(":")
        steps.append((name, float_bits(float(number)) if name == "f.const" else int(number or 0)))
    return Plan(
        version=PLAN_VERSION,
        each=each,
        inputs=inputs
        or (Input(table="t", arrays=tuple(arrays), most_rows=999, fuel_per_row=9999),),
        steps=tuple(steps),
        measures=tuple(measures or [measure()]),
        **fields,
    )


def over_own_rows(by_row, most_rows=999):
    """A plan by row, whose steps read columns by `const at`, as a loop over each person's rows."""
    (table,), body = by_row.inputs, list(by_row.steps)
    for place, (name, number) in enumerate(by_row.steps):
        if name == "at" and number < len(table.arrays):
            assert body[place - 1] == ("const", 0)
            body[place - 1] = ("counter", 0)
    plan = replace(by_row, each="person", steps=(("rows", 0), ("repeat", 0), *body, ("end", 0)))
    own = replace(table, most_rows=most_rows, fuel_per_row=loop_fuel(plan)[1])
    return replace(plan, inputs=(own,))


def measure(rows=1, width=1, *, bins=40, usual=0, bins_share=0):
    return Measure(rows=rows, width=width, bins=bins, usual=usual, share=100, bins_share=bins_share)


class Bench:
    """An engine over one table's rows, or a mapping from tables' names to their rows."""

    def __init__(self, policy, rows=None, *, tables=None):
        self.dataset = dataset = policy.dataset
        if tables is None:
            rows = rows if isinstance(rows, dict) else dict.fromkeys(dataset.tables, rows)
            tables = {
                name: make_table(rows[name], spec.columns, spec.person)
                for name, spec in dataset.tables.items()
            }
        self.tables, sizes = tables, deadline.public_sizes(dataset)
        self.engine = engine.Engine(arrange(dataset, tables, sizes), sizes, InlinePool(count=1))

    @classmethod
    def of_files(cls, policy, data):
        def shared(buffers):
            return {name: SharedBuffer.of(buffer) for name, buffer in buffers.items()}

        tables = {
            name: dataclasses.replace(one, values=shared(one.values), strings=shared(one.strings))
            for name, one in read_tables(data, policy, SecretKey.generate()).tables.items()
        }
        return cls(policy, tables=tables)

    def compile(self, sql, **options):
        public = {
            table: {name: self._public(table, name) for name in names}
            for table, names in public_columns(sql, self.dataset).items()
        }
        return compile_query(sql, self.dataset, public, **options)

    def _public(self, name, field):
        table, column = self.tables[name], self.dataset.tables[name].columns[field]
        codes = table.values[field].view().cast(layout.type_code(column))[: table.rows].tolist()
        strings = json.loads(bytes(table.strings[field].view())) if field in table.strings else None
        words = [bytes(table.values[one].view()) for one in layout.spelling_arrays(field, column)]
        return plain_values(column, codes, strings, words)

    def admit(self, plan, cost=NEGLIGIBLE):
        return asyncio.run(engine.admit(plan, cost, self.dataset, InlinePool(count=1)))

    def scan(self, question, workers=1):
        """Each slice's bins."""
        own, kernel = self.engine, question.kernel
        cuts = slices.cut(kernel, own.arranged, own.sizes, workers)
        return [run_kernel(engine._scan(question, cut), own._buffers(kernel)) for cut in cuts]

    def totals(self, plan, cost=NEGLIGIBLE, workers=1):
        """What the enclave would release, had it added no noise."""
        question = self.admit(plan, cost)
        return without_noise(question, self.scan(question, workers))

    def rows(self, query, workers=1):
        query = self.compile(query) if isinstance(query, str) else query
        return query.finish(as_output(self.totals(query.plan, workers=workers)), NEGLIGIBLE)

    def exact(self, query):
        return self.rows(query).values

    def answers(self, query, times, cost):
        """As the enclave gives them, without the wait for the deadline."""
        query = self.compile(query) if isinstance(query, str) else query
        question = self.admit(query.plan, cost)
        parts = self.scan(question)
        return [query.finish(as_output(question.release.noised(parts)), cost) for _ in range(times)]


def in_pairs():
    """Within this, a plan that can take two rows at a time does, whatever that costs."""

    def paired(source):
        general = PersonLoop(source)
        if source.plan.each != "row":
            return MergingLoop(for_one_row(source.plan), general.bounding, general.program)
        assert can_be_paired(source.plan)
        return PairLoop(source.plan, general.bounding, general.program)

    return mock.patch.object(scan, "quickest_loop", paired)


def one_by_one(bench, plan, cost=NEGLIGIBLE):
    """Admits a plan to the general loop."""
    with mock.patch.object(scan, "quickest_loop", PersonLoop):
        return bench.admit(plan, cost)


def without_noise(question, parts):
    with mock.patch.object(noise, "add", lambda _, exact: exact):
        return question.release.noised(parts)


def as_output(totals):
    return msgspec.json.encode(totals).decode()
