"""Choosing a configuration by timing the likeliest ones, and remembering the winner in Triton's cache."""

import functools
import hashlib
import itertools
from pathlib import Path

import torch
import triton
from torch import Tensor
from triton.runtime.cache import get_cache_manager

from tilegemm import calls
from tilegemm.config import Config, decode, encode
from tilegemm.errors import GemmError
from tilegemm.layouts import forms_of, layouts_of
from tilegemm.planning import plans
from tilegemm.problem import Extras, Problem
from tilegemm.target import active_driver, current_target

FILE = "tilegemm-config.txt"


@functools.cache
def _source_hash() -> str:
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".json"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _card(device: torch.device) -> object:
    """A simulated GPU has a description where a real one has a name."""
    return getattr(active_driver(), "identity", None) or torch.cuda.get_device_name(device)


def fastest(
    problem: Problem, a: Tensor, b: Tensor, offsets: Tensor | None, extras: Extras, asked: str, count: int
) -> Config:
    """Call it `on_device`. Groups are timed as they are now, and are no part of what the result is kept under."""
    target, forms = current_target(a.device), forms_of(problem, a, b, None)
    key = _source_hash(), triton.__version__, _card(a.device), target[1:], problem, forms, a.dtype, asked, count
    cache = get_cache_manager(hashlib.sha256(repr(key).encode()).hexdigest())
    if path := cache.get_file(FILE):
        try:
            if (kept := decode(Path(path).read_text(encoding="ascii", errors="replace"))).tile:
                return kept
        except GemmError:
            pass  # a damaged entry is measured again
    likely = plans(problem, layouts_of(*forms, axis=problem.axis), target, decode(asked), False)
    configs = [plan.config for plan in itertools.islice(likely, count)]
    out, benchmark = problem.new_out(a), active_driver().get_benchmarker()

    def time_ms(config: Config) -> float:
        call = functools.partial(calls.multiply, a, b, offsets, out, encode(config, {}), extras)
        return float(benchmark(call, quantiles=(0.5, 0.2, 0.8))[0])

    best = min(configs, key=time_ms) if len(configs) > 1 and out.numel() and problem.k else configs[0]
    cache.put(encode(best, {}), FILE, binary=False)
    return best
