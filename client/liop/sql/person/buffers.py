"""Keeps a person's rows in lists, to read them again or in another order."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from liop.sql.person import circuit, numbers, shortcuts, text
from liop.sql.person.circuit import (
    ONE,
    ZERO,
    Gate,
    InputArray,
    State,
    any_of,
    bitwise,
    gate,
    select,
)
from liop.sql.person.code import Code, Statement, item
from liop.sql.person.sizes import SizeFormula
from liop.sql.person.values import UNLISTED, Value
from liop.sql.plain.moments import DAY_MS

Name = TypeVar("Name", bound=Hashable)
# Orders as a signed integer, and the bits that it needs. Under 64 it is never negative.
SortKey = tuple[Gate, int]

_LARGEST = 2**63 - 1
_KEY_BITS, _DATE_BITS, _TIMESTAMP_BITS = 32, 24, 50


class Buffer(Generic[Name]):
    """Filled where it is made. Lists that nothing reads afterwards are dropped."""

    def __init__(
        self,
        code: Code,
        start: Statement,
        values: Mapping[Name, Value],
        size: SizeFormula,
        keys: Sequence[SortKey] = (),
    ) -> None:
        self.size = size
        self._code = code
        self._values = values
        self.total, self._fills = code.live, start.size
        self._words = _packed(keys)
        gates = [one for value in values.values() for one in value.gates]
        leaves = circuit.leaves([*gates, *(key for key, _ in keys)])
        short, in_keys = _short_leaves(values.values()), circuit.leaves(key for key, _ in keys)
        # One that is sorted by travels beside its row's place, and the others share words.
        first = circuit.leaves(key for key, _ in keys[:1] if self._words)
        self._carried = next(filter(short.__contains__, first), None)
        sharing = [leaf for leaf in leaves if leaf in short and leaf not in in_keys]
        self._halves = {
            _joined(*two): two for two in zip(sharing[::2], sharing[1::2], strict=False)
        }
        apart = {self._carried, *itertools.chain(*self._halves.values())}
        self._lists: dict[Gate, State] = {}
        for word in [*(leaf for leaf in leaves if leaf not in apart), *self._halves]:
            self._lists[word] = code.new_list(start, size, is_float=word.is_float)
            code.push(self._lists[word], word)
        self.count = code.variable(start)
        # Each pair is a word to sort by, and a row's place in the other lists.
        self._pairs = code.new_list(start, size * SizeFormula.of(2)) if self._words else None
        if self._pairs:
            code.push(self._pairs, self._words[-1])
            code.push(
                self._pairs,
                _joined(self.count, self._carried, is_positive=True)
                if self._carried
                else self.count,
            )
        code.assign(self.count, self.count + code.guard)

    def sort(self) -> None:
        """Call it once the loops that filled the buffer are closed."""
        code = self._code
        for word in reversed(self._words if self._pairs else ()):
            if word is not self._words[-1]:
                with code.scope():
                    place = self.loop()
                    code.emit("put", self._pairs, _doubled(place), self.reading(place)(word))
            code.emit("sort", self._pairs).size = self.total

    def loop(self) -> Gate:
        is_read_once = self._code.live is self._fills
        return self._code.loop(self.count, self.size, self.total if is_read_once else None)

    def reading(self, place: Gate) -> circuit.Change:
        """Turns a formula of the row that was stored into one of the row at `place`."""
        row = item(self._pairs, _doubled(place) + 1) if self._pairs else place
        found = {}
        if self._carried:
            row, found[self._carried] = bitwise("and", row, 2**31 - 1), bitwise("shr_s", row, 32)
        for word, items in self._lists.items():
            found[word] = stored = item(items, row)
            if word in self._halves:
                low, high = self._halves[word]
                found[low] = bitwise("shr_s", bitwise("shl", stored, 32), 32)
                found[high] = bitwise("shr_s", stored, 32)
        return circuit.replacing(found)

    def row(self, place: Gate) -> dict[Name, Value]:
        change = self.reading(place)
        return {name: value.with_gates(change) for name, value in self._values.items()}

    def differ(self, keys: Sequence[SortKey], first: Gate, second: Gate) -> Gate:
        one, other = self.reading(first), self.reading(second)
        return any_of(*(one(word).ne(other(word)) for word in _packed(keys)))


def _short_leaves(values: Iterable[Value]) -> set[Gate]:
    """The columns that fit 32 bits with their sign."""
    codes = (one.code for one in values if one.kind in ("date", "key", "text"))
    return {one for one in codes if isinstance(one.detail, InputArray) and shortcuts.are_taken()}


def _joined(low: Gate, high: Gate, *, is_positive: bool = False) -> Gate:
    low = low if is_positive else bitwise("and", low, 2**32 - 1)
    return bitwise("or", low, bitwise("shl", high, 32))


def _doubled(place: Gate) -> Gate:
    return bitwise("shl", place, 1) if shortcuts.are_taken() else place * 2


def equality_keys(code: Code, value: Value) -> list[SortKey]:
    """They bring equal values together, in whatever order."""
    if value.kind == "text" and any(entry is UNLISTED for entry, _ in value.listed.listing()):
        return [(select(value.known, text.identity(code, value), _LARGEST), 64)]
    return sort_keys(code, value)


def sort_keys(
    code: Code, value: Value, *, descending: bool = False, nulls_first: bool = False
) -> list[SortKey]:
    key, bits = _ordinal(code, numbers.settled(value))
    if key.is_constant and value.known.is_constant:
        return []
    if bits == 64:
        key = bitwise("xor", key, -1) if descending else key
        return [(select(value.known, key, -_LARGEST if nulls_first else _LARGEST), 64)]
    key = circuit.number(2**bits - 1) - key if descending else key
    if value.known is ONE:
        return [(key, bits)]
    return [(select(value.known, key + 1, 0 if nulls_first else 2**bits + 1), bits + 1)]


def _ordinal(code: Code, value: Value) -> SortKey:
    if value.kind == "text":
        (rank,), count = text.ranks(code, value)
        return rank, count.bit_length()
    if value.kind in ("boolean", "null", "key"):
        return value.code, _KEY_BITS if value.kind == "key" else 1
    if value.kind in ("date", "timestamp"):
        bits = _DATE_BITS if value.kind == "date" else _TIMESTAMP_BITS
        return bitwise("and", value.code + 2 ** (bits - 1), 2**bits - 1), bits
    if not value.code.is_float:
        return value.code + value.months * (30 * DAY_MS), 64
    # A float's bits order as it does, once those of a negative one are turned round.
    own = gate("bits", gate("f.add", value.code, circuit.number(0.0), is_float=True))
    return bitwise("xor", own, bitwise("shr_u", bitwise("shr_s", own, 63), 1)), 64


def _packed(keys: Sequence[SortKey]) -> list[Gate]:
    words, free = [ZERO], 63
    for key, bits in dict.fromkeys(keys):
        if bits > free:
            words, free = [*words, ZERO], 63
        words[-1] = (
            key if words[-1] is ZERO else bitwise("or", bitwise("shl", words[-1], bits), key)
        )
        free -= bits
    return [word for word in words if word is not ZERO]
