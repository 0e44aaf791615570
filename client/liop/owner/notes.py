"""What the owner's tools leave for themselves in a bundle. The node shows it to the owner alone."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from liop_protocol import codec
from liop_protocol.codec import Count, Record
from liop_protocol.keys import digest
from liop_protocol.limits import MAX_COLUMNS
from liop_protocol.stored.batch import Bookmark
from liop_protocol.stored.padding import padded

# Of a bookmark's `inode`. The tag of its table follows them.
INODE_BYTES = 16
# Among a table's lookups, the key of the file whose own rows were sealed.
MAIN_FILE = ""
_ENTRY_BYTES = 512  # more than a bookmark takes, or all that feeding adds for one table
_LEAST_ROOM_BYTES, _SPELLING_BYTES = 8192, 128


class Lookup(Record, frozen=True):
    """A file that a `select` joins or looks things up in, or the table's main file."""

    path: bytes
    hash: bytes


class Followed(Record, frozen=True):
    """Hashes of a few rows of a table that has bookmarks."""

    fed: bytes = b""
    # Of those that the owner's files have brought since, which a followed file may have too.
    gained: bytes = b""


class Notes(Record, frozen=True, kw_only=True):
    # For each table: how its rows were read, in the keys of [source].
    sources: dict[str, dict[str, Any]]
    # For each table: the fingerprint of the rows that came from the owner's files.
    origins: dict[str, bytes] = {}
    # The tables that feeding has made differ from that.
    fed_tables: tuple[str, ...] = ()
    # Those whose rows a window may have chosen, whatever window they have now.
    filled_windows: tuple[str, ...] = ()
    # Those whose rows are said to be one person each, although their ids recur by design.
    recurring_ids: tuple[str, ...] = ()
    bookmarks: tuple[Bookmark, ...] = ()
    # As in the bundle's secrets, which the node does not show.
    folded: dict[str, Count] = {}
    folder_hashes: dict[str, bytes] = {}
    # How many rows `origins` stands for, in bytes whose length does not show it.
    origin_rows: dict[str, bytes] = {}
    lookups: dict[str, dict[str, Lookup]] = {}
    followed: dict[str, Followed] = {}
    # The pseudonyms of those whom a fold took out, so that a feed on any machine knows them.
    withdrawn: bytes = b""
    padding: tuple[bytes, ...] = ()

    def lookup_hashes(self, table: str) -> set[tuple[str, bytes]]:
        """Without the main file, through which no fed row passes."""
        own = self.lookups.get(table, {})
        return {(stem, one.hash) for stem, one in own.items() if stem != MAIN_FILE}


def table_tag(table: str) -> bytes:
    return digest("feed table", table.encode())[:8]


def may_be_of(bookmark: Bookmark, table: str) -> bool:
    """One of an earlier release has no tag."""
    return bookmark.inode[INODE_BYTES:] in (b"", table_tag(table))


def together(*lists: bytes) -> bytes:
    """Of pseudonyms, each once and in order."""
    whole = b"".join(lists)
    return b"".join(sorted({whole[start : start + 8] for start in range(0, len(whole), 8)}))


def encode_notes(notes: Notes, columns: Iterable[str] = ()) -> bytes:
    """Their size shows only the tables, files and `columns`, unless a part outgrows its room.

    In a draft, one person's cell may add a column's markers or its format to `sources`.
    """
    public = Notes(
        sources={},
        origins=notes.origins,
        folded=notes.folded,
        folder_hashes=notes.folder_hashes,
        origin_rows=notes.origin_rows,
    )
    # Not by their keys, which show the main file, and so may show that somebody has two rows.
    files = sum(_ENTRY_BYTES + len(n.path) for own in notes.lookups.values() for n in own.values())
    spellings = sum(_SPELLING_BYTES + 2 * len(name.encode()) for name in columns)
    if any(source.get("select") for source in notes.sources.values()):
        spellings += MAX_COLUMNS * _ENTRY_BYTES  # for its files' columns, whose names are not here
    rooms = (_room(notes.withdrawn), _room(codec.encode(notes.sources), spellings))
    entries = 1 + len(notes.bookmarks) + len(notes.sources)
    size = len(codec.encode(public)) + files + sum(rooms) + _ENTRY_BYTES * entries
    return codec.encode(padded(replace(notes, padding=()), size))


def _room(part: bytes, more: int = 0) -> int:
    return more + max(_LEAST_ROOM_BYTES, 1 << max(0, len(part) - more).bit_length())


def decode_notes(data: bytes) -> Notes | None:
    """A bundle of format 1 has none."""
    return codec.decode(data, Notes, "the bundle's notes") if data else None
