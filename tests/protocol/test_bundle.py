import contextlib
import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from liop.owner import bundling
from liop_protocol import limits
from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.stored import bundle
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_protocol.unmeasured.trusted.sealing import data_key
from liop_protocol.unmeasured.trusted.secret_key import SecretKey
from tests.support.bundles import POLICY, opened, sealed_bytes, split

OWNER = SecretKey(bytes(32))
SMALL = sealed_bytes(OWNER)
CHUNK = limits.BUNDLE_CHUNK_BYTES + 16
PRIVATE = """
[dataset]
name = "tiny"
each_row_is_one_person = true
max_rows = 1000
[columns]
age = { type = "integer", min = 0, max = 110 }
[budget]
epsilon = 1
[tools.ask]
mode = "private"
"""


def test_what_was_sealed_opens():
    result = opened(SMALL, OWNER)
    assert struct.unpack("<3d", result.tables["tiny"].values["age"]) == (30, 40, 50)
    assert result.policy == parse_policy(POLICY)


def test_a_table_that_ends_on_any_side_of_a_chunk_boundary_opens():
    lengths = set()
    for shift in range(8):  # a longer description moves the end by one byte
        policy = POLICY + f'description = "{"x" * (shift + 1)}"'
        overhead = len(split(sealed_bytes(OWNER, (), policy))[2]) - 16
        ages = [7] * -(-(limits.BUNDLE_CHUNK_BYTES - overhead) // 8)
        data = sealed_bytes(OWNER, ages, policy)
        assert opened(data, OWNER).tables["tiny"].rows == len(ages)
        lengths.add(len(split(data)[2]) - CHUNK)
    assert lengths == set(range(16, 24))


def test_changing_any_byte_fails():
    for position in range(len(SMALL)):
        broken = bytearray(SMALL)
        broken[position] ^= 4  # which makes the format's number one that no release has written
        with pytest.raises(VerificationError):
            opened(bytes(broken), OWNER)


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2), (0, 1), (0, 0, 1, 2), (0, 1, 2, 2)])
def test_chunks_cannot_be_moved_dropped_or_repeated(order):
    _, start, body = split(sealed_bytes(OWNER, [1] * 300_000))
    chunks = [body[at : at + CHUNK] for at in range(0, len(body), CHUNK)]
    assert len(chunks) == 3
    with pytest.raises(VerificationError, match="does not decrypt"):
        opened(start + b"".join(chunks[index] for index in order), OWNER)


def test_data_does_not_open_under_another_manifest_even_with_its_own_key():
    header, _, body = split(SMALL)
    other, _, _ = split(sealed_bytes(OWNER))
    with pytest.raises(VerificationError, match="does not decrypt"):
        bundle.open_bundle(io.BytesIO(body), other, data_key(OWNER, header.manifest), b"".join)


def test_whoever_picks_the_key_still_cannot_put_data_under_the_owners_manifest():
    header, _, _ = split(SMALL)
    forged_header, _, forged_body = split(sealed_bytes(OWNER, (1, 2, 3)))
    forged_key = bundle.shard_key(data_key(OWNER, forged_header.manifest), 0)
    plain = b"".join(
        bundle._decrypt(io.BytesIO(forged_body), forged_key, forged_header.manifest.hash)
    )
    chosen = bundle.shard_key(bytes(32), 0)
    body = b"".join(bundling._encrypt(b"", [memoryview(plain)], chosen, header.manifest.hash))
    with pytest.raises(VerificationError, match="the owner signed"):
        bundle.open_bundle(io.BytesIO(body), header, bytes(32), b"".join)


def test_each_version_has_its_own_key_and_commitments_but_the_same_id():
    first, second = (split(sealed_bytes(OWNER))[0].manifest for _ in range(2))
    assert data_key(OWNER, first) != data_key(OWNER, second)
    assert first.open().data_commitments != second.open().data_commitments
    assert first.open().policy_commitment != second.open().policy_commitment
    assert first.open().dataset_id == second.open().dataset_id


def test_a_padded_bundles_size_does_not_depend_on_its_rows():
    assert len({len(sealed_bytes(OWNER, [1] * n, PRIVATE)) for n in (0, 1, 24, 300, 1000)}) == 1


def test_the_manifest_does_not_say_who_is_allowed():
    agent = SecretKey.generate().public
    assert agent.encode() not in sealed_bytes(OWNER, policy=POLICY.replace("anyone", agent))


def test_kms_is_refused_with_the_sqlite_ledger():
    kms = bundling.Kms("arn", lambda key, context: key)
    with pytest.raises(InputError, match="DynamoDB"):
        bundling.seal_bundle({}, parse_policy(POLICY), OWNER, 1, kms=kms)


@pytest.mark.parametrize(
    ("prefix", "message"),
    [
        (b"id,name,age\n1,a,2\n", "not a bundle"),
        (b"LIOPBNDL\0\4\0\0\0\0", "format 4"),
        (b"LIOPBNDL\0\1\xff\xff\xff\xff", "over the limit"),
    ],
)
def test_a_wrong_header_names_its_fault(prefix, message):
    with pytest.raises(FormatError, match=message):
        bundle.read_header(io.BytesIO(prefix))


@given(st.integers(0, len(SMALL)), st.integers(0, 40), st.binary(max_size=40))
def test_a_mangled_bundle_raises_only_our_errors(start, removed, inserted):
    mangled = SMALL[:start] + inserted + SMALL[start + removed :]
    with contextlib.nullcontext() if mangled == SMALL else pytest.raises(VerificationError):
        opened(mangled, OWNER)
