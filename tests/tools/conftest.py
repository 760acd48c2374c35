import json
from typing import NamedTuple

import pytest

from delegate.cli.main import execute


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `delegate ...` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: Result(execute(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def saved(tmp_path):
    """Writes a model, and gives its path."""

    def save(model, *other_subgraphs, **details):
        path = tmp_path / "model.tflite"
        path.write_bytes(model.serialize(*other_subgraphs, **details))
        return path

    return save
