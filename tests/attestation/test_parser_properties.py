"""Whatever the bytes, the verifier returns a document or raises AttestationError."""

import io
from contextlib import suppress

import cbor2
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from liop_attestation import AttestationError, decode_saved, verify_archived, verify_live
from tests.support.forged_documents import (
    CHAIN,
    ES384,
    MADE,
    NONCE,
    PCRS,
    document,
    payload,
    policy,
    signed,
)

GOOD = document()
POLICY = policy()

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
tags = st.sampled_from([0, 1, 2, 4, 5, 18, 25, 28, 29, 30, 35, 36, 256, 258, 260, 55799])
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner) | st.dictionaries(scalars, inner) | st.builds(cbor2.CBORTag, tags, inner)
    ),
    max_leaves=6,
)


@st.composite
def spliced(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 4)) :]


def passes(data, accepted=POLICY):
    try:
        verified = verify_live(data, accepted, nonce=NONCE, now=MADE)
    except AttestationError as error:
        assert str(error).isprintable()
        return False
    assert (verified.pcrs[0], verified.nonce) == (PCRS[0], NONCE)
    return True


@given(st.binary() | values.map(cbor2.dumps))
def test_arbitrary_input(data):
    assert not passes(data)


@given(st.integers(0, 3), values)
def test_an_arbitrary_item_in_the_envelope(position, value):
    envelope = cbor2.loads(GOOD)
    envelope[position] = value
    data = cbor2.dumps(envelope)
    assert passes(data) == (data == GOOD)


@example({1: -35})
@example({1: -35.0})
@example({True: -35})
@given(values)
def test_an_arbitrary_protected_header(value):
    protected = cbor2.dumps(value)
    assert passes(signed(cbor2.dumps(payload()), protected=protected)) == (protected == ES384)


def is_allowed(name, value):
    """The manual's rules for one field, given this file's policy, nonce and clock."""
    good = payload()[name]
    if name == "module_id":
        return type(value) is str and value != ""
    if name == "timestamp":  # the leaf's first second, up to the clock's allowed skew
        return type(value) is int and good <= value <= good + 30_000
    if name in ("public_key", "user_data"):
        return value is None or (type(value) is bytes and len(value) <= 1024)
    if name == "pcrs":
        return (
            type(value) is dict
            and value.get(0) == PCRS[0]
            and all(type(index) is int and 0 <= index < 32 for index in value)
            and all(type(pcr) is bytes and len(pcr) in (32, 48, 64) for pcr in value.values())
        )
    return type(value) is type(good) and value == good


@settings(max_examples=300)
@example("module_id", "another")
@example("user_data", b"")
@given(st.sampled_from(list(payload())), values)
def test_an_arbitrary_field_under_a_good_signature(name, value):
    assert passes(document(**{name: value})) == is_allowed(name, value)


def is_an_allowed_payload(encoded):
    stream = io.BytesIO(encoded)
    try:
        fields = cbor2.load(stream, allow_duplicate_keys=False)
    except cbor2.CBORDecodeError:
        return False
    if stream.read() or not isinstance(fields, dict):
        return False
    return all(is_allowed(name, fields.get(name)) for name in payload())


@settings(max_examples=300)
@example(cbor2.dumps(payload()).replace(b"i-test", b"i-else"))
@given(spliced(cbor2.dumps(payload())))
def test_a_damaged_payload_under_a_good_signature(encoded):
    assert passes(signed(encoded)) == is_an_allowed_payload(encoded)


@given(spliced(GOOD))
def test_a_damaged_document_passes_only_with_the_same_content(data):
    if passes(data):
        assert verify_archived(data, POLICY) == verify_archived(GOOD, POLICY)


def test_every_truncation():
    assert not any(passes(GOOD[:length]) for length in range(len(GOOD)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mask", [0x01, 0x80])
def test_a_damaged_root_that_the_policy_pins(mask):
    """No signature guards the root, so its damage reaches the code that reads certificates."""
    outcomes = set()
    for offset in range(len(CHAIN["root"])):
        root = bytearray(CHAIN["root"])
        root[offset] ^= mask
        data = document(cabundle=[bytes(root), *payload()["cabundle"][1:]])
        outcomes.add(passes(data, policy(root=root)))
    assert outcomes == {True, False}


@given(st.binary() | st.text() | st.binary().map(b"\x84".__add__) | spliced(GOOD.hex().encode()))
@example("=")
@example("====")
@example("0x")
def test_arbitrary_saved_input(saved):
    with suppress(AttestationError):
        assert isinstance(decode_saved(saved), bytes)
