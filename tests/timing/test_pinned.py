"""Simulated times that a change to the simulator's structure must leave as they are.

The cases are seeded random ones that cover every scheduler. Their GPUs are copies that no refit touches.
"""

import json
from pathlib import Path

import pytest

import tilesim

FOLDER = Path(__file__).with_name("pinned")
PINS = [json.loads(line) for line in (FOLDER / "times.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("pin", PINS, ids=[f"{i} {pin['case']['scheduler']}" for i, pin in enumerate(PINS)])
def test_a_time_stays(pin):
    result = tilesim.simulate(**pin["case"] | {"gpu": FOLDER / f"{pin['case']['gpu']}.toml"}, detail="slot")
    found = result.time_us, result.idle_us["loads"], result.dram_bytes
    assert found == pytest.approx((pin["time_us"], pin["waiting_for_loads_us"], pin["dram_bytes"]), rel=1e-12)
