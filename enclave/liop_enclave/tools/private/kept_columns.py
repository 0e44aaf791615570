"""Mapping a column takes a worker half as long as scanning it, so one table's columns stay mapped.

Nothing here looks at a value, and every buffer has a public size, so it needs no deadline.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from typing import cast

import wasmtime

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.mapping import show_at
from liop_enclave.wasm import instances

SYSTEM_PAGE_BYTES = 4096
# A store frees no instance until it is closed.
_MOST_SPENT_BYTES = 8 * 2**20


class _Kept(threading.local):
    def __init__(self) -> None:
        self.store = wasmtime.Store(instances.engine())
        self.memories: dict[tuple[int, int], wasmtime.Memory] = {}
        self.spent_bytes = 0


_kept = functools.cache(_Kept)


def keep(buffers: Sequence[SharedBuffer]) -> None:
    """The last buffer stands for their table. Columns of any other table or version are let go."""
    kept = _kept()
    is_same_table = bool(buffers) and _identity(buffers[-1]) in kept.memories
    if kept.memories and (not is_same_table or kept.spent_bytes > _MOST_SPENT_BYTES):
        kept.store.close()
        _kept.cache_clear()
    for buffer in buffers:
        _memory_of(buffer, _kept())


def start(code: bytes, buffers: Sequence[SharedBuffer]) -> instances.Instance:
    """A fresh instance of a module that imports a memory of its own, and then the columns."""
    kept, module = _kept(), wasmtime.Module.deserialize(instances.engine(), code)
    own = wasmtime.Memory(kept.store, cast(wasmtime.MemoryType, module.imports[0].type))
    columns = (_memory_of(buffer, kept) for buffer in buffers)
    running = instances.Instance(kept.store, module, [own, *columns])
    kept.spent_bytes += len(code) + len(running.memory)
    return running


def _memory_of(buffer: SharedBuffer, kept: _Kept) -> wasmtime.Memory:
    if (identity := _identity(buffer)) not in kept.memories:
        pages = wasmtime.Limits(buffer.size // instances.PAGE_BYTES + 1, None)
        memory = wasmtime.Memory(kept.store, wasmtime.MemoryType(pages))
        window = memory.get_buffer_ptr(kept.store)
        show_at(buffer, ctypes.addressof(window), writable=False)
        # Every page, so that no scan has one left to map, and none leaves a trace of its reads.
        bytes(memoryview(window).cast("B")[: buffer.size : SYSTEM_PAGE_BYTES])
        kept.memories[identity] = memory
    return kept.memories[identity]


def _identity(buffer: SharedBuffer) -> tuple[int, int]:
    """A frozen buffer never changes, but a later one may be given its inode."""
    status = os.fstat(buffer.fd)
    return status.st_ino, status.st_mtime_ns
