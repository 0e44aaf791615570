"""`liop sim --shards`, with a public table and one that belongs to another."""

import contextlib
import subprocess
import sys

import pytest

import liop
from tests.support.fleet import wait_for

pytestmark = pytest.mark.shards

POLICY = """
version = 2
[dataset]
name = "clinic"
[budget]
epsilon = 1e9
[tools.ask]
mode = "private"
default_epsilon = 1e6
[tables.visits]
person = "patient"
max_rows = 100
columns.visit_id = { type = "text", tier = "forbidden" }
columns.patient = { type = "text", tier = "forbidden" }
columns.ward = { type = "integer", min = 0, max = 1 }
[tables.labs]
belongs_to = { table = "visits", key = "visit_id" }
max_rows = 100
max_rows_per_person = 2
columns.visit_id = { type = "text", tier = "forbidden" }
[tables.wards]
public = true
columns.ward = { type = "integer", min = 0, max = 1 }
columns.beds = { type = "integer", min = 0, max = 9 }
"""
FILES = {
    "policy.toml": POLICY,
    "visits.csv": "visit_id,patient,ward\n" + "".join(f"v{n},p{n},{n % 2}\n" for n in range(20)),
    "labs.csv": "visit_id\n" + "".join(f"v{n}\n" for n in range(20)),
    "wards.csv": "ward,beds\n0,1\n1,3\n",
}
BEDS = "SELECT SUM(beds) AS beds FROM labs JOIN visits USING (visit_id) JOIN wards USING (ward)"


@contextlib.contextmanager
def simulated(folder):
    flags = ["--policy=policy.toml", "--state=state", "--listen=127.0.0.1:0", "--shards=2"]
    command = [sys.executable, "-m", "liop_cli", "sim", *list(FILES)[1:], *flags]
    profile = folder / "state/profile.toml"
    profile.unlink(missing_ok=True)
    with subprocess.Popen(command, cwd=folder) as node:
        try:
            wait_for(lambda: profile.exists() or node.poll() is not None)
            with liop.Client(profile) as client:
                yield client
        finally:
            node.terminate()
    assert node.returncode == 0


def test_fed_rows_find_their_person_on_any_shard_and_outlast_a_restart(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    with simulated(tmp_path) as client:
        assert round(client.run("ask", BEDS).value[0]["beds"]) == 40
        with liop.Feed(tmp_path / "state/owner.toml") as feed:
            feed.append({"labs": [{"visit_id": f"v{n}"} for n in range(20)]})
    with simulated(tmp_path) as client:
        assert round(client.run("ask", BEDS).value[0]["beds"]) == 80


def test_a_fold_takes_changed_files_once_their_rows_are_in_service(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    files = [tmp_path / "visits.csv", tmp_path / "labs.csv"]
    folding = tmp_path / "state/owner.toml", tmp_path / "policy.toml", tmp_path / "folded"
    with simulated(tmp_path), liop.Feed(folding[0]) as feed:
        for visits, labs in ((15, 15), (10, 0)):
            for file, rows in zip(files, (visits, labs), strict=True):
                file.write_text("".join(FILES[file.name].splitlines(True)[: rows + 1]))
            with pytest.raises(liop.InputError, match="has changed"):
                liop.fold(*folding)
            feed.replace(files)
            assert liop.fold(*folding).rows == visits + labs + 2
        key, output = tmp_path / "state/owner.key", tmp_path / "sealed"
        sealed = liop.seal([*files, tmp_path / "wards.csv"], folding[1], key, output, shards=2)
        assert sealed.rows == 12


def test_a_simulation_starts_again_on_its_folded_shards(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    folding = tmp_path / "state/owner.toml", tmp_path / "policy.toml"
    with simulated(tmp_path), liop.Feed(folding[0]) as feed:
        feed.append([tmp_path / "labs.csv"])
        rows = liop.fold(*folding, tmp_path / "state/bundle.liop").rows
    with simulated(tmp_path):
        assert liop.fold(*folding, tmp_path / "again").rows == rows


def test_a_simulation_starts_again_on_other_files_that_stand_for_its_rows(tmp_path):
    def write(name, rows, more=""):
        header, *lines = FILES[name].splitlines(True)
        (tmp_path / name).write_text(header + more + "".join(lines[rows]))

    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (ids := tmp_path / "ids").write_text("p0\n")
    folding = tmp_path / "state/owner.toml", tmp_path / "policy.toml"
    with simulated(tmp_path), liop.Feed(folding[0]) as feed:
        feed.append({"labs": [{"visit_id": "v1"}]})
    write("labs.csv", slice(None), "v1\n")
    with simulated(tmp_path):  # they have the rows in service
        for name in ("visits.csv", "labs.csv"):
            write(name, slice(1, None))
        bundle = tmp_path / "state/bundle.liop"
        rows = liop.fold(*folding, bundle, without=ids, unsafe_ignore_changed_files=True).rows
    with simulated(tmp_path):  # the fold has accepted them
        assert liop.fold(*folding, tmp_path / "again").rows == rows == 19 + 20 + 2
    write("labs.csv", slice(2, None))
    files = [tmp_path / name for name in list(FILES)[1:]]
    sealing = folding[1], tmp_path / "state/owner.key", bundle
    with pytest.raises(liop.InputError, match="would drop rows"):
        liop.seal(files, *sealing, shards=2, keep_if_unchanged=True)
