"""Writes the harder aggregates over people's rows in terms of windows and plain ones."""

from dataclasses import replace

from liop.sql.refusal import UnsupportedError
from liop.sql.tree import (
    NULL,
    TRUE,
    Aggregate,
    Call,
    Column,
    Expr,
    Order,
    Window,
    WindowFrame,
    constant,
    make,
    reference,
    role_of,
)


def plain_aggregate(grouped: Aggregate) -> Aggregate:
    """Without DISTINCT, and without quantiles within a person."""
    if grouped.input.stage != "person" and not any(c.is_private for c in grouped.outer_columns):
        return grouped
    for column, call in grouped.calls.items():
        if call.distinct:
            grouped.calls[column] = _first_of_each(grouped, call)
        elif call.name.startswith("quantile") and not grouped.is_across_people:
            grouped.calls[column] = _weighted(grouped, call)
    return grouped


def _window(grouped: Aggregate, *calls: Call) -> list[Expr]:
    """These windows are within a person whatever their partition, since the enclave runs them."""
    added, source = {Column(call.text, True): call for call in calls}, grouped.input
    columns = [*source.columns, *added]
    grouped.input = Window(
        input=source, calls=added, columns=columns, stage=source.stage, serves=grouped
    )
    return list(map(reference, added))


def _first_of_each(grouped: Aggregate, call: Call) -> Call:
    roles = [role_of(arg)[0] for arg in call.args]
    if grouped.is_across_people and (call.name != "count" or not {"person", "owned"} & {*roles}):
        raise UnsupportedError(
            f"{call.text} asks whether two people share a value of a forbidden column. Of those, "
            "DISTINCT can count only people, or keys that belong to one person"
        )
    keys = [
        make("group", key) if grouped.is_across_people else key for key in grouped.keys.values()
    ]
    partition = (*keys, *call.args, call.condition)
    (number,) = _window(grouped, Call("row_number", partition=partition))
    first = make("and", call.condition, make("eq", number, constant(1)))
    # Each person then counts once in a group, which lets the noise be small.
    once = "once" if roles == ["person"] else None
    args = call.args if len(call.args) == 1 else ()
    return replace(call, args=args, condition=first, distinct=False, detail=once or call.detail)


def _weighted(grouped: Aggregate, call: Call) -> Call:
    """A quantile is the value at one rank, or a weighted mean of the values at two."""
    value = (
        call.args[0] if call.condition is TRUE else make("case", call.condition, call.args[0], NULL)
    )
    shape = Call("", partition=tuple(grouped.keys.values()), order=(Order(value),))
    count = replace(shape, name="count", args=(value,), frame=WindowFrame(end=None))
    number, size = _window(grouped, replace(shape, name="row_number"), count)
    share, one = constant(call.detail), constant(1)
    if call.name == "quantile_disc":
        rank = make("greatest", one, make("ceil", make("mul", share, size)))
        return Call("min", (value,), make("eq", number, rank), text=call.text)
    rank = make("add", one, make("mul", share, make("sub", size, one)))
    distance = make("abs", make("sub", number, rank))
    weights = make("sub", one, distance)
    return Call("weighted", (value, weights), make("lt", distance, one), text=call.text)
