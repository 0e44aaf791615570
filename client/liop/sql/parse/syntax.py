"""sqlglot's parser, held to our limit on work: nested parentheses make it backtrack."""

import itertools
from typing import TypeVar

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from liop.sql.refusal import UnsupportedError, spend
from liop_protocol import limits

_Node = TypeVar("_Node", bound=exp.Expr)

_STEPS_PER_TOKEN = 40
# What sqlglot raises for a function whose arguments it did not expect.
_SQLGLOT_SLIPS = (ValueError, TypeError, IndexError, AttributeError, ArithmeticError)
_BAD_ARGUMENTS = "the SQL does not parse; check its functions' arguments"


class _Parser(DuckDB.parser_class):  # type: ignore[valid-type, misc]
    def _advance(self, times: int = 1) -> None:
        spend(_STEPS_PER_TOKEN)
        super()._advance(times)

    def validate_expression(self, node: _Node, args: list[exp.Expr] | None = None) -> _Node:
        """sqlglot leaves out the arguments that a function has no place for."""
        for lost in (one for one in args or () if one.parent is None and one is not node):
            spend(sum(1 for _ in node.walk()))
            kept = {one.name.lower() for one in node.walk()}
            if any(column.name.lower() not in kept for column in lost.find_all(exp.Column)):
                raise UnsupportedError(_BAD_ARGUMENTS)
        return super().validate_expression(node, args)  # type: ignore[no-any-return]

    def _parse_cube_or_rollup(self, with_prefix: bool = False) -> exp.Expr | None:
        """sqlglot takes no condition for a key here, nor in GROUPING SETS."""
        if with_prefix or not self._match_set((TokenType.CUBE, TokenType.ROLLUP)):
            return super()._parse_cube_or_rollup(with_prefix)  # type: ignore[no-any-return]
        kind = exp.Cube if self._prev.token_type is TokenType.CUBE else exp.Rollup
        return kind(expressions=self._parse_wrapped_csv(self._parse_disjunction))

    def _parse_grouping_set(self) -> exp.Expr | None:
        nested: exp.Expr | None = self._parse_grouping_sets() or self._parse_cube_or_rollup()
        return nested or self._parse_disjunction()

    def _parse_placeholder(self) -> exp.Expr | None:
        """A `?` keeps its place in the text, since the tree has its clauses in another order."""
        token, node = self._curr, super()._parse_placeholder()
        if node and token.token_type is TokenType.PLACEHOLDER:
            node.meta["start"] = token.start
        return node  # type: ignore[no-any-return]


def parse(sql: str) -> exp.Expr:
    dialect = DuckDB()
    try:
        if len(sql.encode()) > limits.MAX_SQL_BYTES:
            raise UnsupportedError(f"the query is longer than {limits.MAX_SQL_BYTES} bytes")
        sql = sql.removeprefix("\ufeff")
        parser = _Parser(dialect=dialect, error_level=ErrorLevel.IMMEDIATE)
        parsed: list[exp.Expr | None] = parser.parse(_one_statement(dialect.tokenize(sql)), sql)
    except ParseError as error:
        if isinstance(error.__context__, RecursionError):
            raise UnsupportedError("the query is nested too deeply") from None
        place = error.errors[0] if error.errors else {}
        where = f" near {place['highlight']!r} on line {place['line']}" if place else ""
        raise UnsupportedError(f"the SQL does not parse{where}") from None
    except (SqlglotError, UnicodeEncodeError):
        raise UnsupportedError("the SQL does not parse; look for a quote left open") from None
    except _SQLGLOT_SLIPS:
        raise UnsupportedError(_BAD_ARGUMENTS) from None
    if len(parsed) != 1 or parsed[0] is None:
        raise UnsupportedError("send exactly one SELECT")
    for node in parsed[0].walk():
        if node.error_messages():
            raise UnsupportedError(f"the SQL does not parse: {node.key.upper()} lacks an argument")
    return parsed[0]


def _one_statement(tokens: list[Token]) -> list[Token]:
    """sqlglot obeys some comments, and stops reading at some statements."""
    ends = [token.token_type is TokenType.SEMICOLON for token in tokens]
    if sum(not is_end for is_end, _ in itertools.groupby(ends)) != 1:
        raise UnsupportedError("send exactly one SELECT")
    for token in tokens:
        if token.token_type is TokenType.PIPE_GT:  # it drops clauses while it rewrites these
            raise UnsupportedError("pipe syntax is not supported")
        token.comments = []
    return [token for token, is_end in zip(tokens, ends, strict=True) if not is_end]


def without_comments(sql: str) -> str:
    """The words that `parse` reads, on one line. Give it only SQL that parses."""
    sql, words, end = sql.removeprefix("\ufeff"), [], 0
    for token in DuckDB().tokenize(sql):
        word = sql[token.start : token.end + 1]
        if " " in token.text and DuckDB.Tokenizer.KEYWORDS.get(token.text) is token.token_type:
            word = token.text  # a comment may stand between GROUP and BY
        words.append(" " * (token.start > end) + word)
        end = token.end + 1
    return "".join(words).lstrip()


def text(node: exp.Expr) -> str:
    spend(20 * sum(1 for _ in node.walk()))
    try:
        return node.sql(dialect="duckdb", comments=False, unsupported_level=ErrorLevel.IGNORE)
    except _SQLGLOT_SLIPS:
        raise UnsupportedError(_BAD_ARGUMENTS) from None


def quoted(name: str) -> str:
    return text(exp.to_identifier(name))


def only_arguments(node: exp.Expr, *understood: str) -> None:
    """Refuse a modifier that would otherwise be ignored in silence."""
    for name, argument in node.args.items():
        if argument and name not in understood:
            raise UnsupportedError(f"this form of {text(node)[:200]} is not supported")


def word(node: exp.Expr | None) -> str:
    """A unit, a format or the like. sqlglot's `name` of a formula is that of its first operand."""
    if node is None:
        return ""
    if not isinstance(node := node.unnest(), exp.Literal | exp.Var | exp.Identifier | exp.Column):
        raise UnsupportedError(f"{text(node)[:200]} must be one constant")
    return read(node).name


def read(node: _Node) -> _Node:
    node.meta["read"] = True
    return node


def require_all_read(statement: exp.Expr) -> None:
    """A column or a subquery that binding passed over would be ignored in silence."""

    def is_unused(node: exp.Expr) -> bool:
        is_definition = isinstance(node, exp.CTE) or node.arg_key == "windows"
        return is_definition and "read" not in node.meta

    for node in statement.walk(prune=is_unused):
        if isinstance(node, exp.Column | exp.Select) and "read" not in node.meta:
            around = node.parent or node
            raise UnsupportedError(f"this form of {text(around)[:200]} is not supported")
