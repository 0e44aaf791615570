"""AWS on loopback: moto behind a lock, the KMS double, and both behind TLS under AWS's names."""

import contextlib
import functools
import json
import socket
import string
import threading
import uuid
from collections import deque
from pathlib import Path

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

import liop
from liop.owner.publishing import publish
from liop_parent.outbound_tls import Route
from liop_protocol.stored.ledger import Entry, Event, seal_entry
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator import https
from liop_simulator.authority import Authority
from liop_simulator.dynamodb_access import GuardedDynamoDb
from liop_simulator.kms import Key, Kms
from liop_simulator.nsm import SIMULATED_PCR0, SIMULATED_PCR1, SIMULATED_PCR2
from tests.support.links import link_over
from tests.support.wasm import printing

TERRAFORM = Path(__file__).parents[2] / "terraform"
REGION = "us-east-1"
KMS_HOST = f"kms.{REGION}.amazonaws.com"
DYNAMODB_HOST = f"dynamodb.{REGION}.amazonaws.com"

OWNER = "arn:aws:iam::123456789012:user/owner"  # moto's account
NODE_ROLE = "arn:aws:iam::222222222222:role/liop-node"
OPERATOR = "arn:aws:iam::222222222222:user/operator"
CALLERS = {"testing": OWNER, "node": NODE_ROLE, "operator": OPERATOR}
SIMULATED_PCRS = (SIMULATED_PCR0, SIMULATED_PCR1, SIMULATED_PCR2)
LOSE_REPLY = "lose the reply"


def render(template, **values):
    """One of the owner module's templates. tests/deploy checks that OpenTofu renders it alike."""
    text = string.Template((TERRAFORM / f"owner/{template}.json.tftpl").read_text())
    return json.loads(text.substitute({k: json.dumps(v) for k, v in values.items()}))


def key_policy(*images, role=NODE_ROLE):
    """Each image is its PCR0, PCR1 and PCR2, by index."""
    return render(
        "key-policy",
        owner_account="arn:aws:iam::123456789012:root",
        operator_account=f"arn:aws:iam::{role.split(':')[4]}:root",
        operator_role=role,
        **{f"pcr{n}s": sorted({image[n].hex() for image in images}) for n in range(3)},
    )


def ledger_policy(table_arn):
    return render("ledger-policy", table=table_arn)


def a_record():
    """Well formed, for whatever reads the table without the ledger's key."""
    place = {"position": 0, "previous": "", "time_ms": 0, "dataset_version": 1}
    return seal_entry(bytes(32), Entry(format=1, event=Event(decision="trial"), **place))


def error_reply(code, status=400, **fields):
    return https.Reply(status, json.dumps({"__type": code, **fields}).encode())


class Moto:
    """One request at a time, since moto's conditional writes are not atomic."""

    def __init__(self):
        self._client = Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            reply = self._client.open(
                request.path,
                method=request.method,
                headers=dict(request.headers),
                data=request.body,
            )
            headers = {name.lower(): value for name, value in reply.headers}
            return https.Reply(reply.status_code, reply.get_data(), headers)


class Faulty:
    """Records the requests, and spoils as many of them as `faults` has entries."""

    def __init__(self, application):
        self.application = application
        self.faults = deque()
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        fault = self.faults.popleft() if self.faults else None
        if isinstance(fault, https.Reply):
            return fault
        reply = self.application(request)
        return None if fault == LOSE_REPLY else reply


class Aws(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.authority_folder = folder / "root"
        self.authority = Authority.open(self.authority_folder)
        self.ca = https.ThrowawayCa()
        self.ca_file = folder / "test-ca.pem"
        self.ca_file.write_bytes(self.ca.pem)
        self.moto = Moto()
        self.kms = Kms(self.authority.root_sha256, dict(CALLERS))
        self.dynamodb = GuardedDynamoDb(self.moto, ledger_policy("*"))
        self.kms_front, self.dynamodb_front = Faulty(self.kms), Faulty(self.dynamodb)
        self.routes = {
            KMS_HOST: self.route(KMS_HOST, self.kms_front),
            DYNAMODB_HOST: self.route(DYNAMODB_HOST, self.dynamodb_front),
        }
        self.url, self.kms_url = self.plain(self.moto), self.plain(self.kms)

    def plain(self, application):
        return f"http://127.0.0.1:{self.enter_context(https.serve(application, None))}"

    def route(self, host, application, tls=None):
        """A value for `liop parent --allow-host`."""
        port = self.enter_context(https.serve(application, tls or self.ca.server_context(host)))
        return f"{host}=127.0.0.1:{port}"

    def parsed_routes(self):
        return [Route.parse(route) for route in self.routes.values()]

    def environment(self, caller="testing"):
        return {
            "AWS_ACCESS_KEY_ID": caller,
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_KMS": self.kms_url,
        }

    def patch_environment(self, monkeypatch):
        for name, value in self.environment().items():
            monkeypatch.setenv(name, value)

    @functools.cache  # noqa: B019
    def client(self, service, caller="testing", url=None):
        url = url or (self.kms_url if service == "kms" else self.url)
        return boto3.client(
            service, REGION, endpoint_url=url, aws_access_key_id=caller, aws_secret_access_key="x"
        )

    def new_key(self, policy):
        arn = f"arn:aws:kms:{REGION}:123456789012:key/{uuid.uuid4()}"
        self.kms.keys[arn] = Key(policy)
        return arn

    def new_table(self):
        name = f"ledger-{uuid.uuid4()}"
        self.client("dynamodb").create_table(
            TableName=name,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[
                {"AttributeName": "chain", "KeyType": "HASH"},
                {"AttributeName": "position", "KeyType": "RANGE"},
            ],
            AttributeDefinitions=[
                {"AttributeName": "chain", "AttributeType": "S"},
                {"AttributeName": "position", "AttributeType": "N"},
            ],
        )
        return name


@contextlib.asynccontextmanager
async def linked(parent_handlers):
    """The enclave's way to call a parent that serves these handlers, over a real link."""
    near, far = socket.socketpair()
    enclave, parent = await link_over(near, {}), await link_over(far, parent_handlers)
    try:
        yield enclave.call
    finally:
        enclave.close()
        await parent.ended


POLICY = """
[dataset]
name = "visits"
each_row_is_one_person = true

[columns]
age = {{ type = "integer", min = 0, max = 110 }}

[tools.analyze]
mode = "screened"
unsafe_any_logic = true
allow = {allow}
query_budget_per_field = {budget}

[workers]
count = 1
"""
ROWS = [{"age": 20 + row % 50} for row in range(200)]


def ask(client):
    """A charged query that spares the node from compiling the JavaScript engine."""
    return client.run("analyze", printing(b'{"n": 100}'), columns=["age"])


class DataOwner:
    """An owner with what its Terraform module makes, and one analyst."""

    def __init__(self, aws, folder, pcrs=SIMULATED_PCRS):
        self.key, self.analyst = liop.SecretKey.generate(), liop.SecretKey.generate()
        self.key_arn, self.table = aws.new_key(key_policy(pcrs)), aws.new_table()
        self.bucket = f"bundles-{uuid.uuid4()}"
        self.bundle_uri = f"s3://{self.bucket}/visits.bundle"
        aws.client("s3").create_bucket(Bucket=self.bucket)
        credentials = {"access_key_id": "ledger-user", "secret_access_key": "ledger-secret"}
        sealing = {
            "kms_key_arn": self.key_arn,
            "bundle_uri": self.bundle_uri,
            "ledger": {"name": self.table, "region": REGION, **credentials},
        }
        folder.mkdir(exist_ok=True)
        self.outputs = folder / "sealing.json"
        self.outputs.write_text(json.dumps(sealing))
        self._folder, self._pcr0, self._root = folder, pcrs[0], aws.kms.root_sha256

    def seal(self, version, *, analysts=None, budget=1000):
        keys = [self.analyst] if analysts is None else analysts
        text = POLICY.format(allow=json.dumps([key.public for key in keys]), budget=budget)
        path = self._folder / f"{uuid.uuid4()}.bundle"
        liop.seal(
            ROWS, parse_policy(text), self.key, path, version=version, aws_outputs=self.outputs
        )
        return path

    def publish(self, bundle):
        publish(bundle, self.key, aws_outputs=self.outputs)
        return bundle

    def profile(self, address):
        return liop.Profile(
            address=address,
            dataset="visits",
            owner_key=self.key.public,
            images=({"pcr0": self._pcr0.hex()},),
            simulated_root_sha256=self._root.hex(),
        )
