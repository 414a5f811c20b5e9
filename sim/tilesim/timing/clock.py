"""The SM clock under load. It is constant for a run, as in a benchmark that repeats one kernel."""

from tilesim.gpus import Gpu


def loaded_clock_mhz(gpu: Gpu, activity: float) -> float:
    """The clock at which the chip stays within its power limit, for tensor cores at this share of their peak."""
    return gpu.boost_mhz / (1 + gpu.clock_sag * min(1.0, activity))
