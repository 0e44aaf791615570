"""A SELECT compares words as they are written, so `opted_out <> 'yes'` lets in those with `Yes`."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from liop.owner.drafting import names
from liop.owner.reading.across_rows import Node, all_nodes, parsed
from liop.owner.reading.database import Database, identifier, literal, literals
from liop.owner.reading.selected_files import File, rewritten
from liop.owner.reading.source import is_named
from liop.owner.reading.spellings import FALSE_WORDS, TRUE_WORDS, as_loose_id, caseless
from liop_protocol.errors import InputError

_EQUAL = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM", "COMPARE_IN")
_UNEQUAL = ("COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_IN")
# Functions, and the patterns for LIKE that they stand for. Those with a ! are negated.
_SEARCHES = {
    **dict.fromkeys(("~~", "!~~", "~~*", "!~~*", "regexp_full_match"), "{}"),
    **dict.fromkeys(("contains", "regexp_matches"), "%{}%"),
    **dict.fromkeys(("starts_with", "prefix"), "{}%"),
}
_SHORTEST_WORD = 3  # case tells shorter codes apart
# Without accents, however they are composed, and without unseen characters.
_UNMARKED = r"regexp_replace(strip_accents({}), '\p{{Cf}}', '', 'g')"
_JOINED = r"regexp_replace(replace(lower({}), '_', ' '), '\b[ .-]+\b', '', 'g')"


class _Test(NamedTuple):
    node: Node
    subject: Node
    words: list[str]
    is_negated: bool = False
    pattern: str | None = None

    @property
    def columns(self) -> frozenset[str]:
        below = (one for one in all_nodes([self.subject]) if one["type"] == "COLUMN_REF")
        return frozenset(one["column_names"][-1].lower() for one in below)


def refuse_missed_words(
    database: Database, select: str, files: list[File], rows: Callable[[str], object]
) -> None:
    """It must give the same `rows` if its words also match the spellings that it does not name."""
    query = parsed(database, select)
    tests = [(one, one.columns) for node in all_nodes(query) for one in _tests(node)]
    texts = functools.cache(functools.partial(_texts, database, select, files))
    has_exact_ids, missed = files[0].source.options.loose_ids is False, []
    for test, columns in tests:
        if has_exact_ids and any(map(names.may_hold_ids, columns)):
            continue
        named = literals(word for one, own in tests if own == columns for word in one.words)
        is_missed = f"cell NOT IN ({named}) AND ({' OR '.join(_meanings(test))})"
        if database.run(f"FROM {texts(columns)} WHERE {is_missed} LIMIT 1"):
            _widen(database, test, is_missed)
            missed += test.words
    if missed and rows(rewritten(database, query)) not in (None, rows(select)):
        raise InputError(
            f"the SELECT tests for {literals(dict.fromkeys(missed))}, and so misses cells that say "
            "the same in other capitals, accents or punctuation, or with another word for yes or "
            "no. Write them alike, or name each spelling in the SELECT, as in "
            "lower(consent) IN ('yes', 'y')"
        )


def text_of(node: Node) -> str | None:
    constant = node.get("literal", {})
    return str(constant["text"]) if constant.get("kind") == "STRING" else None


def _texts(database: Database, select: str, files: list[File], columns: frozenset[str]) -> str:
    """A table of each `cell` in those columns; or, if they are aliases, in all that are named."""
    places = [(file, n) for file in files for n in range(len(file.source.names))]
    own = [(file, n) for file, n in places if file.source.names[n].lower() in columns]
    cells = (
        f" UNION SELECT c{n} FROM {file.table}"
        for file, n in own or places
        if file.kinds.get(n, "text") == "text" and is_named(select, file.source, n)
    )
    table = f"main.{identifier(f'texts of {sorted(columns)}')}"
    database.run(f"CREATE OR REPLACE TABLE {table} AS SELECT NULL::TEXT AS cell{''.join(cells)}")
    return table


def _tests(node: Node) -> Iterator[_Test]:
    function = node.get("function_name", "").lower()
    sides = [one["expression"] for one in node.get("arguments", ())] or node.get("children", [])
    is_equality = node["type"] in _EQUAL + _UNEQUAL
    if node.get("class") == "COMPARISON":
        sides = [node["left"], node["right"]]
    elif function in ("contains", "list_contains") and sides[0]["type"] == "FUNCTION":
        if is_equality := sides[0]["function_name"] == "list_value":
            sides = [*sides[1:], *filter(text_of, all_nodes(sides[0]))]
    elif node.get("subquery_type") == "ANY" and node["comparison_type"] == "COMPARE_EQUAL":
        listed = list(all_nodes(node["subquery"]))
        is_equality = all(one["type"] != "BASE_TABLE" for one in listed)
        sides = [node["child"], *filter(text_of, listed)]
    subjects = [one for one in sides if one.get("class") != "CONSTANT"]
    words = [text for one in sides if (text := text_of(one))]
    if len(subjects) != 1 or not words:
        return
    if is_equality:
        yield _Test(node, subjects[0], words, node["type"] in _UNEQUAL)
    elif function in _SEARCHES and subjects[0] is sides[0]:
        pattern = _SEARCHES[function].format(words[0])
        yield _Test(node, subjects[0], [words[0].strip("%^$")], function[0] == "!", pattern)


def _meanings(test: _Test) -> Iterator[str]:
    """SQL for the ways in which a `cell` may mean one of the test's words."""
    yield _is_among(test.words, caseless)
    yield _is_among(test.words, lambda word: caseless(_UNMARKED.format(word)))
    if long := [word for word in test.words if len(word) > _SHORTEST_WORD and word[0].isalpha()]:
        yield _is_among(long, _JOINED.format)
    # A letter or a digit may be a code, so it means yes or no only beside a whole word.
    same = [
        other
        for word in map(str.lower, test.words)
        for meaning in (TRUE_WORDS, FALSE_WORDS)
        for other in meaning * (word in meaning)
        if max(len(word), len(other)) > 1
    ]
    if same:
        yield f"{as_loose_id('cell')} IN ({literals(same)})"
    if test.pattern and len(re.findall(r"[^\W\d_]", test.pattern)) >= _SHORTEST_WORD:
        cell, pattern = (_UNMARKED.format(one) for one in ("cell", literal(test.pattern)))
        yield f"({cell} ILIKE {pattern} AND cell NOT LIKE {literal(test.pattern)})"


def _is_among(words: list[str], key: Callable[[str], str]) -> str:
    keys = f"list_transform([{literals(words)}], lambda word: {key('word')})"
    return f"list_contains({keys}, {key('cell')})"


def _widen(database: Database, test: _Test, is_missed: str) -> None:
    wider = (
        f"SELECT CASE WHEN list_transform([trim(subject::VARCHAR)], lambda cell: {is_missed})[1] "
        f"THEN {not test.is_negated} ELSE original END"
    )
    (node,) = parsed(database, wider)["select_list"]
    parts = {"subject": test.subject, "original": test.node | {"alias": ""}}
    for one in list(all_nodes(node)):
        if part := parts.get(one.get("column_names", [""])[0]):
            _overwrite(one, part)
    _overwrite(test.node, node | {"alias": test.node["alias"]})


def _overwrite(node: Node, other: Node) -> None:
    node.clear()
    node.update(other)
