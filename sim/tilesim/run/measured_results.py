"""Where and when a real kernel's tiles ran, and the same case simulated."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilesim.results.run import Result

ON_A_TILE = ("loads", "mma", "epilogue")  # the simulated spans that a measured piece covers


class Piece(NamedTuple):
    """A tile, or some of its k-steps, from when its CTA took it up until its output was on its way."""

    group: int
    tile_m: int
    tile_n: int
    k_start: int
    k_stop: int
    cta: int
    sm: int
    start_ns: int
    end_ns: int

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.group, self.tile_m, self.tile_n


@dataclass(frozen=True)
class MeasuredTrace:
    """One launch. `sm_mhz` is the clock during it. `stand_in` says what took the place of hardware, if anything did."""

    name: str
    device: str
    num_sms: int
    stand_in: str
    parameters: dict[str, Any]
    sm_mhz: float | None
    pieces: list[Piece] = field(repr=False)

    @property
    def origin(self) -> str:
        return f"NOT MEASURED ({self.stand_in})" if self.stand_in else f"measured on {self.device}"

    @property
    def first_ns(self) -> int:
        return min(piece.start_ns for piece in self.pieces)

    @property
    def span_us(self) -> float:
        """From the first tile's start to the last one's end."""
        return (max(piece.end_ns for piece in self.pieces) - self.first_ns) / 1000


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
