"""The changes to a design that are tried for each kind of limit."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from tilesim.gpus import Gpu
from tilesim.results.run import Result
from tilesim.timing.what_if import Experiment, explained, ideal_gpus


def _remedies(config: dict[str, Any], gpu: Gpu) -> Iterator[tuple[str, dict[str, Any]]]:
    (m, n, k), stages = map(int, config["tile"].split("x")), config.get("stages", 0)
    dynamic = "clc" if gpu.is_blackwell else "atomic"
    for more in (1, 2, 4) if stages else ():
        yield "latency loads", {"stages": stages + more}
    yield "l2 port issue launch", {"tile": f"{2 * m}x{n}x{k}" if m < n else f"{m}x{2 * n}x{k}"}
    yield "l2 port latency", {"pair_mma": True} if gpu.is_blackwell else {"cluster": "2x1"}
    yield "waves uneven", {"tile": f"{m // 2}x{n}x{k}" if m > n else f"{m}x{n // 2}x{k}"}
    yield "dram", {"swizzle": 8}
    yield "dram", {"raster": "m" if config["raster"] == "n" else "n"}
    yield "waves uneven", {"scheduler": "stream-k"}
    yield "waves", {"scheduler": "split-k"}
    yield "uneven held", {"scheduler": dynamic}
    yield "empty", {"scheduler": "clc-drain"}
    yield "empty launch scheduler epilogue", {"scheduler": "static"}
    yield "scheduler", {"clc_stages": config.get("clc_stages", 1) + 1}
    yield "scheduler", {"clc_release": "early"}
    yield "epilogue", {"epilogue": "staged"}
    yield "epilogue", {"acc_stages": config["acc_stages"] + 1} if "acc_stages" in config else {"pipeline": "ping-pong"}
    yield "stranded", {"cluster": "2x1"}


def with_what_ifs(result: Result, gpu: Gpu, time_us: Callable[..., float]) -> Result:
    """`time_us` runs the same case, with the parameters that it is given changed."""
    config = result.config
    experiments = [
        Experiment(
            tuple(kinds.split()), f"{name} {'on' if value is True else value}", functools.partial(time_us, **change)
        )
        for kinds, change in _remedies(config, gpu)
        for name, value in change.items()
        if config.get(name, value if name.startswith("clc") else None) != value
    ]
    return explained(result, [*experiments, *ideal_gpus(gpu, lambda changed: time_us(gpu=changed))])
