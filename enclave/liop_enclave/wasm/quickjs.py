"""The QuickJS module of the quickjs-rs wheel, cut off from its host, and our calls on it."""

import ctypes
import functools
import hashlib
import importlib.util
import struct
import threading
from pathlib import Path
from typing import Any, ClassVar

import wasmtime
from wasmtime import _ffi

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.wasm import editing, runtime, short_loops
from liop_protocol import leb128, wasm_binary
from liop_protocol.errors import VerificationError
from liop_protocol.wasm_binary import Reader, Section

SHA256 = "647ab11ae29cc6d39a6d17d3aa1e7a6a0b5fb9c44b4864475a18bc644f926050"

# What takes the place of each import: no clock, randomness, environment, file or host call.
_BAD_DESCRIPTOR = "i32.const 8"
_STUBS = {
    "clock_time_get": "(i64.store (local.get 2) (i64.const 0)) i32.const 0",
    "environ_get": "i32.const 0",
    "environ_sizes_get": "(i32.store (local.get 0) (i32.const 0))"
    "(i32.store (local.get 1) (i32.const 0)) i32.const 0",
    "fd_close": _BAD_DESCRIPTOR,
    "fd_fdstat_get": _BAD_DESCRIPTOR,
    "fd_seek": _BAD_DESCRIPTOR,
    "fd_write": _BAD_DESCRIPTOR,
    "host_call": "unreachable",
    "host_interrupt": "i32.const 0",
    "host_module_load": "unreachable",
    "host_module_normalize": "unreachable",
    "proc_exit": "unreachable",
    "random_get": "(memory.fill (local.get 0) (i32.const 0) (local.get 1)) i32.const 0",
}
_EXPORTS = {
    "__stack_pointer",
    "call_function",
    "eval_code",
    "get_string",
    "memory",
    "new_arraybuffer",
    "new_string",
    "qjs_alloc",
    "qjs_free",
    "qjs_last_len",
    "qjs_last_ptr",
}
_U32 = struct.Struct("<I")
_I32_VALUE = struct.Struct(f"<8xI{ctypes.sizeof(_ffi.wasmtime_val_t) - 12}x")  # kind 0 is i32

_lock = threading.Lock()
native_code: SharedBuffer | None = None


class EngineError(Exception):
    """A call into the engine failed. Our script catches all it can, so memory ran out."""


def compile_once() -> SharedBuffer:
    """Native code, made once by the enclave and lent to workers. It takes seconds, and blocks."""
    global native_code
    with _lock:
        native_code = native_code or compiled(self_contained())
        return native_code


def compiled(module: bytes) -> SharedBuffer:
    native = wasmtime.Module(runtime.new_engine(parallel=True), module).serialize()
    return SharedBuffer.of(memoryview(native))


def self_contained(*, surcharged: bool = True) -> bytes:
    """The module with no imports. Imported functions are numbered first, so stubs put ahead of
    its own functions leave every index as it was. Only a deadline needs the surcharge."""
    found = wasm_binary.sections(_original())
    imports = wasm_binary.imports(found)
    del found[Section.IMPORT]
    if surcharged:
        bodies = wasm_binary.entries(found[Section.CODE], Reader.sized, 2**14, "functions")
        editing.replace_bodies(found, [*map(short_loops.surcharged, bodies)])
    stubs = " ".join(f"(func {_STUBS[name]})" for _, name, _ in imports)
    types = b"".join(leb128.unsigned(type_index) for _, _, type_index in imports)
    editing.add_entries(found, Section.FUNCTION, len(imports), first=types)
    editing.add_entries(found, Section.CODE, len(imports), first=editing.bodies_of(stubs))
    # In the pinned module these bytes are never part of another instruction. A test decodes it.
    for instruction, call in editing.bulk_calls(found).items():
        found[Section.CODE] = found[Section.CODE].replace(instruction, call)
    editing.add_bulk_functions(found)
    exports = [one for one in wasm_binary.exports(found) if one.name in _EXPORTS]
    return editing.assembled(found, exports)


def _original() -> bytes:
    package = importlib.util.find_spec("quickjs_rs")  # the image holds none of its Python
    if package is None or not package.submodule_search_locations:
        raise ModuleNotFoundError("quickjs-rs is not installed")
    module = Path(package.submodule_search_locations[0], "_guest.wasm").read_bytes()
    if hashlib.sha256(module).hexdigest() != SHA256:
        raise VerificationError("the installed quickjs-rs does not hold the pinned engine")
    return module


class Guest:
    """One instance of the engine. A JavaScript value is known by an integer handle."""

    # A class serves one build of the engine.
    _module: ClassVar[wasmtime.Module | None] = None

    def __init__(self, store: wasmtime.Store, code: SharedBuffer) -> None:
        # This runs what it is given, so it must only be given the result of compile_once().
        module = self._module or wasmtime.Module.deserialize(store.engine, bytes(code.view()))
        type(self)._module = module
        self.store = store
        self._instance = wasmtime.Instance(store, module, [])
        self.memory = runtime.Memory(
            store, wasmtime.Memory._from_raw(self._export("memory").memory)
        )

    @functools.cached_property
    def exports(self) -> Any:
        """wasmtime-py wraps them all at once, which takes longer than making the instance."""
        return self._instance.exports(self.store)

    @property
    def stack_is_spent(self) -> bool:
        """The stack lies first in memory and grows down, so running off its end traps."""
        return bool(self.exports["__stack_pointer"].value(self.store) < runtime.PAGE_BYTES)

    def allocate(self, size: int) -> int:
        return self._copy_in(bytes(size))

    def evaluate(self, script: str) -> int:
        return self._value_from("eval_code", script.encode())

    def string(self, text: bytes | memoryview) -> int:
        address = self._copy_in(bytes(text))
        handle = self._invoke("new_string", address, len(text))
        self.perform("qjs_free", address, len(text))
        if not handle:
            raise EngineError
        return handle

    def array_buffer(self, data: bytes | memoryview) -> int:
        return self._value_from("new_arraybuffer", data)

    def call(self, function: int, *arguments: int) -> int:
        slots = self._copy_in(b"".join(map(_U32.pack, (0, *arguments))))
        self._check("call_function", function, function, slots + _U32.size, len(arguments), slots)
        return self._handle_at(slots)

    def text(self, handle: int) -> memoryview:
        self._check("get_string", handle)
        return self.memory.view(self._invoke("qjs_last_ptr"), self._invoke("qjs_last_len"))

    def perform(self, export: str, *arguments: int) -> None:
        """For a function that has no result."""
        self._invoke(export, *arguments, results=0)

    def _value_from(self, constructor: str, data: bytes | memoryview) -> int:
        slot = self._copy_in(_U32.pack(0) + data)
        self._check(constructor, slot + _U32.size, len(data), slot)
        handle = self._handle_at(slot)
        self.perform("qjs_free", slot, _U32.size + len(data))
        return handle

    def _copy_in(self, data: bytes) -> int:
        address = self._invoke("qjs_alloc", len(data))
        if not address:
            raise EngineError
        self.memory.write(address, data)
        return address

    def _handle_at(self, address: int) -> int:
        return int.from_bytes(self.memory.view(address, _U32.size), "little")

    def _check(self, export: str, *arguments: int) -> None:
        if self._invoke(export, *arguments):
            raise EngineError

    def _export(self, name: str) -> Any:
        found, instance = _ffi.wasmtime_extern_t(), self._instance._instance
        if not _ffi.wasmtime_instance_export_get(
            self.store._context(), instance, name.encode(), len(name), found
        ):
            raise KeyError(name)
        return found.of

    def _invoke(self, export: str, *arguments: int, results: int = 1) -> int:
        """wasmtime-py's own call looks up the types each time, which takes ten times as long.
        wasmtime itself still checks them."""
        given = (_ffi.wasmtime_val_t * len(arguments)).from_buffer_copy(
            b"".join(map(_I32_VALUE.pack, arguments))
        )
        result, trap = _ffi.wasmtime_val_t(), ctypes.POINTER(_ffi.wasm_trap_t)()
        error = _ffi.wasmtime_func_call(
            self.store._context(),
            self._export(export).func,
            given,
            len(given),
            result,
            results,
            trap,
        )
        if error:
            raise wasmtime.WasmtimeError._from_ptr(error)
        if trap:
            raise wasmtime.Trap._from_ptr(trap)
        return int(result.of.i32) & 0xFFFF_FFFF
