import pytest
import wasmtime

from liop_enclave.tools.screened.sandbox.inlining import MOST_INLINED_BYTES, Inliner
from liop_enclave.wasm import editing, runtime
from liop_protocol import wasm_binary
from tests.support.wasm import wat

CALLER = """(func (export "main") (param $n i32) (result i32) (local $sum i32)
  (loop $again
    (local.set $sum (i32.add (local.get $sum)
      (call $callee (call $callee (local.get $n) (i32.const 7)) (local.get $n))))
    (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
  (local.get $sum))"""
CALLEES = {
    "arguments in order": "(i32.sub (local.get 0) (local.get 1))",
    "locals start at zero": """(local i32 i64 f32 f64)
      (local.set 3 (i64.add (local.get 3) (i64.const 1)))
      (local.set 5 (f64.add (local.get 5) (f64.const 1)))
      (i32.add (local.tee 2 (i32.add (local.get 2) (local.get 0)))
        (i32.add (i32.wrap_i64 (local.get 3)) (i32.trunc_f64_s (local.get 5))))""",
    "returns from inside": """(block (loop
        (if (i32.and (local.get 0) (i32.const 1)) (then (return (i32.const 100))))))
      (drop (br_if 0 (i32.const 5) (i32.and (local.get 1) (i32.const 1))))
      (local.get 0)""",
    "calls another": "(i32.mul (call $double (local.get 1)) (call $double (local.get 0)))",
    "calls itself": """(if (i32.le_s (local.get 0) (i32.const 0)) (then (return (local.get 1))))
      (i32.add (local.get 0)
        (call $callee (i32.div_s (local.get 0) (i32.const 4)) (local.get 1)))""",
}
DOUBLE = "(func $double (param i32) (result i32) (i32.shl (local.get 0) (i32.const 1)))"


def module_with(callee):
    return wat(f"(module {CALLER} (func $callee (param i32 i32) (result i32) {callee}) {DOUBLE})")


def inlined(module):
    found = wasm_binary.sections(module)
    inliner = Inliner(found)
    editing.replace_bodies(found, [inliner.expanded(0), *inliner.bodies[1:]])
    return editing.assembled(found, wasm_binary.exports(found))


def code_of(module):
    return wasm_binary.sections(module)[wasm_binary.Section.CODE]


def results(module):
    with runtime.new_store(10**6, 0) as store:
        instance = wasmtime.Instance(store, wasmtime.Module(store.engine, module), [])
        return [instance.exports(store)["main"](store, n) for n in range(1, 9)]


@pytest.mark.parametrize("callee", CALLEES)
def test_an_inlined_function_gives_what_its_call_gave(callee):
    module = module_with(CALLEES[callee])
    assert code_of(inlined(module)) != code_of(module)
    assert results(inlined(module)) == results(module)


def test_a_long_function_is_still_called():
    module = module_with("nop " * MOST_INLINED_BYTES + "local.get 0")
    assert code_of(inlined(module)) == code_of(module)
