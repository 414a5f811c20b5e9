import uuid

import pytest

import tilegemm
import tilesim
from products import Case
from tilegemm import cost, tuning
from ttgir.kernels.dialect import VERSION

pytestmark = pytest.mark.skipif(VERSION < (3, 8), reason="this is the same for any Triton")
CASE, ASKED = Case(256, 256, 4096), {"tile": "64x16x32", "cluster": "1x1", "num_sms": 132}


@pytest.fixture(autouse=True)
def own_entries(monkeypatch):
    """Compiled kernels stay in the shared cache."""
    key = uuid.uuid4()
    monkeypatch.setattr(tuning, "_source_hash", lambda: key)


def test_timing_overrules_a_model_that_has_it_backwards_and_is_done_once_for_a_card(monkeypatch):
    model, calls, multiply = cost.time_us, [], tuning.calls.multiply
    monkeypatch.setattr(cost, "time_us", lambda *given: -model(*given))
    monkeypatch.setattr(tuning.calls, "multiply", lambda *given: calls.append(given[-1]) or multiply(*given))
    with tilesim.simulated_gpu("h100", arithmetic=False) as gpu:
        best, guess = tilegemm.autotune(*CASE.unfilled(), **ASKED), tilegemm.plan(*CASE.unfilled(), **ASKED)
        tried = len(calls)
        assert tilegemm.autotune(*CASE.unfilled(), **ASKED) == best and len(calls) == tried > 1
        for config in (best, guess):
            multiply(*CASE.unfilled(), None, tuning.encode(config, {}))
    assert gpu.launches[0].time_us < 0.9 * gpu.launches[1].time_us
    with tilesim.simulated_gpu("h200"):
        tilegemm.autotune(*CASE.unfilled(), **ASKED)
    assert len(calls) == 2 * tried
