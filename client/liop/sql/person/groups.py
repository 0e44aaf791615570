"""GROUP BY across people: a group for every value that may occur, whether or not a row has it."""

import itertools
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from liop.sql.person import text
from liop.sql.person.circuit import ONE, ZERO, Gate, look_up, select
from liop.sql.person.scalars import forbidden
from liop.sql.person.values import REST, UNLISTED, Domain, Odds, Value, WholeDouble
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import Column
from liop_protocol import limits
from liop_protocol.stored.dictionary import OTHER

# Groups beyond the bounds are nearly always empty, so they are given up before they cost much time.
_MOST_SPARE_GROUPS = 1024


class _Axis(Struct, frozen=True):
    """Keys that one value decides, such as a code and its name, vary together."""

    columns: list[Column]
    labels: list[tuple[Any, ...]]
    is_usual: list[bool]
    place: Gate
    # Whether `other` holds more than the unlisted text that `text.group_number` puts together.
    gathers: bool


class Groups:
    def __init__(self, keys: Mapping[Column, Value], *, expects_all: bool) -> None:
        axes = _axes(keys, expects_all)
        self.count = math.prod(len(axis.labels) for axis in axes)
        if self.count > limits.MAX_RELEASED_NUMBERS:
            raise _too_many()
        self.index = ZERO
        for axis in axes:
            self.index = self.index * len(axis.labels) + axis.place
        spend(3 * self.count * len(keys))
        places = list(itertools.product(*(range(len(axis.labels)) for axis in axes)))
        self.labels = {
            column: [axis.labels[own[number]][position] for own in places]
            for number, axis in enumerate(axes)
            for position, column in enumerate(axis.columns)
        }
        self.is_usual = [
            all(a.is_usual[n] for a, n in zip(axes, own, strict=True)) for own in places
        ]
        written = [next(n for n, axis in enumerate(axes) if key in axis.columns) for key in keys]
        self.in_order = sorted(range(self.count), key=lambda n: [places[n][a] for a in written])


def gathered(keys: Mapping[Column, Value], *, expects_all: bool) -> dict[Column, Value]:
    """For each key of which several values may share the group `other`: its group, as a number."""
    return {
        column: Value("integer", axis.place)
        for axis in _axes(keys, expects_all)
        if axis.gathers
        for column in axis.columns
    }


def _axes(keys: Mapping[Column, Value], expects_all: bool) -> list[_Axis]:
    alike: dict[tuple[Gate, Gate], dict[Column, Domain]] = {}
    for column, value in keys.items():
        domain = _domain(value)
        alike.setdefault((domain.index, domain.present), {})[column] = domain
    # In a fixed order, so that the order of GROUP BY does not change the plan.
    sets = [alike[pair] for pair in sorted(alike, key=lambda pair: [g.digest for g in pair])]
    roomy = [_axis(domains, keys, spare=True) for domains in sets]
    if expects_all:
        return [replace(axis, is_usual=[True] * len(axis.labels)) for axis in roomy]
    usual = math.prod(max(1, sum(axis.is_usual)) for axis in roomy)
    if math.prod(len(axis.labels) for axis in roomy) <= usual + _MOST_SPARE_GROUPS:
        return roomy
    return [_axis(domains, keys, spare=False) for domains in sets]


def _domain(value: Value) -> Domain:
    if value.kind == "key":
        raise forbidden(value)
    if value.domain is None:
        raise _too_many()
    domain = text.for_grouping(value)
    return domain if _is_text(value) or value.kind != "text" else domain.mapped(int)


def _is_text(value: Value) -> bool:
    return value.kind == "text" and not value.is_numbered


def _axis(domains: dict[Column, Domain], keys: Mapping[Column, Value], *, spare: bool) -> _Axis:
    first = next(iter(domains.values()))
    is_text = [_is_text(keys[column]) for column in domains]
    nothing, others = (None,) * len(domains), tuple(REST if one else UNLISTED for one in is_text)
    spend(3 * first.size * len(domains))
    entries, odds = [], dict[tuple[Any, ...], Odds]()
    for row in zip(*(domain.listing() for domain in domains.values()), strict=True):
        label = tuple(_label(entry, keys[c]) for c, (entry, _) in zip(domains, row, strict=True))
        entries.append(label)
        odds[label] = max(odds.get(label, Odds.NEVER), min(own for _, own in row))
    count = sum(map(bool, odds.values()))
    if not spare:
        entries = [one if odds[one] != Odds.RARE or one == nothing else others for one in entries]
        odds = {one: odds.get(one, Odds.RARE) for one in entries}
    gathers = sum(map(bool, odds.values())) < count or any(
        own and entry is UNLISTED and keys[column].kind != "text"
        for label, own in odds.items()
        for column, entry in zip(domains, label, strict=True)
    )
    if first.present is not ONE:
        odds.setdefault(nothing, Odds.RARE)
    labels = [label for label, own in odds.items() if own] or [nothing]
    labels.sort(key=lambda label: _rank(label[0], is_text[0]))
    places = {label: number for number, label in enumerate(labels)}
    place = look_up(first.index, [places.get(label, 0) for label in entries])
    place = select(first.present, place, places.get(nothing, 0))
    is_usual = [odds.get(one) == Odds.USUAL for one in labels]
    return _Axis(list(domains), labels, is_usual, place, gathers)


def _label(entry: Any, value: Value) -> Any:
    if entry is UNLISTED and _is_text(value):
        return REST
    if not isinstance(entry, float) or value.step < 1:
        return value.typed(entry) if isinstance(entry, float) else entry
    if value.kind != "decimal":
        return int(entry)
    return Decimal(int(entry)) if value.denominator else WholeDouble(entry)


def _rank(label: Any, is_text: bool) -> tuple[int, Any]:
    """Numbers and dates ascend, text stays as it was declared, and NULL comes last."""
    if label is None or label is UNLISTED or label == OTHER:
        return 1 + (label is None), 0
    return 0, 0 if is_text else getattr(label, "length", label)


def _too_many() -> UnsupportedError:
    return UnsupportedError(
        f"GROUP BY or DISTINCT would make more than {limits.MAX_RELEASED_NUMBERS:,} groups, "
        "because every possible value gets one; use wider bins or fewer keys, or give a range in "
        "WHERE"
    )
