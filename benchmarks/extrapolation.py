"""How far extrapolated runs are from full ones, over seeded random grids of up to 16,000 tiles under every scheduler.

Usage: python benchmarks/extrapolation.py [CASES [SEED]]
"""

import random
import statistics
import sys
from collections.abc import Iterator
from typing import Any

import tilesim
from tilesim.designs.build import resolve
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.run.extrapolation import plan_sample
from tilesim.work.options import parse_options

MAX_TILES = 16_000


def cases(count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Draws again where a case cannot launch, is too large or would run in full, never because of how it turns out."""
    rng = random.Random(seed)
    while count:
        gpu, cluster = rng.choice(tilesim.GPU_NAMES), rng.choice(["1x1", "2x1", "2x1", "2x2"])
        case = {
            "gpu": gpu,
            "m": round(2 ** rng.uniform(9, 15)),
            "n": 256 * round(2 ** rng.uniform(2, 8)),
            "k": 64 * round(2 ** rng.uniform(0, 8)),
            "batch": rng.choice([1, 1, 1, 4]),
            "tile": rng.choice(["128x128x64", "128x256x64", "128x256x64"]),
            "cluster": cluster,
            "pair_mma": not gpu.startswith("h") and cluster != "1x1",
            "scheduler": rng.choice([*SCHEDULERS, "static", "static", "static"]),
            "raster": rng.choice([None, None, "m", "n"]),
            "swizzle": rng.choice([None, None, 1, 4]),
            "l2": rng.choice(["cold", "warm", "rotating-b"]),
        }
        try:
            recipe = resolve(parse_options(case | {"extrapolate": True}))
            kernel, _ = recipe.build()
        except tilesim.InputError:
            continue
        if kernel.tiles.num_tiles <= MAX_TILES and plan_sample(recipe, kernel):
            count -= 1
            yield case


def error(case: dict[str, Any]) -> float | None:
    """`None` if the steady state did not settle, so that the case ran in full."""
    result = tilesim.simulate(**case, extrapolate=True)
    return result.time_us / tilesim.simulate(**case).time_us - 1 if result.extrapolated else None


def main(count: int = 60, seed: int = 0) -> None:
    errors = [(error(case), case) for case in cases(count, seed)]
    found = sorted((pair for pair in errors if pair[0] is not None), key=lambda pair: -abs(pair[0]))
    print(f"{len(found)} of {count} cases were extrapolated")
    print(f"against full runs: mean {statistics.mean(abs(e) for e, _ in found):.2%}, worst {abs(found[0][0]):.2%}")
    for each, case in found[:5]:
        print(f"  {each:+6.2%}", {key: value for key, value in case.items() if value})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
