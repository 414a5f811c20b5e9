"""Further runs of one launch, with no arithmetic: its profile, and the experiments that test its limit."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from tilesim.compiled.runtime.launch import Call, Code
from tilesim.compiled.runtime.profiler import Profiler
from tilesim.compiled.runtime.timed import time_call
from tilesim.gpus import Gpu
from tilesim.results.profile import Profile
from tilesim.results.run import Result
from tilesim.timing.what_if import Experiment, explained, ideal_gpus
from tilesim.work.options import Options

Variants = Callable[..., Code | None]  # takes the cost to leave out, or Triton's options


class Study:
    """A kernel that came through PTX has no `variants`. Memory is left as it was found."""

    def __init__(self, call: Call, options: Options, variants: Variants | None) -> None:
        self.call, self.options, self.variants, self.gpu = call, options, variants, call.resources.gpu
        self.code = (variants and variants()) or call.code

    def explain(self, result: Result, profiles: bool) -> Result:
        memory = self.call.memory.snapshot()
        try:
            result = explained(result, list(self._experiments()), profiles)
            return dataclasses.replace(result, profile=self._profile(result) if profiles else None)
        finally:
            self.call.memory.restore(memory)

    def _time_us(self, gpu: Gpu, code: Code | None = None, is_reversed: bool = False) -> float:
        call = self.call.again(code or self.code, gpu)
        call.resources.check()
        call.is_reversed = is_reversed
        return time_call(call, self.options, None).result.time_us

    def _changed(self, *without: str, **options: Any) -> Callable[[], float | None]:
        def run() -> float | None:
            code = self.variants and self.variants(*without, **options)
            return self._time_us(self.gpu, code) if code else None

        return run

    def _experiments(self) -> Iterator[Experiment]:
        code, ring, warps = self.code, self.code.ring, self.code.compiled.warps
        if self.call.clusters > self.gpu.num_sms // code.compiled.ctas and code.main_mma and not code.spins:
            run = functools.partial(self._time_us, self.gpu, is_reversed=True)
            yield Experiment(("uneven",), "the grid in reverse order", run, "the order of unequal tiles")
        if ring and ring.unpipelined:
            places = " and ".join(map(str, ring.unpipelined))
            cause = f"the wait for unpipelined loads at {places}"
            yield Experiment(("unpipelined",), "no wait for those loads", self._changed("unpipelined"), cause, False)
        if ring and ring.spilled_bytes:
            yield Experiment(("spills",), "no spills", self._changed("spills"), "the spilling of registers", False)
        if ring:
            for stages in (ring.stages + 1, ring.stages + 3):
                run_deeper = self._changed(num_stages=stages)
                yield Experiment(("latency", "loads", "unpipelined"), f"num_stages={stages}", run_deeper)
            yield Experiment(("spills",), f"num_warps={2 * warps}", self._changed(num_warps=2 * warps))
            what = "arithmetic in the mainloop"
            yield Experiment(("issue",), f"no {what}", self._changed("arithmetic"), f"the {what}", False)
            what = "arithmetic in the epilogue"
            yield Experiment(("epilogue",), f"no {what}", self._changed("epilogue"), f"the {what}", False)
        yield from ideal_gpus(self.gpu, self._time_us)

    def _profile(self, result: Result) -> Profile:
        call, compiled, ring = self.call.again(self.code, self.gpu), self.code.compiled, self.code.ring
        call.profiler = profiler = Profiler(result.clusters_launched)
        time_call(call, self.options, None)
        lines, unpipelined = tuple(profiler.lines(result.clock_mhz)), tuple(ring.unpipelined if ring else ())
        room = result.occupancy, call.resources.scarcest
        return Profile(lines, profiler.ctas, unpipelined, compiled.registers, compiled.spilled_bytes, *room)
