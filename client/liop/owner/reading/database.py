"""A DuckDB that stays in memory and off the network, and the quoting for its SQL."""

import glob
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from liop_protocol import limits
from liop_protocol.errors import InputError

T = TypeVar("T")
Piece = TypeVar("Piece")
# In SQL, the path of the text that `Database.piping` supplies.
PIPE = "getvariable('pipe')"
_POLL_SECONDS = 0.1
# A third of a piece's time is in Python, so more would gain little for their memory.
_LANES = 2


class Database:
    """Runs each query on another thread, because DuckDB can sit on a Ctrl-C until it is done."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, thread: Executor) -> None:
        self._connection = connection
        self._thread = thread

    def call(self, work: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        future = self._thread.submit(work, self._connection)
        try:
            while not future.done():
                wait([future], _POLL_SECONDS)
        finally:
            while not future.done():
                self._connection.interrupt()
                wait([future], _POLL_SECONDS)
        return future.result()

    def run(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.call(lambda connection: connection.execute(query, parameters).fetchall())

    def row(self, query: str) -> tuple[Any, ...]:
        (row,) = self.run(query)
        return row

    def array(self, query: str) -> Any:
        """The query's only column, for NumPy."""
        (array,) = self.call(lambda connection: connection.execute(query).fetchnumpy()).values()
        return array

    @contextmanager
    def piping(self, blocks: Iterable[str]) -> Iterator[None]:
        """One query may read `blocks` as the file PIPE, so that no copy touches the disk."""
        reader, writer = os.pipe()
        is_over = threading.Event()

        def pump() -> None:
            with os.fdopen(writer, "wb") as pipe:
                pipe.writelines(map(str.encode, takewhile(lambda _: not is_over.is_set(), blocks)))

        with ThreadPoolExecutor(1) as thread:
            pumping = thread.submit(pump)
            try:
                self.run(f"SET VARIABLE pipe = '/dev/fd/{reader}'")
                yield
            finally:
                # A query that stopped early may keep its own end open, so the pump must be drained.
                is_over.set()
                with os.fdopen(reader, "rb") as rest:
                    rest.read()
                # To DuckDB, text that broke off has merely ended. This is the real cause.
                if error := pumping.exception():
                    raise error from None


@contextmanager
def connect() -> Iterator[Database]:
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        # Spilling would leave private rows on the disk.
        "temp_directory": "",
        # The first takes seconds to plan a query on hundreds of columns, and saves ours nothing.
        # The second makes a join of a long IN list, after which rows come in any order.
        "disabled_optimizers": "common_subexpressions,in_clause",
    }
    with duckdb.connect(config=settings) as connection, ThreadPoolExecutor(1) as thread:
        database = Database(connection, thread)
        database.run("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
        # In a Jupyter that lacks ipywidgets the bar is off, and even turning it off fails.
        if database.run("SELECT current_setting('enable_progress_bar')")[0][0]:
            database.run("SET enable_progress_bar = false")
        # From a mere sample, DuckDB would take a column for integers and round a later 1.5.
        database.run(f"SET pandas_analyze_sample = {limits.MAX_ROWS}")
        try:
            yield database
        except (duckdb.OutOfMemoryException, MemoryError):
            raise InputError("the table does not fit in this machine's memory") from None
        except duckdb.Error as error:
            # DuckDB's own messages quote rows.
            raise InputError(f"the data could not be read ({type(error).__name__})") from None


def side_by_side(
    database: Database, work: Callable[[Database, Piece], T], pieces: Iterable[Piece]
) -> Generator[T, None, None]:
    """The results in order. Pieces take turns on `database` and on further ones."""
    databases, running = [database], deque[Future[T]]()
    with ExitStack() as further, ThreadPoolExecutor(_LANES) as threads:
        for number, piece in enumerate(pieces):
            if 0 < number < _LANES:
                databases.append(further.enter_context(connect()))
            if number < _LANES:  # DuckDB's further threads would only compete with ours
                databases[number].run("SET threads = 1")
            finished = [running.popleft().result()] if number >= _LANES else []
            running.append(threads.submit(work, databases[number % _LANES], piece))
            yield from finished
        while running:
            yield running.popleft().result()


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))


def file_literal(database: Database, path: Path) -> str:
    """DuckDB takes every path as a pattern; this one matches `path` and nothing else."""
    absolute = str(path.absolute())
    pattern = literal(glob.escape(absolute))
    if not absolute.isprintable() or (database.run(f"FROM glob({pattern})") != [(absolute,)]):
        raise InputError(f"{str(path)!r}: DuckDB cannot open a path like this; rename the file")
    return pattern
