"""Text within a person. What the dictionary lists is worked out here, into a table to look up.

A value that it does not list is worked out in the program, from its spelling. Where that cannot
be done, the person is counted as doubtful.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from liop.sql.parse.syntax import quoted
from liop.sql.person import circuit
from liop.sql.person.circuit import ONE, ZERO, Gate, all_of, any_of, bitwise, look_up, select
from liop.sql.person.code import Code
from liop.sql.person.values import (
    MOST_CHOICES,
    UNLISTED,
    Bounds,
    Domain,
    Listing,
    Odds,
    Value,
    from_domain,
    truth,
)
from liop.sql.plain.scalars import COMPARISONS, as_text, call, like_pieces
from liop.sql.refusal import UnsupportedError, spend
from liop_protocol.stored.dictionary import OTHER
from liop_protocol.stored.table import CUT_SHORT

_MULTIPLIER = 0x9E37_79B9_7F4A_7C15
_MOST_PIECES = 60
_MOST_DIGITS = 15
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def tabulate(code: Code, op: str, args: Sequence[Value], detail: Any) -> Value:
    """Any strict operation, on values that each come from a list."""
    if op in COMPARISONS and args[0].is_constant:
        op, args = _MIRRORED[op], args[::-1]
    varying = [arg for arg in args if not arg.is_constant]
    if op in ("eq", "ne", "in") and len(varying) == 1 and args[0].column:
        wanted = detail if op == "in" else {args[1].constant}
        if found := _among_declared(args[0], wanted, op):
            return found
    joint = _joint([arg.listed for arg in varying])

    def result(entries: tuple[Any, ...]) -> Any:
        if UNLISTED in entries:
            return UNLISTED
        given = iter(entries)
        return call(op, [arg.constant if arg.is_constant else next(given) for arg in args], detail)

    domain = joint.mapped(result)
    value, unlisted = from_domain(domain), all_of(domain.present, _is_unlisted(domain))
    if unlisted is ZERO:
        return value
    constants = [arg.constant for arg in args[1:] if arg.is_constant]
    spelled = None
    if len(constants) == len(args) - 1 and args[0].spelling:
        spelled = _on_spelling(op, args[0].spelling, constants, detail)
    if spelled is None:
        if op in (*COMPARISONS, "in", "like", "regexp"):
            code.doubt(unlisted)
            return truth(select(unlisted, op == "ne", value.code), any_of(unlisted, value.known))
        code.doubt(unlisted if value.kind != "text" else ZERO)
        return value
    own, unsure = spelled
    code.doubt(all_of(unlisted, unsure))
    if isinstance(own, tuple):
        return replace(value, spelling=own)
    known = select(unlisted, own.known, value.known)
    if own.kind == "boolean":
        return truth(select(unlisted, own.code, value.code), known)
    bounds = replace(value.bounds, least=own.bounds.least, most=own.bounds.most, typical=None)
    return Value(own.kind, select(unlisted, own.code, value.code), known, bounds, own.step)


def identity(code: Code, value: Value) -> Gate:
    """A number that is the same for the same text, whatever list it comes from."""
    entries = [entry for entry, _ in value.listed.listing()]
    spend(4 * len(entries))
    listed = look_up(
        value.code, [fingerprint(one) if isinstance(one, str) else 0 for one in entries]
    )
    unlisted = _is_unlisted(value.listed)
    unsure = value.spelling[-1].eq(CUT_SHORT) if value.spelling else ONE
    code.doubt(all_of(value.known, unlisted, unsure))
    return select(unlisted, _fingerprint_of(value.spelling), listed)


def fingerprint(text: str) -> int:
    total = 0
    for byte in reversed(text.encode(errors="replace")):
        total = (total * _MULTIPLIER + byte) % 2**64
    return (total + 2**63) % 2**64 - 2**63


def ranks(code: Code, *values: Value) -> tuple[list[Gate], int]:
    """Each one's place in the order of all their labels, and how many places there are."""
    entries = [[entry for entry, _ in value.listed.listing()] for value in values]
    labels = {entry for own in entries for entry in own if isinstance(entry, str)}
    ordered = sorted(labels, key=int if all(value.is_numbered for value in values) else str)
    place = {label: number for number, label in enumerate(ordered)}
    for value in values:
        code.doubt(all_of(value.known, _is_unlisted(value.listed)))
    tables = ([place.get(entry, len(place)) for entry in own] for own in entries)
    return [look_up(v.code, table) for v, table in zip(values, tables, strict=True)], len(place) + 1


def for_grouping(value: Value) -> Domain:
    """What LEFT or UPPER made of an unlisted value may be a label after all."""
    domain = value.listed
    if not value.spelling or value.column:
        return domain
    listing = list(domain.listing())
    if len(value.spelling) == 1:
        listing += [(chr(byte), Odds.RARE) for byte in range(128) if chr(byte).isalnum()]
    found = {fingerprint(one): n for n, (one, _) in enumerate(listing) if isinstance(one, str)}
    prints, own = sorted(found), _fingerprint_of(value.spelling)
    place = circuit.count_up_to(own, prints) - 1
    is_label = all_of(_is_unlisted(domain), place.ge(0), look_up(place, prints).eq(own))
    index = select(is_label, look_up(place, [found[one] for one in prints]), domain.index)
    return Domain(index, domain.present, len(listing), lambda: listing)


def group_number(value: Value) -> Value:
    """The same for all the values that GROUP BY puts together across people."""
    domain = for_grouping(value)
    labels = [OTHER if entry is UNLISTED else entry for entry, _ in domain.listing()]
    numbers = {label: number for number, label in enumerate(labels)}
    return Value("integer", look_up(domain.index, [numbers[one] for one in labels]), value.known)


def _is_unlisted(domain: Domain) -> Gate:
    return look_up(domain.index, [int(entry is UNLISTED) for entry, _ in domain.listing()])


def _among_declared(value: Value, wanted: set[Any], op: str) -> Value | None:
    """None if a value that the dictionary does not list could be one of those wanted."""
    labels = [OTHER if entry is UNLISTED else entry for entry, _ in value.listed.listing()]
    spelled = {as_text(one) for one in wanted if one is not None}
    if spelled <= {*labels} and len(spelled) == len(wanted):
        found = look_up(value.code, [int(label in spelled) for label in labels])
        return truth(circuit.negate(found) if op == "ne" else found, value.known)
    is_known = any(call("in", [label], frozenset(wanted)) for label in labels)
    if not (is_known or value.spelling) and spelled:
        # Such a test would quietly find nothing, and still be paid for.
        shown = ", ".join("'" + label.replace("'", "''") + "'" for label in labels[:12])
        raise UnsupportedError(
            f"{min(spelled)[:80]!r} is not a declared value of {quoted(value.column)}; "
            f"they are {shown}" + " and more" * (len(labels) > 12)
        )
    return None


def _joint(domains: Sequence[Domain]) -> Domain:
    """Its entries are tuples, of one entry of each."""
    sources = {domain.index: domain.size for domain in domains}
    index, size = ZERO, 1
    for own, count in sources.items():
        index, size = index * count + own, size * count
    if size > MOST_CHOICES:
        raise UnsupportedError(f"an operation on text has more than {MOST_CHOICES:,} cases")

    def listing() -> Listing:
        spend(3 * size * len(domains))
        columns = [(domain.listing(), list(sources).index(domain.index)) for domain in domains]
        rows = (
            [listed[places[source]] for listed, source in columns]
            for places in itertools.product(*map(range, sources.values()))
        )
        return [(tuple(entry for entry, _ in row), min(odds for _, odds in row)) for row in rows]

    present = all_of(*(domain.present for domain in domains))
    return Domain(index, present, size, functools.cache(listing))


def _fingerprint_of(spelling: Sequence[Gate]) -> Gate:
    terms = [byte * pow(_MULTIPLIER, place, 2**64) for place, byte in enumerate(spelling)]
    return circuit.balanced(Gate.__add__, terms or [ZERO])


def _on_spelling(
    op: str, spelling: tuple[Gate, ...], constants: list[Any], detail: Any
) -> tuple[Value | tuple[Gate, ...], Gate] | None:
    """The result or its spelling, and where it cannot be trusted. None for another operation."""
    is_cut = spelling[-1].eq(CUT_SHORT)
    wanted = sorted(detail - {None}, key=repr) if op == "in" else constants

    def beyond_ascii(some: Sequence[Gate]) -> Gate:
        return circuit.balanced(functools.partial(bitwise, "or"), some or [ZERO]).ge(0x80)

    if op in (*COMPARISONS, "in") and not all(isinstance(one, str) for one in wanted):
        number = _as_number(spelling)
        tests = (
            circuit.compare("eq" if op == "in" else op, number.code, float(one)) for one in wanted
        )
        return truth(any_of(*tests), number.known), circuit.negate(number.known)
    if op in ("eq", "ne", "in"):
        found = any_of(*(_fingerprint_of(spelling).eq(fingerprint(one)) for one in wanted))
        unsure = is_cut if any(len(one.encode()) > len(spelling) for one in wanted) else ZERO
        known = found if op == "in" and None in detail else ONE
        return truth(circuit.negate(found) if op == "ne" else found, known), unsure
    if op in COMPARISONS:
        order, pivot = ZERO, constants[0].encode() + b"\0"
        for byte, own in reversed(list(zip(pivot, (*spelling, ZERO), strict=False))):
            order = select(own.eq(byte), order, own - byte)
        return truth(circuit.compare(op, order, 0)), is_cut if len(pivot) >= len(spelling) else ZERO
    if op == "like" and len(pieces := like_pieces(*detail)) <= _MOST_PIECES:
        head = list(itertools.takewhile(bool, pieces))
        start = "".join(map(str, head)).encode()
        if set(pieces[len(head) :]) == {""} and len(start) < len(spelling):
            return truth(all_of(*map(Gate.eq, spelling, start))), ZERO
        return truth(_matches(spelling, pieces)), beyond_ascii(
            spelling
        ) if None in pieces else is_cut
    if op in ("left", "substr") and all(isinstance(n, int) and n > 0 for n in constants):
        first = constants[0] - 1 if op == "substr" else 0
        end = first + constants[-1] if op == "left" or constants[1:] else len(spelling)
        return spelling[first:end] or (ZERO,), beyond_ascii(spelling[:end])
    if op in ("lower", "upper"):
        table = list(getattr(bytes(range(256)), op)())
        return tuple(look_up(byte, table) for byte in spelling), beyond_ascii(spelling)
    if op in ("double", "integer"):
        number = _as_number(spelling)
        kind = "integer" if op == "integer" else "decimal"
        return replace(number, kind=kind), circuit.negate(number.known)
    if op == "length":
        count = circuit.balanced(Gate.__add__, [byte.ne(0) for byte in spelling])
        return Value("integer", count, ONE, Bounds.firm(0, len(spelling)), 1), beyond_ascii(
            spelling
        )
    return None


def _as_number(spelling: Sequence[Gate]) -> Value:
    """NULL unless it is all digits."""
    total, fits = ZERO, []
    for byte in spelling[:_MOST_DIGITS]:
        total = select(byte.eq(0), total, total * 10 + (byte - ord("0")))
        fits.append(any_of(byte.eq(0), all_of(byte.ge(ord("0")), byte.le(ord("9")))))
    fits += [byte.eq(0) for byte in spelling[_MOST_DIGITS:][:1]]
    return Value("integer", total, all_of(*fits), Bounds(least=0), 1)


def _matches(spelling: Sequence[Gate], pieces: list[str | None]) -> Gate:
    """Bit n of the state says that the pattern's first n bytes have been matched."""
    wanted: list[int | None] = []
    stays = 0
    for piece in pieces:
        stays |= (piece == "") << len(wanted)
        wanted += [None] if piece is None else list(piece.encode())
    if len(wanted) > _MOST_PIECES:
        raise UnsupportedError(f"a LIKE pattern may have at most {_MOST_PIECES} bytes here")
    masks = [
        sum(2 << n for n, one in enumerate(wanted) if one in (None, byte)) for byte in range(256)
    ]
    state = ONE
    for byte in spelling:
        moved = bitwise("and", bitwise("shl", state, 1), look_up(byte, masks))
        state = select(byte.eq(0), state, bitwise("or", moved, bitwise("and", state, stays)))
    return bitwise("and", bitwise("shr_u", state, len(wanted)), 1)
