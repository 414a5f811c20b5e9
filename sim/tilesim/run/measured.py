"""A real kernel's recorded timeline beside the same case simulated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilesim.errors import prefixed
from tilesim.files import PathLike
from tilesim.results.run import Result
from tilesim.run.measured_file import MeasuredTrace, read_traces
from tilesim.run.scenarios import simulate
from tilesim.work.options import overlay

ON_A_TILE = ("loads", "mma", "epilogue")  # the simulated spans that a measured piece covers


@dataclass(frozen=True)
class MeasuredPair:
    """A kernel cannot see its own launch, so both sides are compared from the start of their first tile."""

    trace: MeasuredTrace
    simulated: Result

    @property
    def first_tile_us(self) -> float:
        """When that is in the simulation."""
        timeline = self.simulated.recorded()
        return timeline.us(min((span.begin for span in timeline.spans if span.kind in ON_A_TILE), default=0))

    @property
    def simulated_span_us(self) -> float:
        return self.simulated.time_us - self.first_tile_us

    @property
    def error_percent(self) -> float:
        return 100 * (self.simulated_span_us / self.trace.span_us - 1)

    def to_dict(self) -> dict[str, Any]:
        return {
            "case": self.trace.name,
            "origin": self.trace.origin,
            "pieces": len(self.trace.pieces),
            "traced_us": self.trace.span_us,
            "simulated_us": self.simulated_span_us,
            "error_percent": self.error_percent,
            "traced_mhz": self.trace.sm_mhz,
            "simulated_mhz": self.simulated.clock_mhz,
        }


def compare_measured(
    file: PathLike,
    *,
    case: str | None = None,
    pin_clock: bool = True,
    progress: Callable[[str], object] | None = None,
    **parameters: Any,
) -> list[MeasuredPair]:
    """Simulates each launch in a trace file, or those that `case` names, with `parameters` on top of its own.

    With `pin_clock`, the simulation runs at the SM clock of the trace, which leaves the cycles to be compared.
    """
    pairs = []
    for trace in read_traces(file, case):
        if progress:
            progress(trace.name)
        pairs.append(pair_of(trace, pin_clock, parameters))
    return pairs


def pair_of(trace: MeasuredTrace, pin_clock: bool, parameters: dict[str, Any]) -> MeasuredPair:
    with prefixed(trace.name):
        own = overlay(trace.parameters, {"clock_mhz": trace.sm_mhz if pin_clock else None})
        return MeasuredPair(trace, simulate(timeline=True, **overlay(own, parameters)))  # type: ignore[arg-type]
