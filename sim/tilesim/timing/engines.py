"""One run at one clock, on the core where that can do it, and otherwise on SimPy."""

from collections.abc import Callable, Sequence

from tilesim.machine.launch import Launch
from tilesim.results.timeline import Timeline
from tilesim.timing.recorder import Recording
from tilesim.timing.reference.engine import Reference
from tilesim.timing.tally import Tally
from tilesim.work.options import Options


def run_launches(
    start: Callable[[str], Sequence[Launch]], options: Options, clock_mhz: float, recording: Recording | None
) -> Tally:
    launches = start("simpy")
    timeline = Timeline(launches[0].gpu.num_sms, recording.zoom_sm, recording.all_roles) if recording else None
    return Reference(launches, options, clock_mhz, timeline).run()


def max_steps(options: Options) -> tuple[int, str]:
    return 20_000_000, ""
