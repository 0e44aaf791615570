"""Puts the draft together as TOML. Its comments hold nothing from the rows."""

import secrets
from collections.abc import Iterator, Mapping

from liop.owner.draft_terms import protected
from liop.owner.drafting import noise
from liop.owner.drafting.keys import TableRelation
from liop.owner.drafting.survey import Surveyed
from liop.owner.drafting.toml_text import assignment, bare_key, comment
from liop.owner.drafting.understanding import Opened
from liop_protocol.unmeasured.trusted.policy_text import POLICY_VERSION

_NOBODY = "allow = []  # Nobody yet. `liop grant` adds an analyst's key."
_ANY_LOGIC = "\nunsafe_any_logic = true  # REVIEW: analysts can then export whole columns."
TOOLS = {
    "private": f"""\
# The budget is for the dataset's whole life, and the draft is paid from it. Less epsilon means more
# noise and more privacy. One agent can ask 35 questions at the default.
[budget]
epsilon = 5.0
delta = 1e-7
epsilon_per_agent = 4.2

[tools.ask]
mode = "private"
description = "Answers SQL aggregates with differential privacy"
{_NOBODY}
default_epsilon = 0.62
max_epsilon = 2.0""",
    "screened": f"""\
# A screened tool shows logic every row, and is not differentially private. Read each piece of
# logic before you let it run with `liop approve`.
[tools.analyze]
mode = "screened"
description = "Runs JavaScript or WebAssembly over the rows and returns an aggregate"
{_NOBODY}""",
}
_INTRODUCTION = (
    "A draft. Check every line marked REVIEW before sealing.",
    "REVIEW: the dictionary below is PUBLIC. Its names, types, tiers and links were worked out "
    "from your files with no noise, and sealing is your word that they are public knowledge. "
    "Sizes, ranges and values were drawn with differential privacy, so rare ones are missing; add "
    "only what you could have written without seeing the rows. A forbidden column is sealed only "
    "as keyed hashes; look for identifiers that this draft missed. "
    "Delete a column to leave it out.",
)
_BY_COLUMN = ("missing_by_column", "units", "date_format_by_column", "zero_padded")
_COST = "What drawing the dictionary cost. It is charged once. Keep it with what was drawn."
_REMARKS = {
    "person": "REVIEW: does this column say whose row it is? If not, draft again.",
    "belongs_to": "REVIEW: is each row the person's whose row it joins? If not, draft again.",
    "each_row_is_one_person": "REVIEW: if a person can have several rows, draft with --person.",
    "public": "REVIEW: every analyst may read all of this table. If not, draft again.",
    "max_rows": "The most rows that it may hold. It is padded to these, to hide their number.",
}


def policy_text(
    name: str,
    mode: str,
    unsafe_any_logic: bool,
    tables: Mapping[str, Opened],
    relations: Mapping[str, TableRelation],
    found: Mapping[str, Surveyed],
) -> str:
    sections = [*map(comment, _INTRODUCTION), f"version = {POLICY_VERSION}"]
    dataset = f"[dataset]\n{assignment('name', name)}"
    is_short = len(tables) == 1
    sections += [] if is_short else [dataset]
    for own, table in tables.items():
        prefix, relation = "" if is_short else f"tables.{own}.", relations.get(own)
        keys = _whose(table, relation) | found[own].keys
        sections += [
            "\n".join([dataset if is_short else f"[tables.{own}]", *_keys(keys)]),
            "\n".join(_source(prefix, table)),
            "\n".join(_columns(prefix, table, relation, found[own])),
        ]
    cost: dict[str, object] = {"id": secrets.token_hex(16), "rho": noise.RHO, "delta": noise.DELTA}
    whose = {
        own: _whose(one, relations.get(own)) or {"public": True} for own, one in tables.items()
    }
    cost["people"] = {name if is_short else own: protected(keys) for own, keys in whose.items()}
    sections.append("\n".join([comment(_COST), "[draft]", *_keys(cost)]))
    sections.append(TOOLS[mode] + _ANY_LOGIC * unsafe_any_logic)
    return "\n\n".join(filter(None, sections)) + "\n"


def _whose(table: Opened, relation: TableRelation | None) -> dict[str, object]:
    if relation is None:
        return {}
    if link := relation.belongs_to:
        keys = {"table": link.target.table.name, "key": link.source.name}
        other = {"references": link.target.name} if link.target.name != link.source.name else {}
        return {"belongs_to": keys | other}
    if relation.person is None:
        return {"each_row_is_one_person": True}
    return {"person": table.cells.source.names[relation.person]}


def _keys(keys: Mapping[str, object]) -> Iterator[str]:
    for key, value in keys.items():
        if key in _REMARKS:
            yield comment(_REMARKS[key])
        yield assignment(key, value)


def _source(prefix: str, table: Opened) -> Iterator[str]:
    keys, source = table.options.to_table(), table.cells.source
    types = keys.pop("types", {})
    keys.setdefault("loose_ids", "bare")
    for key in _BY_COLUMN if table.options.select is None else ():
        # The owner's flags were for all tables.
        given = keys.pop(key, {})
        if own := {n: one for i, n in enumerate(source.names) if (one := source.own(given, i))}:
            keys[key] = own
    yield comment("REVIEW: how the data is read. Analysts see only its effects.")
    yield f"[{prefix}source]"
    yield from (assignment(key, value) for key, value in keys.items())
    for name, kinds in types.items():
        yield f"\n[{prefix}source.types.{bare_key(name)}]"
        yield from (assignment(key, kind) for key, kind in kinds.items())


def _columns(
    prefix: str, table: Opened, relation: TableRelation | None, found: Surveyed
) -> Iterator[str]:
    yield f"[{prefix}columns]"
    for index, (keys, remark) in sorted(found.columns.items()):
        if relation and index == relation.person:
            keys = {key: value for key, value in keys.items() if key != "key"}
        elif relation and index in relation.lookups and not remark:
            remark = f"It joins to {relation.lookups[index]}."
        if remark:
            yield comment(remark)
        yield assignment(table.cells.source.names[index], keys)
