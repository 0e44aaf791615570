"""Worker handlers for JavaScript: load a projection once, then run each request on a fresh copy.

A snapshot is the engine's whole memory after loading, followed by the handle of the function
that prelude.js evaluates to. It is taken between calls, when the module's one global is at rest.
"""

import contextlib
import os
from array import array
from collections.abc import Iterator
from importlib import resources

import wasmtime
from msgspec import json, msgpack

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.screened import limits
from liop_enclave.tools.screened.sandbox.engine import Guest
from liop_enclave.tools.screened.sandbox.messages import Failure, Projection, RunRequest, RunResult
from liop_enclave.tools.screened.sandbox.projection import LentColumn, unpack
from liop_enclave.wasm import runtime
from liop_enclave.wasm.quickjs import EngineError
from liop_protocol.stored.table import MISSING_PSEUDONYM

_PRELUDE = resources.files(__package__).joinpath("prelude.js").read_text()
_HANDLE_BYTES = 4
_UNLIMITED_FUEL = 2**63

# An instance that was made while the worker was idle. It has held no table and run no script.
_unused: list[Guest] = []


def start(_: bytes, buffers: list[SharedBuffer]) -> bytes:
    """Writes the snapshot that every other starts from. It holds no table."""
    snapshot, native_code = buffers
    with runtime.new_store(_UNLIMITED_FUEL, limits.MAX_IMAGE_BYTES) as store:
        guest = Guest(store, native_code)
        entry = guest.evaluate(_PRELUDE)
        guest.call(entry, _operation(guest, "lockDown"))
        _save(guest, entry, snapshot)
    return msgpack.encode(RunResult())


def load(message: bytes, buffers: list[SharedBuffer]) -> bytes:
    """Writes a projection's snapshot. No analyst's code runs here."""
    snapshot, native_code, blank, *lent = buffers
    projection = msgpack.decode(message, type=Projection)
    with runtime.new_store(_UNLIMITED_FUEL, limits.MAX_IMAGE_BYTES) as store:
        guest = Guest(store, native_code)
        guest.memory.overlay(0, blank)
        try:
            _load_tables(guest, _entry_of(blank), projection, lent)
        except (EngineError, wasmtime.Trap):
            return msgpack.encode(RunResult(Failure.TABLE))
        _save(guest, _entry_of(blank), snapshot)
    return msgpack.encode(RunResult())


def check(message: bytes, buffers: list[SharedBuffer]) -> Iterator[bytes]:
    return _serve("check", msgpack.decode(message, type=RunRequest), *buffers)


def run(message: bytes, buffers: list[SharedBuffer]) -> Iterator[bytes]:
    request = msgpack.decode(message, type=RunRequest)
    return _serve("wake" if request.wake else "run", request, *buffers)


def _save(guest: Guest, entry: int, snapshot: SharedBuffer) -> None:
    snapshot.append(guest.memory.view(0, guest.memory.size))
    snapshot.append(entry.to_bytes(_HANDLE_BYTES, "little"))


def _entry_of(snapshot: SharedBuffer) -> int:
    handle = os.pread(snapshot.fd, _HANDLE_BYTES, snapshot.size - _HANDLE_BYTES)
    return int.from_bytes(handle, "little")


def _load_tables(
    guest: Guest, entry: int, projection: Projection, lent: list[SharedBuffer]
) -> None:
    # One numbering for all tables, so that equal values join.
    numbers = {MISSING_PSEUDONYM: 0}
    for table, columns in unpack(projection, lent):
        guest.call(entry, _operation(guest, "startTable"))
        for column in columns:
            encoding, cells = _encode(column, numbers)
            add = _operation(guest, "addColumn", name=column.name, encoding=encoding)
            parts = guest.call(entry, add, guest.array_buffer(cells), guest.string(column.labels()))
            guest.perform("finish_column", parts)
        begin = _operation(guest, "startRecords", rows=table.rows, others=table.withheld)
        guest.perform("make_records", guest.call(entry, begin))
        finish = _operation(guest, "finishTable", name=table.name)
        guest.perform("make_read_only", guest.call(entry, finish))
    several = projection.has_several_tables
    guest.call(
        entry, _operation(guest, "finishDataset", others=projection.withheld, several=several)
    )


def _encode(column: LentColumn, numbers: dict[int, int]) -> tuple[str, bytes | memoryview]:
    if column.spec.forbidden:
        # Only which cells are equal enters the guest. A hash would be the same in every query.
        dense = array("I", (numbers.setdefault(cell, len(numbers)) for cell in column.cells()))
        return "pseudonym", dense.tobytes()
    is_number = column.spec.type in ("integer", "decimal")
    return "number" if is_number else column.spec.type, column.cells().cast("B")


def _operation(guest: Guest, operation: str, **fields: object) -> int:
    return guest.string(_text_of(operation, **fields))


def _text_of(operation: str, **fields: object) -> bytes:
    return json.encode({"operation": operation, **fields})


def _serve(
    operation: str, request: RunRequest, snapshot: SharedBuffer, native_code: SharedBuffer
) -> Iterator[bytes]:
    guest = _unused.pop() if _unused else _new_guest(native_code)
    with contextlib.closing(guest.store):
        reply = msgpack.encode(_attempt(guest, operation, request, snapshot))
        if not request.wake:
            yield reply
    # Closing takes longer the more was touched, so a wake does it within its fixed time.
    if request.wake:
        yield reply
    _unused.append(_new_guest(native_code))


def _new_guest(native_code: SharedBuffer) -> Guest:
    return Guest(wasmtime.Store(runtime.engine()), native_code)


def _attempt(
    guest: Guest, operation: str, request: RunRequest, snapshot: SharedBuffer
) -> RunResult:
    size, entry = snapshot.size, _entry_of(snapshot)
    guest.store.set_fuel(request.fuel)
    runtime.limit_memory(guest.store, size + request.heap_bytes)
    guest.memory.overlay(0, snapshot)
    try:
        call = _text_of(
            operation,
            source=request.code.decode(),
            stateRoom=limits.MAX_WAKE_STATE_BYTES,
            inputs=request.inputs,
            room=request.max_output_bytes,
            explain=request.explain,
            batchRows=request.wake and request.wake.batch_rows,
            state=request.wake and request.wake.state.decode(),
        )
        heap_bytes = min(request.heap_bytes, limits.MAX_IMAGE_BYTES - size)
        return _result(request, guest.answer(entry, call, heap_bytes))
    except EngineError:
        return request.failed(Failure.MEMORY)
    except wasmtime.Trap as trap:
        return request.failed(Failure.STACK if guest.stack_is_spent else Failure.of(trap))


def _result(request: RunRequest, reply: memoryview) -> RunResult:
    failure, _, text = str(reply, "utf-8").partition(":")
    if failure:
        return request.failed(Failure[failure], text)
    if request.wake:
        event, _, state = text.partition("\n")
        return RunResult(events=[event] if event else [], state=state.encode())
    return RunResult(text=text)
