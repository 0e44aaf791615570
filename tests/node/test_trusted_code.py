"""What the process that holds the keys loads, which is what an auditor must read."""

import json
import re
from pathlib import Path

import pytest

import liop
from tests.support.live import live_node, private_policy, readings
from tests.support.shared import ROOT

MOST_LINES = 7000
UNUSED = {
    "screened tools": ("liop_enclave.tools.screened", "esprima", "jsonschema", "quickjs_rs"),
    "AWS": ("liop_enclave.network", "liop_protocol.link.relay_calls", "botocore", "boto3"),
    "OAuth": ("liop_enclave.session.tokens", "liop_protocol.session.tokens", "jwt"),
    "plain v1": ("liop_enclave.requests.plain_v1", "liop_protocol.session.v1"),
    "proofs": ("liop_protocol.proofs", "liop_enclave.tools.private.proving", "nacl"),
    "programs": ("liop_enclave.tools.private.programs", "liop_protocol.stored.programs"),
    "folders": ("liop_protocol.stored.folder",),
    "other roles": ("liop_protocol.unmeasured", "liop", "liop_parent"),
}
PACKAGES = (ROOT / "enclave/liop_enclave", ROOT / "protocol/liop_protocol")
AUDITING = (ROOT / "docs/auditing.md").read_text().split("\n## ")
REPORT_AT_EXIT = """
import atexit, json, sys

@atexit.register
def report():
    if "liop_enclave.server" in sys.modules:
        import liop_enclave.__main__, liop_enclave.nitro.boot  # the image's own way in
        files = {name: getattr(module, "__file__", None) for name, module in sys.modules.items()}
        with open(REPORT, "w") as report:
            json.dump(files, report)
"""


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Each module's file, after a private-only node was unlocked, fed and queried."""
    folder = tmp_path_factory.mktemp("trusted")
    report = folder / "modules.json"
    (folder / "sitecustomize.py").write_text(f"REPORT = {str(report)!r}" + REPORT_AT_EXIT)
    count = "SELECT COUNT(*) FROM readings"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        with (
            live_node(folder / "state", private_policy()) as node,
            liop.Client(node.profile) as client,
            liop.Feed(node.owner_profile) as feed,
        ):
            feed.append(readings(3, first_host=2))
            client.run("ask", count, epsilon=1)
            with pytest.raises(liop.LiopError):
                liop.unsafe_run_unattested(node.address, "ask", "return 1")
    return json.loads(report.read_text())


@pytest.mark.parametrize("feature", UNUSED)
def test_a_private_only_policy_loads_nothing_that_it_does_not_use(loaded, feature):
    assert "liop_enclave.tools.private.tool" in loaded
    assert not loaded.keys() & UNUSED[feature]


def test_a_private_only_policy_loads_few_of_our_lines(loaded):
    ours = (
        Path(file)
        for name, file in loaded.items()
        if name.startswith(("liop_enclave", "liop_protocol"))
    )
    lines = {str(file.relative_to(ROOT)): file.read_text().count("\n") for file in ours}
    assert sum(lines.values()) < MOST_LINES, lines


def paths_in(section):
    rows = [line.split("|")[2:4] for line in section.splitlines() if line.startswith("| ")][1:]
    return {
        package / name
        for row in rows
        for package, cell in zip(PACKAGES, row, strict=True)
        for name in re.findall("`(.+?)`", cell)
    }


def test_the_auditors_page_names_all_that_is_in_the_image_and_what_is_always_loaded(loaded):
    always, when_used = paths_in(AUDITING[1]), paths_in(AUDITING[2])
    assert [path for path in always | when_used if not path.exists()] == []

    def entry_for(file):
        return next((path for path in (file, *file.parents) if path in always | when_used), None)

    in_image = {
        file
        for package in PACKAGES
        for file in package.rglob("*")
        if file.suffix in (".py", ".js", ".wat")
        and "unmeasured" not in file.relative_to(package).parts
        and not (file.name == "__init__.py" and file.read_text().count("\n") == 1)
    }
    assert [file for file in in_image if entry_for(file) is None] == []
    files = [Path(file) for file in loaded.values() if file]
    assert [file for file in files if entry_for(file) in when_used] == []


def test_the_auditors_page_names_the_images_wheels():
    locked = re.findall(r"(?m)^([\w-]+)==", (ROOT / "requirements/enclave.txt").read_text())
    assert set(re.findall("`(.+?)`", AUDITING[3])) == set(locked)
