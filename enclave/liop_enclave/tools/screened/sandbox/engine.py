"""QuickJS as screened tools run it: with its busiest calls inlined, and with rows.wat added.

Functions go by their numbers in the module whose hash quickjs.py pins, which has no names.
"""

import re
import threading
from importlib import resources

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.screened.sandbox.inlining import Inliner
from liop_enclave.wasm import editing, quickjs
from liop_protocol import leb128, wasm_binary
from liop_protocol.wasm_binary import Export, Kind, Reader, Section

_ROWS = resources.files(__package__).joinpath("rows.wat").read_text()
_TAKES_ONE_INTEGER = 0  # the number of that type
_NAMED = {
    "JS_DupValue": 518,
    "JS_FreeValue": 554,
    "JS_FreeValueRT": 558,
    "JS_NewObjectFromShape": 710,
}

# Where `perf` finds most of the time of scripts that filter, group and sort rows.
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

_lock = threading.Lock()
native_code: SharedBuffer | None = None


class Guest(quickjs.Guest):
    _module = None


def compile_once() -> SharedBuffer:
    """Native code, made once by the enclave and lent to workers. It takes seconds, and blocks."""
    global native_code
    with _lock:
        native_code = native_code or quickjs.compiled(_adapted())
        return native_code


def _adapted() -> bytes:
    found = wasm_binary.sections(quickjs.self_contained(surcharged=False))
    inliner = Inliner(found)
    inliner.bodies[_NAMED["JS_FreeValue"]] = Reader(_bodies_of(_FREE_VALUE_QUICKLY)).sized()
    editing.replace_bodies(
        found,
        [inliner.expanded(n) if n in _BUSIEST else body for n, body in enumerate(inliner.bodies)],
    )
    names = re.findall(r'\(export "(\w+)"\)', _ROWS)
    types = leb128.unsigned(_TAKES_ONE_INTEGER) * len(names)
    editing.add_entries(found, Section.FUNCTION, len(names), last=types)
    editing.add_entries(found, Section.CODE, len(names), last=_bodies_of(_ROWS))
    added = (Export(name, Kind.FUNCTION, n) for n, name in enumerate(names, len(inliner.bodies)))
    return editing.assembled(found, [*wasm_binary.exports(found), *added])


def _bodies_of(functions: str) -> bytes:
    return editing.bodies_of(re.sub(r"\$(JS_\w+)", lambda name: str(_NAMED[name[1]]), functions))
