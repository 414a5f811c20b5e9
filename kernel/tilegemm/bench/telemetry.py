"""Clocks, power and temperature from `nvidia-smi`, which comes with every driver. It is only ever asked to read."""

import contextlib
import statistics
import subprocess
import threading
from collections.abc import Iterator, Mapping

LIMITS = {"max_sm_mhz": "clocks.max.sm", "power_limit_w": "enforced.power.limit"}
UNDER_LOAD = {"sm_mhz": "clocks.sm", "memory_mhz": "clocks.mem", "power_w": "power.draw", "celsius": "temperature.gpu"}
PAUSE_S = 0.1
PATIENCE_S = 5


def query(uuid: str, *fields: str) -> list[str]:
    """The fields' values, or none where there is no answer: timings are worth having without them."""
    command = ["nvidia-smi", f"--id={uuid}", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE_S).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [value.strip() for value in answer.split(",")]


def read_numbers(uuid: str, fields: Mapping[str, str]) -> dict[str, float]:
    numbers = {}
    for name, value in zip(fields, query(uuid, *fields.values()), strict=False):
        with contextlib.suppress(ValueError):  # [N/A]
            numbers[name] = float(value)
    return numbers


@contextlib.contextmanager
def watching(uuid: str) -> Iterator[dict[str, float]]:
    """When the block ends, the dict holds the medians of the readings that began and ended inside it.

    An idle GPU returns to its boost clock at once, so a reading taken afterwards would hide any throttling.
    """
    readings: list[dict[str, float]] = []
    medians: dict[str, float] = {}
    ended = threading.Event()

    def poll() -> None:
        while not ended.is_set():
            readings.append(read_numbers(uuid, UNDER_LOAD))
            ended.wait(PAUSE_S)

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield medians
    finally:
        inside = list(readings)
        ended.set()
    for name in UNDER_LOAD:
        if values := [reading[name] for reading in inside if name in reading]:
            medians[name] = statistics.median(values)
