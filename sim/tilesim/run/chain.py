"""Kernels in sequence on one stream. Each reads what the one before has stored, and may overlap its end."""

import dataclasses
from collections.abc import Sequence

from tilesim.designs.build import Recipe
from tilesim.errors import InputError, prefixed
from tilesim.machine.launch import Before, Stored
from tilesim.machine.violation import Violation
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.results.timeline import Span, Timeline
from tilesim.run.simulate import check_recipe, simulate
from tilesim.timing.recorder import Recording
from tilesim.timing.sequence import touched_since_first_store
from tilesim.work.problem import problem_of

Link = tuple[str, Recipe]  # a kernel and its label


def check_chain(links: Sequence[Link]) -> None:
    for label, recipe in links:
        with prefixed(label):
            check_recipe(recipe)
            if recipe.gpu != links[0][1].gpu:
                raise InputError(f"it is on {recipe.gpu.name}, and a sequence has one GPU, {links[0][1].gpu.name}")


def simulate_chain(links: Sequence[Link], recording: Recording | None) -> Result:
    kernels, before = list[Result](), Before()
    for label, recipe in links:
        before = before if recipe.options.pdl else before._replace(ending=None)
        try:
            result = simulate(dataclasses.replace(recipe, before=before), recording)
        except Violation as violation:
            violation.notes += (f"Found in {label}.",)
            raise
        kernels.append(dataclasses.replace(result, case=label))
        problem = problem_of(recipe.options)
        stored, touched = (problem.asked or problem).out_bytes, problem.a_bytes + problem.b_bytes + problem.out_bytes
        since = stored + problem.out_bytes if problem.summed_bytes else 0
        since_first = since or touched_since_first_store(stored, touched, result.waves)
        before = Before([Stored(0, stored, since_first)], result.ending)
    return _joined(kernels)


def _joined(kernels: Sequence[Result]) -> Result:
    def total(name: str) -> float:
        return float(sum(getattr(kernel, name) for kernel in kernels))

    def mean(name: str) -> float:
        return float(sum(getattr(kernel, name) * kernel.time_us for kernel in kernels) / time_us)

    time_us, longest = total("time_us"), max(kernels, key=lambda kernel: kernel.time_us)
    counts = ("cycles", "tiles", "empty_tiles", "grid", "clusters_launched", "steals", "dram_bytes")
    shared = {key: value for key, value in longest.config.items() if all(k.config.get(key) == value for k in kernels)}
    waits = [kernel.busy_wait_us for kernel in kernels if kernel.busy_wait_us is not None]
    return dataclasses.replace(
        longest,
        **{name: round(total(name)) for name in counts},  # type: ignore[arg-type]
        **{name: mean(name) for name in ("clock_mhz", "tflops", "tensor_utilisation", "l2_hit_rate")},  # type: ignore[arg-type]
        scheduler=" + ".join(dict.fromkeys(kernel.scheduler for kernel in kernels)),
        time_us=time_us,
        tensor_busy_us=total("tensor_busy_us"),
        idle_us={cause: sum(kernel.idle_us[cause] for kernel in kernels) for cause in IDLE_CAUSES},
        waves=total("waves"),
        busy_wait_us=sum(waits) if waits else None,
        limit=f"{longest.case} takes {longest.time_us / time_us:.0%} of the time. {longest.limit}",
        config={key: value for key, value in shared.items() if key not in ("m", "n", "k", "groups")},
        assumptions=tuple(sorted({each for kernel in kernels for each in kernel.assumptions})),
        notes=tuple(f"{kernel.case}: {note}" for kernel in kernels for note in kernel.notes),
        case="",
        extrapolated=any(kernel.extrapolated for kernel in kernels),
        timeline=longest.timeline and _joined_timeline(kernels, mean("clock_mhz")),
        kernels=tuple(kernels),
        ending=kernels[-1].ending,
    )


def _joined_timeline(kernels: Sequence[Result], clock_mhz: float) -> Timeline:
    """Each kernel has a clock of its own, so their times are put in cycles of this one."""
    first, began_us = kernels[0].recorded(), 0.0
    whole = Timeline(first.num_sms, first.zoom_sm, first.all_roles, 0.0, clock_mhz)
    for kernel in kernels:
        own = kernel.recorded()
        start, scale = (began_us + own.launch_us) * clock_mhz, clock_mhz / own.clock_mhz
        if own.launch_us > 0:
            whole.spans += [Span(sm, "launch", began_us * clock_mhz, start) for sm in range(own.num_sms)]
        for span in own.spans:
            begin, end = max(began_us * clock_mhz, start + span.begin * scale), start + span.end * scale
            whole.spans += [dataclasses.replace(span, begin=begin, end=end, busy=span.busy * scale)] * (end > begin)
        whole.marks += [dataclasses.replace(mark, at=start + mark.at * scale) for mark in own.marks]
        whole.tracks += [
            dataclasses.replace(span, begin=start + span.begin * scale, end=start + span.end * scale)
            for span in own.tracks
        ]
        began_us += kernel.time_us
    return whole
