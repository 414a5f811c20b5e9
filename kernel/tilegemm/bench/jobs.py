"""What the supervisor asks of a worker, and what it hears back: plain data."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Status = Literal["ok", "refused", "wrong", "error", "crash", "hang"]
LOSSES = ("error", "crash", "hang")  # each costs a worker
FAULTS = ("wrong", *LOSSES)
SMOKE = "smoke"  # the suite that runs first, and uses only what all variants share


class CampaignError(Exception):
    """Something that is the user's to mend. The command prints it with no traceback and exits with status 2."""


@dataclass(frozen=True)
class Problem:
    """With `groups`, the size along `group_axis` is the buffer's capacity.

    `layout` names the contiguous axis of A and then of B: `kk` is a linear layer's, and `mn` its weight gradient's.
    """

    m: int
    n: int
    k: int
    groups: tuple[int, ...] = ()
    group_axis: Literal["m", "k"] = "m"
    dtype: Literal["bf16", "fp16"] = "bf16"
    layout: Literal["kk", "kn", "mk", "mn"] = "kk"
    l2: Literal["cold", "warm"] = "cold"
    busy_sms: int = 0

    @property
    def kind(self) -> str:
        return f"groups along {self.group_axis}" if self.groups else "dense"

    @property
    def used(self) -> tuple[int, int, int]:
        """m, n and k without the padding."""
        if not self.groups:
            return self.m, self.n, self.k
        return (sum(self.groups), self.n, self.k) if self.group_axis == "m" else (self.m, self.n, sum(self.groups))

    @property
    def flops(self) -> int:
        m, n, k = self.used
        return 2 * m * n * k

    @property
    def touched_bytes(self) -> int:
        m, n, k = self.used
        weights = sum(size > 0 for size in self.groups) if self.kind == "groups along m" else 1
        outputs = len(self.groups) if self.kind == "groups along k" else 1
        return 2 * (m * k + weights * k * n + outputs * m * n)

    def columns(self) -> dict[str, object]:
        """In the simulator's vocabulary."""
        sizes: dict[str, object] = {"m": self.m, "n": self.n, "k": self.k}
        if self.groups:
            capacity = sizes.pop(self.group_axis)
            sizes |= {"groups": " ".join(map(str, self.groups)), "group_axis": self.group_axis, "capacity": capacity}
        return sizes | {"dtype": self.dtype, "l2": self.l2} | ({"busy_sms": self.busy_sms} if self.busy_sms else {})


@dataclass(frozen=True)
class Variant:
    """`config` holds fields of `tilegemm.Config`."""

    name: str
    config: dict[str, Any] = field(default_factory=dict)


LIBRARY = Variant("library")
DEFAULT = Variant("default")


@dataclass(frozen=True)
class Job:
    """Variants that are timed together on one problem, or traced on it. With no problem, they name probes."""

    suite: str
    name: str
    problem: Problem | None
    variants: tuple[Variant, ...]
    is_traced: bool = False

    @property
    def kind(self) -> str:
        """Jobs of one kind run the same code for a variant, so a fault in one is likely in the others."""
        if self.problem is None:
            return "probe"
        return self.problem.kind + ", traced" * self.is_traced + ", held" * bool(self.problem.busy_sms)

    def key(self, variant: Variant) -> str:
        return f"{self.suite}/{self.name}/{variant.name}"


@dataclass(frozen=True)
class Outcome:
    """`config` has the columns of the kernel's simulated twin, and `readings` whatever was measured."""

    status: Status
    message: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    readings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Card:
    """`base` is the simulator's nearest GPU. `stand_in` says what took the place of hardware, if anything did."""

    name: str
    uuid: str
    base: str
    num_sms: int
    memory_gib: int
    schedulers: list[str]
    versions: dict[str, str]
    limits: dict[str, float]
    stand_in: str = ""


class Begun(NamedTuple):
    """Restarts the time limit. What goes wrong from here on is this variant's fault, or with `None` the job's."""

    variant: Variant | None
    config: dict[str, Any]


class Ended(NamedTuple):
    variant: Variant
    outcome: Outcome


class Lost(NamedTuple):
    """The worker is gone."""

    status: Status
    message: str


class Idle(NamedTuple):
    """The worker has finished its job."""
