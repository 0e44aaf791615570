"""Keyed BLAKE2b (RFC 7693) of many short values in one call, compiled from WebAssembly.

It gives what hashlib gives, which has no such call. For each value, hashlib makes an object and
compresses the key's block again, and it lets no other thread run meanwhile.
"""

import functools
import struct

import numpy as np
import wasmtime
from numpy.typing import NDArray

_IV = (
    *(0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1),
    *(0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179),
)
# For each round, the order of the message's words, as hexadecimal digits.
_SIGMA = (
    *("0123456789abcdef", "ea489fd61c02b753", "b8c052fdae367194", "7931dcbe265a40f8"),
    *("905724afe1bc683d", "2c6a0b834d75fe19", "c51fed4a0763928b", "db7ec13950f4862a"),
    *("6fe9b308c2d714a5", "a2847615fb9e3cd0"),
)
_ROUNDS = 12
# The state's columns, then its diagonals.
_MIXED = ("048c", "159d", "26ae", "37bf", "05af", "16bc", "278d", "349e")
_BLOCK_BYTES, _DIGEST_BYTES, _PAGE_BYTES = 128, 8, 2**16

# Addresses: the state after the key, the running state, a block, a block of ones and then one of
# zeros, and a word for each value. The values follow. A word is first a length, then a digest.
_KEYED, _STATE, _BLOCK, _MASKS, _WORDS = 0, 64, 128, 256, 512


def keyed_digests(joined: bytes, lengths: NDArray[np.intp], key: bytes) -> NDArray[np.uint64]:
    """In `joined`, one spare byte follows each value. An empty value's digest means nothing."""
    parameters = 0x0101_0000 | len(key) << 8 | _DIGEST_BYTES
    state = struct.pack("<8Q", _IV[0] ^ parameters, *_IV[1:])
    image = bytearray(2 * state + key.ljust(_BLOCK_BYTES, b"\0"))
    image += b"\xff" * _BLOCK_BYTES + bytes(_BLOCK_BYTES)
    image += lengths.astype("<u8").tobytes()
    values = len(image)
    image += joined + bytes(_BLOCK_BYTES)

    engine, module = _compiled()
    with wasmtime.Store(engine) as store:
        pages = wasmtime.Limits(len(image) // _PAGE_BYTES + 1, None)
        memory = wasmtime.Memory(store, wasmtime.MemoryType(pages))
        memory.write(store, image)
        run = wasmtime.Instance(store, module, [memory]).exports(store)["run"]
        run(store, values)  # type: ignore[operator]
        return np.frombuffer(memory.read(store, _WORDS, values), "<u8")


@functools.cache
def _compiled() -> tuple[wasmtime.Engine, wasmtime.Module]:
    # This is the owner's own process, so no threads, signal handlers or gigabytes of addresses.
    config = wasmtime.Config()
    config.parallel_compilation = config.signals_based_traps = False
    config.memory_reservation = config.memory_reservation_for_growth = config.memory_guard_size = 0
    engine = wasmtime.Engine(config)
    text = f'(module (import "" "" (memory 1)) {_compress()} {_run()})'
    return engine, wasmtime.Module(engine, text)


def _run() -> str:
    padded_block = " ".join(
        f"""(v128.store (i32.const {_BLOCK + at}) (v128.and (v128.load offset={at} (local.get $at))
          (v128.load offset={_MASKS + at}
            (i32.sub (i32.const {_BLOCK_BYTES}) (local.get $size)))))"""
        for at in range(0, _BLOCK_BYTES, 16)
    )
    return f"""(func (export "run") (param $values i32)
      (local $at i32) (local $word i32) (local $left i32) (local $size i32) (local $count i64)
      (call $compress (i64.const {_BLOCK_BYTES}) (i64.const 0))
      {_copy_state(_KEYED, _STATE)}
      (local.set $at (local.get $values))
      (local.set $word (i32.const {_WORDS}))
      (loop $value (if (i32.lt_u (local.get $word) (local.get $values)) (then
        {_copy_state(_STATE, _KEYED)}
        (local.set $left (i32.load (local.get $word)))
        (local.set $count (i64.const {_BLOCK_BYTES}))
        (loop $block
          (local.set $size (select (local.get $left) (i32.const {_BLOCK_BYTES})
            (i32.lt_u (local.get $left) (i32.const {_BLOCK_BYTES}))))
          {padded_block}
          (local.set $at (i32.add (local.get $at) (local.get $size)))
          (local.set $left (i32.sub (local.get $left) (local.get $size)))
          (call $compress
            (local.tee $count (i64.add (local.get $count) (i64.extend_i32_u (local.get $size))))
            (select (i64.const 0) (i64.const -1) (local.get $left)))
          (br_if $block (local.get $left)))
        (i64.store (local.get $word) {_load(_STATE)})
        (local.set $at (i32.add (local.get $at) (i32.const 1)))
        (local.set $word (i32.add (local.get $word) (i32.const 8)))
        (br $value)))))"""


def _compress() -> str:
    """The RFC's F. `$last` is all ones for a value's last block."""
    words = [_load(_STATE + 8 * n) for n in range(8)] + [f"(i64.const {one})" for one in _IV]
    words[12] = f"(i64.xor {words[12]} (local.get $count))"
    words[14] = f"(i64.xor {words[14]} (local.get $last))"
    steps = [f"(local.set ${n:x} {word})" for n, word in enumerate(words)]
    for number in range(_ROUNDS):
        order = iter(_SIGMA[number % len(_SIGMA)])
        for places in _MIXED:
            for rotations in ((32, 24), (16, 63)):
                steps.append(_half_mix(places, int(next(order), 16), *rotations))
    steps += (
        f"""(i64.store (i32.const {_STATE + 8 * n})
          (i64.xor {_load(_STATE + 8 * n)} (i64.xor (local.get ${n:x}) (local.get ${n + 8:x}))))"""
        for n in range(8)
    )
    variables = " ".join(f"(local ${n:x} i64)" for n in range(16))
    return f"(func $compress (param $count i64) (param $last i64) {variables} {' '.join(steps)})"


def _half_mix(places: str, word: int, first: int, second: int) -> str:
    """Half of the RFC's G, with its two rotations."""
    a, b, c, d = (f"${place}" for place in places)
    return f"""
      (local.set {a} (i64.add (i64.add (local.get {a}) {_load(_BLOCK + 8 * word)}) (local.get {b})))
      (local.set {d} (i64.rotr (i64.xor (local.get {d}) (local.get {a})) (i64.const {first})))
      (local.set {c} (i64.add (local.get {c}) (local.get {d})))
      (local.set {b} (i64.rotr (i64.xor (local.get {b}) (local.get {c})) (i64.const {second})))"""


def _copy_state(target: int, source: int) -> str:
    return " ".join(
        f"(i64.store (i32.const {target + at}) {_load(source + at)})" for at in range(0, 64, 8)
    )


def _load(address: int) -> str:
    return f"(i64.load (i32.const {address}))"
