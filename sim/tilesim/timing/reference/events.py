"""The SimPy environment, with the one way in which the engine uses it."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import simpy
from simpy.events import NORMAL

from tilesim.machine.state import Role


class _Call(simpy.Event):
    """An event that has succeeded from the start, as a `Timeout` has, but costs half as much to make."""

    __slots__ = ("action", "argument", "callbacks", "when")
    __init__ = object.__init__
    _ok, _value = True, None
    action: Callable[[Any], object]
    argument: Any
    when: float


class Clock(Protocol):
    now: float


class Events:
    """A role is not a SimPy process: ops that do not block need no event, and it is resumed from `ready`."""

    def __init__(self, clock: Clock, run_ready: Callable[[deque[Role]], None]) -> None:
        self.env, self.clock = simpy.Environment(), clock
        self.ready: deque[Role] = deque()
        self._run_ready, self._schedule = run_ready, self.env.schedule
        self._callbacks: Any = [self._fire]

    def run(self) -> None:
        self.env.run()

    def at(self, when: float, action: Callable[[Any], object], argument: Any = None) -> None:
        now, call = self.clock.now, _Call()
        # Whole eighths of a cycle add up exactly, so that rounding cannot swap two events.
        call.when = when = -(when // -0.125) * 0.125 if when > now else now
        call.action, call.argument, call.callbacks = action, argument, self._callbacks
        self._schedule(call, NORMAL, when - now)

    def _fire(self, call: _Call) -> None:
        self.clock.now = call.when
        call.action(call.argument)
        if self.ready:
            self._run_ready(self.ready)
