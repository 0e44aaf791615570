"""Whether a SELECT may be run on each delivery alone, as it must be if rows are to be appended.

It may if no row of a file bears on what becomes of another row of that file. Other files may be
joined or looked up, since each delivery brings its own.
"""

from liop.owner.reading.across_rows import part_across_rows
from liop_protocol.errors import InputError


def require_row_by_row(select: str, table: str) -> None:
    if part := part_across_rows(select):
        raise InputError(
            f"rows cannot be appended to {table}, because its `select` has {part}. That would see "
            "each delivery apart from the rows in service, so one person could be counted twice. "
            "Feed all rows with --replace; or, if these rows are final as they are and repeat "
            'none in service, feed them with --select "FROM NAME" --unsafe-allow-other-select'
        )
