"""What a worker does with a job. It says before each step which variant is about to use the GPU."""

import functools
import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

import tilegemm
from tilegemm.bench import figures, telemetry
from tilegemm.bench.jobs import DEFAULT, LIBRARY, Begun, Ended, Job, Outcome, Problem, Status, Variant
from tilegemm.bench.operands import Operands, Reference, copies_needed, make_operands
from tilegemm.bench.probes import PROBES
from tilegemm.bench.rig import Replay, Rig

# Only to choose how many calls a graph holds.
ROUGH_FLOPS_PER_US, ROUGH_BYTES_PER_US, ROUGH_LAUNCH_US = 700e6, 3e6, 10
TRACE_COLUMNS = ("group", "tile_m", "tile_n", "k_start", "k_stop", "cta", "sm", "start_ns", "end_ns")

Events = Iterator[Begun | Ended]


def multiply(variant: Variant, operands: Operands) -> Any:
    a, b, offsets, out = operands
    if variant == LIBRARY:
        return torch.matmul(a, b, out=out) if offsets is None else torch._grouped_mm(a, b, offs=offsets)
    config = tilegemm.Config(**variant.config)
    if offsets is None:
        return tilegemm.matmul(a, b, config=config, out=out)
    return tilegemm.grouped_matmul(a, b, offsets, config=config, out=out)


def trace(variant: Variant, operands: Operands) -> tilegemm.Trace:
    return tilegemm.trace(operands.a, operands.b, operands.offsets, tilegemm.Config(**variant.config))


def load_libraries(rig: Rig) -> None:
    """From a cold disk cuBLAS takes many seconds to load, which must not count against a variant's time limit."""
    problem = Problem(256, 256, 256)
    operands = make_operands(problem, rig.device)
    Reference(problem, operands).fault_in(multiply(LIBRARY, operands))


def run_job(job: Job, rig: Rig) -> Events:
    if job.problem is None:
        return _probe(job, rig)
    return (_trace if job.is_traced else _time)(job, job.problem, rig)


@dataclass
class _Entrant:
    """A variant on its way through a job. `results` keeps what its graph last wrote for each copy of the operands."""

    variant: Variant
    config: dict[str, Any] = field(default_factory=dict)
    results: dict[int, Any] = field(default_factory=dict)
    repeats: int = 1
    samples_us: list[float] = field(default_factory=list)
    eager: dict[str, float] = field(default_factory=dict)

    def begin(self) -> Begun:
        return Begun(self.variant, self.config)

    def end(self, status: Status, message: str = "", /, **readings: Any) -> Ended:
        return Ended(self.variant, Outcome(status, message, self.config, readings))


def _qualify(job: Job, operands: Operands, reference: Reference, passed: list[_Entrant]) -> Events:
    """Runs each variant once, on an output full of NaN. Those whose result is right join `passed`."""
    for entrant in map(_Entrant, job.variants):
        yield entrant.begin()
        if entrant.variant != LIBRARY:
            try:
                config = tilegemm.plan(*operands[:3], tilegemm.Config(**entrant.variant.config))
            except tilegemm.GemmError as error:
                yield entrant.end("refused", str(error))
                continue
            entrant.config = config.columns()
            yield entrant.begin()
        operands.out.fill_(math.nan)
        if fault := reference.fault_in(multiply(entrant.variant, operands)):
            yield entrant.end("wrong", fault)
        else:
            passed.append(entrant)


def _calls_per_graph(problem: Problem, copies: int, graph_us: float) -> int:
    """Whole laps of the copies, and enough of them that the gap between two replays does not count."""
    rough_us = max(problem.flops / ROUGH_FLOPS_PER_US, problem.touched_bytes / ROUGH_BYTES_PER_US, ROUGH_LAUNCH_US)
    return copies * max(1, round(graph_us / rough_us / copies))


def _cycle(entrant: _Entrant, copies: list[Operands], calls: int) -> None:
    for call in range(calls):
        entrant.results[call % len(copies)] = multiply(entrant.variant, copies[call % len(copies)])


def _time(job: Job, problem: Problem, rig: Rig) -> Events:
    copies = [make_operands(problem, rig.device) for _ in range(copies_needed(problem, rig.l2_bytes))]
    reference, effort, entrants = Reference(problem, copies[0]), rig.effort, list[_Entrant]()
    torch.cuda.synchronize()
    yield from _qualify(job, copies[0], reference, entrants)

    calls, graphs = _calls_per_graph(problem, len(copies), effort.graph_us), list[tuple[_Entrant, Replay]]()
    for entrant in entrants:
        yield entrant.begin()
        replay = rig.capture(functools.partial(_cycle, entrant, copies, calls))
        entrant.repeats = max(1, round(effort.sample_us / rig.time_us(replay, 1)))
        graphs.append((entrant, replay))

    # The clock follows the power drawn over many samples. So all variants take turns, in a new order each round, and
    # the rounds that count begin only once the GPU has been under this load for a while.
    shuffler = random.Random(0)

    def run_round() -> Events:
        for entrant, replay in shuffler.sample(graphs, len(graphs)):
            yield entrant.begin()
            with rig.holding(problem.busy_sms):
                entrant.samples_us.append(rig.time_us(replay, entrant.repeats) / calls)

    warm_at = time.monotonic() + effort.warm_up_us / 1e6
    while graphs and time.monotonic() < warm_at:
        yield from run_round()
    with telemetry.watching(rig.uuid) as under_load:
        for _ in range(effort.rounds):
            yield from run_round()

    for entrant in entrants:
        if effort.eager_rounds and entrant.variant in (LIBRARY, DEFAULT) and not problem.busy_sms:
            yield entrant.begin()
            cycle = functools.partial(_cycle, _Entrant(entrant.variant), copies, calls)
            entrant.eager["eager_us"] = min(rig.time_us(cycle, 1) for _ in range(effort.eager_rounds)) / calls

    # A kernel can be right once, and wrong when it meets the counters that its last launch left or finds fewer SMs.
    faults = {}
    for entrant, replay in graphs:
        yield entrant.begin()
        entrant.results[0].fill_(math.nan)
        with rig.holding(problem.busy_sms):
            replay()
        faults[entrant.variant.name] = reference.fault_in(entrant.results[0])

    right = {e.variant.name: e.samples_us[-effort.rounds :] for e in entrants if not faults[e.variant.name]}
    baseline = {"library_us": figures.quartiles(right[LIBRARY.name])[1]} if LIBRARY.name in right else {}
    for entrant in entrants:
        if samples := right.get(entrant.variant.name):
            sizes = {"calls": calls * entrant.repeats, "copies": len(copies)}
            yield entrant.end("ok", samples_us=samples, **sizes, **baseline, **under_load, **entrant.eager)
        else:
            yield entrant.end("wrong", f"after it was timed, {faults[entrant.variant.name]}")


def _trace(job: Job, problem: Problem, rig: Rig) -> Events:
    copies = [make_operands(problem, rig.device) for _ in range(copies_needed(problem, rig.l2_bytes))]
    reference, entrants = Reference(problem, copies[0]), list[_Entrant]()
    torch.cuda.synchronize()
    yield from _qualify(job, copies[0], reference, entrants)
    for entrant in entrants:
        yield entrant.begin()
        trace(entrant.variant, copies[0])
        with rig.holding(problem.busy_sms):
            for operands in copies[1:]:  # pushes the first copy out of L2
                multiply(entrant.variant, operands)
            traced = trace(entrant.variant, copies[0])
        if fault := reference.fault_in(traced.output):
            yield entrant.end("wrong", f"in the instrumented build, {fault}")
        else:
            yield entrant.end("ok", **_readings_of(traced))


def _readings_of(traced: tilegemm.Trace) -> dict[str, Any]:
    first_ns = min(record.start_ns for record in traced.records)
    shifted = (r._replace(start_ns=r.start_ns - first_ns, end_ns=r.end_ns - first_ns) for r in traced.records)
    return {
        "sm_mhz": figures.clock_mhz((r.end_cycles - r.start_cycles, r.end_ns - r.start_ns) for r in traced.records),
        "columns": TRACE_COLUMNS,
        "records": [[getattr(record, column) for column in TRACE_COLUMNS] for record in shifted],
    }


def _probe(job: Job, rig: Rig) -> Events:
    for entrant in map(_Entrant, job.variants):
        yield entrant.begin()
        try:
            yield entrant.end("ok", **PROBES[entrant.variant.name](rig))
        except figures.Implausible as error:
            yield entrant.end("wrong", str(error))
