"""How far tilegemm's default configuration is from the best that it could run, both as their twins are simulated.

The closed form shortlists all tiles, schedulers and swizzles, and the best few are simulated.
"""

import contextlib
import itertools
import random
import statistics
import sys
from pathlib import Path

import tilegemm
import tilesim

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from products import Case

SHORTLIST = 4
TILES = [(m, n, k) for m in (64, 128, 256) for n in (32, 64, 128, 256) for k in (64, 128)]
SCHEDULERS = [{"scheduler": "static"}, {"scheduler": "atomic"}, {"scheduler": "stream-k"}]
SCHEDULERS += [{"splits": splits} for splits in (2, 3, 4, 8)]
SKEWED = (3000, 40, 0, 700, 1500, 90, 10, 2852)


def drawn(count: int) -> list[Case]:
    rng = random.Random(1)
    return [Case(*(8 * round(2 ** rng.uniform(low, 10)) for low in (0, 5, 5))) for _ in range(count)]


FAMILIES = {
    "squares": [Case(size, size, size) for size in (512, 1024, 2048, 3072, 4096, 8192)],
    "small m": [Case(m, n, k) for m in (1, 64, 256) for n, k in ((4096, 4096), (14336, 4096), (4096, 14336))],
    "wave cliffs": [Case(m, 3072, k) for m in (1408, 1536, 1664, 3200) for k in (1024, 8192)],
    "long k": [Case(m, n, 32768) for m, n in ((128, 128), (256, 1024), (1024, 1024), (2048, 1536))],
    "short k": [Case(8192, 8192, k) for k in (64, 256)] + [Case(4224, 50304, 768)],
    "groups": [
        Case(8192, 4096, 2048, "m", SKEWED),
        Case(512, 2048, 4096, "m", (16,) * 32),
        Case(2048, 2048, 8192, "k", SKEWED, layout="tn"),
        Case(512, 512, 8192, "k", SKEWED, layout="tn"),
    ],
    "drawn at random": drawn(24),
}


def regret(gpu: str, case: Case) -> float:
    operands, configs = case.unfilled(), set()
    with tilesim.simulated_gpu(gpu):
        default = tilegemm.plan(*operands)
        for tile, cluster, more, swizzle in itertools.product(TILES, ("1x1", "2x1"), SCHEDULERS, (None, 1, 8)):
            with contextlib.suppress(tilegemm.GemmError):
                configs.add(tilegemm.plan(*operands, tile=tile, cluster=cluster, swizzle=swizzle, **more))

    def time_us(config: tilegemm.Config, detail: str = "tile") -> float:
        return tilesim.simulate(gpu=gpu, **case.twin(), **config.columns(), detail=detail).time_us

    shortlist = sorted(sorted(configs, key=repr), key=lambda config: time_us(config, "estimate"))[:SHORTLIST]
    times = {config: time_us(config) for config in {default, *shortlist}}
    best = min(times, key=times.__getitem__)
    if times[default] > 1.05 * times[best]:
        shown = (f"{c.scheduler} {c.splits or ''} {c.tile} x {c.cluster[0]}, by {c.swizzle}" for c in (default, best))
        print(f"  {case.m}x{case.n}x{case.k} {case.axis}: {times[default]:.1f} us for {next(shown)}; ", end="")
        print(f"{times[best]:.1f} us for {next(shown)}", flush=True)
    return times[default] / times[best]


if __name__ == "__main__":
    for gpu in sys.argv[1:] or ("h100", "b200"):
        for family, cases in FAMILIES.items():
            ratios = [regret(gpu, case) for case in cases]
            print(f"{gpu}, {family}: mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}", flush=True)
