"""Fills Triton's cache by making the campaign's own calls with launches switched off.

The same calls on the same device give the same cache keys, whatever tilegemm and Triton specialise on.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import triton

from tilegemm.bench import measure
from tilegemm.bench.jobs import Job
from tilegemm.bench.operands import make_operands
from tilegemm.bench.probes import PROBES
from tilegemm.bench.rig import Rig


def suppress_launches() -> None:
    """For the rest of this process. Launchers are still built, since Triton 3.6 runs a C compiler for each."""
    driver = triton.runtime.driver.active
    build = driver.launcher_cls

    def build_idle(*arguments: Any) -> Callable[..., None]:
        build(*arguments)
        return lambda *_: None

    driver.launcher_cls = build_idle


def compile_job(job: Job, rig: Rig) -> None:
    """What reads a kernel's results fails on finding none, and by then the kernel is compiled."""
    for variant in job.variants:
        with contextlib.suppress(Exception):
            if job.problem is None:
                PROBES[variant.name](rig)
                continue
            operands = make_operands(job.problem, rig.device, fill=False)
            measure.multiply(variant, operands)
            if job.is_traced:
                measure.trace(variant, operands)
    torch.cuda.empty_cache()  # a dozen such processes share the GPU's memory
