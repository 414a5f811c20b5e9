"""The campaign's cases, in the order of their value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilegemm.bench.jobs import DEFAULT, LIBRARY, SMOKE, Job, Problem, Variant

TILE = (128, 256, 64)
HOPPER_SCHEDULERS = ("per-tile", "static", "atomic", "split-k", "stream-k")
TARGET_SUITES = ("squares", "llm", "cliffs", "skewed")
TARGETS_DONE_BY = 0.6  # the share of the other suites that has run when these end
GROUP_MULTIPLE = 8  # torch's grouped GEMM fails a device assertion on a contiguous extent that is not whole 16 bytes

# n and k of Llama 3's linear layers.
LAYERS = {
    "8b-qkv": (6144, 4096),
    "8b-down": (4096, 14336),
    "70b-up": (57344, 8192),
    "8b-up": (28672, 4096),
    "70b-qkv": (10240, 8192),
    "70b-down": (8192, 28672),
}

Case = tuple[str, Problem, Sequence[Variant]]


def variant(scheduler: str, **config: Any) -> Variant:
    words = (f"{key}={'x'.join(map(str, v)) if isinstance(v, tuple) else v}" for key, v in config.items())
    return Variant(" ".join((scheduler, *words)), {"scheduler": scheduler, **config})


def zipf(total: int, count: int, exponent: float) -> tuple[int, ...]:
    """`total` rows shared by `count` experts by Zipf's law, with the busy ones spread among the rest."""
    weights = [(rank + 1) ** -exponent for rank in range(count)]
    sizes = [int(total * weight / sum(weights)) // GROUP_MULTIPLE * GROUP_MULTIPLE for weight in weights]
    sizes[0] += total - sum(sizes)
    stride = next(stride for stride in range(count // 3 + 1, count + 2) if math.gcd(stride, count) == 1)
    return tuple(sizes[(i + 1) * stride % count] for i in range(count))


def plan_jobs(num_sms: int, schedulers: Sequence[str]) -> list[Job]:
    """The suites advance side by side, each from its most telling case, so a run that is cut short samples them all."""
    cases = _Cases(num_sms, schedulers)
    timed = {
        "squares": cases.squares(),
        "llm": cases.llm(),
        "cliffs": cases.cliffs(),
        "skewed": cases.skewed(),
        "held": cases.held(),
        "padded": cases.padded(),
        "short-k": cases.short_k(),
        "stages": cases.stages(),
        "order": cases.order(),
        "tiles": cases.tiles(),
        "operands": cases.operands(),
    }
    suites = [
        [Job(suite, name, problem, (LIBRARY, DEFAULT, *variants)) for name, problem, variants in found]
        for suite, found in timed.items()
    ]
    probes = ("spread", "gpc", "relaunch", "atomic", "barrier", "tma", "try-cancel" if "clc" in schedulers else "wgmma")
    suites.append([Job("probes", "card", None, tuple(map(Variant, probes)))])
    suites.append([Job("traces", name, problem, tuple(variants), True) for name, problem, variants in cases.traces()])
    places = [
        (i / len(suite) * (TARGETS_DONE_BY if job.suite in TARGET_SUITES else 1), job)
        for suite in suites
        for i, job in enumerate(suite)
    ]
    smoke = Job(SMOKE, "256x256x256", Problem(256, 256, 256, l2="warm"), (variant("static", tile=TILE),))
    return [smoke] + [job for _, job in sorted(places, key=lambda place: place[0])]


def _dense(m: int, n: int, k: int, variants: Sequence[Variant]) -> Case:
    return f"{m}x{n}x{k}", Problem(m, n, k), variants


class _Cases:
    def __init__(self, num_sms: int, schedulers: Sequence[str]) -> None:
        self.num_sms, self.schedulers, self.is_blackwell = num_sms, schedulers, "clc" in schedulers
        # With no empty tiles, the other CLC schedulers do what `clc` does.
        self.dense = self.having(*HOPPER_SCHEDULERS, "clc")
        self.grouped = [variant(name) for name in schedulers]

    def having(self, *names: str, **config: Any) -> list[Variant]:
        return [variant(name, **config) for name in names if name in self.schedulers]

    def past_waves(self, waves: int, k: int, columns: int = 12) -> Problem:
        """The fewest rows of full-sized tiles that need one wave more."""
        return Problem((waves * self.num_sms // columns + 1) * TILE[0], columns * TILE[1], k)

    def squares(self) -> Iterator[Case]:
        for size in (4096, 8192, 2048, 1024, 512, 16384, 3072, 6144, 1536, 768, 12288, 5120):
            yield _dense(size, size, size, self.dense)

    def llm(self) -> Iterator[Case]:
        for tokens, count in ((4096, 6), (1024, 4), (128, 3), (16, 3), (16384, 2)):
            for name, (n, k) in list(LAYERS.items())[:count]:
                yield f"{name}-{tokens}", Problem(tokens, n, k), self.dense

    def cliffs(self) -> Iterator[Case]:
        for waves, k, columns in (
            (1, 8192, 12),
            (2, 4096, 12),
            (1, 4096, 8),
            (3, 8192, 16),
            (1, 16384, 10),
            (2, 8192, 14),
        ):
            problem = self.past_waves(waves, k, columns)
            variants = self.having(*HOPPER_SCHEDULERS, "clc", tile=TILE)
            yield _dense(problem.m, problem.n, k, variants)

    def skewed(self) -> Iterator[Case]:
        shapes = (
            (16384, 32, 1.0, 4096, 2048),
            (8192, 8, 1.0, 14336, 4096),
            (32768, 128, 1.2, 1536, 2048),
            (4096, 32, 1.5, 4096, 7168),
            (16384, 64, 2.0, 2048, 2048),
        )
        for i, (tokens, experts, exponent, n, k) in enumerate(shapes):
            name, groups = f"{tokens}-in-{experts}", zipf(tokens, experts, exponent)
            yield name, Problem(tokens, n, k, groups), self.grouped
            if i < 3:
                variants = self.having("per-tile", "static", "atomic", "clc")
                yield f"{name}-wgrad", Problem(n, k, tokens, groups, "k", layout="mn"), variants

    def padded(self) -> Iterator[Case]:
        for tokens, capacity in ((4096, 65536), (4096, 4096), (4096, 16384), (512, 65536), (16384, 131072)):
            yield f"{tokens}-of-{capacity}", Problem(capacity, 4096, 2048, zipf(tokens, 16, 0)), self.grouped

    def held(self) -> Iterator[Case]:
        for size, busy in ((4096, 16), (8192, 8), (4096, 32), (8192, 32), (4096, 2)):
            variants = [*self.dense, *self.having("static", num_sms=self.num_sms - busy)]
            yield f"{size}-beside-{busy}", Problem(size, size, size, busy_sms=busy), variants

    def short_k(self) -> Iterator[Case]:
        for size, k in ((8192, 256), (8192, 64), (8192, 1024), (8192, 128), (8192, 512), (2048, 128), (16384, 256)):
            yield _dense(size, size, k, self.having("per-tile", "static", "atomic", "clc"))

    def stages(self) -> Iterator[Case]:
        variants = [variant("static", tile=TILE, stages=count) for count in (2, 3, 4)]
        variants += [variant("static", tile=(128, 128, 64), stages=count) for count in (2, 3, 4, 6)]
        variants += [variant("clc", clc_stages=count) for count in (1, 3) if self.is_blackwell]
        for m, n, k in ((4096, 4096, 4096), (8192, 8192, 512), (256, 16384, 8192)):
            yield _dense(m, n, k, variants)

    def order(self) -> Iterator[Case]:
        variants = [variant("static", tile=TILE, raster=axis, swizzle=width) for axis in "mn" for width in (1, 4, 8)]
        for m, n, k in ((8192, 8192, 8192), (16384, 4096, 4096), (2048, 32768, 4096)):
            yield _dense(m, n, k, variants)

    def tiles(self) -> Iterator[Case]:
        sides = ((128, 256), (256, 128), (128, 128), (128, 64), (64, 128), (64, 64))
        variants = [variant("static", tile=(m, n, 64)) for m, n in sides if m == 128 or not self.is_blackwell]
        for m, n, k in ((2048, 2048, 2048), (1024, 1024, 1024), (4096, 4096, 4096), (64, 8192, 8192), (512, 512, 512)):
            yield _dense(m, n, k, variants)
        for m, n, k in ((512, 512, 32768), (128, 4096, 16384)):
            yield _dense(m, n, k, [*(variant("split-k", splits=count) for count in (2, 4, 8)), variant("stream-k")])
        # Where tilegemm has no clusters, as on Triton 3.6, the second is refused and its row says why.
        yield _dense(8192, 8192, 4096, [variant("static", tile=TILE, cluster=(size, 1)) for size in (1, 2)])

    def operands(self) -> Iterator[Case]:
        square, static = Problem(4096, 4096, 4096), [variant("static")]
        yield "ragged", Problem(4000, 5000, 3000), self.dense
        yield "fp16", replace(square, dtype="fp16"), static
        for layout in ("kn", "mn", "mk"):
            yield f"layout-{layout}", replace(square, layout=layout), static
        for size in (1024, 2048):
            yield f"warm-{size}", Problem(size, size, size, l2="warm"), static

    def traces(self) -> Iterator[Case]:
        square, dynamic = Problem(4096, 4096, 4096), ("static", "atomic", "clc")
        yield "cliff", self.past_waves(1, 8192), self.having("static", "stream-k", tile=TILE)
        yield "held", replace(square, busy_sms=16), self.having(*dynamic)
        yield "skewed-wgrad", Problem(2048, 1024, 8192, zipf(8192, 16, 1), "k", layout="mn"), self.having(*dynamic)
        padded = Problem(65536, 4096, 2048, zipf(4096, 16, 0))
        yield "padded", padded, self.having("per-tile", "static", "clc", "clc-exit", "clc-drain")
        yield "square", square, self.having("per-tile", "static", "clc")
