"""Which forbidden columns are keys: each of their values belongs to one person."""

from liop_protocol.stored.dataset import Dataset, TableSpec


def key_columns(dataset: Dataset) -> set[tuple[str, str]]:
    """Tables and columns, without those that name the person.

    Where the policy does not say, a key is a table's first column, its `id`, the `visit_id` of
    `visits`, either end of a `belongs_to`, or a column of the same name as one of those.
    """
    linked: set[tuple[str, str]] = set()
    names: set[str] = set()
    for table, spec in dataset.private_tables.items():
        usual = _usual_names(table, spec)
        names |= {name for name, one in spec.columns.items() if one.key or name.lower() in usual}
        if link := spec.belongs_to:
            linked |= {(table, link.key), (link.table, link.references or link.key)}
    return {
        (table, name)
        for table, spec in dataset.private_tables.items()
        for name, column in spec.columns.items()
        if column.forbidden and name != spec.person and column.key is not False
        if name in names or (table, name) in linked
    }


def own_keys(dataset: Dataset) -> set[tuple[str, str]]:
    """The keys that seem to number their table's rows."""
    links = [(table, spec.belongs_to) for table, spec in dataset.tables.items() if spec.belongs_to]
    named = {
        (t, n) for t, n in key_columns(dataset) if n.lower() in _usual_names(t, dataset.tables[t])
    }
    named -= {(table, link.key) for table, link in links}
    # A name that two tables have is the own key of one of them at most.
    once = {(t, n) for t, n in named if n == "id" or sum(n == other for _, other in named) == 1}
    return once | {(link.table, link.references or link.key) for _, link in links}


def _usual_names(table: str, spec: TableSpec) -> set[str]:
    return {next(iter(spec.columns)).lower(), "id", f"{table.lower().removesuffix('s')}_id"}


def whose_column(spec: TableSpec) -> str | None:
    """The column by which a table's own file says whose each row is."""
    return spec.belongs_to.key if spec.belongs_to else spec.person
