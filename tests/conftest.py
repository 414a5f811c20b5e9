from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tilesim.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `tilesim` in an empty folder. The first argument is split at spaces, and the others are taken whole."""
    monkeypatch.chdir(tmp_path)

    def run(words, *whole):
        with pytest.raises(SystemExit) as exit_:
            main([*words.split(), *map(str, whole)])
        return Finished(exit_.value.code, *capsys.readouterr())

    return run
