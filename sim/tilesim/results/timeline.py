"""What each SM did, and when. Times are in SM cycles from the first CTA's launch."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class Span:
    """`kind` is "mma" or a cause of idle time. Of a mainloop's length, the tensor core worked for `busy`."""

    sm: int
    kind: str
    begin: float
    end: float
    label: str = ""
    busy: float = 0.0


@dataclass(slots=True)
class Mark:
    sm: int
    kind: Literal["launch", "steal", "empty"]
    at: float
    cluster_idx: int


@dataclass(slots=True)
class TrackSpan:
    """A role blocked in an op (`kind` "role"), or a slot being filled ("load"), multiplied ("mma") or stored."""

    sm: int
    track: str
    kind: str
    begin: float
    end: float
    label: str


@dataclass
class Timeline:
    """Slots are recorded for the SM `zoom_sm` only. Roles are too, or for every SM where `all_roles` is set."""

    num_sms: int
    zoom_sm: int | None = None
    all_roles: bool = False
    launch_us: float = 0.0
    clock_mhz: float = 1.0
    spans: list[Span] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    tracks: list[TrackSpan] = field(default_factory=list)

    def us(self, cycles: float) -> float:
        """Microseconds since the kernel was launched."""
        return self.launch_us + cycles / self.clock_mhz
