"""A record of a run's steps, kept only when a report or an invariant needs it."""

from dataclasses import dataclass
from typing import Literal

from tilesim.machine.op import Op
from tilesim.machine.sites import Site, suspended_at
from tilesim.machine.state import Counter, GlobalBuffer, Job, Placed, Role
from tilesim.machine.violation import Step

Who = tuple[int, int, str, int]  # a role's cluster id, rank and name, and how many ops it had begun


@dataclass(eq=False)
class Entry:
    """A role's op that has taken effect ("runs") or is stuck ("blocks"), or an async op's job that "lands"."""

    kind: Literal["runs", "blocks", "lands"]
    role: Role
    op: Op
    who: Who
    stack: tuple[Site, ...]
    text: str
    value: object = None

    @property
    def subjects(self) -> set[object]:
        """The barriers, buffers and counters that it names, the same in all CTAs of a cluster."""
        named = (getattr(self.op, name, None) for name in ("barrier", "buffer", "acc", "a", "b", "counter"))
        return {key for thing in named if (key := subject_key(thing))}

    def step(self) -> Step:
        return Step(str(self.role), self.text, self.stack)


def subject_key(thing: object) -> object:
    if isinstance(thing, Placed):
        return thing.cta.cluster_idx, thing.shared.name, thing.idx
    return thing.name if isinstance(thing, Counter | GlobalBuffer) else None


class Log(list[Entry]):
    def __init__(self) -> None:
        super().__init__()
        self.issuers: dict[Job, Entry] = {}

    def begin(self, role: Role, op: Op, who: Who) -> Entry:
        self.append(Entry("runs", role, op, who, suspended_at(role.program), str(op)))
        return self[-1]

    def land(self, job: Job) -> Entry:
        issue = self.issuers.pop(job)
        where = f" in CTA {job.cta.rank}" if job.cta is not job.role.cta else ""
        value = f" with {job.value}" if job.value is not None else ""
        self.append(Entry("lands", job.role, job.op, issue.who, issue.stack, f"{job.op} completes{where}{value}"))
        return self[-1]
