"""Pruning for Triton's autotuner."""

import os
from typing import Any

from tilesim.autotune.perf_model import PerfModel
from tilesim.gpus import Gpu


def perf_model(gpu: str | os.PathLike[str] | Gpu | None = None, **parameters: Any) -> PerfModel:
    """For `triton.autotune(..., prune_configs_by={"perf_model": tilesim.perf_model(), "top_k": 3})`.

    It finds `M`, `N`, `K`, `BLOCK_M`, `GROUP_M` and the like among the kernel's arguments. Any parameter of `simulate`
    may be given too: as a value, as the name of an argument, or as a function of the dict of arguments.
    By default the GPU is torch's current device.
    """
    return PerfModel({"gpu": gpu, **parameters})
