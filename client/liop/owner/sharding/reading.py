"""Fills the shards from the owner's files."""

from functools import partial

from liop.owner.folding.carrying import Contents
from liop.owner.folding.rows import fingerprint
from liop.owner.left_out_people import require_left_out_everywhere, second_copies
from liop.owner.listed_twice import do_ids_recur, id_columns_of, ids_and_rows, recurring_note
from liop.owner.notes import Notes
from liop.owner.reading import SourceOptions, read_table, stored_options, whose
from liop.owner.reading.options import NoRowsError
from liop.owner.reading.pieces import encode_in_pieces
from liop.owner.sharding.cutting import Shards
from liop.owner.tables import TablesData, data_by_table, pseudonym_key, require_meant_empty
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey


def read_into(
    shards: Shards,
    data: TablesData,
    policy: Policy,
    owner: SecretKey,
    options: SourceOptions | None,
) -> Contents:
    """The contents have the notes and the warnings. The rows are in `shards`."""
    key, sources, warnings = pseudonym_key(owner, policy.dataset.name), {}, list[str]()
    merged = {name: stored_options(policy, name).overridden_by(options) for name in policy.tables}
    given = data_by_table(data, merged)
    if absent := [name for name in policy.tables if name not in given]:
        raise InputError(f"no file is named after the table {', '.join(absent)}")
    emptied, again = [], second_copies(given, merged)
    for name, spec in policy.tables.items():
        source = sources[name] = merged[name].to_table()
        if spec.public:
            table, own = read_table(
                given[name], policy, pseudonym_key=key, options=options, table=name, settled=source
            )
            shards.add(name, table)
        else:
            own = []
            try:
                for piece in encode_in_pieces(
                    given[name],
                    spec,
                    key,
                    merged[name],
                    notes=own,
                    settled=source,
                    whose=whose(policy, name),
                ):
                    shards.add(name, piece)
            except NoRowsError as error:
                require_meant_empty(error, given[name], spec, merged[name])
                emptied.append(error)
                own.append(str(error))
        warnings += [f"table {name!r}: {note}" for note in own] if len(merged) > 1 else own
    if emptied and len(emptied) == len(shards.room):
        raise emptied[0]
    warnings += shards.finish()
    require_left_out_everywhere(
        again, merged, policy, key, lambda: map(shards.tables, range(shards.count))
    )
    recurring = []
    for name in shards.room:
        if columns := id_columns_of(policy, name):
            marked = partial(ids_and_rows, spec=policy.tables[name], columns=columns)
            if do_ids_recur(shards.heaps(name, marked, ("ids", "rows")), name, columns):
                recurring.append(name)
    warnings += map(recurring_note, recurring)
    origins = {name: fingerprint(table, policy, name) for name, table in shards.public.items()}
    origins |= {name: shards.fingerprint(name) for name in shards.room}
    return Contents(
        {}, Notes(sources=sources, origins=origins, recurring_ids=tuple(recurring)), warnings
    )
