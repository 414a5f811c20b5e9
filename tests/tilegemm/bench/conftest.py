import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))  # workers import `stand_in` by name


@pytest.fixture
def rig():
    """Makes stand-in rigs in this process, and puts torch and Triton back afterwards."""
    from stand_in import StandIn

    made = []
    yield lambda *arguments, **named: made.append(StandIn(*arguments, **named)) or made[-1]
    for each in reversed(made):
        each.exits.close()


@pytest.fixture(autouse=True)
def quick_workers(monkeypatch):
    monkeypatch.setattr("tilegemm.bench.worker.PRELOADED", ["tilesim.compiled.device.torch_cuda", "tilegemm.api"])
