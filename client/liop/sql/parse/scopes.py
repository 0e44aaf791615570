"""What each name in a query stands for."""

import difflib
from collections.abc import Iterable, Mapping

from msgspec import Struct
from sqlglot import exp

from liop.sql.parse.syntax import quoted, text
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import Column

Named = list[tuple[str, Column]]


class CommonTable(Struct, frozen=True):
    """It is bound anew at each use, since each use ranges over rows of its own."""

    node: exp.CTE
    visible: Mapping[str, "CommonTable"]


class Scope(Struct):
    outer: "Scope | None" = None
    common_tables: Mapping[str, CommonTable] = {}
    tables: dict[str, Named] = {}
    # What a bare name or a star can mean. A column of USING is here once.
    columns: Named = []

    def add(self, alias: str, columns: Named) -> None:
        if alias and alias.lower() in self.tables:
            raise UnsupportedError(f"two tables are called {quoted(alias)}; give one an alias")
        self.tables[alias.lower()] = columns
        self.columns = [*self.columns, *columns]

    def find(self, node: exp.Column, *, outwards: bool = True) -> Column | None:
        if not node.table:
            found = pick(self.columns, node.name)
        elif node.table.lower() in self.tables:
            return pick(self.tables[node.table.lower()], node.name)
        else:
            found = None
        return found or (self.outer.find(node) if self.outer and outwards else None)

    def unknown(self, node: exp.Column) -> UnsupportedError:
        names = [name for name, _ in self.tables.get(node.table.lower() or "\0", self.columns)]
        whole: exp.Expr = node
        while isinstance(whole.parent, exp.Sub):
            whole = whole.parent
            if (joined := text(whole).replace(" ", "")).lower() in map(str.lower, names):
                return UnsupportedError(f"the column {quoted(joined)} needs its double quotes")
        if node.table and node.table.lower() not in self.tables:
            return UnsupportedError(f"{text(node)} names a table that is not in FROM")
        advice = "; text goes in single quotes" if node.this.args.get("quoted") else ""
        return UnsupportedError(
            f"there is no column {text(node)}{advice}; {listed(names, node.name)}"
        )


def pick(columns: Named, name: str) -> Column | None:
    spend(len(columns) // 4)
    alike = [(own, column) for own, column in columns if own.lower() == name.lower()]
    exact = [pair for pair in alike if pair[0] == name]
    if len({own for own, _ in alike}) > 1 and exact:
        alike = exact
    if len({column for _, column in alike}) > 1:
        raise UnsupportedError(f"more than one table has a column {quoted(name)}; say which")
    return alike[0][1] if alike else None


def listed(names: Iterable[str], wanted: str) -> str:
    """The names most like `wanted` come first. None of them is said to be what was meant."""
    distinct = list(dict.fromkeys(names))
    near = difflib.get_close_matches(wanted[:100], distinct, 12, cutoff=0)
    return f"there are {', '.join(map(quoted, near)) or 'none'}" + " and more" * (
        len(distinct) > 12
    )
