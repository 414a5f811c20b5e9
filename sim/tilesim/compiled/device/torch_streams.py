"""Streams, events and graphs. All streams are one, on which only simulated launches take time."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tilesim.compiled.device.driver import CUDA, current_device
from tilesim.errors import InputError


class Event:
    def __init__(self, *_: object, **__: object) -> None:
        self._at_us: float | None = None

    def record(self, stream: object = None) -> None:
        if (capture := current_device().capture) is not None:
            capture.append(self.record)
        else:
            self._at_us = current_device().stream.now_us
            current_device().stream.drain()

    def elapsed_time(self, end_event: "Event") -> float:
        """Simulated milliseconds."""
        if self._at_us is None or end_event._at_us is None:
            raise ValueError("both events must be recorded before their elapsed time is asked for")
        return (end_event._at_us - self._at_us) / 1000

    def synchronize(self, *_: object, **__: object) -> None:
        current_device().stream.drain()

    def query(self) -> bool:
        return True

    wait = synchronize


class Stream(contextlib.nullcontext[None]):
    cuda_stream = stream_id = device_index = priority = 0
    device = CUDA

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def is_capturing(self) -> bool:
        return current_device().capture is not None

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record()
        return event

    synchronize = wait_stream = wait_event = Event.synchronize
    query = Event.query


class _Capture(TorchDispatchMode):  # type: ignore[misc]
    """Keeps torch's ops among the launches. Those that write in place wait for a replay, as launches do."""

    def __init__(self, steps: list[Callable[[], object]]) -> None:
        super().__init__()
        self.steps = steps

    def __torch_dispatch__(self, op: Any, _: object, arguments: tuple[Any, ...] = (), named: Any = None) -> Any:
        call, schema = functools.partial(op, *arguments, **(named or {})), op._schema
        if op is torch.ops.aten._local_scalar_dense.default:
            raise InputError("a tensor's value is read on the host while a CUDA graph is captured, which CUDA forbids")
        if op.is_view or torch.Tag.inplace_view in op.tags or "empty" in schema.name.partition("aten::")[2]:
            return call()
        given = dict(zip((each.name for each in schema.arguments), arguments, strict=False)) | (named or {})
        written = [given.get(each.name) for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        if written and all(each.alias_info for each in schema.returns):
            self.steps.append(call)
            return None if not schema.returns else written[0] if len(schema.returns) == 1 else tuple(written)
        count, result = len(self.steps), call()
        self.steps[count:] = [functools.partial(_again, call, result)]  # an operator makes its own launches again
        return result


def _again(call: Callable[[], object], result: object) -> None:
    for old, new in zip(tree_leaves(result), tree_leaves(call()), strict=True):
        if isinstance(old, torch.Tensor):
            old.data.copy_(new)


class CUDAGraph:
    def __init__(self, *_: object, **__: object) -> None:
        self.reset()

    def reset(self) -> None:
        self._capture = _Capture([])

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def register_generator_state(self, generator: object) -> None:
        """A replay draws from whichever generator its op was given."""

    def capture_begin(self, *_: object, **__: object) -> None:
        self.reset()
        current_device().capture = self._capture.steps
        self._capture.__enter__()

    def capture_end(self) -> None:
        self._capture.__exit__(None, None, None)
        current_device().capture = None

    def replay(self) -> None:
        with torch.no_grad():
            for step in self._capture.steps:
                step()


@contextlib.contextmanager
def graph(cuda_graph: CUDAGraph, *_: object, **__: object) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()
