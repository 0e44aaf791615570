"""Structured logs and the audit log, as JSON lines. The parent holds nothing private to log."""

import datetime as dt
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from liop_protocol.stored.ledger import record_hash, unauthenticated_entry

log = logging.getLogger(__name__)

# Takes one line's fields. It is called in order, and should return quickly.
Sink = Callable[[dict[str, Any]], None]


class SinkHandler(logging.Handler):
    def __init__(self, sink: Sink) -> None:
        super().__init__()
        self._sink = sink

    def emit(self, record: logging.LogRecord) -> None:
        line = {
            "time": dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        try:
            self._sink(line | getattr(record, "fields", {}))
        except Exception:
            self.handleError(record)


def print_line(line: dict[str, Any]) -> None:
    print(json.dumps(line), flush=True)


def append_to(path: Path) -> Sink:
    def write(line: dict[str, Any]) -> None:
        try:
            file = path.open("ab", buffering=0)  # opened each time, so that it can be rotated
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("ab", buffering=0)
        with file:
            file.write(json.dumps(line).encode() + b"\n")

    return write


def audit(records: Iterable[bytes], sinks: Sequence[Sink]) -> None:
    """A copy for the operator. The ledger is the original, so a failing sink stops nothing."""
    for record in records:
        for sink in sinks:
            try:
                entry = msgspec.to_builtins(unauthenticated_entry(record))
                sink(entry | {"hash": record_hash(record).hex()})
            except Exception as error:
                log.error("an audit sink failed", extra={"fields": {"reason": str(error)}})
