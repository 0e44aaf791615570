"""An instance of a program, which starts each person from exactly the same state.

A guest's state is its memory, its mutable globals and its fuel. It imports nothing, so it has no
clock or source of chance, and its memory cannot grow once it is set up.

wasmtime-py takes longer to make a call than a person's whole run, so these go straight to C.
"""

import contextlib
import ctypes
import functools
import itertools
import mmap
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

import wasmtime
from wasmtime import _ffi

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.wasm import quickjs, runtime
from liop_protocol.errors import FormatError
from liop_protocol.logic import WASM_MAGIC
from liop_protocol.stored import programs as shared
from liop_protocol.stored.programs import Program

# A script starts its block with this, since JavaScript cannot tell an address.
BLOCK_MARK = struct.pack("<4I", 0x706F696C, 0x7265702D, 0x2D6E6F73, 0x31762D2D)
_SCRIPT_STACK_BYTES = 2**20  # QuickJS's memory starts with it
_BLANK = bytes(2**14)
_MAP_FIXED = 0x10
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_MADE = struct.Struct("<i")


def _c_function(library: Any, name: str, *arguments: Any) -> Callable[..., int | None]:
    return ctypes.CFUNCTYPE(_POINTER, *arguments)((name, library))


_mmap = _c_function(ctypes.CDLL(None), "mmap", _POINTER, _SIZE, *[ctypes.c_int] * 3, ctypes.c_int64)
_set_fuel = _c_function(_ffi.dll, "wasmtime_context_set_fuel", _POINTER, ctypes.c_uint64)
_set_global = _c_function(_ffi.dll, "wasmtime_global_set", *[_POINTER] * 3)
_call = _c_function(_ffi.dll, "wasmtime_func_call_unchecked", *[_POINTER] * 3, _SIZE, _POINTER)
_delete_trap = _c_function(_ffi.dll, "wasm_trap_delete", _POINTER)
_delete_error = _c_function(_ffi.dll, "wasmtime_error_delete", _POINTER)
_trap_code = ctypes.CFUNCTYPE(ctypes.c_bool, _POINTER, _POINTER)(("wasmtime_trap_code", _ffi.dll))
_TRAPS = {code.value: code for code in wasmtime.TrapCode}


class ProgramInstance:
    """Raises FormatError if the program cannot be set up. That sees no row."""

    def __init__(
        self, store: wasmtime.Store, program: Program, code: SharedBuffer, capacity: int
    ) -> None:
        self._store, self.capacity = store, capacity
        cells = program.table.max_rows_per_person * len(shared.made_columns(program.table))
        self.rows_end = shared.ROWS_AT + shared.CELL_BYTES * cells
        widest = max(map(len, program.reads.values()), default=0)
        block_bytes = self.rows_end + shared.CELL_BYTES * widest * capacity
        set_up = self._set_up_module if program.code.startswith(WASM_MAGIC) else self._set_up_script
        try:
            heap_bytes = program.heap_bytes + program.heap_bytes_per_row * capacity
            memory, address, first = set_up(program, code, block_bytes, heap_bytes)
            self.block = memory.view(address, block_bytes)
        except (wasmtime.Trap, wasmtime.WasmtimeError, quickjs.EngineError, IndexError):
            raise FormatError(
                f"it could not be set up within its stack, {shared.MAX_SETUP_FUEL:,} units of fuel "
                f"and {shared.MAX_MEMORY_BYTES // 2**20} MiB of memory"
            ) from None
        self.block[: shared.COUNTS_AT] = struct.pack("<i12x", shared.THREW)
        self.counts = self.block[shared.COUNTS_AT : shared.TEXT_AT].cast("I")
        self.setup_fuel = shared.MAX_SETUP_FUEL - store.get_fuel()
        runtime.limit_memory(store, memory.size)  # growth could not be undone
        self.state_bytes = memory.size - first
        self._copies, self._zeros = _snapshot(memory, first)
        self._context = ctypes.cast(store._context(), _POINTER)
        self._trap, self._code = _POINTER(), ctypes.c_uint8()
        self._trap_address = ctypes.addressof(self._trap)
        self.trap: wasmtime.TrapCode | None = None
        self.restore()  # touches every page, or the memory in use would show who was run

    def restore(self) -> None:
        for stretch, saved in self._copies:
            stretch[:] = saved
        for address, length in self._zeros:
            ctypes.memset(address, 0, length)
        for variable, value in self._globals:
            if _set_global(self._context, variable, value):
                raise RuntimeError("a global could not be restored")

    def run(self, fuel: int) -> int:
        """How many rows it says that it made. Below zero if it failed."""
        self._slots.raw = self._arguments  # a result takes the place of the first
        if _set_fuel(self._context, fuel):
            raise RuntimeError("the guest could not be given its fuel")
        slots = len(self._arguments) // 16
        if error := _call(self._context, self._entry, self._slots, slots, self._trap_address):
            # To raise would let one person's rows decide whether there is an answer.
            _delete_error(error)
            self.trap = None
            return shared.THREW
        if not self._trap:
            self.trap = None
            return int(_MADE.unpack_from(self.block)[0])
        is_known = _trap_code(self._trap, ctypes.addressof(self._code))
        _delete_trap(self._trap)
        self._trap.value = None
        self.trap = _TRAPS.get(self._code.value if is_known else -1, wasmtime.TrapCode.UNREACHABLE)
        return shared.OUT_OF_MEMORY if self.trap is wasmtime.TrapCode.OUT_OF_FUEL else shared.THREW

    @property
    def fuel_left(self) -> int:
        return self._store.get_fuel()

    def _set_up_module(
        self, _: Program, code: SharedBuffer, block_bytes: int, heap_bytes: int
    ) -> tuple[runtime.Memory, int, int]:
        """Gives the memory, the block's address, and where the memory's state starts."""
        module = wasmtime.Module.deserialize(self._store.engine, bytes(code.view()))
        exports: Any = wasmtime.Instance(self._store, module, []).exports(self._store)
        for name, shape in (("liop_setup_v1", "i32 i32 > i32"), ("liop_person_v1", "i32 >")):
            found = exports[name].type(self._store)
            if " ".join(map(str, [*found.params, ">", *found.results])) != shape:
                raise FormatError(f"the type of {name} must be {shape}")
        address = exports["liop_setup_v1"](self._store, block_bytes, heap_bytes)
        self._enter(exports, exports["liop_person_v1"], address)
        return runtime.Memory(self._store, exports["memory"]), address or -1, 0

    def _set_up_script(
        self, program: Program, code: SharedBuffer, block_bytes: int, heap_bytes: int
    ) -> tuple[runtime.Memory, int, int]:
        engine = quickjs.Guest(self._store, code)
        stack = program.stack_pages * runtime.PAGE_BYTES
        first = _fold_stack(engine.memory, stack)
        engine.exports["__stack_pointer"].set_value(self._store, stack)
        given = map(engine.string, (program.code, b"%d" % block_bytes, b"%d" % heap_bytes))
        if error := bytes(engine.text(engine.call(engine.evaluate(_ATTEMPT), *given))):
            raise FormatError(error[:1000].decode(errors="replace"))
        function, slot = engine.evaluate("liop_person"), engine.allocate(4)
        self._enter(engine.exports, engine.exports["call_function"], function, function, 0, 0, slot)
        engine.memory.write(0, bytes(stack))  # nothing on it is in use between calls
        address = bytes(engine.memory.view(first, engine.memory.size - first)).find(BLOCK_MARK)
        return engine.memory, first + address if address >= 0 else -1, first

    def _enter(self, exports: Any, function: wasmtime.Func, *arguments: int) -> None:
        variables = [one for one in exports.by_index if isinstance(one, wasmtime.Global)]
        self._entry = ctypes.pointer(function._func)
        self._arguments = b"".join(struct.pack("<i12x", one) for one in arguments)
        self._slots = ctypes.create_string_buffer(len(self._arguments))
        self._globals = []
        for one in variables:
            value = ctypes.pointer(_ffi.wasmtime_val_t())
            _ffi.wasmtime_global_get(self._store._context(), ctypes.byref(one._global), value)
            self._globals.append((ctypes.pointer(one._global), value))


# The script evaluates to a function of the block's and the heap's sizes, which gives the entry.
_ATTEMPT = """(script, blockBytes, heapBytes) => {
  try { globalThis.liop_person = (0, eval)(script)(+blockBytes, +heapBytes); return ""; }
  catch (error) {
    const line = /<input>:(\\d+)/.exec(error?.stack ?? "");
    return `${error}${line ? ` (line ${line[1]})` : ""}`;
  }
}"""


def _snapshot(
    memory: runtime.Memory, first: int
) -> tuple[list[tuple[memoryview, bytes]], list[tuple[int, int]]]:
    """Stretches to copy, and stretches to clear, which is quicker. Together they cover it all."""
    whole = bytes(memory.view(first, memory.size - first))
    copies, zeros = [], []
    pieces = (whole[at : at + len(_BLANK)] for at in range(0, len(whole), len(_BLANK)))
    for is_blank, alike in itertools.groupby(pieces, _BLANK.__eq__):
        saved = b"".join(alike)
        if is_blank:
            zeros.append((memory.base + first, len(saved)))
        else:
            copies.append((memory.view(first, len(saved)), saved))
        first += len(saved)
    return copies, zeros


def _fold_stack(memory: runtime.Memory, size: int) -> int:
    """Gives the address from which a copy covers all of the memory.

    Copying the engine's whole stack would take most of a person's time, and leaving part of it
    out would trust QuickJS never to write there. So each stretch of `size` bytes of it is made
    the same pages. The stack in use is the lowest, so that running off its end traps.
    """
    if sys.platform != "linux":  # only a simulation runs anywhere else
        return 0
    pages = SharedBuffer.empty()
    pages.truncate(size)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    for address in range(memory.base, memory.base + _SCRIPT_STACK_BYTES, size):
        if _mmap(address, size, access, flags, pages.fd, 0) != address:
            raise OSError("the stack could not be mapped")
    return _SCRIPT_STACK_BYTES - size


def touch_the_stack() -> None:
    """All of it, or the memory in use would show whether some person's run went deep."""
    endless = wasmtime.Module(runtime.engine(), '(module (func $down (export "down") call $down))')
    with runtime.new_store(shared.MAX_SETUP_FUEL, 0) as store, contextlib.suppress(wasmtime.Trap):
        exports: Any = wasmtime.Instance(store, endless, []).exports(store)
        exports["down"](store)


def capacities(program: Program) -> list[int]:
    """A person runs in the smallest guest with room for their rows, so that little is copied."""
    return [*(n for n in (16, 128, 1024, 8192) if n < program.most_rows), program.most_rows]


@contextlib.contextmanager
def guests(program: Program, code: SharedBuffer) -> Iterator[list[ProgramInstance]]:
    new_store = functools.partial(runtime.new_store, shared.MAX_SETUP_FUEL, shared.MAX_MEMORY_BYTES)
    with contextlib.ExitStack() as stores:
        yield [
            ProgramInstance(stores.enter_context(new_store()), program, code, capacity)
            for capacity in capacities(program)
        ]
