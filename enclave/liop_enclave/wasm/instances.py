"""wasmtime for loops that are known to end, so they run without fuel."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import wasmtime

from liop_enclave.data.buffers import SharedBuffer

PAGE_BYTES = 65536

# os.pread cannot fill memory that is already there, and a worker may not call preadv.
_pread = ctypes.CDLL(None, use_errno=True).pread
_pread.restype = ctypes.c_ssize_t
_pread.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64]


@functools.cache
def engine(*, optimised: bool = True) -> wasmtime.Engine:
    config = wasmtime.Config()
    config.cranelift_opt_level = "speed" if optimised else "none"
    config.parallel_compilation = False
    return wasmtime.Engine(config)


class Instance:
    """A fresh instance of a module that imports no function."""

    def __init__(
        self,
        store: wasmtime.Store,
        module: wasmtime.Module,
        memories: Sequence[wasmtime.Memory] = (),
    ) -> None:
        self._store = store
        self._exports = wasmtime.Instance(store, module, memories).exports(store)
        self.memory = memoryview(self._memory("memory").get_buffer_ptr(store)).cast("B")

    def _memory(self, name: str) -> wasmtime.Memory:
        memory = self._exports[name]
        if not isinstance(memory, wasmtime.Memory):
            raise TypeError(f"the module exports no memory {name}")
        return memory

    def make_room(self, name: str, size: int) -> int:
        """Grows an empty memory past `size` bytes, and returns its address in this process."""
        memory = self._memory(name)
        memory.grow(self._store, size // PAGE_BYTES + 1)
        return ctypes.addressof(memory.data_ptr(self._store).contents)

    def call(self, name: str, *arguments: int) -> Any:
        function = self._exports[name]
        if not isinstance(function, wasmtime.Func):
            raise TypeError(f"the module exports no function {name}")
        return function(self._store, *arguments)

    def load(self, address: int, buffer: SharedBuffer, start: int, length: int) -> None:
        while length:
            target = (ctypes.c_char * length).from_buffer(self.memory, address)
            count = _pread(buffer.fd, target, length, start)
            if count <= 0:
                raise OSError(os.strerror(ctypes.get_errno()) if count else "a column is cut short")
            address, start, length = address + count, start + count, length - count


@contextlib.contextmanager
def start(module: wasmtime.Module) -> Iterator[Instance]:
    with contextlib.closing(wasmtime.Store(engine())) as store:
        yield Instance(store, module)
