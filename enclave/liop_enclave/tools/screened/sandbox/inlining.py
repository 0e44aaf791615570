"""Copies short functions into their callers, because a call that counts fuel is slow.

wasmtime validates what comes of this, so a mistake here cannot open the sandbox.
"""

from typing import NamedTuple

from liop_enclave.wasm import instructions as op
from liop_protocol import leb128, wasm_binary
from liop_protocol.wasm_binary import Reader, Section

MOST_INLINED_BYTES = 90  # measure any change: some larger values make the interpreter slower

_MOST_ENTRIES = 2**14
_NO_RESULT = b"\x40"
_LOCALS = _, _SET_LOCAL, _ = 0x20, 0x21, 0x22
# For each type of value, the instruction that gives its zero.
_ZEROS = {0x7F: b"\x41\0", 0x7E: b"\x42\0", 0x7D: b"\x43" + bytes(4), 0x7C: b"\x44" + bytes(8)}


class _Code(NamedTuple):
    """Types have one byte for each value."""

    parameters: bytes
    result: bytes
    variables: bytes
    instructions: list[bytes]


class Inliner:
    """For a module that imports nothing, and has only the instructions that a program may have."""

    def __init__(self, found: dict[Section, bytes]) -> None:
        types = wasm_binary.entries(found[Section.TYPE], _signature, _MOST_ENTRIES, "types")
        self._signatures = wasm_binary.entries(
            found[Section.FUNCTION], lambda reader: types[reader.u32()], _MOST_ENTRIES, "functions"
        )
        self.bodies = wasm_binary.entries(
            found[Section.CODE], Reader.sized, _MOST_ENTRIES, "bodies"
        )

    def expanded(self, function: int) -> bytes:
        """Its body, with the short functions that it calls written out."""
        code = self._expand(function, callers=())
        declarations = b"".join(bytes([1, kind]) for kind in code.variables)
        return leb128.unsigned(len(code.variables)) + declarations + b"".join(code.instructions)

    def _expand(self, function: int, callers: tuple[int, ...]) -> _Code:
        (parameters, result), body = self._signatures[function], self.bodies[function]
        reader, callers = Reader(body), (*callers, function)
        variables = b"".join(
            reader.vector(lambda own: own.u32() * own.take(1), len(body), "locals")
        )
        instructions: list[bytes] = []
        copies: dict[int, list[bytes]] = {}  # no two calls overlap, so they share their locals
        while not reader.done:
            start, code = reader.position, op.read(reader)
            instruction = body[start : reader.position]
            callee = _operand(instruction) if code == op.CALL else function
            if callee in callers or len(self.bodies[callee]) > MOST_INLINED_BYTES:
                instructions.append(instruction)
                continue
            if callee not in copies:
                inner = self._expand(callee, callers)
                copies[callee] = _as_block(inner, first_local=len(parameters + variables))
                variables += inner.parameters + inner.variables
            instructions += copies[callee]
        return _Code(parameters, result, variables, instructions)


def _as_block(code: _Code, first_local: int) -> list[bytes]:
    """Takes the arguments off the stack and leaves the result there, as a call does."""
    block = [_with(_SET_LOCAL, first_local + n) for n in reversed(range(len(code.parameters)))]
    for local, kind in enumerate(code.variables, first_local + len(code.parameters)):
        block += _ZEROS[kind], _with(_SET_LOCAL, local)
    block.append(bytes([op.BLOCK]) + (code.result or _NO_RESULT))
    depth = 0
    for instruction in code.instructions:
        kind = instruction[0]
        depth += (kind in op.BLOCKS) - (kind == op.END)
        if kind in _LOCALS:
            block.append(_with(kind, first_local + _operand(instruction)))
        else:
            block.append(_with(op.BR, depth) if kind == op.RETURN else instruction)
    return block


def _signature(reader: Reader) -> tuple[bytes, bytes]:
    reader.byte()
    return reader.sized(), reader.sized()


def _operand(instruction: bytes) -> int:
    return Reader(instruction[1:]).u32()


def _with(code: int, operand: int) -> bytes:
    return bytes([code]) + leb128.unsigned(operand)
