"""A SELECT compares words as they are written, so `opted_out <> 'yes'` lets in those with `Yes`."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from liop.owner.reading.across_rows import Node, all_nodes, parsed
from liop.owner.reading.database import Database, literal, literals
from liop.owner.reading.selected_files import File, rewritten
from liop.owner.reading.source import is_named
from liop.owner.reading.spellings import FALSE_WORDS, TRUE_WORDS, as_loose_id, caseless
from liop_protocol.errors import InputError

# Each with what it gives where the word matches.
_COMPARISONS = {
    "COMPARE_EQUAL": True,
    "COMPARE_NOT_DISTINCT_FROM": True,
    "COMPARE_IN": True,
    "COMPARE_NOTEQUAL": False,
    "COMPARE_DISTINCT_FROM": False,
    "COMPARE_NOT_IN": False,
}
_SEARCHES = {"~~": "{}", "!~~": "{}", "contains": "%{}%", "starts_with": "{}%", "prefix": "{}%"}
_SHORTEST_WORD = 3  # case tells shorter codes apart


class _Test(NamedTuple):
    node: Node
    subject: Node
    if_matched: bool
    words: list[str]
    # From SQL for some text to SQL for whether that means one of the words.
    means: Callable[[str], str]


def refuse_missed_words(
    database: Database, select: str, files: list[File], rows: Callable[[str], object]
) -> None:
    """It must give the same `rows` if its words also match the spellings that it does not name."""
    query = parsed(database, select)
    named = literals(sorted({text for node in all_nodes(query) if (text := text_of(node))}))
    missed = []
    for test in [one for node in all_nodes(query) for one in _tests(node)]:
        is_missed = f"cell NOT IN ({named}) AND {test.means('cell')}"
        if any(
            database.run(f"FROM {one} WHERE {is_missed} LIMIT 1") for one in _cells(select, files)
        ):
            _widen(database, test, is_missed)
            missed += test.words
    if missed and rows(rewritten(database, query)) not in (None, rows(select)):
        raise InputError(
            f"the SELECT tests for {literals(dict.fromkeys(missed))}, and so misses cells that say "
            "the same in other capitals, or with another word for yes or no. Write them alike, or "
            "name each spelling in the SELECT, as in lower(consent) IN ('yes', 'y')"
        )


def text_of(node: Node) -> str | None:
    constant = node.get("literal", {})
    return str(constant["text"]) if constant.get("kind") == "STRING" else None


def _cells(select: str, files: list[File]) -> Iterator[str]:
    """A relation for each file, of the different texts in the columns that the SELECT names."""
    for file in files:
        texts = [
            f"SELECT DISTINCT c{index} AS cell FROM {file.table}"
            for index in range(len(file.source.names))
            if file.kinds.get(index, "text") == "text" and is_named(select, file.source, index)
        ]
        if texts:
            yield f"({' UNION ALL '.join(texts)})"


def _tests(node: Node) -> Iterator[_Test]:
    function = node.get("function_name", "").lower()
    sides = [one["expression"] for one in node.get("arguments", ())] or node.get("children", [])
    sides = [node["left"], node["right"]] if node.get("class") == "COMPARISON" else sides
    if function in ("contains", "list_contains") and sides[0].get("function_name") == "list_value":
        sides = [*sides[1:], *(one["expression"] for one in sides[0]["arguments"])]
        function = "in"
    subjects = [one for one in sides if one.get("class") != "CONSTANT"]
    words = [text for one in sides if (text := text_of(one))]
    if len(subjects) != 1 or not words:
        return
    if node["type"] in _COMPARISONS or function == "in":
        if_matched = _COMPARISONS.get(node["type"], True)
        yield _Test(node, subjects[0], if_matched, words, lambda cell: _is_among(cell, words))
    elif function in _SEARCHES and sum(map(str.isalpha, words[0])) >= _SHORTEST_WORD:
        pattern = literal(_SEARCHES[function].format(words[0]))
        yield _Test(
            node,
            subjects[0],
            function != "!~~",
            words,
            lambda cell: f"{cell} ILIKE {pattern} AND {cell} NOT LIKE {pattern}",
        )


def _is_among(cell: str, words: Collection[str]) -> str:
    """A letter or a digit may be a code, so it means yes or no only beside a whole word."""
    same = [
        other
        for word in map(str.lower, words)
        for meaning in (TRUE_WORDS, FALSE_WORDS)
        for other in meaning * (word in meaning)
        if len(word + other) > 2
    ]
    own = f"list_transform([{literals(words)}], lambda word: {caseless('word')})"
    is_same = f"{as_loose_id(cell)} IN ({literals(same)})" if same else "false"
    return f"(list_contains({own}, {caseless(cell)}) OR {is_same})"


def _widen(database: Database, test: _Test, is_missed: str) -> None:
    wider = (
        f"SELECT CASE WHEN list_transform([trim(subject::VARCHAR)], lambda cell: {is_missed})[1] "
        f"THEN {test.if_matched} ELSE original END"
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
