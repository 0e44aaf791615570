"""SQL's values inside a program, with what the dictionary says to expect of them."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from enum import IntEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from liop.sql.person import circuit
from liop.sql.person.circuit import ONE, ZERO, Gate, all_of, number, select
from liop.sql.plain import moments
from liop.sql.plain.scalars import kind_of
from liop.sql.refusal import UnsupportedError, spend
from liop_protocol.stored.dictionary import OTHER

NUMERIC = ("integer", "decimal", "boolean", "null")
MOST_CHOICES = 2**17
WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")


class Unlisted:
    """Stands for every value that a domain does not list."""


class Rest(str):
    """The label of the group that gathers unlisted text."""


class WholeDouble(float):
    """The label of a bin such as FLOOR(x). It is shown as an integer, but divides as a float."""


UNLISTED, REST = Unlisted(), Rest(OTHER)


class Odds(IntEnum):
    NEVER = 0
    # Such a group is shown only if it stands out from the noise.
    RARE = 1
    USUAL = 2


Listing = Sequence[tuple[Any, Odds]]


class Bounds(Struct, frozen=True):
    """A value is expected in `low..high`, and may lie anywhere in `least..most`."""

    low: float = -math.inf
    high: float = math.inf
    least: float = -math.inf
    most: float = math.inf
    typical: float | None = None

    @classmethod
    def firm(cls, low: float, high: float) -> "Bounds":
        return cls(low, high, low, high, low if low == high else None)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, least: float, most: float) -> "Bounds":
        least, most = max(least, self.least), min(most, self.most)
        low, high = (min(max(end, least), most) for end in (self.low, self.high))
        if self.low < self.high and low == high and least < most:  # all of it is past the bounds
            span = min(self.high - self.low, max(abs(low), 1))
            low, high = max(least, low - span), min(most, high + span)
        typical = self.typical if self.typical is not None and low <= self.typical <= high else None
        return Bounds(low, high, least, most, typical)


def combined(function: Callable[..., float], *all_: Bounds) -> Bounds:
    """For a function that only rises or only falls in each of its arguments."""

    def ends(pairs: Iterator[tuple[float, float]]) -> tuple[float, float]:
        corners = [safely(*corner) for corner in itertools.product(*pairs)]
        return min(corners), max(corners)

    def safely(*values: float) -> float:
        try:
            result = function(*values)
        except OverflowError:
            return math.copysign(math.inf, values[0])
        return 0.0 if math.isnan(result) else result

    typicals = [one.typical for one in all_ if one.typical is not None]
    typical = safely(*typicals) if len(typicals) == len(all_) else None
    usual, firm = ends((b.low, b.high) for b in all_), ends((b.least, b.most) for b in all_)
    return Bounds(*usual, *firm, typical if math.isfinite(typical or 0) else None)


class Domain(Struct, frozen=True, eq=False):
    """Where `present` holds, the value is the entry `index` of a list that is known here."""

    index: Gate
    present: Gate
    size: int
    # Cached, and called only if the list is needed.
    listing: Callable[[], Listing]
    # Whether a value inside the bounds may fall between two entries.
    has_gaps: bool = False

    def mapped(self, function: Callable[[Any], Any]) -> "Domain":
        def listing() -> Listing:
            spend(self.size)
            results = {None: None, UNLISTED: UNLISTED}
            for entry, _ in self.listing():
                if entry not in results:
                    results[entry] = function(entry)
            return [(results[entry], odds) for entry, odds in self.listing()]

        return replace(self, listing=functools.cache(listing))


class Value(Struct, frozen=True, eq=False):
    """Where `known` is 0 it is NULL, and `code` is arbitrary.

    A date's code counts days, and that of a timestamp or an interval milliseconds. Text is its
    domain's index, and a key its rank within the person.
    """

    kind: str
    code: Gate
    known: Gate = ONE
    bounds: Bounds = Bounds()
    # What its values are usually multiples of, or 0. From 1 up they always are.
    step: float = 0
    domain: Domain | None = None
    # For text that its domain does not list: its UTF-8, padded with zeros.
    spelling: tuple[Gate, ...] = ()
    months: Gate = ZERO
    # The column that it is, if it is one as it was sealed.
    column: str = ""
    # Whether its labels are codes that are whole numbers, and are ordered as those.
    is_numbered: bool = False
    # A DECIMAL is an exact multiple of one over this. It is 0 for a DOUBLE.
    denominator: int = 0
    # Whether a DECIMAL's code may have drifted from its value, as 3 * 0.1 does in floats.
    drifts: bool = False

    @property
    def gates(self) -> list[Gate]:
        listed = [self.domain.index, self.domain.present] if self.domain else []
        return [self.code, self.known, self.months, *listed, *self.spelling]

    @property
    def is_constant(self) -> bool:
        return self.code.is_constant and self.known is ONE and self.kind != "key"

    @property
    def constant(self) -> Any:
        return self.typed(self.listed.listing()[self.listed.index.detail][0])

    def typed(self, entry: Any) -> Any:
        """An entry of its domain, which may list a number in another type."""
        if self.kind != "decimal" or not isinstance(entry, int | float):
            return entry
        return Decimal(repr(entry)) if self.denominator else float(entry)

    @property
    def listed(self) -> Domain:
        if self.domain is None:
            raise UnsupportedError(
                f"this needs a list of a {self.kind}'s values, and it has too many"
            )
        return self.domain

    def with_gates(self, change: Callable[[Gate], Gate]) -> "Value":
        old = self.domain
        return replace(
            self,
            code=change(self.code),
            known=change(self.known),
            months=change(self.months),
            domain=old and replace(old, index=change(old.index), present=change(old.present)),
            spelling=tuple(map(change, self.spelling)),
        )

    def only_if(self, condition: Gate) -> "Value":
        old = self.domain
        domain = old and replace(old, present=all_of(old.present, condition))
        return replace(self, known=all_of(self.known, condition), domain=domain)


NULL = Value("null", ZERO, ZERO, Bounds.firm(0, 0), 1, Domain(ZERO, ZERO, 0, list))


def truth(code: Gate, known: Gate = ONE) -> Value:
    domain = Domain(code, known, 2, lambda: [(False, Odds.USUAL), (True, Odds.USUAL)])
    return Value("boolean", code, known, Bounds.firm(0, 1), 1, domain)


def holds(value: Value) -> Gate:
    """1 where the value is true; 0 where it is false or NULL."""
    if value.kind not in NUMERIC:
        raise UnsupportedError(f"a value of the type {value.kind} is not a condition")
    return all_of(value.known, value.code if value.kind == "boolean" else value.code.ne(0))


def code_of(entry: Any) -> float:
    """The number that stands for a plain value."""
    match kind_of(entry):
        case "date":
            return moments.milliseconds(entry) // moments.DAY_MS
        case "timestamp":
            return moments.milliseconds(entry)
        case "interval":
            return int(entry.milliseconds)
        case "integer" | "boolean" if abs(entry) <= 2**53:
            return int(entry)
    return float(entry)


def plain_of(kind: str, code: float) -> Any:
    if kind in ("date", "timestamp"):
        moment = moments.instant(code * moments.DAY_MS if kind == "date" else code)
        return moment.date() if kind == "date" else moment
    return {"integer": int, "boolean": bool}.get(kind, float)(code)


def literal(entry: Any) -> Value:
    if entry is None:
        return NULL
    value = from_domain(Domain(ZERO, ONE, 1, lambda: [(entry, Odds.USUAL)]))
    return replace(value, months=number(entry.months)) if value.kind == "interval" else value


def from_domain(domain: Domain) -> Value:
    entries = [entry for entry, _ in domain.listing()]
    listed = [entry for entry in entries if entry is not None and entry is not UNLISTED]
    kinds = set(map(kind_of, listed)) or {"text" if UNLISTED in entries else "null"}
    if kinds == {"null"}:
        return NULL
    if "list" in kinds or (len(kinds) > 1 and not kinds <= set(NUMERIC)):
        raise UnsupportedError(f"{' and '.join(sorted(kinds))} values cannot be used here")
    is_text = kinds == {"text"}
    has = [int(entry is not None and (is_text or entry is not UNLISTED)) for entry in entries]
    known = all_of(domain.present, circuit.look_up(domain.index, has))
    if is_text:
        return Value("text", domain.index, known, domain=domain)
    codes = [
        code_of(entry if found else listed[0]) for entry, found in zip(entries, has, strict=True)
    ]
    if any(isinstance(code, float) for code in codes):
        codes = list(map(float, codes))
    kind = kinds.pop() if len(kinds) == 1 else "decimal" if "decimal" in kinds else "integer"
    step = 1 if all(code % 1 == 0 for code in codes) else 0
    bounds = Bounds.firm(min(codes), max(codes))
    value = Value(kind, circuit.look_up(domain.index, codes), known, bounds, step, domain)
    if kind != "decimal" or any(isinstance(entry, float) for entry in listed):
        return value
    return replace(value, denominator=math.lcm(*{one.as_integer_ratio()[1] for one in listed}))


def with_domain(value: Value, other: Domain | None = None, *, headroom: int = 2) -> Value:
    """With the shorter of `other` and the range of its own values."""
    own = _range(value, headroom)
    if own and other:
        own = own if (own.has_gaps, own.size) < (other.has_gaps, other.size) else other
    return replace(value, domain=own or other)


def _range(value: Value, headroom: int) -> Domain | None:
    """The bounds may be wrong, so the range goes on beyond them."""
    bounds, scale = value.bounds, 1 if value.step >= 1 else round(1 / (value.step or 1))
    if not value.step or value.kind == "interval" or not bounds.magnitude * scale < 2**50:
        return None
    low, high = math.ceil(bounds.low * scale - 1e-6), math.floor(bounds.high * scale + 1e-6)
    room = max(high - low + 1, headroom)
    first = (
        low if low == 0 else math.ceil(max(low - room, bounds.least * scale, -(2**50) * (low < 0)))
    )
    last = math.floor(min(high + room, bounds.most * scale))
    if not 0 <= last - first < MOST_CHOICES:
        return None
    code = value.code if scale == 1 else circuit.unary("nearest", value.code * float(scale))
    tests = [code.ge(first) if first > bounds.least * scale else ONE]
    tests += [code.le(last) if last < bounds.most * scale else ONE]
    inside = all_of(*tests, ONE if scale == 1 else (code / float(scale)).eq(value.code))
    size = last - first + 1

    def entry(place: int) -> Any:
        try:
            return plain_of(value.kind, place / scale if scale > 1 else place)
        except OverflowError:
            return UNLISTED

    def listing() -> Listing:
        spend(2 * size)
        odds = (Odds.USUAL if low <= n <= high else Odds.RARE for n in range(first, last + 1))
        found = list(zip(map(entry, range(first, last + 1)), odds, strict=True))
        return found + [(UNLISTED, Odds.RARE)] * (inside is not ONE)

    index = select(inside, circuit.as_int(code) - first, size)
    return Domain(
        index, value.known, size + (inside is not ONE), functools.cache(listing), scale > 1
    )
