"""Window functions over one person's rows, which a buffer holds in the window's order."""

import math
from collections.abc import Hashable, Sequence

from liop.sql.person import circuit, shortcuts
from liop.sql.person.accumulators import accumulate
from liop.sql.person.buffers import Buffer, SortKey
from liop.sql.person.circuit import ONE, ZERO, Gate, all_of, any_of, larger, select, smaller, unary
from liop.sql.person.code import Code, item
from liop.sql.person.scalars import as_numbers, choose, operate
from liop.sql.person.sizes import SizeFormula
from liop.sql.person.values import NULL, Bounds, Value, holds, literal, with_domain
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import Call, Column

_RANKS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead")


class Windows:
    """The buffer holds each call's expressions under themselves."""

    def __init__(
        self,
        code: Code,
        buffer: Buffer[Hashable],
        calls: dict[Column, Call],
        keys: tuple[Sequence[SortKey], Sequence[SortKey]],
        most_rows: int,
    ) -> None:
        self._code, self._buffer, self._calls, self._most_rows = code, buffer, calls, most_rows
        self._is_partitioned = bool(keys[0])
        start = code.mark()
        names = ("start", "peers_start", "dense_rank", "end", "peers_end")
        self._lists = {name: code.new_list(start, buffer.size) for name in names}
        self._running: dict[Column, Buffer[None]] = {}
        for sign, edges in ((1, names[:2]), (-1, names[3:])):
            with code.scope():
                turn = buffer.loop()
                place = turn if sign > 0 else buffer.count - 1 - turn
                is_new = any_of(turn.eq(0), buffer.differ(keys[0], place, place - sign))
                is_new_peer = any_of(is_new, buffer.differ(keys[1], place, place - sign))
                for name, begins in zip(edges, (is_new, is_new_peer), strict=True):
                    edge = code.variable(start)
                    code.assign(edge, select(begins, place + (sign < 0), edge))
                    code.push(self._lists[name], edge)
                if sign < 0:
                    continue
                dense = code.variable(start)
                code.assign(dense, select(is_new, 1, dense + is_new_peer))
                code.push(self._lists["dense_rank"], dense)
                for column, call in calls.items():
                    if call.name not in _RANKS and _runs_from_the_start(call):
                        args, included = self._arguments(call, place)
                        so_far = accumulate(code, start, call, args, included, most_rows, is_new)
                        self._running[column] = Buffer(code, start, {None: so_far}, buffer.size)

    def results(self, place: Gate) -> dict[Column, Value]:
        return {column: self._result(column, call, place) for column, call in self._calls.items()}

    def _edge(self, name: str, place: Gate) -> Gate:
        if not self._is_partitioned and name in ("start", "end"):
            return ZERO if name == "start" else self._buffer.count
        backwards = self._buffer.count - 1 - place
        return item(self._lists[name], backwards if name.endswith("end") else place)

    def _arguments(self, call: Call, place: Gate) -> tuple[list[Value], Gate]:
        row = self._buffer.row(place)
        return [row[arg] for arg in call.args], holds(row[call.condition])

    def _result(self, column: Column, call: Call, place: Gate) -> Value:
        start, end = self._edge("start", place), self._edge("end", place)
        rank, size = self._edge("peers_start", place) - start, end - start
        match call.name:
            case "row_number" | "rank" | "dense_rank":
                numbers = {"row_number": place - start + 1, "rank": rank + 1}
                return self._whole(numbers.get(call.name) or self._edge("dense_rank", place))
            case "percent_rank" | "cume_dist":
                share = rank / larger(size - 1, 1)
                if call.name == "cume_dist":
                    share = (self._edge("peers_end", place) - start) / size
                return Value("decimal", share, ONE, Bounds.firm(0, 1))
            case "ntile":
                return self._tile(
                    place - start, size, _count(call, self._arguments(call, place)[0][0])
                )
            case "lag" | "lead":
                args, _ = self._arguments(call, place)
                distance = _count(call, args[1]) if args[1:] else 1
                other = place + (distance if call.name == "lead" else -distance)
                found = self._buffer.row(other)[call.args[0]]
                edges = [other.ge(start), other.lt(end)]
                if shortcuts.are_taken():  # it can leave by one side only
                    del edges[(distance < 0) == (call.name == "lead")]
                is_inside = all_of(*edges)
                return choose(
                    is_inside, *as_numbers(self._code, [found, args[2] if args[2:] else NULL])
                )
        return self._over_frame(column, call, place, start, end)

    def _whole(self, number: Gate) -> Value:
        bounds = Bounds(1, self._most_rows, 1, math.inf)
        return with_domain(Value("integer", number, ONE, bounds, 1), headroom=32)

    def _tile(self, number: Gate, size: Gate, tiles: int) -> Value:
        """The first tiles take one row more than the others."""
        small = unary("floor", size / max(1, tiles))
        large = size - small * tiles
        edge = large * (small + 1)
        beyond = large + unary("floor", (number - edge) / larger(small, 1))
        tile = select(number.lt(edge), unary("floor", number / (small + 1)), beyond)
        return with_domain(Value("integer", tile + 1, ONE, Bounds.firm(1, max(1, tiles)), 1))

    def _over_frame(self, column: Column, call: Call, place: Gate, start: Gate, end: Gate) -> Value:
        code, frame = self._code, call.frame
        low, high = start, end
        if frame.start == 0 or (frame.start and not frame.by_value):
            low = (
                self._edge("peers_start", place)
                if frame.by_value
                else larger(start, place + frame.start)
            )
        if frame.end == 0 or (frame.end and not frame.by_value):
            high = (
                self._edge("peers_end", place)
                if frame.by_value
                else smaller(end, place + frame.end + 1)
            )
        if column in self._running:
            result = self._running[column].row(high - 1)[None]
            return choose(high.gt(start), result, literal(0) if call.name == "count" else NULL)
        size, mark = self._buffer.size, code.mark()
        if not frame.by_value and None not in (frame.start, frame.end):
            size = SizeFormula.of(min(max(0, frame.end - frame.start + 1), 64 * self._most_rows))
        with code.scope():
            other = low + code.loop(larger(high - low, 0), size)
            args, included = self._arguments(call, other)
            if frame.by_value:
                included = all_of(included, self._is_near(call, place, other))
            return accumulate(code, mark, call, args, included, self._most_rows)

    def _is_near(self, call: Call, place: Gate, other: Gate) -> Gate:
        near = ONE
        for distance, is_start in ((call.frame.start, True), (call.frame.end, False)):
            if distance:
                (order,) = call.order
                own, theirs = (self._buffer.row(one)[order.expr] for one in (place, other))
                bound = operate(
                    self._code, "sub" if order.descending else "add", [own, literal(distance)]
                )
                test = operate(
                    self._code, "ge" if is_start != order.descending else "le", [theirs, bound]
                )
                # A NULL lies beyond every value, on the side where the order puts it.
                beyond = theirs.known if is_start == order.nulls_first else own.known
                apart = select(own.known.eq(theirs.known), 1, beyond)
                near = all_of(near, select(all_of(own.known, theirs.known), test.code, apart))
        return near


def _runs_from_the_start(call: Call) -> bool:
    return call.frame.start is None and not (call.frame.by_value and call.frame.end)


def _count(call: Call, value: Value) -> int:
    if not value.is_constant or value.kind != "integer":
        raise UnsupportedError(f"{call.text} needs a whole number that is constant")
    return int(circuit.as_int(value.code).detail)
