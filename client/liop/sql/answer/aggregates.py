"""Aggregates and windows over an answer's rows, or over a public table's."""

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from liop.sql.answer.expressions import is_true, operate
from liop.sql.answer.frames import Cells, Frame, Mask, Noised, as_noised, as_plain, taken
from liop.sql.answer.sample import Floats, margins
from liop.sql.person.values import UNLISTED
from liop.sql.plain.scalars import call as plain_call
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import Call, Order

Rows = Sequence[int]


def aggregated(
    call: Call, args: list[Cells], condition: Cells, frame: Frame, groups: Sequence[Rows]
) -> Cells:
    spend(sum(map(len, groups)) // 4 + 5 * len(groups))
    masks = [frame.kept, frame.peopled if call.name != "sum" else None]
    included: Mask = functools.reduce(
        np.logical_and,
        (mask for mask in masks if mask is not None),
        is_true(as_noised(condition).draws),
    )
    if call.distinct or call.name not in (
        "count",
        "sum",
        "avg",
        "min",
        "max",
        "quantile_cont",
        "quantile_disc",
    ):
        rows = [[row for row in group if included[row, 0]] for group in groups]
        if not call.distinct:
            chosen: Cells = taken(args[0], [_chosen(call, args, own) for own in rows])
            return chosen
        keys = list(zip(*map(as_plain, args), strict=True))
        groups = [list({keys[row]: row for row in own}.values()) for own in rows]
    for arg in args:
        is_known = (
            ~np.isnan(arg.draws)
            if isinstance(arg, Noised)
            else np.array([c is not None for c in as_plain(arg)], bool)[:, None]
        )
        included = included & is_known
    is_plain = included.shape[1] == 1 and not any(isinstance(arg, Noised) for arg in args)
    if is_plain and call.name in ("min", "max"):
        cells, op = as_plain(args[0]), "least" if call.name == "min" else "greatest"
        kept = (
            [cells[row] for row in group if included[row, 0] and cells[row] is not UNLISTED]
            for group in groups
        )
        return [plain_call(op, values) for values in kept]
    value = (
        as_noised(args[0]) if call.name != "count" else Noised(np.ones((frame.size, 1)), "integer")
    )
    draws = np.where(included, value.draws, np.nan)
    found = np.array([_reduced(call, draws[list(own)]) for own in groups])
    kind = (
        "decimal"
        if call.name in ("avg", "quantile_cont") and value.kind not in ("date", "timestamp")
        else value.kind
    )
    result = Noised(
        found.reshape(len(groups), draws.shape[1]),
        "integer" if call.name == "sum" and kind == "boolean" else kind,
        value.is_exact and call.name != "avg",
    )
    return as_plain(result) if is_plain else result


def _reduced(call: Call, draws: Floats) -> Any:
    count = (~np.isnan(draws)).sum(axis=0)
    if call.name == "count" or not len(draws):
        return count if call.name == "count" else np.full(draws.shape[1], np.nan)
    if call.name in ("sum", "avg"):
        return np.nansum(draws, axis=0) / np.where(
            count, count if call.name == "avg" else 1, np.nan
        )
    if call.name in ("min", "max"):
        return (np.fmin if call.name == "min" else np.fmax).reduce(draws, axis=0)
    with warnings.catch_warnings(action="ignore"):  # about a draw that has no row
        if call.name == "quantile_cont":
            return np.nanquantile(draws, float(str(call.detail)), axis=0)
        return np.nanquantile(draws, float(str(call.detail)), axis=0, method="inverted_cdf")


def _chosen(call: Call, args: list[Cells], rows: list[int]) -> int:
    if call.name not in ("first", "first_value", "last_value", "arg_min", "arg_max"):
        raise UnsupportedError(f"{call.text} is not supported here")
    keeps_nulls = call.name.endswith("_value") or call.detail == "null"
    columns = [as_plain(arg) for arg in args[keeps_nulls:]]
    rows = [row for row in rows if all(cells[row] not in (None, UNLISTED) for cells in columns)]
    if rows and call.name.startswith("arg_"):
        return (min if call.name == "arg_min" else max)(rows, key=columns[-1].__getitem__)
    return rows[-1 if call.name == "last_value" else 0] if rows else -1


def ordered(rows: Rows, keys: Sequence[tuple[Order, Cells]]) -> list[int]:
    """A number that has no margin could be anything, so it goes with the NULLs."""
    rows = list(rows)
    for order, cells in reversed(keys):
        spend(len(rows))
        values = [getattr(value, "length", value) for value in as_plain(cells)]
        if isinstance(cells, Noised) and cells.draws.shape[1] > 1:
            is_vague = ~np.isfinite(margins(cells.draws))
            if not is_vague.all():
                values = [
                    None if vague else one for one, vague in zip(values, is_vague, strict=True)
                ]
        nulls, others = ([row for row in rows if values[row] is one] for one in (None, UNLISTED))
        known = [row for row in rows if values[row] is not None and values[row] is not UNLISTED]
        known.sort(key=values.__getitem__, reverse=order.descending)
        rows = nulls + known + others if order.nulls_first else known + others + nulls
    return rows


def grouped(rows: Rows, keys: Sequence[Cells]) -> list[list[int]]:
    spend(len(rows) * len(keys))
    columns = [[float(c) if isinstance(c, Decimal) else c for c in as_plain(one)] for one in keys]
    found: dict[tuple[Any, ...], list[int]] = {}
    for row in rows:
        found.setdefault(tuple(cells[row] for cells in columns), []).append(row)
    return list(found.values())


def windowed(call: Call, values: dict[Any, Cells], frame: Frame) -> Cells:
    """`values` holds each of the call's expressions."""
    keys = [(order, values[order.expr]) for order in call.order]
    args, plain_keys = [values[arg] for arg in call.args], [as_plain(cells) for _, cells in keys]
    plain_args = [as_plain(arg) for arg in args]
    found: dict[int, Any] = {}
    for rows in grouped(ordered(range(frame.size), keys), [values[one] for one in call.partition]):
        runs = [
            list(run)
            for _, run in itertools.groupby(rows, lambda row: [k[row] for k in plain_keys])
        ]
        found |= _in_partition(call, rows, runs, plain_args, plain_keys)
    results = [found[row] for row in range(frame.size)]
    if call.name in ("lag", "lead"):
        is_inside: Cells = [row >= 0 for row in results]
        default = args[2] if args[2:] else [None] * frame.size
        return operate("case", [is_inside, taken(args[0], results), default], None, frame.size)
    if not results or not isinstance(results[0], tuple):
        return results
    distinct = {rows: number for number, rows in enumerate(dict.fromkeys(results))}
    cells = aggregated(call, args, values[call.condition], frame, list(distinct))
    return taken(cells, [distinct[rows] for rows in results])  # type: ignore[no-any-return]


def _in_partition(
    call: Call, rows: list[int], runs: list[list[int]], args: list[list[Any]], keys: list[list[Any]]
) -> Iterator[tuple[int, Any]]:
    """For each row: its rank, the row that it refers to, or the rows of its frame."""
    size, start, whole = len(rows), 0, tuple(rows)
    for dense, run in enumerate(runs, 1):
        end = start + len(run)
        for place, row in enumerate(run, start):
            ranks = {"row_number": place + 1, "rank": start + 1, "dense_rank": dense}
            shares = {"percent_rank": start / max(1, size - 1), "cume_dist": end / size}
            if call.name in (*ranks, *shares):
                yield row, (ranks | shares)[call.name]
            elif call.name in ("ntile", "lag", "lead"):
                counts = args[0] if call.name == "ntile" else args[1] if args[1:] else None
                yield row, _by_count(call, rows, place, counts[row] if counts else 1)
            else:
                yield row, _frame(call, whole, place, (start, end), keys)
        start = end


def _by_count(call: Call, rows: list[int], place: int, count: Any) -> int:
    if not isinstance(count, int):
        raise UnsupportedError(f"{call.text} needs a whole number")
    if call.name != "ntile":
        other = place + (count if call.name == "lead" else -count)
        return rows[other] if 0 <= other < len(rows) else -1
    small, large = divmod(len(rows), max(1, count))
    edge = large * (small + 1)
    return 1 + (place // (small + 1) if place < edge else large + (place - edge) // small)


def _frame(
    call: Call, rows: tuple[int, ...], place: int, peers: tuple[int, int], keys: list[list[Any]]
) -> tuple[int, ...]:
    frame, ends = call.frame, [0, len(rows)]
    for side, distance in enumerate((frame.start, frame.end)):
        if distance is None:
            continue
        ends[side] = peers[side] if frame.by_value else max(0, place + distance + side)
        if distance and frame.by_value and (own := keys[0][rows[place]]) not in (None, UNLISTED):
            down = call.order[0].descending
            bound = plain_call("sub" if down else "add", [own, distance])
            test = (("lt", "le"), ("gt", "ge"))[down][side]
            cells = [keys[0][row] for row in rows if keys[0][row] is not UNLISTED]
            before = sum(bool(plain_call(test, [cell, bound])) for cell in cells)
            ends[side] = before + cells.count(None) * call.order[0].nulls_first
    spend((ends[1] - ends[0]) // 50 if ends != [0, len(rows)] else 0)
    return rows[ends[0] : ends[1]]
