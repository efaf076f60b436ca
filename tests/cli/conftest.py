import json
from typing import NamedTuple

import pytest

from jaxpenreg.cli import main


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. It must succeed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            found = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            found = exit.code
        outcome = Outcome(*capsys.readouterr())
        assert found == status, outcome
        return outcome

    return run


@pytest.fixture
def refusal(run):
    """Runs a command that must fail with one line, and returns that line."""

    def refusal(*arguments, status=1):
        out, err = run(*arguments, status=status)
        (line,) = (line for line in err.splitlines() if not line.startswith("note: "))
        assert not out
        assert line.startswith("error: ")
        return line

    return refusal
