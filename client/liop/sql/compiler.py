"""From SQL to a plan. The enclave trusts none of this: a mistake here costs accuracy alone."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from liop.sql.answer.estimates import ReleasedAggregate
from liop.sql.answer.frames import Frame
from liop.sql.answer.relations import Evaluator, PublicTables
from liop.sql.parse.parameters import bind_parameters, with_account
from liop.sql.parse.queries import Binder
from liop.sql.parse.scopes import Scope
from liop.sql.parse.syntax import parse, require_all_read
from liop.sql.person.assembler import assemble
from liop.sql.person.code import Code, NeedsPeopleError
from liop.sql.person.relations import Relations
from liop.sql.query import CompiledQuery
from liop.sql.refusal import UnsupportedError, limited_effort
from liop.sql.totals.measures import Measures
from liop.sql.totals.release import release
from liop.sql.totals.troubles import count_troubles
from liop.sql.tree import Aggregate, Block, Project, Relation, Scan, Sort, Union, prune
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, InputError
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.programs import Program, with_programs

_MAX_REASON_CHARACTERS = 800


def compile_query(
    sql: str,
    dataset: Dataset,
    public: PublicTables | None = None,
    *,
    parameters: Sequence[Any] = (),
    for_watchdog: bool = False,
    as_vector: bool = False,
    programs: Sequence[Program] = (),
) -> CompiledQuery:
    """Raises InputError with the reason. `public` has what `public_columns` asks for.

    With `as_vector`, an aggregate's sums are bounded together; see `Measures.of_vector`.
    """
    with refusing():
        dataset = with_programs(dataset, programs)
        tree = bound_tree(sql, dataset, parameters)
        read = {scan.table for scan in tree.walk() if isinstance(scan, Scan)}
        if unused := [program.name for program in programs if program.name not in read]:
            raise UnsupportedError(f"the query does not read {unused[0]}, which a program makes")
        if len((asked := with_account(sql, parameters)).encode()) > limits.MAX_SQL_BYTES:
            raise UnsupportedError(f"the query and its values pass {limits.MAX_SQL_BYTES} bytes")
        query = compile_tree(
            tree,
            dataset,
            public or {},
            for_watchdog=for_watchdog,
            as_vector=as_vector,
            programs=programs,
        )
        query.rehearse()
    return dataclasses.replace(query, plan=msgspec.structs.replace(query.plan, sql=asked))


def public_columns(
    sql: str, dataset: Dataset, parameters: Sequence[Any] = ()
) -> dict[str, set[str]]:
    """The columns of public tables that the query reads."""
    found: dict[str, set[str]] = {}
    if len(dataset.private_tables) < len(dataset.tables):
        with refusing():
            for scan in bound_tree(sql, dataset, parameters).walk():
                if isinstance(scan, Scan) and scan.stage == "public":
                    names = [c.name for c in scan.columns] or [*dataset.tables[scan.table].columns][
                        :1
                    ]
                    found.setdefault(scan.table, set()).update(names)
    return found


def compile_tree(
    tree: Relation,
    dataset: Dataset,
    public: PublicTables,
    *,
    for_watchdog: bool,
    as_vector: bool = False,
    programs: Sequence[Program] = (),
) -> CompiledQuery:
    across = [one for one in tree.walk() if isinstance(one, Aggregate) and one.is_across_people]
    tables = {
        s.table for one in across for s in one.walk() if isinstance(s, Scan) and s.stage == "person"
    }
    # Rows alone are quicker, and as accurate where people have one each.
    by_row = not programs and all(
        dataset.tables[t].max_rows_per_person == 1 or dataset.tables[t].each_row_is_one_person
        for t in tables
    )
    evaluator = Evaluator(public, _no_totals)
    while True:
        code = Code(by_row=by_row)
        relations, measures = (
            Relations(code, dataset, evaluator.frame),
            Measures(code, fixed=for_watchdog, as_vector=as_vector),
        )
        released: dict[Aggregate, ReleasedAggregate] = {}
        try:
            for one in across:
                released[one] = release(one, relations, measures, is_last=one is _last(tree))
        except NeedsPeopleError:
            by_row = False
            continue
        doubts = measures.of_doubts()
        required = set.intersection(*(_required(one.input) for one in across))
        lead = min(
            sorted(required), key=lambda table: dataset.tables[table].max_rows or 0, default=None
        )
        if programs:
            count_troubles(programs, measures)
        plan = assemble(code, dataset, None if programs else lead, measures.measures)
        plan = msgspec.structs.replace(plan, programs=tuple(map(codec.encode, programs)))
        return CompiledQuery(plan, dataset, tree, released, measures.units, doubts, public)


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        with limited_effort(), np.errstate(all="ignore"):
            yield
    except (UnsupportedError, FormatError) as error:
        raise InputError(str(error)[:_MAX_REASON_CHARACTERS]) from None
    except RecursionError:
        raise InputError("the query is nested too deeply") from None


def bound_tree(sql: str, dataset: Dataset, parameters: Sequence[Any]) -> Relation:
    bind_parameters(statement := parse(sql), parameters)
    tree = Binder(dataset).query(statement, Scope())
    require_all_read(statement)
    if tree.stage == "person":
        raise UnsupportedError(
            "the answer would have a row for each person, or for each of their rows. It must "
            "add people up, with an aggregate such as COUNT(*), and be grouped by no key"
        )
    if tree.stage == "public":
        raise UnsupportedError(
            "the query reads no private table; a public one is free with `liop fetch`"
        )
    prune(tree, set(tree.columns))
    if not any(isinstance(one, Aggregate) and one.is_across_people for one in tree.walk()):
        raise UnsupportedError("the answer would hold nothing from a private table")
    return tree


def _no_totals(_: Aggregate) -> Frame:
    raise UnsupportedError("people's rows cannot be compared with a total across people")


def _last(relation: Relation) -> Relation:
    """What is left once selecting, filtering and ordering are taken off the top."""
    is_plain = isinstance(relation, Project | Block) and len(relation.inputs) == 1
    if is_plain or (isinstance(relation, Sort) and relation.rows == slice(None)):
        return _last(relation.inputs[0])
    return relation


def _required(relation: Relation) -> set[str]:
    """A person with no row in one of these tables has none in the relation."""
    if isinstance(relation, Scan):
        return {relation.table} if relation.stage == "person" else set()
    if isinstance(relation, Union):
        return set.intersection(*map(_required, relation.inputs))
    if isinstance(relation, Block):
        return set().union(*(_required(one.relation) for one in relation.sources if one.on is None))
    return (
        set()
        if isinstance(relation, Aggregate) and not relation.keys
        else _required(relation.inputs[0])
    )
