"""The enclave's KMS call, through a real link, relay and TLS."""

import base64
import json

import cbor2
import pytest
from botocore.exceptions import ClientError

from liop.owner.bundle_files import bundle_header
from liop_enclave.network.aws.kms import release_key
from liop_enclave.network.https import Relay
from liop_parent import outbound_tls as parent
from liop_protocol import codec, network_limits
from liop_protocol.aws import encryption_context
from liop_protocol.errors import FormatError, UnavailableError, VerificationError
from liop_protocol.link.frames import Method
from liop_protocol.link.relay_calls import RoleCredentials
from liop_protocol.stored.bundle import Header, WrappedKey
from liop_protocol.unmeasured.trusted.sealing import data_key
from liop_simulator import https
from liop_simulator.authority import Authority
from liop_simulator.nsm import SimulatedNsm
from tests.support.aws import KMS_HOST, LOSE_REPLY, DataOwner, error_reply, linked


@pytest.fixture
def header(owner):
    return bundle_header(owner.seal(1))


async def release(aws, header, *, nsm=None, caller="node", token="token", route=None):
    async def credentials(_):
        return codec.encode(RoleCredentials(caller, "secret", token))

    carrier = parent.Relay([parent.Route.parse(route or aws.routes[KMS_HOST])])
    async with linked(carrier.handlers | {Method.AWS_CREDENTIALS: credentials}) as call:
        return await release_key(header, nsm or SimulatedNsm(aws.authority), Relay(call), call)


def public_key_in(request):
    document = base64.b64decode(json.loads(request.body)["Recipient"]["AttestationDocument"])
    return cbor2.loads(cbor2.loads(document)[2])["public_key"]


async def test_the_right_image_gets_the_key_under_a_new_rsa_key_each_time(aws, owner, header):
    for _ in range(2):
        assert await release(aws, header) == data_key(owner.key, header.manifest)
    first, second = aws.kms_front.requests
    assert public_key_in(first) != public_key_in(second)


@pytest.mark.parametrize("pcr0", [b"\xcc" * 48, bytes(48)], ids=["wrong", "debug"])
async def test_another_image_does_not(aws, header, pcr0):
    with pytest.raises(UnavailableError, match=r"AccessDenied.*PCR0"):
        await release(aws, header, nsm=SimulatedNsm(aws.authority, pcr0))


async def test_a_document_under_another_root_does_not(aws, header, tmp_path):
    with pytest.raises(UnavailableError, match="ValidationException"):
        await release(aws, header, nsm=SimulatedNsm(Authority.open(tmp_path)))


def test_no_caller_gets_it_without_a_document(aws, header):
    for caller in ("node", "operator", "testing"):
        with pytest.raises(ClientError, match="AccessDenied"):
            aws.client("kms", caller).decrypt(
                KeyId=header.kms.key_arn,
                CiphertextBlob=header.kms.ciphertext,
                EncryptionContext=encryption_context(header.manifest.hash),
            )


async def test_a_parent_that_answers_in_kmss_place_is_told_nothing(aws, header):
    heard = []
    route = aws.route(KMS_HOST, heard.append, https.ThrowawayCa().server_context(KMS_HOST))
    with pytest.raises(VerificationError, match=f"is not {KMS_HOST}"):
        await release(aws, header, route=route)
    assert not heard


async def test_keys_and_manifests_cannot_be_mixed(aws, header, tmp_path):
    operator = DataOwner(aws, tmp_path / "operator")
    its_own = bundle_header(operator.seal(1))
    with pytest.raises(VerificationError, match="not the one that the owner signed"):
        await release(aws, Header(header.manifest, its_own.kms))
    assert not aws.kms_front.requests

    operator.outputs.write_text(
        operator.outputs.read_text().replace(operator.key_arn, header.kms.key_arn)
    )
    naming_the_owners_key = bundle_header(operator.seal(2)).manifest
    stolen = WrappedKey(header.kms.key_arn, header.kms.ciphertext)
    with pytest.raises(UnavailableError, match="belongs to another bundle"):
        await release(aws, Header(naming_the_owners_key, stolen))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"Plaintext": "AAAA"}, "in clear"), ({"KeyId": "arn:other"}, "another key")],
)
async def test_a_reply_that_is_not_what_was_asked_is_refused(aws, header, change, message):
    def altered(request):
        return https.Reply(200, json.dumps(json.loads(aws.kms(request).body) | change).encode())

    with pytest.raises(VerificationError, match=message):
        await release(aws, header, route=aws.route(KMS_HOST, altered))


async def test_credentials_cannot_smuggle_a_header(aws, header):
    with pytest.raises(FormatError, match="credentials"):
        await release(aws, header, token="a\r\nX-Amz-Target: TrentService.Encrypt")


async def test_passing_failures_are_tried_again(aws, owner, header, no_back_off):
    faults = [error_reply("ThrottlingException"), LOSE_REPLY, error_reply("KMSInternal", 500)]
    aws.kms_front.faults.extend(faults)
    assert await release(aws, header) == data_key(owner.key, header.manifest)


async def test_lasting_failures_are_named(aws, header, no_back_off):
    aws.kms_front.faults.extend(
        [error_reply("ThrottlingException")] * network_limits.MAX_AWS_ATTEMPTS
    )
    with pytest.raises(UnavailableError, match="quota"):
        await release(aws, header)
    aws.kms_front.faults.extend(
        [error_reply("ExpiredTokenException")] * network_limits.MAX_AWS_ATTEMPTS
    )
    with pytest.raises(UnavailableError, match="credentials have expired"):
        await release(aws, header)
