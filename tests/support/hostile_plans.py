"""Makes up plans that no compiler would write, from every step that there is, and their tables."""

import numpy as np
from msgspec.structs import replace

from liop_protocol.privacy_cost import Cost
from liop_protocol.stored import steps
from liop_protocol.stored.plan import Constants, Input, Scratch
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.private import ONE_TOOL, measure, over_own_rows, plan_of

# Arrays 0 to 5, in the order of the inputs. Then come two constants, and two lists.
INPUTS = (("t", ("x", "k", "tag")), ("u", ("x", "day", "tag")))
_INTEGERS, _FLOATS, _LISTS = (1, 2, 4, 5, 6, 8), (0, 3, 7, 9), {"": 8, "f.": 9}
_WHOLE = (0, 1, 2, 3, -1, 7, 2**31, 2**32, -(2**63), 2**63 - 1)
_REAL = (0, 1, -1, 0.3, 1e3, -7e5, 1e300, 5e-324, "inf", "nan")
_BINARY = ("add", "sub", "mul", "div")
_UNARY = ("clz", "ctz", "popcnt")

POLICY = parse_policy(
    f"""version = 2
    [dataset]
    name = "pair"
    {ONE_TOOL}
    [tables.t]
    person = "id"
    max_rows = 70
    [tables.t.columns]
    id = {{ type = "integer", tier = "forbidden" }}
    tag = {{ type = "text", tier = "forbidden" }}
    x = {{ type = "decimal", min = 0, max = 9 }}
    k = {{ type = "category", values = ["a", "b"] }}
    note = {{ type = "text" }}
    [tables.u]
    person = "id"
    max_rows = 70
    [tables.u.columns]
    id = {{ type = "integer", tier = "forbidden" }}
    tag = {{ type = "text", tier = "forbidden" }}
    x = {{ type = "decimal" }}
    day = {{ type = "date" }}
    [tables.open]
    public = true
    [tables.open.columns]
    x = {{ type = "decimal" }}
    """
)
COSTS = Cost(1.0), Cost(1.0, 1e-7)


def random_rows(rng):
    def row():
        return {
            "id": rng.choice([None, 0, 0, *range(8)]),
            "tag": rng.choice([None, *"pqrstu"]),  # shared between people
            "x": rng.choice([None, 0, 1, -3.5, 2.0**0.5, rng.uniform(-9, 9), 1e9, 1e300, 1e-310]),
            "k": rng.choice([None, "a", "b", "c"]),
            "day": rng.choice([None, "1969-12-31", "2020-02-29"]),
        }

    return {name: [row() for _ in range(rng.randint(0, 70))] for name in ("t", "u")} | {"open": []}


def bins(bench, question, workers=1):
    """But for the bin of those left out, whose totals are never read, and the spare rows."""
    parts = sum(np.frombuffer(part, np.int64) for part in bench.scan(question, workers))
    found = []
    for one in question.kernel.plan.measures:
        own, parts = np.split(parts, [(one.bins + 1) * (1 + (one.rows + 1) * one.width)])
        own = own.reshape(one.bins + 1, -1)
        found += [own[:, 0], own[:-1, 1 : 1 + one.numbers].ravel()]
    return np.concatenate(found).tolist()


def hostile_plan(rng, *, is_straight=False):
    """A straight plan runs by row, with no loop or list."""
    each = "row" if is_straight else rng.choice(["row", "person", "person", "anyone"])
    tables = INPUTS[: 1 if each == "row" else 2]
    measures = [
        measure(rng.choice([1, 3]), rng.choice([1, 2]), bins=rng.choice([3, 40, 100]), bins_share=9)
        for _ in range(2)
    ]
    writer = _Writer(rng, measures, each == "row", is_straight)
    text = " ".join(writer.statement(3) for _ in range(5)) + f" {writer.add(0)} {writer.add(1)}"
    inputs = tuple(
        Input(table=name, arrays=arrays, most_rows=rng.choice([6, 999]), fuel_per_row=10**5)
        for name, arrays in tables
    )
    constants = Constants("H", bytes(range(9))), Constants("d", rng.randbytes(32))
    lists = () if is_straight else (Scratch(False, 40), Scratch(True, 12))
    options = {"inputs": inputs, "constants": constants, "lists": lists, "fuel": 10**5}
    if each == "person":  # so that people with one row may have no fuel, or a little
        options["fuel"] = rng.choice([10**5, 10**5, -(10**5), 900 - 10**5])
    return plan_of(text, each=each, measures=measures, **options)


def hostile_loop(rng):
    """One loop over a person's rows, whose turns share nothing."""
    by_row = hostile_plan(rng, is_straight=True)
    body = [("const", 3), ("set", 0), ("const", 0), ("set", 1), ("f.const", 0), ("f.set", 0)]
    for name, number in by_row.steps:
        if name == "at" and number < len(by_row.inputs[0].arrays):
            body += [("set", 2), ("const", 0)]
        body.append(("const", 1) if name == "rows" else (name, number))
    return over_own_rows(replace(by_row, steps=tuple(body)), rng.choice([1, 2, 5, 6, 999]))


class _Writer:
    def __init__(self, rng, measures, by_row, is_straight):
        self.rng, self.measures, self.by_row, self.loops = rng, measures, by_row, 0
        self.is_straight = is_straight

    def array(self, number):
        number -= 2 * (self.is_straight and number in _LISTS.values())
        return number - 3 * (self.by_row and number >= 3)

    def whole(self, depth):
        rng, inner = self.rng, depth - 1
        choices = [f"const:{rng.choice(_WHOLE)}", f"get:{rng.randrange(2)}", "rows:0"]
        choices += [f"length:{self.array(8)}", *(f"counter:{n}" for n in range(self.loops))] * 2
        if depth <= 0 or rng.random() < 0.15:
            return rng.choice(choices)
        one, name = self.whole(inner), rng.choice([*steps.INTEGER_OPERATIONS, *steps.INTEGER_TESTS])
        array = rng.choice([n for n in _INTEGERS if not (self.by_row and 3 <= n < 6)])
        return rng.choice(
            [
                lambda: f"{one} {name}" if name in _UNARY else f"{one} {self.whole(inner)} {name}",
                lambda: f"{one} {rng.choice(steps.DIVISIONS)}:{rng.randint(1, 5)}",
                lambda: f"{one} {self.whole(inner)} {self.whole(inner)} select",
                lambda: f"{self.real(inner)} {self.real(inner)} f.{rng.choice(steps.FLOAT_TESTS)}",
                lambda: f"{self.real(inner)} bits",
                lambda: f"{one} at:{self.array(array)}",
            ]
        )()

    def real(self, depth):
        rng, inner = self.rng, depth - 1
        if depth <= 0:
            return rng.choice([f"f.const:{rng.choice(_REAL)}", "f.get", "const at", "const:1 at"])
        return rng.choice(
            [
                lambda: f"{self.real(inner)} {self.real(inner)} f.{rng.choice(_BINARY)}",
                lambda: f"{self.real(inner)} f.{rng.choice(steps.FLOAT_OPERATIONS[2:])}",
                lambda: f"{self.real(inner)} {self.real(inner)} {self.whole(inner)} f.select",
                lambda: f"{self.whole(inner)} f.convert",
                lambda: f"{self.whole(inner)} at:{self.array(rng.choice(_FLOATS))}",
                lambda: self.real(0),
            ]
        )()

    def flag(self):
        rng = self.rng
        tests = [f"{self.real(1)} {self.real(0)} f.{rng.choice(steps.FLOAT_TESTS)}"]
        tests += [f"{self.whole(1)} {self.whole(0)} {rng.choice(steps.INTEGER_TESTS)}", "const:1"]
        return f"{rng.choice(tests)} {rng.choice(tests)} {rng.choice(['and', 'or', 'xor'])}"

    def add(self, number):
        rng, are_flags = self.rng, self.is_straight and self.rng.random() < 0.4
        values = (
            f"{self.flag()} f.convert" if are_flags else self.real(rng.randrange(3))
            for _ in range(self.measures[number].width)
        )
        index = f"{self.whole(1)} rem_u:{rng.randint(1, 4)}"
        if self.is_straight:
            index = f"{index} {self.whole(2)} {self.flag()} select"
        return f"{index} {' '.join(values)} sum:{number}"

    def statement(self, depth):
        rng, kind = self.rng, self.rng.choice(["", "f."])
        value, items = self.real(2) if kind else self.whole(2), self.array(_LISTS[kind])
        if self.is_straight:
            return f"{value} {kind}set:{0 if kind else rng.randrange(2)}"
        if depth and rng.random() < (0.03 if self.by_row else 0.35):
            turns = rng.choice(["rows:0", "rows:0", f"rows:{int(not self.by_row)}", self.whole(1)])
            self.loops += 1
            body = " ".join(self.statement(depth - 1) for _ in range(3))
            self.loops -= 1
            return f"{turns} repeat {body} end"
        return rng.choice(
            [
                f"{value} {kind}set:{0 if kind else rng.randrange(2)}",
                f"{value} {self.whole(1)} push:{items}",
                f"{self.whole(1)} {value} put:{items}",
                f"{rng.choice(['sort', 'sort', 'clear'])}:{items}",
                self.add(rng.randrange(2)),
            ]
        )
