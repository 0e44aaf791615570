"""The commands, as an owner and analysts type them."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest

import liop
from tests.support.node import run_liop
from tests.support.shared import case_file, shared

pytestmark = pytest.mark.slow

ADULT_COLUMNS = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,"
    "sex,capital-gain,capital-loss,hours-per-week,native-country,income"
)
MEAN_BY = """
const sums = {};
for (const r of env.records) (sums[r[env.group]] ??= []).push(r[env.value]);
const mean = values => values.reduce((a, b) => a + b) / values.length;
return Object.fromEntries(Object.entries(sums).map(([group, values]) => [group, mean(values)]));
"""


def ok(*arguments, **options):
    done = run_liop(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def sim(folder, *data):
    """`liop sim` on policy.toml in `folder`. It must stop cleanly and leave nothing running."""
    options = ["--policy", "policy.toml", "--listen", "127.0.0.1:0", "--state", "state"]
    command = [sys.executable, "-m", "liop_cli", "sim", *data, *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "ready" in process.stdout.readline()
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            yield folder / "state"
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert len(children) == 2
    assert not any(Path("/proc", pid).exists() for pid in children)


def mean_by(folder, group, value):
    (folder / "mean.js").write_text(MEAN_BY)
    inputs = ("--input", f'group="{group}"', "--input", f'value="{value}"')
    run = ("run", "--profile", "state/profile.toml", "analyze", "mean.js", "--json")
    answer = json.loads(ok(*run, *inputs, cwd=folder))
    assert answer["simulated"] is True
    return answer["result"]


def test_mean_hours_by_education_in_the_census_equals_duckdbs(tmp_path):
    data = shared("data/adult.data")
    draft = ("--mode", "screened", "--unsafe-any-logic", "--columns", ADULT_COLUMNS)
    levels = (
        "Preschool,1st-4th,5th-6th,7th-8th,9th,10th,11th,12th,HS-grad,Some-college,"
        "Assoc-voc,Assoc-acdm,Bachelors,Masters,Prof-school,Doctorate"
    )
    draft += ("--values", f"education={levels}")
    ok("init", data, "-o", "policy.toml", *draft, "--each-row-is-one-person", cwd=tmp_path)
    with sim(tmp_path, data):
        answer = mean_by(tmp_path, "education", "hours-per-week")
    expected = duckdb.execute(
        "SELECT trim(column03), avg(column12::INT) FROM read_csv(?, header = false) GROUP BY 1",
        [str(data)],
    ).fetchall()
    assert len(expected) == 16
    assert answer == pytest.approx(dict(expected), rel=1e-12)


def test_two_joined_files_give_cost_by_gender(tmp_path):
    files = [shared(f"data/synthea_{name}.csv") for name in ("patients", "encounters")]
    select = (
        "SELECT e.PATIENT, p.GENDER, e.TOTAL_CLAIM_COST "
        "FROM synthea_encounters e JOIN synthea_patients p ON p.Id = e.PATIENT"
    )
    ok(
        "init",
        *files,
        "-o",
        "policy.toml",
        "--mode",
        "screened",
        "--unsafe-any-logic",
        "--select",
        select,
        "--values=GENDER=F,M",
        cwd=tmp_path,
    )
    with sim(tmp_path, *files):
        answer = mean_by(tmp_path, "GENDER", "TOTAL_CLAIM_COST")
    expected = duckdb.execute(
        "SELECT GENDER::TEXT, avg(TOTAL_CLAIM_COST) FROM read_csv(?) p "
        "JOIN read_csv(?) e ON p.Id = e.PATIENT GROUP BY 1",
        list(map(str, files)),
    ).fetchall()
    # 27 people get small-table noise of scale 1; 25 is passed once in 10^10 runs.
    assert answer == pytest.approx(dict(expected), abs=25)


@pytest.mark.parametrize("mode", ["private", "screened"])
@pytest.mark.parametrize(
    "name", ["adult.data", "heart_failure.csv", "synthea_patients.csv", "synthea_encounters.csv"]
)
def test_the_unedited_draft_seals_every_public_table(tmp_path, name, mode):
    data, policy = shared(f"data/{name}"), tmp_path / "policy.toml"
    person = {"synthea_patients.csv": "Id", "synthea_encounters.csv": "PATIENT"}.get(name)
    draft = liop.draft_policy(data, mode=mode, person=person, each_row_is_one_person=not person)
    policy.write_text(draft)
    sealed = liop.seal(data, policy, liop.SecretKey.generate(), tmp_path / "bundle")
    index = {table["file"]: table for table in json.loads(shared("data/index.json").read_text())}
    assert sealed.rows == index[name]["rows"]


@pytest.fixture
def owners_folder(tmp_path):
    (tmp_path / "ages.csv").write_text("age\n" + "".join(f"{20 + n % 50}\n" for n in range(100)))
    (tmp_path / "policy.toml").write_text(
        '[dataset]\nname = "ages"\n\n[columns]\nage = { type = "integer" }  # in years\n\n'
        '[tools.analyze]\nmode = "screened"\nunsafe_any_logic = true\n'
    )
    (tmp_path / "count.js").write_text("return {count: env.records.length}\n")
    return tmp_path


def test_of_two_analysts_only_the_one_not_revoked_gets_answers(owners_folder):
    def do(*arguments):
        return ok(*arguments, cwd=owners_folder)

    def run(name, logic="count.js"):
        return run_liop("run", "--profile", f"{name}.toml", "analyze", logic, cwd=owners_folder)

    public = {name: do("keygen", "-o", f"{name}.key").strip() for name in ("first", "second")}
    for key in public.values():
        do("grant", key, "--policy", "policy.toml")
    with sim(owners_folder, "ages.csv") as state:
        for name in public:
            issue = ("--from", state / "owner.toml", "--key-file", f"{name}.key")
            do("profile", *issue, "-o", f"{name}.toml")
            assert run(name).stdout.split() == ["count", "100"]

        do("revoke", public["first"], "--policy", "policy.toml")
        do("approve", "count.js", "--policy", "policy.toml")
        seal = ("--policy", "policy.toml", "--key", state / "owner.key")
        do("seal", "ages.csv", *seal, "-o", state / "bundle.liop")
        unlock = ("unlock", state / "bundle.liop", "--profile", state / "owner.toml")
        cautious = run_liop(*unlock)
        assert (cautious.returncode, "--unsafe-allow-simulated" in cautious.stderr) == (2, True)
        do(*unlock, "--unsafe-allow-simulated")

        assert (run("first").returncode, run("second").returncode) == (3, 0)
        (owners_folder / "other.js").write_text("return 1")
        assert "not_approved" in run("second", "other.js").stderr
        assert "analyze  screened  yes" in do("tools", "--profile", "second.toml")
        attested = json.loads(do("verify", "attestation", "--profile", "second.toml", "--json"))
        assert attested["simulated"] is True

        wrong = liop.Profile.load(state / "profile.toml").replace(images=({"pcr0": "ab" * 48},))
        wrong.save(owners_folder / "wrong.toml")
        assert run("wrong").returncode == 4
    assert run("second").returncode == 1
    assert "# in years" in (owners_folder / "policy.toml").read_text()

    with sim(owners_folder, "ages.csv") as state, liop.Owner(state / "owner.toml") as owner:
        assert owner.export_counts()[public["second"]] == {"analyze": {"*": 2}}


def test_a_simulation_leaves_a_real_nodes_profile_alone(owners_folder, tmp_path):
    real = liop.Profile(
        address="127.0.0.1:1",
        dataset="ages",
        owner_key=liop.SecretKey.generate().public,
        images=({"pcr0": "ab" * 48},),
    )
    real.save(tmp_path / "owner.toml")
    options = ["--policy", "policy.toml", "--listen", "127.0.0.1:0", "--state", tmp_path]
    command = [sys.executable, "-m", "liop_cli", "sim", "ages.csv", *options]
    ran = subprocess.run(command, cwd=owners_folder, capture_output=True, text=True)
    assert (ran.returncode, "is for a real node" in ran.stderr) == (2, True)
    assert liop.Profile.load(tmp_path / "owner.toml").images == real.images


def test_killing_the_simulation_outright_still_ends_its_processes(owners_folder):
    options = ["--policy", "policy.toml", "--listen", "127.0.0.1:0", "--state", "state"]
    command = [sys.executable, "-m", "liop_cli", "sim", "ages.csv", *options]
    with subprocess.Popen(command, cwd=owners_folder, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        second = subprocess.run(command, cwd=owners_folder, capture_output=True, text=True)
        process.kill()
    assert (second.returncode, "another simulation" in second.stderr) == (2, True)
    with pytest.raises(liop.UnavailableError):
        for _ in range(600):
            liop.attest(owners_folder / "state/profile.toml")
            time.sleep(0.1)


def test_a_failed_seal_loses_nothing(owners_folder):
    def seal(output):
        options = ("--policy", "policy.toml", "--key", "owner.key", "-o", output)
        return run_liop("seal", "ages.csv", *options, cwd=owners_folder)

    liop.create_key(owners_folder / "owner.key")
    assert "admits nobody" in seal("bundle").stderr
    with (owners_folder / "ages.csv").open("a") as file:
        file.write("forty\n")
    before = {path.name: path.read_bytes() for path in owners_folder.iterdir()}
    for output in ("bundle", "new-bundle"):
        done = seal(output)
        assert done.returncode == 2
        assert all(word in done.stderr for word in ("ages.csv", "row", "age"))
    assert "holds a secret key" in seal("owner.key").stderr
    assert run_liop("keygen", "-o", owners_folder / "owner.key").returncode == 2
    assert {path.name: path.read_bytes() for path in owners_folder.iterdir()} == before
    assert (owners_folder / "owner.key").stat().st_mode & 0o777 == 0o600


def test_a_profile_from_measurements_pins_three_pcrs(owners_folder):
    owner = liop.SecretKey.generate()
    liop.seal(owners_folder / "ages.csv", owners_folder / "policy.toml", owner, owners_folder / "b")
    pcrs = {f"PCR{index}": f"{index + 1}" * 96 for index in range(3)}
    (owners_folder / "m.json").write_text(json.dumps({"Measurements": pcrs}))
    ok("profile", "--bundle", "b", "--measurements", "m.json", "-o", "p.toml", cwd=owners_folder)
    profile = liop.Profile.load(owners_folder / "p.toml")
    assert profile.images == ({name.lower(): value for name, value in pcrs.items()},)
    assert (profile.owner_key, profile.simulated_root_sha256) == (owner.public, None)


def test_seal_warns_about_open_tools(tmp_path):
    rows = [dict.fromkeys(liop.load_policy(case_file("patients.toml")).columns)]
    key = liop.SecretKey.generate()
    warnings = " ".join(liop.seal(rows, case_file("patients.toml"), key, tmp_path / "b").warnings)
    assert "admits anyone" in warnings and "legacy_clients" in warnings


def test_a_policy_saved_on_windows_is_edited_like_a_clean_one(owners_folder):
    policy, agent = owners_folder / "policy.toml", liop.SecretKey.generate().public
    policy.write_bytes(b"\xef\xbb\xbf" + policy.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(liop.InputError, match="not a public key"):
        liop.grant(policy, 'x"]\nallow = ["anyone')
    assert liop.grant(policy, agent) == ["analyze"]
    assert liop.grant(policy, agent) == []
    assert liop.load_policy(policy).tools["analyze"].allow == (agent,)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["verify", "receipt", "absent", "--profile", "absent"]], ids=str
)
def test_light_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "liop_cli", *arguments]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "liop_cli.main" in imported
    assert not imported & {"wasmtime", "duckdb", "opendp", "boto3", "mcp"}
