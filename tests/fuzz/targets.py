"""Each parser that we wrote, with a valid input to start from. None may raise but our errors."""

import asyncio
import base64
import contextlib
import datetime as dt
import io
import json
import tempfile
from decimal import Decimal
from pathlib import Path

import wasmtime

import liop
import liop_attestation
import liop_eif
from liop.analyst.programs.header import declare
from liop.connection.image_list import open_image_list
from liop.owner import bundling, ledger_memory
from liop.owner.code_lists import expand_code_lists
from liop.owner.folding.withdrawing import Withdrawal
from liop.owner.notes import Notes, decode_notes, encode_notes
from liop.owner.reading.database import connect
from liop.owner.reading.headings import headings_in, starts_with_rows
from liop.sql import compile_query, row_function
from liop.sql.cubes.query import CubeQuery, cubes_in
from liop.sql.handwritten.row_functions import SECTION, from_module
from liop.sql.parse.parameters import from_account, with_account
from liop_eif import reader as eif_reader
from liop_enclave.data.mock import mock_tables
from liop_enclave.dataset.live_tables import LiveTables
from liop_enclave.tools.private.engine import source_of
from liop_enclave.tools.private.programs import rewriting
from liop_enclave.tools.private.scan import quickest_loop
from liop_enclave.tools.screened import guardian
from liop_enclave.tools.screened.shield import survey, values
from liop_enclave.wasm import runtime
from liop_gateway.mesh import addresses, advertisement
from liop_protocol import codec
from liop_protocol.errors import FormatError
from liop_protocol.link.frames import HEADER, Kind, take_frame
from liop_protocol.logic import Logic, parse_logic
from liop_protocol.privacy_cost import Cost
from liop_protocol.proofs.cost import cost_of
from liop_protocol.proofs.question import CubeQuestion
from liop_protocol.session import v1
from liop_protocol.session.messages import Request
from liop_protocol.session.tokens import TokenVerifier
from liop_protocol.stored import batch, bundle, folder, ledger, plan, programs, table
from liop_protocol.unmeasured.shard_file import open_shard
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_protocol.unmeasured.trusted.sealing import data_key
from tests.support import eif_parts
from tests.support.generated_studies import study
from tests.support.shared import ROOT
from tests.support.shield import Gates
from tests.support.wasm import printing, wat

V1 = ROOT / "tests/samples/v1"
PROFILE = liop.Profile.load(V1 / "profile.toml")
POLICY = liop.load_policy(V1 / "policy.toml")
RECEIPT = liop.Receipt.load(V1 / "private-receipt.json")
OWNER = liop.load_key(V1 / "owner.key")
SEALED = (V1 / "bundle.liop").read_bytes()
HEAD = bundle.read_header(io.BytesIO(SEALED))
KEY = data_key(OWNER, HEAD.manifest)
PROGRAM = b"""/* liop
[columns]
old = { type = "boolean" }
*/
return [{ old: person.sample[0].age > 65 }];"""
EXPORTS = " ".join(
    f'(export "{name}" ({"func" if kind == 0 else "memory"} 0))'
    for name, kind in rewriting.EXPORTS.items()
)
MODULE = wat(
    f"""(module (global (mut i32) (i32.const 1)) (memory 1) (table 1 funcref) (elem (i32.const 0) 0)
    (func (local i32) (loop (call 0)) (memory.fill (local.get 0) (i32.const 0) (global.get 0)))
    {EXPORTS})"""
)
MADE = declare("made", PROGRAM, POLICY.dataset).program
ENGINE = runtime.new_engine(parallel=False, optimised=False)
DECLARATION = {"columns": ["age"], "sums": {"s": [0, 9]}, "groups": ["all"]}
PROOF = liop.Proof.load(ROOT / "tests/samples/proof/proof.json")
PROVED = PROOF.manifest.open()
CUBE = cubes_in(PROVED)[PROOF.cube]
NOTES = Notes(
    sources={"t": {"delimiter": ";"}}, bookmarks=(batch.Bookmark(bytes(32), bytes(32), 1),)
)
FOLDER = tempfile.TemporaryDirectory(prefix="liop-fuzz-")
FILE = Path(FOLDER.name, "file")
RELATED = study(0).policy.dataset
LOOP = asyncio.new_event_loop()
GATES = Gates()
CLEARANCE = LOOP.run_until_complete(GATES.admit("return {count: records[0].age, region: 1}"))


def text(data):
    return data.decode(errors="replace")


def document(data):
    liop_attestation.verify_archived(
        liop_attestation.decode_saved(data), PROFILE.attestation_policy
    )


def frame(data):
    unread = bytearray(data)
    while take_frame(unread):
        pass
    if unread:
        raise FormatError("the stream ended inside a frame")


def sealed_bundle(data):
    stream = io.BytesIO(data)
    bundle.open_bundle(stream, bundle.read_header(stream), KEY, b"".join)


def bundle_plaintext(data):
    """Behind the encryption, where only whoever chose the key can reach."""
    chunks = bundling._encrypt(b"", [memoryview(data)], KEY, HEAD.manifest.hash)
    bundle.open_bundle(io.BytesIO(b"".join(chunks)), HEAD, KEY, b"".join)


def plaintext_seed():
    stream = io.BytesIO(SEALED)
    bundle.read_header(stream)
    return b"".join(bundle._decrypt(stream, KEY, HEAD.manifest.hash))


def envelope(data):
    logic = parse_logic(data)
    if logic.kind == "javascript":
        v1.parse_proxy_call(logic.source)


def batch_plaintext(data):
    """Behind the owner's signature, as far as a query's table."""
    live = LiveTables(POLICY, mock_tables(POLICY.dataset, rows=2), batch.Mark(0, bytes(32)), {})
    rows = codec.decode(data, batch.Rows, "it")
    live.check(rows, [])
    live.table_of(rows).join(live.joined.tables[POLICY.dataset.name], [rows], 2 + rows.count)


def image(data):
    """With its CRC put right, which the fuzzer could not do."""
    data = eif_parts.with_crc(data)
    eif_reader._read(io.BytesIO(data), len(data))


def token(data):
    """A header and claims, a line each. The fuzzer could not keep their base64 intact."""
    parts = (*data.split(b"\n", 1), b"signature")
    encoded = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts)
    TokenVerifier("issuer", "audience", None, lambda: 0).is_addressed(encoded.decode())


def in_a_file(data):
    FILE.write_bytes(data)
    return FILE


PEOPLE = parse_policy(
    'dataset = { name = "d", person = "id" }\ntools.t.mode = "screened"\n[columns]\n'
    'id = { type = "integer", tier = "forbidden" }\nage = { type = "integer" }'
)


def top_of_a_file(data):
    """Whatever a capability's folder holds is judged, and never an error."""
    path, options = in_a_file(data), liop.SourceOptions()
    with connect() as database:
        headings_in(database, path, options)
    if not starts_with_rows(path, PEOPLE.columns, options):
        raise FormatError("these are no rows")


def row_function_module(data):
    """With the section that declares its columns."""
    from_module(data, POLICY.dataset, POLICY.columns)


def valid_program_module(data):
    """As in a worker, wasmtime judges it first. What we make of it must be valid too."""
    try:
        wasmtime.Module.validate(ENGINE, data)
    except wasmtime.WasmtimeError:
        raise FormatError("not valid") from None
    wasmtime.Module.validate(ENGINE, rewriting.rewritten(data))


def question(data):
    asked = codec.decode_request(data, CubeQuestion, "it")
    cost_of(asked, CUBE, 1.0, 1e-6)


def sql_with_values(data):
    """As a receipt has it."""
    sql, given = from_account(text(data), ())
    compile_query(sql, POLICY.dataset, parameters=given)


def code_lists(data):
    """A policy that takes a category's values from a file, and after a NUL that file."""
    policy, _, listed = data.partition(b"\0")
    if b"/" in policy or b"\\" in policy:  # it must name no file outside its folder
        raise FormatError("a path")
    parse_policy(expand_code_lists(text(policy), "it", in_a_file(listed).parent))


def script(data):
    """It never refuses: the engine judges syntax. So whatever it raises is a finding."""
    if (logic := parse_logic(data)).kind == "javascript":
        codec.encode(survey._read_script(logic.source, {"id": True, "age": False}, ["t"], False))


ONE_ROW = batch.Rows(
    count=1,
    values={name: bytes(table.width_bytes(column)) for name, column in POLICY.columns.items()},
    strings={name: ["a"] for name, column in POLICY.columns.items() if table.has_strings(column)},
)
IMAGE = eif_parts.pack(
    [
        (eif_parts.KERNEL, b"kernel"),
        (eif_parts.CMDLINE, b"quiet"),
        (eif_parts.METADATA, b'{"ImageName": "x"}'),
        (eif_parts.RAMDISK, b"first"),
        (eif_parts.RAMDISK, b"second"),
    ]
)
ENTRY = ledger.Entry(
    format=1,
    position=0,
    previous="",
    time_ms=0,
    dataset_version=0,
    event=ledger.Event(decision="charged", fields=("age",)),
)
TARGETS = {
    "document": (document, RECEIPT.attestation_document),
    "frame": (frame, HEADER.pack(5, Kind.CALL, 1, 1) + b"hello"),
    "request": (
        lambda data: codec.decode(data, Request, "it"),
        bytes.fromhex(json.loads((V1 / "session.json").read_text())["request"]),
    ),
    "bundle": (sealed_bundle, SEALED),
    "bundle_plaintext": (bundle_plaintext, plaintext_seed()),
    "receipt": (
        lambda data: liop.verify_receipt(liop.Receipt.from_json(text(data)), PROFILE),
        RECEIPT.to_json().encode(),
    ),
    "proof": (
        lambda data: liop.verify_proof(liop.Proof.from_json(data), OWNER.public),
        (ROOT / "tests/samples/proof/proof.json").read_bytes(),
    ),
    "envelope": (envelope, b'@LIOP{a,b}\nreturn {"__liop_proxy_tool":"t"};\n@END'),
    "ledger_record": (ledger.unauthenticated_entry, ledger.seal_entry(KEY, ENTRY)),
    "policy": (lambda data: parse_policy(text(data)), (V1 / "policy.toml").read_bytes()),
    "module": (lambda data: guardian.check(Logic("wasm", data)), printing(b"1")),
    "plan": (
        lambda data: quickest_loop(
            source_of(plan.decode_plan(data), Cost(1), POLICY.dataset)
        ).source(),
        compile_query("SELECT AVG(weight), MEDIAN(age) FROM sample", POLICY.dataset).logic,
    ),
    "row_function": (
        lambda data: row_function(
            data, POLICY.dataset, POLICY.columns, columns=["age"], sums={"s": (0, 9)}
        ),
        wat(
            "(module (func (param i64) (result i64 i64) i64.const 0 (i64.div_s (local.get "
            "0) (i64.const 3))))"
        ),
    ),
    "sql": (
        lambda data: compile_query(text(data), POLICY.dataset),
        b"SELECT region, AVG(weight) AS w FROM sample WHERE age BETWEEN 1 AND 9 GROUP BY 1",
    ),
    "related_sql": (
        lambda data: compile_query(text(data), RELATED),
        b"WITH e AS (SELECT eid, k, LAG(d) OVER (PARTITION BY owner ORDER BY x) d FROM events) "
        b"SELECT e.k, MEDIAN(t.x) FROM e JOIN details t ON eid = event WHERE e.d < t.d GROUP BY 1",
    ),
    "program_header": (lambda data: declare("made", data, POLICY.dataset), PROGRAM),
    "program": (
        lambda data: programs.with_programs(POLICY.dataset, programs.decode_programs([data])),
        codec.encode(MADE),
    ),
    "program_module": (rewriting.rewritten, MODULE),
    "valid_program_module": (valid_program_module, MODULE),
    "trial": (
        lambda data: codec.decode_request(data, programs.Trial, "it"),
        codec.encode(programs.Trial(program=MADE, people=[[(1, bytes(8))]])),
    ),
    "row_function_module": (
        row_function_module,
        wat(
            f'(module (@custom "{SECTION}" {json.dumps(json.dumps(DECLARATION))}) '
            "(func (param i64) (result i64 i64) i64.const 0 local.get 0))"
        ),
    ),
    "cube_question": (question, CubeQuery(PROOF.sql, CUBE, PROVED.dataset).logic),
    "cube_sql": (lambda data: CubeQuery(text(data), CUBE, PROVED.dataset), PROOF.sql.encode()),
    "sql_with_values": (
        sql_with_values,
        with_account(
            "SELECT COUNT(*) FROM sample WHERE age > ? AND weight < ? AND ? < ?",
            [3, Decimal("7.5"), dt.date(2025, 1, 1), dt.datetime(2025, 1, 2, tzinfo=dt.UTC)],
        ).encode(),
    ),
    "code_lists": (
        code_lists,
        b'dataset.name = "d"\ntools.t.mode = "screened"\n[columns.c]\ntype = "category"\n'
        b'values_from = { file = "file", column = "code" }\0code,name\nA1,"a, b"\nB2,c\n',
    ),
    "ledger_memory": (
        lambda data: ledger_memory._encoded(ledger_memory._read(in_a_file(data))),
        (ROOT / "tests/samples/bundle-3/owner.key.ledgers").read_bytes(),
    ),
    "ids": (lambda data: Withdrawal(in_a_file(data), PEOPLE, bytes(32), b""), b"id\n7\n\n12\n"),
    "top_of_a_file": (top_of_a_file, b'7;30\n"8";\n9;31\n'),
    "notes": (
        lambda data: encode_notes(decode_notes(data) or NOTES),
        codec.encode(NOTES),
    ),
    "image_list": (
        lambda data: open_image_list(data, OWNER.public, POLICY.dataset.name),
        (ROOT / "tests/samples/ledger-and-images/bundle.liop.images").read_bytes(),
    ),
    "shard_file": (
        lambda data: open_shard(io.BytesIO(data), 1).read(len(data)),
        (ROOT / "tests/samples/shards/bundle.liop").read_bytes(),
    ),
    "script": (
        script,
        b"let {id: a, ...b} = env.records[0]; for (c of [a]) throw `${c}`.at(b?.age)",
    ),
    "inputs": (lambda data: values.parse_inputs(text(data)), b'{"ages":[1,2.5e3],"by":"\\u00e9"}'),
    "batch_plaintext": (batch_plaintext, codec.encode(ONE_ROW)),
    "folder": (
        lambda data: folder.read_index(memoryview(data)),
        b"line\n" + folder.trailer(folder.Index(entries={"logs": None, "logs/a": 5}, lines=1)),
    ),
    "image": (image, IMAGE),
    "token": (token, b'{"alg":"ES256","kid":"1"}\n{"iss":"issuer","aud":["a"],"sub":"s","exp":9}'),
    "mesh_manifest": (advertisement.decode, b'{"grpcPort":1,"tools":[{"name":"ask"}]}'),
    "multiaddr": (lambda data: addresses.listen_endpoint(text(data)), b"/ip6/::1/tcp/4001"),
    "output": (
        lambda data: GATES.shield.release(CLEARANCE, text(data), rows=40, people=40),
        b'{"count":12.5,"region":{"north":3,"2025-03":[1,2],"60-69":"south"}}',
    ),
}


def survives(name, data):
    """True if the input was accepted, false if it was refused with one of our errors."""
    with contextlib.suppress(liop.LiopError, liop_attestation.AttestationError, liop_eif.EifError):
        TARGETS[name][0](data)
        return True
    return False


if __name__ == "__main__":
    print(*TARGETS)
