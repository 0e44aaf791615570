import pytest

import liop
from liop_cli.main import main
from liop_protocol.unmeasured.trusted.policy_text import parse_policy


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


class Init:
    """`liop init`, in this process."""

    def __init__(self, output, capsys):
        self.output, self._capsys = output, capsys

    def __call__(self, *arguments):
        assert self._run(arguments) == 0, self.notes
        return parse_policy(self.output.read_text())

    def refusal(self, *arguments):
        assert self._run(arguments) == 2
        assert not self.output.exists()
        return self.notes

    def _run(self, arguments):
        self.output.unlink(missing_ok=True)
        status = main(["init", *map(str, arguments), "-o", str(self.output)])
        self.shown, self.notes = self._capsys.readouterr()
        return status


@pytest.fixture
def init(tmp_path, capsys):
    return Init(tmp_path / "drafted.toml", capsys)


@pytest.fixture
def sealed(tmp_path):
    def rows(files, policy):
        (output := tmp_path / "bundle.liop").unlink(missing_ok=True)
        return liop.seal(files, policy, liop.SecretKey.generate(), output).rows

    return rows
