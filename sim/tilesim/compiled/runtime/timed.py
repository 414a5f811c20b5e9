"""The timed run of one call, and its result."""

import dataclasses
import functools
from typing import NamedTuple

from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.state import Run
from tilesim.machine.launch import Launch
from tilesim.results.run import Result, Summary
from tilesim.timing.clock import loaded_clock_mhz
from tilesim.timing.costs import Costs
from tilesim.timing.engines import run_launches
from tilesim.timing.recorder import Recording
from tilesim.timing.settle import settle_clock
from tilesim.timing.tally import Tally, result_of
from tilesim.work.options import Options

USUAL_ACTIVITY = 0.7  # of the tensor cores that a GEMM reaches, for a first guess at the clock
MAX_REPEATS = 2  # that first guess is rougher than a design's
_DTYPES = {"f16": "fp16", "f32": "tf32", "f64": "fp64", "i8": "int8", "f8E4M3FN": "fp8", "f8E5M2": "fp8"}


class Timed(NamedTuple):
    """`resumes` measures the run's length. The last two are as in a `Tally` and its `Departures`."""

    result: Result
    run: Run
    resumes: int
    touched_bytes: float
    waits_first: bool


def time_call(call: Call, options: Options, recording: Recording | None) -> Timed:
    """Leaves the results in memory."""
    code, gpu, size = call.code, call.resources.gpu, call.code.compiled.ctas
    if recording and recording.all_roles:
        recording = Recording(recording.zoom_sm or 0)

    def start(engine: str) -> list[Launch]:
        """SimPy runs each loop as it is written, so that a diagnosis has its lines. So does a run with a zoomed SM."""
        return [call.start(repeats=engine == "core" and not (recording and recording.zoom_sm is not None))[1]]

    run = functools.lru_cache(1)(lambda clock_mhz: run_launches(start, options, clock_mhz, recording))
    filled = min(1.0, call.clusters * size / gpu.num_sms) if code.main_mma else 0.0
    guess, launch = loaded_clock_mhz(gpu, USUAL_ACTIVITY * filled), call.launch(())
    costs = Costs(launch, options)
    tally, clock_mhz = settle_clock(costs, run, guess, repeats=MAX_REPEATS, reads_clock=code.reads_clock)
    assert call.latest
    result = result_of(_summary(call, call.latest, options, tally), launch, options, tally, clock_mhz)
    assert tally.departures
    result = dataclasses.replace(result, tiles=result.tiles // code.sharers)
    return Timed(result, call.latest, tally.resumes, tally.touched_bytes, tally.departures.waits_first)


def _summary(call: Call, run: Run, options: Options, tally: Tally) -> Summary:
    compiled, dot, notes = call.code.compiled, call.code.main_mma, []
    config: dict[str, object] = {"gpu": call.resources.gpu.name}
    if spilled := compiled.spilled_bytes:
        notes.append(f"Each thread spills {spilled} bytes, which it is taken to store and reload at each multiply.")
    if dot:
        m, n, k, _, pair, unit, *_ = dot.shape
        config |= {"dtype": _DTYPES.get(dot.element, dot.element), "tile": f"{m}x{n}x{k}", "pair_mma": pair}
        if unit == "fma":
            notes.append("It multiplies with FMAs, whose rate is only assumed.")
    config |= {"grid": "x".join(map(str, call.grid)), "num_ctas": compiled.ctas, "num_warps": compiled.warps}
    config |= {"registers": compiled.registers, "smem_bytes": compiled.smem_bytes}
    config |= {"launch": options.launch, "l2": options.l2}
    config |= {"pdl": True} if call.dependence else {}
    busy = {"busy_sms", "busy_from_us", "busy_for_us", "busy_dram_gbps"}
    config |= options.model_dump(include=busy, exclude_defaults=True)
    num_work = tally.mainloops / compiled.ctas / call.code.multipliers or call.clusters
    if run.tracker and run.tracker.trusts_key:
        run.assume("a 64-bit flag that nothing has written does not hold the kernel's key")
    if ring := call.code.ring:
        loads = run.loads.values()
        ring = ring._replace(loads=[(nbytes, 1) for nbytes, _ in loads], rows=[rows for _, rows in loads])
    return Summary(compiled.name, config, num_work, notes, run.assumptions, ring=ring)
