"""One pass over a result: every key and string is screened, and every value is counted."""

import datetime as dt
import re

from liop_enclave.tools.screened import limits
from liop_enclave.tools.screened.shield.forbidden_keys import ForbiddenKeys
from liop_enclave.tools.screened.shield.personal_data import looks_personal
from liop_enclave.tools.screened.shield.values import Json, Numeral, Quoted, parse_quoted
from liop_enclave.tools.screened.shield.vocabulary import Spelling, Vocabulary, name_periods
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.stored.policy import Tool

PSEUDONYM_MARK = "\uf8ff"

_NUMERAL = re.compile(r"([$€£]?)(-?[0-9]+(?:\.[0-9]+)?)( ?%|)")
_SURROGATE = re.compile("[\ud800-\udfff]")

# No message quotes the result: the logic could put anything there.
_PSEUDONYM = (
    "Pseudonyms: the result holds a value of a forbidden column. Count such values or group by "
    "them, as in `new Set(values).size`, and return only the statistics."
)
_FREE_TEXT = (
    "Aggregation first: a key or string in the result is not made of public pieces. Build each "
    f"from at most {limits.MAX_LABEL_PIECES} of: column names, declared categories, strings "
    "written in the logic or its inputs, years, quarters, months, weeks and short numbers. Values "
    "of text columns cannot leave, nor can full dates, other than the first days of months or a "
    "series of weeks. Return numbers as numbers."
)
_FORBIDDEN_KEY = (
    "Forbidden key: a key in the result is, or resembles, a forbidden column or a name for "
    "personal data. Name the statistic instead, as in `distinct_id_count` or `group`."
)
_PERSONAL = (
    "Personal data: a key or string in the result looks like a person's name, an e-mail or IP "
    "address, or a card, bank, phone, passport or social security number. Use other labels."
)
_NUMBER_IN_PROSE = (
    "Small-table noise: a number inside a sentence cannot take noise. Return numbers as numbers."
)


def check_length(size: int, tool: Tool) -> None:
    if size > tool.max_output_bytes:
        raise RefusedError(
            Rule.EGRESS,
            f"Output cap: the result is longer than this tool's {tool.max_output_bytes} bytes. "
            "Return fewer groups, shorter keys or rounded numbers.",
        )


def _are_labels(value: Json) -> bool:
    """Text, which must then be made of public pieces. A number might be somebody's."""
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str) and not _NUMERAL.fullmatch(item) for item in items)


class Inspection:
    """The state of one result's pass. It stops at the first value over the cap."""

    def __init__(
        self,
        tool: Tool,
        vocabulary: Vocabulary,
        keys: ForbiddenKeys,
        column_words: frozenset[str],
        small_table: bool,
    ) -> None:
        self._tool = tool
        self._vocabulary = vocabulary
        self._keys = keys
        self._column_words = column_words
        self._small_table = small_table
        self._values = 0
        self._containers = 0
        self._characters = 0
        self._key_verdicts: dict[str, tuple[int, bool]] = {}
        self._days: set[dt.date] = set()

    def inspect(self, result: Json) -> Json:
        """`result`, with strings that hold JSON or a number opened up for the later steps."""
        opened = self._inspect(result, 1)
        if not name_periods(self._days):
            raise RefusedError(Rule.EGRESS, _FREE_TEXT)
        return opened

    def _inspect(self, value: Json, depth: int) -> Json:
        if isinstance(value, str):
            return self._inspect_string(value, depth)
        if not isinstance(value, dict | list):
            self._count(values=1)
            return value
        if depth > limits.MAX_JSON_DEPTH_LEVELS:
            raise RefusedError(Rule.EGRESS, "Output cap: the result nests too deeply. Flatten it.")
        # Nesting and the keys along it carry information too.
        self._count(values=0 if value else 1, containers=1)
        if isinstance(value, list):
            return [self._inspect(item, depth + 1) for item in value]
        members = {}
        for key, item in value.items():
            cost, is_forbidden = self._judge_key(key)
            if is_forbidden and not (self._keys.may_name_a_label(key) and _are_labels(item)):
                raise RefusedError(Rule.EGRESS, _FORBIDDEN_KEY)
            self._count(values=cost)
            members[key] = self._inspect(item, depth + 1)
        return members

    def _inspect_string(self, text: str, depth: int) -> Json:
        if text not in self._vocabulary.categories and (content := parse_quoted(text)) is not None:
            self._count(containers=1)
            return Quoted(self._inspect(content, depth))
        spelling = self._spell(text)
        self._count(values=max(1, spelling.terms + spelling.numbers))
        if spelling.numbers and (numeral := _NUMERAL.fullmatch(text)):
            return Numeral(*numeral.groups())
        if self._small_table and spelling.numbers and spelling.terms and " " in text:
            raise RefusedError(Rule.EGRESS, _NUMBER_IN_PROSE)
        return text

    def _judge_key(self, key: str) -> tuple[int, bool]:
        """How many values the key counts as, and whether it is forbidden."""
        if key not in self._key_verdicts:
            spelling = self._spell(key)
            cost = max(0, spelling.terms - 1) + spelling.numbers
            is_forbidden = bool(spelling.undeclared) and self._keys.forbids(spelling.undeclared)
            self._key_verdicts[key] = cost, is_forbidden
        return self._key_verdicts[key]

    def _spell(self, text: str) -> Spelling:
        if PSEUDONYM_MARK in text:
            raise RefusedError(Rule.EGRESS, _PSEUDONYM)
        self._characters += len(text)
        check_length(self._characters, self._tool)
        spelling = None if _SURROGATE.search(text) else self._vocabulary.spell(text)
        if spelling is None:
            raise RefusedError(Rule.EGRESS, _FREE_TEXT)
        if looks_personal(spelling.undeclared, self._column_words):
            raise RefusedError(Rule.EGRESS, _PERSONAL)
        self._days.update(spelling.days)
        return spelling

    def _count(self, *, values: int = 0, containers: int = 0) -> None:
        self._values += values
        self._containers += containers
        cap = self._tool.max_values
        if self._values > cap or self._containers > cap + limits.MAX_SPARE_CONTAINERS:
            raise RefusedError(
                Rule.EGRESS,
                f"Output cap: this tool releases at most {cap} values. Every number "
                "and string counts, and so do the numbers and extra pieces in keys. Return "
                "aggregates over fewer or wider groups, never a list of rows.",
            )
