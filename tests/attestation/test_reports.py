"""What `liop verify` prints when it passes, fails, or checks nothing."""

import hashlib
import json
from pathlib import Path

import pytest

import liop
from liop_attestation import verify_archived, verify_live
from liop_cli.main import main
from liop_cli.reports.attestation import print_document
from tests.support import forged_documents as forged

PCR0, OTHER = forged.PCRS[0].hex(), "ee" * 48


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("good").write_bytes(forged.document())
    Path("junk").write_text("no document")
    for name, pcr0 in (("own.toml", PCR0), ("other.toml", OTHER)):
        liop.Profile(
            dataset="any",
            owner_key=liop.SecretKey(bytes(32)).public,
            images=({"pcr0": pcr0},),
            simulated_root_sha256=hashlib.sha256(forged.CHAIN["root"]).hexdigest(),
        ).save(name)
    return lambda words: (main(["verify", *words.split()]), capsys.readouterr().out)


@pytest.mark.parametrize(
    ("arguments", "check"),
    [
        ("junk --profile own.toml", "format"),
        ("junk --show-unverified", "format"),
        (f"good --pcr0 {PCR0}", "root"),
        ("good --profile other.toml", "pcrs"),
        ("good --profile own.toml", "age"),
        ("good --profile own.toml --at document --nonce 00", "nonce"),
    ],
    ids=lambda value: value[:24],
)
def test_a_failed_check_is_json_too(verify, arguments, check):
    code, out = verify(f"attestation {arguments} --json")
    report = json.loads(out)
    assert (code, report["verified"], report["check"]) == (4, False, check)
    assert report.keys() == {"verified", "check", "message", "expected", "actual"}
    assert report["expected"] in report["message"]


def test_so_is_a_receipt_that_fails(verify):
    code, out = verify("receipt junk --profile own.toml --json")
    assert (code, json.loads(out)["verified"]) == (4, False)


def test_an_unverified_document_is_shown_but_never_as_a_pass(verify):
    code, out = verify("attestation good --profile own.toml --at document --json")
    passed = json.loads(out)
    assert (code, passed["verified"]) == (0, True)

    code, out = verify("attestation good --show-unverified --json")
    shown = json.loads(out)
    assert (code, shown["verified"], shown.keys() & passed.keys()) == (4, False, {"verified"})
    assert shown["unverified_claims"]["pcrs"]["0"] == PCR0
    assert shown["unverified_claims"].items() < passed.items()


def test_each_unverified_line_says_so_whatever_the_document_holds(verify):
    hostile = forged.document(module_id="i\nVerified now.\x1b[2J", certificate=b"junk")
    Path("hostile").write_bytes(hostile)
    code, out = verify("attestation hostile --show-unverified")
    assert code == 4 and PCR0 in out and "cannot be read" in out
    assert all(line.startswith("UNVERIFIED") and line.isprintable() for line in out.splitlines())


@pytest.mark.parametrize("more", ["--nonce 00", "--at document", f"--pcr8 {OTHER}"])
def test_no_check_can_be_asked_for_and_ignored(verify, more):
    assert verify(f"attestation good --show-unverified {more}") == (2, "")


def test_the_report_says_what_it_cannot_vouch_for(capsys):
    document = verify_live(forged.document(), forged.policy(), nonce=None, now=forged.MADE)
    print_document(document, as_json=False)
    out = capsys.readouterr().out
    assert "SIMULATED" in out
    assert "freshness rests on age alone" in out


@pytest.mark.parametrize("as_json", [False, True])
def test_a_documents_text_cannot_drive_the_terminal(capsys, as_json):
    data = forged.document(module_id="i-1\x1b[2J\u202e\n  ok  forged")
    print_document(verify_archived(data, forged.policy()), as_json=as_json)
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() and not line.startswith("  ok  forged") for line in lines)
