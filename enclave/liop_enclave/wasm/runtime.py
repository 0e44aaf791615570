"""wasmtime for logic that may do anything: fuel, bounded memory and stack, and few features."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator

import wasmtime

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.mapping import show_at

PAGE_BYTES = 65536
MAX_STACK_BYTES = 2 * 2**20
MAX_TABLE_ELEMENTS = 100_000

_MADV_POPULATE_WRITE = 23
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def new_engine(*, parallel: bool, optimised: bool = True) -> wasmtime.Engine:
    # Keep the default allocator. The pooling one reuses a memory without unmapping it, so what
    # Memory.overlay put there would be read by the next run.
    config = wasmtime.Config()
    config.consume_fuel = True
    config.cranelift_opt_level = "speed" if optimised else "none"
    config.parallel_compilation = parallel
    config.max_wasm_stack = MAX_STACK_BYTES
    config.memory_may_move = False
    config.wasm_component_model = False
    config.wasm_exceptions = False
    config.wasm_function_references = False
    config.wasm_gc = False
    config.gc_support = False
    config.wasm_memory64 = False
    config.wasm_multi_memory = False
    config.wasm_relaxed_simd = False
    config.wasm_threads = False
    return wasmtime.Engine(config)


@functools.cache
def engine() -> wasmtime.Engine:
    return new_engine(parallel=False)  # a worker has one core's worth of time


@contextlib.contextmanager
def new_store(fuel: int, memory_bytes: int) -> Iterator[wasmtime.Store]:
    store = wasmtime.Store(engine())
    try:
        store.set_fuel(fuel)
        limit_memory(store, memory_bytes)
        yield store
    finally:
        store.close()


def limit_memory(store: wasmtime.Store, memory_bytes: int) -> None:
    store.set_limits(
        memory_size=memory_bytes,
        table_elements=MAX_TABLE_ELEMENTS,
        instances=1,
        tables=1,
        memories=1,
    )


def pages(size_bytes: int) -> int:
    return -(-size_bytes // PAGE_BYTES)


class Memory:
    """A guest's memory. The guest chooses the addresses, so each access checks its range."""

    def __init__(self, store: wasmtime.Store, exported: object) -> None:
        if not isinstance(exported, wasmtime.Memory):
            raise TypeError("the export is not a memory")
        self._store = store
        self._memory = exported

    @property
    def size(self) -> int:
        return self._memory.data_len(self._store)

    def view(self, address: int, length: int) -> memoryview:
        """Valid until the store closes. Raises IndexError outside the memory."""
        if address < 0 or length < 0 or address + length > self.size:
            raise IndexError("outside the guest's memory")
        if not length:
            return memoryview(bytearray())
        array = (ctypes.c_ubyte * length).from_address(self.base + address)
        return memoryview(array).cast("B")

    def write(self, address: int, data: bytes | memoryview) -> None:
        self.view(address, len(data))[:] = data

    def overlay(self, address: int, buffer: SharedBuffer) -> None:
        """Shows `buffer` at a page boundary, growing to fit. The guest's writes stay its own."""
        size = buffer.size
        if (missing := pages(address + size) - pages(self.size)) > 0:
            self._memory.grow(self._store, missing)
        show_at(buffer, self.base + address, writable=True)

    def expect_writes(self, address: int, length: int) -> None:
        """Has these pages copied at once, which costs half of a fault on each. Only a hint."""
        if sys.platform == "linux" and address + length <= self.size:
            _madvise(self.base + address, length, _MADV_POPULATE_WRITE)

    @functools.cached_property
    def base(self) -> int:
        """It never moves."""
        return ctypes.addressof(self._memory.data_ptr(self._store).contents)
