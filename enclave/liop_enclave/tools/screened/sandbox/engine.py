"""QuickJS as screened tools run it: with its busiest calls inlined, and with our .wat files added.

Functions go by their numbers in the module whose hash quickjs.py pins, which has no names.
"""

import re
import threading
from importlib import resources

import wasmtime

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.screened.sandbox.inlining import Inliner
from liop_enclave.wasm import editing, quickjs, runtime
from liop_protocol import leb128, wasm_binary
from liop_protocol.wasm_binary import Reader, Section

_ADDED = "".join(
    resources.files(__package__).joinpath(name).read_text() for name in ("rows.wat", "request.wat")
)
_NAMED = {
    "JS_DupValue": 518,
    "js_malloc": 526,
    "js_free": 528,
    "JS_FreeValue": 554,
    "JS_FreeValueRT": 558,
    "JS_NewObjectFromShape": 710,
}

# Where `perf` finds most of the time of scripts that filter, group and sort rows.
# 762 is the interpreter.
_BUSIEST = (
    *(540, 676, 682, 684, 761, 762, 788, 789, 792, 799),
    *(801, 880, 882, 887, 890, 892, 1190, 1197, 1547, 1604),
)
# Most calls of JS_FreeValue only lower a count. This is short enough to do that in the caller.
_FREE_VALUE_QUICKLY = """(func (param $context i32) (param $value i64) (local $count i32)
  (br_if 0 (i64.lt_u (local.get $value) (i64.const 0xFFFFFFF700000000)))  ;; it has no count
  (local.set $count (i32.load (i32.wrap_i64 (local.get $value))))
  (if (i32.gt_s (local.get $count) (i32.const 1))
    (then (i32.store (i32.wrap_i64 (local.get $value)) (i32.sub (local.get $count) (i32.const 1))))
    (else (call $JS_FreeValueRT (i32.load offset=16 (local.get $context)) (local.get $value)))))"""

# Where the engine's variables and built-in objects lie. Any script writes to most of these pages.
_OWN_STATE_AT, _OWN_STATE_BYTES = 0x11E000, 0x3E000
_LARGEST_CLAIM_BYTES = 2**30  # Rust aborts on a request for half the address space

_lock = threading.Lock()
native_code: SharedBuffer | None = None


class Guest(quickjs.Guest):
    _module = None

    def answer(self, function: int, text: bytes, heap_bytes: int) -> memoryview:
        """Claims the heap, and calls a function from text to text."""
        self.memory.expect_writes(_OWN_STATE_AT, _OWN_STATE_BYTES)
        # The allocator rounds up.
        claim = max(0, min(heap_bytes - 2 * runtime.PAGE_BYTES, _LARGEST_CLAIM_BYTES))
        if address := self._invoke("make_room", claim, len(text)):
            self.memory.write(address, text)
            address = self._invoke("answer", function, address, len(text))
        if not address:
            raise quickjs.EngineError
        return self.memory.view(address, self._invoke("qjs_last_len"))


def compile_once() -> SharedBuffer:
    """Native code, made once by the enclave and lent to workers. It takes seconds, and blocks."""
    global native_code
    with _lock:
        native_code = native_code or quickjs.compiled(_adapted())
        return native_code


def _adapted() -> bytes:
    found = wasm_binary.sections(quickjs.self_contained(surcharged=False))
    exports = wasm_binary.exports(found)
    numbers = _NAMED | {export.name: export.target for export in exports}
    inliner = Inliner(found)
    quick = _assembled(_FREE_VALUE_QUICKLY, numbers)[Section.CODE]
    (inliner.bodies[numbers["JS_FreeValue"]],) = wasm_binary.entries(quick, Reader.sized, 1, "body")
    bodies = [inliner.expanded(n) if n in _BUSIEST else one for n, one in enumerate(inliner.bodies)]
    editing.replace_bodies(found, bodies)

    added, first_type = _assembled(_ADDED, numbers), Reader(found[Section.TYPE]).u32()
    types = wasm_binary.entries(added[Section.FUNCTION], Reader.u32, len(_ADDED), "functions")
    renumbered = b"".join(leb128.unsigned(first_type + one) for one in types)
    editing.add_entries(found, Section.FUNCTION, len(types), last=renumbered)
    for section in (Section.TYPE, Section.CODE):
        entries = Reader(added[section])
        editing.add_entries(found, section, entries.u32(), last=entries.rest())
    exports += (one._replace(target=len(bodies) + one.target) for one in wasm_binary.exports(added))
    return editing.assembled(found, exports)


def _assembled(functions: str, numbers: dict[str, int]) -> editing.Sections:
    text = re.sub(r"\(call \$(\w+)", lambda call: f"(call {numbers[call[1]]}", functions)
    return wasm_binary.sections(bytes(wasmtime.wat2wasm(text)))
