import json
import shlex
from typing import NamedTuple

import pytest
from rich.cells import cell_len

from phi_lite._cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    """Runs a command line in this process, and holds each to the rules of all commands."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, status=0):
        done = Done(main(shlex.split(line)), *self._capsys.readouterr())
        assert done.status == status, done.err
        text = done.err + ("" if "--json" in line else done.out)
        assert "\x1b" not in text
        assert all(cell_len(row) <= 80 for row in text.splitlines()), text
        return done

    def words(self, line):
        """Its stdout, with the layout taken out."""
        return " ".join(self(line).out.split())

    def json(self, line):
        return json.loads(self(f"{line} --json").out, parse_constant=pytest.fail)

    def mistake(self, line):
        done = self(line, status=2)
        assert done.out == ""
        assert done.err.startswith("error: ")
        return " ".join(done.err.split())


@pytest.fixture
def cli(capsys, sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)
