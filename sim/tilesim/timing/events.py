"""The SimPy environment, with the one way in which the driver uses it."""

from collections import deque
from collections.abc import Callable
from typing import Any

import simpy

from tilesim.machine.state import Role


class Events:
    """A role is not a SimPy process: ops that do not block need no event, and it is resumed from `ready`."""

    def __init__(self, resume: Callable[[Role], None]) -> None:
        self.env = simpy.Environment()
        self.now = 0.0
        self.ready: deque[Role] = deque()
        self._resume = resume

    def at(self, when: float, action: Callable[[Any], object], argument: Any = None) -> None:
        """Calls `action(argument)` at that time. Calls at equal times keep the order in which they were asked for."""
        delay = when - self.now
        # Whole eighths of a cycle add up exactly, so that rounding cannot swap two events.
        timeout = simpy.Timeout(self.env, -(-delay * 8 // 1) / 8 if delay > 0 else 0, (action, argument))
        timeout.callbacks.append(self._fire)

    def _fire(self, event: simpy.Event) -> None:
        self.now = self.env.now
        call: Any = event.value
        call[0](call[1])
        ready = self.ready
        while ready:
            self._resume(ready.popleft())
