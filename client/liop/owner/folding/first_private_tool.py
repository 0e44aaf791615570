"""Rows that were stored for screened tools alone may depend on other people's."""

from liop.owner.folding.bookmarks import Side
from liop.owner.reading import stored_options
from liop.owner.reading.across_rows import keeps_order
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy


def filled_windows(served: Side) -> tuple[str, ...]:
    """The tables whose window is full, or was before a fold widened it or took people out."""
    return tuple(
        name
        for name, spec in served.policy.tables.items()
        if name in served.notes.filled_windows
        or (spec.window_rows and served.tables[name].rows >= spec.window_rows)
    )


def require_independent(served: Side, name: str, new: Policy) -> None:
    if _is_protected(served.policy, name) or not _is_protected(new, name):
        return
    select = served.notes.sources.get(name, {}).get("select") or stored_options(new, name).select
    if name in filled_windows(served):
        cause = f"the window of {name!r} has been full"
    # Only for a private tool does a seal look for ties, and sort what such a SELECT gives.
    elif select and not keeps_order(select):
        cause = f"the `select` of {name!r} joins, groups or sorts"
    else:
        return
    raise InputError(
        f"{cause}, so one person's rows may have decided which of another's are in service, or in "
        "what order. That voids a private tool's guarantee. Seal all rows from files of your own, "
        "with --drop-fed-rows"
    )


def _is_protected(policy: Policy, name: str) -> bool:
    return policy.has_mode("private") and not policy.tables[name].public
