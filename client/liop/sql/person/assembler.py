"""Writes a program as a plan's steps, and works out the fuel and the lists that a person needs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from liop.sql.person import shortcuts
from liop.sql.person.circuit import ZERO, Gate, InputArray, Lookup, State, float_bits
from liop.sql.person.code import Code, Statement, flattened
from liop.sql.person.sizes import SHARING, USUAL_SHARING, Caps, SizeFormula
from liop.sql.person.subtotals import with_subtotals
from liop.sql.refusal import UnsupportedError, spend
from liop_protocol import codec, limits
from liop_protocol.stored import steps
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.plan import PLAN_VERSION, Constants, Input, Measure, Plan, Scratch

# People with more rows than the policy expects are given room too, as far as that costs little.
_ROOM = ((64, 1024), (16, 256), (4, 64), (4, 16), (2, 1))  # times the cap, and the fewest rows
_SPARE_FUEL = 10**9
_MOST_FUEL = 6 * 10**11  # a minute; it is what the heaviest people might need, not what most do
_FEW_STEPS = 1000  # in a longer plan the sums are too small a part to be worth a second try
_USUAL_VERSION = 2  # a plan that needs no more keeps its bytes, and so its answer stays free
_LEAVES = ("const", "get", "counter", "length")


def assemble(code: Code, dataset: Dataset, lead: str | None, measures: Sequence[Measure]) -> Plan:
    """With a `lead`, people who have no row in that table are passed over."""
    statements = _without_dead_code(code.statements)
    if shortcuts.are_taken() and code.capacities:
        statements = list(itertools.dropwhile(_changes_nothing_at_first, statements))
    fuel, plan = _assembled(statements, code, dataset, lead, measures)
    is_worth_it = len(plan.steps) < _FEW_STEPS and shortcuts.are_taken()
    if is_worth_it and (subtotalled := with_subtotals(statements)):
        less, other = _assembled(subtotalled, code, dataset, lead, measures)
        return other if less < fuel else plan
    return plan


def _assembled(
    statements: list[Statement],
    code: Code,
    dataset: Dataset,
    lead: str | None,
    measures: Sequence[Measure],
) -> tuple[int, Plan]:
    """With the fuel that a whole scan needs, were no room given beyond the policy's caps."""
    writer = _Writer(statements)
    writer.write(statements)
    arrays = [one for one in writer.arrays if isinstance(one, InputArray)]
    first = code.row_table or lead
    tables = sorted(
        {*filter(None, [first]), *(a.table for a in arrays)}, key=lambda t: (t != first, t)
    )
    columns = {table: [a for a in arrays if a.table == table and a.name] for table in tables}
    constants = [one for one in writer.arrays if isinstance(one, Lookup)]
    lists = [one for one in writer.arrays if isinstance(one, State)]
    numbers: dict[object, int] = {
        one: n
        for n, one in enumerate([*(a for t in tables for a in columns[t]), *constants, *lists])
    }
    numbered = tuple(
        ("rows", tables.index(arg.table))
        if isinstance(arg, InputArray) and not arg.name
        else (name, arg if isinstance(arg, int) else numbers[arg])
        for name, arg in writer.steps
    )
    sizes = {name: spec.max_rows or 1 for name, spec in dataset.private_tables.items()}

    def plan_for(caps: Caps) -> tuple[int, Plan]:
        most_items = limits.MAX_PLAN_LIST_BYTES // 8 // max(1, len(lists))
        capacities = [max(2, min(most_items, code.capacities[one].at(caps))) for one in lists]
        fields = {
            "version": _USUAL_VERSION,
            "each": "row" if code.by_row else "person" if lead else "anyone",
            "inputs": [_input(t, columns[t], sizes[t], caps[t], bool(lists)) for t in tables],
            "constants": [Constants(one.code, one.data) for one in constants],  # type: ignore[arg-type]
            "lists": [Scratch(one.is_float, n) for one, n in zip(lists, capacities, strict=True)],
            "steps": numbered,
            "measures": measures,
        }
        return _fuelled(_checked(fields), writer, code, caps, sizes)

    def with_room(times: int, least: int) -> Caps:
        return {SHARING: times * USUAL_SHARING} | {
            name: min(sizes[name], max(least, times * (spec.max_rows_per_person - 1) + 1))
            for name, spec in dataset.private_tables.items()
        }

    choices = [plan_for(with_room(*room)) for room in (_ROOM[-1:] if code.by_row else _ROOM)]
    least = choices[-1][0]
    plan = next(plan for fuel, plan in choices if fuel <= 1.1 * least + _SPARE_FUEL)
    people = sizes[lead] if lead else sum(sizes.values())
    return least + people * steps.loop_fuel(plan)[0], plan


def _input(table: str, arrays: list[InputArray], size: int, cap: int, has_lists: bool) -> Input:
    # A bound on one person's work lets several workers share a large table. Lists overflow sooner.
    share = 256 if has_lists and shortcuts.are_taken() else 32
    most_rows = min(size, max(size // share, 16 * cap, 4096))
    return Input(table=table, arrays=tuple(array.name for array in arrays), most_rows=most_rows)


def _checked(fields: Mapping[str, object]) -> Plan:
    try:
        plain = msgspec.to_builtins(fields, builtin_types=(bytes,))
        plan = msgspec.convert(plain, Plan, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise UnsupportedError(f"the query is too large: {error}") from None
    if len(codec.encode(plan)) > limits.MAX_PLAN_BYTES - 2 * limits.MAX_SQL_BYTES:
        raise UnsupportedError("the query needs too much of its public tables; filter them further")
    return plan


def _fuelled(
    plan: Plan, writer: "_Writer", code: Code, caps: Caps, sizes: Caps
) -> tuple[int, Plan]:
    spend(4 * len(plan.steps))
    total = SizeFormula.of(0)
    for loop, fuel in zip(writer.loops, steps.loop_fuel(plan)[1:], strict=True):
        total += loop.size * SizeFormula.of(fuel)
    rebate, lead = 0, plan.inputs[0].table if plan.each == "person" else ""
    for sort in writer.sorts:
        pairs = code.capacities[sort.target].at(caps) / 2  # type: ignore[index]
        passes = math.ceil(math.log2(max(2, pairs)))
        each = steps.sort_fuel(plan) * passes
        if sort.size == SizeFormula.of(1, lead) and shortcuts.are_taken():
            # One row needs no sorting. The fewest that need every pass pay for it among them.
            each += math.ceil(each / 2 ** (passes - 1))
            rebate += each
        total += sort.size * SizeFormula.of(each)
    needed = total.linear(caps, sizes)
    whole = sum(fuel * sizes.get(table, sum(sizes.values())) for table, fuel in needed.items())
    given = Counter(
        {t: min(2**32, n * _MOST_FUEL // max(whole, _MOST_FUEL)) for t, n in needed.items()}
    )
    inputs = tuple(
        msgspec.structs.replace(one, fuel_per_row=given[one.table]) for one in plan.inputs
    )
    fuel = given[""] - rebate * (given[lead] == needed[lead])
    version = PLAN_VERSION if fuel < 0 else plan.version
    return whole, msgspec.structs.replace(plan, version=version, inputs=inputs, fuel=fuel)


def _changes_nothing_at_first(statement: Statement) -> bool:
    """Each person starts with empty lists, and with zeros."""
    return statement.op == "clear" or (statement.op == "set" and statement.args[0] is ZERO)


def _without_dead_code(statements: list[Statement]) -> list[Statement]:
    """Keeps the sums, and whatever they depend on."""
    loops: dict[Statement, list[Statement]] = {}
    writers: dict[object, list[Statement]] = {}
    for statement in flattened(statements):
        writers.setdefault(statement.target, []).append(statement)
        for inner in statement.body:
            loops[inner] = [statement]
    live, pending = set(), [one for one in flattened(statements) if one.op == "sum"]
    while pending:
        if (statement := pending.pop()) not in live:
            live.add(statement)
            pending += loops.get(statement, ())
            for state in frozenset[State]().union(*(arg.reads for arg in statement.args)):
                pending += writers.pop(state, ())

    def kept(body: list[Statement]) -> Iterator[Statement]:
        for one in filter(live.__contains__, body):
            if one.op == "group":
                yield from kept(one.body)
            else:
                yield Statement(one.op, one.target, one.args, list(kept(one.body)), one.size)

    return list(kept(statements))


class _Writer:
    """A formula that is used twice is computed once, while what it reads stays the same."""

    def __init__(self, statements: list[Statement]) -> None:
        self.steps: list[tuple[str, int | object]] = []
        self.arrays: dict[object, None] = {}
        self.loops: list[Statement] = []
        self.sorts: list[Statement] = []
        self._variables: dict[State | Gate, int] = {}
        self._open: list[object] = []
        self._ready: set[Gate] = set()
        self._uses = Counter[Gate]()
        pending = [arg for statement in flattened(statements) for arg in statement.args]
        while pending:
            self._uses[one := pending.pop()] += 1
            pending += one.args if self._uses[one] == 1 else ()

    def write(self, statements: list[Statement]) -> None:
        for statement in statements:
            if statement.op == "repeat":
                self._loop(statement)
                continue
            for arg in statement.args:
                self._value(arg)
            if isinstance(target := statement.target, State):
                self._forget({target})
                self._step(*self._on_state(statement.op, target))
            else:
                self._step(statement.op, target)
            self.sorts += [statement] * (statement.op == "sort")

    def _loop(self, loop: Statement) -> None:
        inside = list(flattened(loop.body))
        changed = {one.target for one in (loop, *inside) if isinstance(one.target, State)}
        seen, pending = set(), [arg for one in reversed(inside) for arg in one.args]
        while pending:  # what the loop does not change is computed before it
            if (one := pending.pop()) not in seen and one.op not in _LEAVES:
                seen.add(one)
                if one.reads.isdisjoint(changed):
                    self._keep(one)
                else:
                    pending += one.args
        spend(len(seen))
        self._value(loop.args[0])
        self._step("repeat", 0)
        self._forget(changed)
        self.loops.append(loop)
        self._open.append(loop.target)
        ready = set(self._ready)
        self.write(loop.body)
        self._ready = ready
        self._open.pop()
        self._step("end", 0)

    def _forget(self, changed: set[State]) -> None:
        spend(len(self._ready) // 10)
        self._ready = {one for one in self._ready if one.reads.isdisjoint(changed)}

    def _value(self, one: Gate) -> None:
        if one in self._ready or (self._uses[one] > 1 and one.op not in _LEAVES):
            self._keep(one)
            self._step("f." * one.is_float + "get", self._variables[one])
        else:
            self._compute(one)

    def _keep(self, one: Gate) -> None:
        if one not in self._ready:
            self._compute(one)
            self._step("f." * one.is_float + "set", self._variable(one))
            self._ready.add(one)

    def _compute(self, one: Gate) -> None:
        for arg in one.args:
            self._value(arg)
        if one.op == "const":
            self._step(
                *(("f.const", float_bits(one.detail)) if one.is_float else ("const", one.detail))
            )
        elif one.op == "counter":
            self._step("counter", self._open.index(one.detail))
        elif isinstance(one.detail, State):
            self._step(*self._on_state(one.op, one.detail))
        else:
            self._step(one.op, one.detail or 0)

    def _on_state(self, op: str, state: State) -> tuple[str, object]:
        return (
            ("f." * state.is_float + op, self._variable(state))
            if op in ("get", "set")
            else (op, state)
        )

    def _variable(self, one: State | Gate) -> int:
        if len(self._variables) >= limits.MAX_PLAN_VARIABLES:
            raise _too_long()
        return self._variables.setdefault(one, len(self._variables))

    def _step(self, name: str, argument: object) -> None:
        if len(self.steps) >= limits.MAX_PLAN_STEPS:
            raise _too_long()
        if not isinstance(argument, int):
            self.arrays[argument] = None
        self.steps.append((name, argument))


def _too_long() -> UnsupportedError:
    return UnsupportedError(
        f"the query needs more than {limits.MAX_PLAN_STEPS:,} steps for a person"
    )
