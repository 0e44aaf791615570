"""The owner's side of AWS: wrapping a data key, and putting a new version into service."""

import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from liop import extras, limits
from liop.disk.files import PathLike, read_text
from liop.disk.key_file import as_key
from liop.owner.draft_terms import require_later_drafts_paid
from liop.owner.ledger_memory import LedgerMemory, rewound
from liop.owner.notes import decode_notes
from liop_protocol import aws
from liop_protocol.errors import InputError, UnavailableError, VerificationError
from liop_protocol.stored.batch import WOULD_DROP_ROWS
from liop_protocol.stored.bundle import DynamoTable, Header, OpenBundle, open_bundle, read_header
from liop_protocol.stored.ledger import FedBatch, SeenHead, unauthenticated_entry
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.feed_folder import FOLDER_SUFFIX
from liop_protocol.unmeasured.shard_file import open_shard
from liop_protocol.unmeasured.trusted.sealing import Kms, data_key
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

_MANIFEST_METADATA = "liop-manifest"
_LONGEST_PAUSE_MS = 250


class OwnerOutputs(msgspec.Struct, frozen=True):
    """The owner module's `sealing` output."""

    kms_key_arn: str
    bundle_uri: str
    ledger: DynamoTable


def read_outputs(path: PathLike) -> OwnerOutputs:
    try:
        outputs = msgspec.json.decode(
            read_text(path, limits.MAX_AWS_OUTPUTS_BYTES), type=OwnerOutputs
        )
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not what `tofu output -json sealing` prints for the owner module: {error}"
        ) from None
    aws.service_host("dynamodb", outputs.ledger.region)
    return outputs


def kms_wrapper(key_arn: str) -> Kms:
    region = aws.key_region(key_arn)

    def wrap(key: bytes, manifest_hash: bytes) -> bytes:
        with _aws_errors("KMS did not wrap the data key"):
            reply = _client("kms", region).encrypt(
                KeyId=key_arn,
                Plaintext=key,
                EncryptionContext=aws.encryption_context(manifest_hash),
            )
        return bytes(reply["CiphertextBlob"])

    return Kms(key_arn, wrap)


def publish(
    bundle: PathLike,
    key: SecretKey | PathLike,
    *,
    aws_outputs: PathLike,
    unsafe_accept_ledger: bool = False,
) -> Manifest:
    """Upload a bundle, and stop every earlier one from answering. It is safe to repeat."""
    outputs, owner = read_outputs(aws_outputs), as_key(key)
    header, opened = _check_bundle(Path(bundle), owner, outputs)
    manifest, policy = opened.manifest, opened.policy
    memory = LedgerMemory(owner, simulated=False)
    memory.check_writable()
    memory.check_withdrawals(policy.dataset.name, decode_notes(opened.secrets.notes))
    require_later_drafts_paid(opened, memory)
    version, manifest_hash = manifest.dataset_version, header.manifest.hash
    dynamodb = _client("dynamodb", outputs.ledger.region)
    item = {"TableName": outputs.ledger.name, "Key": aws.served_key(manifest.dataset_id)}

    with _aws_errors("nothing was published, because the ledger cannot be read"):
        served = dynamodb.get_item(**item, ConsistentRead=True).get("Item")
        if not unsafe_accept_ledger:
            memory.check_policy(manifest, policy)
            _check_table(memory, manifest, dynamodb, outputs.ledger.name, served)
    if not aws.may_be_served(served, version, manifest_hash):
        raise InputError(
            f"version {served['lowest_version']['N']} is published, and {bundle} is another "
            f"bundle with version {version}; seal again"
        )
    with _aws_errors("nothing was published, because the ledger cannot be read"):
        _check_fed_rows(dynamodb, outputs, manifest_hash, opened, memory)
    # In this order, a failure leaves no fleet without a bundle that it may serve.
    with _aws_errors("nothing was published, because the upload failed"):
        _upload(Path(bundle), manifest_hash, outputs)
    with _aws_errors("the bundle is uploaded, but OLDER VERSIONS CAN STILL ANSWER; publish again"):
        _check_fed_rows(dynamodb, outputs, manifest_hash, opened, memory)  # an upload is long
        # Every charge is a transaction that checks this item, so a busy fleet often holds it.
        _despite(
            "TransactionConflictException",
            lambda: dynamodb.update_item(
                **item,
                UpdateExpression="SET lowest_version = :version, manifest_hash = :manifest",
                ConditionExpression=aws.MAY_BE_SERVED,
                ExpressionAttributeValues=aws.served_values(version, manifest_hash),
            ),
        )
    memory.note_served(manifest, policy)
    heads = _heads(dynamodb, outputs.ledger.name, manifest, policy)
    memory.remember(manifest, heads, published=True, afresh=unsafe_accept_ledger)
    return manifest


def upload_image_list(signed: bytes, outputs: OwnerOutputs) -> None:
    bucket, name = aws.split_s3_uri(outputs.bundle_uri + aws.IMAGE_LIST_SUFFIX)
    s3 = _client("s3", outputs.ledger.region)
    with _aws_errors("the list is signed, but THE FLEET DOES NOT HAVE IT; run this again"):
        _despite(
            "ConditionalRequestConflict",
            lambda: s3.put_object(Bucket=bucket, Key=name, Body=signed),
        )


def _check_table(
    memory: LedgerMemory, manifest: Manifest, dynamodb: Any, table: str, served: aws.Item | None
) -> None:
    """A fleet starts with no owner present, so this is when to notice a new or restored table."""
    memory.check(manifest)
    name = manifest.dataset.name
    if (known := memory.recall(name)) is None:
        return
    if known.published and served is None:
        raise rewound(f"{name} was published before, and the ledger {table} has no trace of it")
    for chain, head in known.heads.items():
        key = aws.record_key(manifest.dataset_id, chain, head.length - 1)
        record = dynamodb.get_item(TableName=table, Key=key, ConsistentRead=True).get("Item")
        if record is None or record["record_hash"]["B"] != head.hash:
            entry = f"entry {head.length - 1} of {chain or name}"
            raise rewound(f"the ledger {table} lacks {entry} as its owner last saw it")


def _check_fed_rows(
    dynamodb: Any,
    outputs: OwnerOutputs,
    manifest_hash: bytes,
    new: OpenBundle[int],
    memory: LedgerMemory,
) -> None:
    """No node would load such a bundle, and publishing it would stop those that serve."""
    folded, known = new.secrets.folded, memory.recall(new.manifest.dataset.name)
    # A ledger that names no batch would have to be read a long way back.
    if folded is None or not ((known and known.fed) or _may_have_batches(outputs)):
        return
    last = _last_fed(dynamodb, outputs.ledger.name, new.manifest.dataset_id)
    is_anothers = last and last.hash and last.manifest_hash != manifest_hash.hex()
    if last and is_anothers and folded.get(last.manifest_hash, -1) < last.number:
        raise InputError(WOULD_DROP_ROWS)


def _may_have_batches(outputs: OwnerOutputs) -> bool:
    from botocore.exceptions import ClientError

    bucket, prefix = aws.split_s3_uri(f"{outputs.bundle_uri}{FOLDER_SUFFIX}/")
    with contextlib.suppress(ClientError):  # we may write but not list
        s3 = _client("s3", outputs.ledger.region)
        return bool(s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)["KeyCount"])
    return True


def _last_fed(dynamodb: Any, table: str, dataset_id: bytes) -> FedBatch | None:
    """A bundle that holds fed rows says so as it loads, so older versions need not be read."""
    pages = dynamodb.get_paginator("query").paginate(
        TableName=table,
        KeyConditionExpression="#chain = :chain",
        ExpressionAttributeNames={"#chain": "chain"},
        ExpressionAttributeValues={":chain": aws.record_key(dataset_id, "", 0)["chain"]},
        ScanIndexForward=False,
        ConsistentRead=True,
    )
    versions = set()
    for item in itertools.chain.from_iterable(page["Items"] for page in pages):
        entry = unauthenticated_entry(item["record"]["B"])
        versions.add(entry.dataset_version)
        # Two, because nodes on the last two versions write side by side for a moment.
        if entry.event.batch or len(versions) > 2:
            return entry.event.batch
    return None


def _heads(dynamodb: Any, table: str, manifest: Manifest, policy: Policy) -> dict[str, SeenHead]:
    """Those that can be read. An owner who may not query the table still looks at each audit."""
    heads = {}
    for chain in {"", *(tool.ledger_path or "" for tool in policy.tools.values())}:
        key = aws.record_key(manifest.dataset_id, chain, 0)
        with contextlib.suppress(UnavailableError), _aws_errors("the ledger cannot be read"):
            page = dynamodb.query(
                TableName=table,
                KeyConditionExpression="#chain = :chain",
                ExpressionAttributeNames={"#chain": "chain"},
                ExpressionAttributeValues={":chain": key["chain"]},
                ScanIndexForward=False,
                Limit=1,
                ConsistentRead=True,
            )
            for last in page["Items"]:
                heads[chain] = SeenHead(int(last["position"]["N"]) + 1, last["record_hash"]["B"])
    return heads


def _upload(bundle: Path, manifest_hash: bytes, outputs: OwnerOutputs) -> None:
    from botocore.exceptions import ClientError

    bucket, name = aws.split_s3_uri(outputs.bundle_uri)
    s3, metadata = _client("s3", outputs.ledger.region), {_MANIFEST_METADATA: manifest_hash.hex()}
    with contextlib.suppress(ClientError):  # nothing is there, or we may write but not read
        if s3.head_object(Bucket=bucket, Key=name)["Metadata"] == metadata:
            return

    def send() -> None:
        with bundle.open("rb") as file:
            s3.upload_fileobj(file, bucket, name, {"Metadata": metadata})

    _despite("ConditionalRequestConflict", send)


def _despite(conflict: str, call: Callable[[], object]) -> None:
    """AWS says to try again after these codes, and boto3 does not."""
    from botocore.exceptions import ClientError

    deadline = time.monotonic() + limits.AWS_CONFLICT_SECONDS
    for attempt in itertools.count():
        try:
            call()
            return
        except ClientError as error:
            if error.response["Error"].get("Code") != conflict or time.monotonic() > deadline:
                raise
        # Short pauses: what we wait for is a gap between other writers, and they do not slow down.
        time.sleep(secrets.randbelow(min(10 * (attempt + 1), _LONGEST_PAUSE_MS)) / 1000)


def _check_bundle(
    path: Path, owner: SecretKey, outputs: OwnerOutputs
) -> tuple[Header, OpenBundle[int]]:
    """Read it to the end: publishing one that cannot be served would stop the whole fleet."""
    try:
        with path.open("rb") as file:
            header = read_header(file)
            if header.manifest.open().owner_key != owner.public_bytes:
                raise InputError(f"{path} was sealed with another key")
            key = data_key(owner, header.manifest)
            for shard in range(len(header.manifest.open().data_commitments)):
                one = open_shard(file, shard)
                opened = open_bundle(one, read_header(one), key, lambda all_: sum(map(len, all_)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except VerificationError as error:
        raise InputError(f"{path}: {error}") from None
    if header.kms is None or opened.secrets.dynamodb != outputs.ledger:
        raise InputError(f"{path} was not sealed for this ledger; seal it again with --aws")
    return header, opened


def _client(service: str, region: str) -> Any:
    extras.require("owner", "boto3")
    import boto3

    with _aws_errors("AWS is not set up here"):
        return boto3.client(service, region_name=region)


@contextlib.contextmanager
def _aws_errors(consequence: str) -> Iterator[None]:
    extras.require("owner", "boto3")
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise UnavailableError(f"{consequence}: {error}") from None
