"""Times and checks each launch on a simulated GPU, whichever front end it came through."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.compiled.device.stream import Stream
from tilesim.compiled.ptx.call import NOT_COMPUTED, call_of
from tilesim.compiled.ptx.state import KernelLaunch
from tilesim.compiled.ptx.syntax import Kernel
from tilesim.compiled.runtime.cancel import UndefinedId
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.timed import Timed, time_call
from tilesim.compiled.runtime.verdict import Budget, Check, Checked, with_its_cause
from tilesim.gpus import Gpu
from tilesim.machine.findings import allowing, is_allowed, warn
from tilesim.machine.launch import Assumption
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.timing.recorder import Recording
from tilesim.work.options import Options


@dataclass(frozen=True)
class Settings:
    """`schedules` is 0 if launches are not checked."""

    gpu: Gpu
    options: Options
    arithmetic: bool
    recording: Recording | None
    schedules: int
    seed: int
    allowed: frozenset[str]
    full_outputs: bool
    budget: Budget
    dropped: frozenset[Assumption] = frozenset()
    ptx: bool = False


class Launcher:
    """`report` gets each launch's result."""

    def __init__(self, settings: Settings, report: Callable[[Result], object]) -> None:
        self.settings, self.report, gpu = settings, report, settings.gpu
        self.capability = (10, 0) if gpu.is_blackwell else (9, 0)
        self.stream = Stream(gpu)
        self.num_sms = min(gpu.num_sms, settings.options.num_sms or gpu.num_sms)

    def max_clusters(self, size: int) -> int:
        """That fit at one CTA for each SM."""
        return min(self.settings.gpu.max_clusters(size), self.num_sms // size)

    def run_ptx(self, kernel: Kernel, launch: KernelLaunch) -> None:
        settings = self.settings
        call = call_of(kernel, launch, settings.gpu, settings.schedules > 0, settings.dropped)
        timed = self.run(call, (NOT_COMPUTED, *launch.notes), launch.is_dependent)
        for allocation, (low, high) in timed.run.uncomputed.items():
            allocation.uncomputed = allocation.widened(low, high)

    def run(self, call: Call, own_notes: Sequence[str], is_dependent: bool) -> Timed:
        settings = self.settings
        self.stream.prepare(call, is_dependent)
        with np.errstate(all="ignore"), allowing(settings.allowed) as warnings:
            timed, checked = self._time(call), None
            if settings.schedules:
                check = Check(call, timed, settings.budget)
                checked = check.run(settings.schedules, settings.seed, settings.full_outputs)
        result, found = timed.result, warnings.listed()
        self.stream.record(call, timed)
        if call.dependence and (early := ", ".join(call.dependence.early)):
            own_notes = (*own_notes, f"With no wait it touches {early}, which the kernel before it must leave alone.")
        notes = (
            *result.notes,
            *own_notes,
            *(_notes(checked) if checked else ()),
            *(warning.as_note() for warning in found),
        )
        if checked:
            assumptions = (*result.assumptions, *sorted(checked.assumptions - set(result.assumptions)))
            verdict = "pass" if checked.is_complete else "incomplete"
            result = dataclasses.replace(result, verdict=verdict, assumptions=assumptions)
        self.report(dataclasses.replace(result, notes=notes, warnings=found))
        return timed

    def _time(self, call: Call) -> Timed:
        try:
            return time_call(call, self.settings.options, self.settings.recording)
        except Violation as violation:
            if isinstance(violation, UndefinedId) and is_allowed(violation.kind):
                warn(violation)
                call.decodes_garbage = True
                return self._time(call)
            found = with_its_cause(call, violation)
        stops = " It is allowed, but the run cannot go on past it." * is_allowed(found.kind)
        found.notes += (f"Found in the timed run of {call.code.compiled.name}.{stops}",)
        raise found

    @contextlib.contextmanager
    def trial(self) -> Iterator[list[Result]]:
        """Launches inside are only timed, after a flush of L2, and are listed apart."""
        settings, report, stream = self.settings, self.report, self.stream
        results: list[Result] = []
        self.settings = dataclasses.replace(settings, arithmetic=False, schedules=0, recording=None)
        self.report, self.stream = results.append, Stream(settings.gpu)
        try:
            yield results
        finally:
            self.settings, self.report, self.stream = settings, report, stream
            stream.drain()


def _notes(checked: Checked) -> Iterator[str]:
    yield from checked.notes
    count = f"{checked.schedules} adversarial schedule{'s' * (checked.schedules != 1)}"
    if not checked.is_complete:
        yield f"The check is incomplete, which is not a pass: the time ran out after {count}."
    elif checked.all_there_are:
        yield f"No violation in {count}. With no atomic and no steal, that covers every order of its CTAs."
    else:
        yield f"No violation in {count}."
