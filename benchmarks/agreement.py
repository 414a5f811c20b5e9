"""How far `estimate` is from the simulation, over seeded random cases that cover every scheduler.

Half of the cases have at most 8 k-steps a tile. Usage: python benchmarks/agreement.py [CASES [SEED]]
"""

import random
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import tilesim
from tilesim.designs.build import resolve
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.work.options import parse_options

GPUS = ("h100", "h200", "b200", "gb200", "gb300")
MAX_STEPS = 40_000  # of all CTAs together, which keeps a case to a few seconds


def draw(rng: random.Random, scheduler: str, is_short: bool) -> dict[str, Any]:
    gpu = rng.choice(GPUS[2:] if scheduler.startswith("clc") else GPUS)
    is_hopper, dtype = gpu.startswith("h"), rng.choice(["bf16", "bf16", "fp8", "tf32"])
    tile = [rng.choice([64, 128, 128, 256]), rng.choice([32, 64, 128, 256, 256]), rng.choice([32, 64, 64, 128])]
    cluster = rng.choice(["1x1", "1x1", "2x1", "2x1", "1x2", "2x2", "4x1"])
    steps = rng.randint(1, 8) if is_short else round(9 * 20 ** rng.random())
    m, n, k = (
        round(128 * 48 ** rng.random()),
        round(128 * 48 ** rng.random()),
        steps * tile[2] - rng.choice([0, 0, 5]),
    )
    sizes: dict[str, Any] = {"m": m, "n": n, "k": k, "batch": rng.choice([1, 1, 1, 3])}
    if rng.random() < 0.4:
        axis = rng.choice("mmmk")
        groups = [rng.choice([0, rng.randint(1, sizes[axis]), sizes[axis]]) for _ in range(rng.randint(1, 5))]
        sizes |= {axis: None, "batch": 1, "groups": [*groups, sizes[axis]], "group_axis": axis}
        if axis == "m" and rng.random() < 0.7:
            sizes |= {"capacity": m * 6 * rng.randint(1, 3), "padding": rng.choice(["tail", "per-group"])}
    return {
        **sizes,
        "gpu": gpu,
        "dtype": dtype,
        "scheduler": scheduler,
        "tile": tile,
        "cluster": cluster,
        "pair_mma": not is_hopper and cluster[0] != "1" and rng.random() < 0.6,
        "pipeline": rng.choice(["cooperative", "ping-pong"]) if is_hopper else "tmem",
        "stages": rng.choice([None, None, 2, 3, 4]),
        "epilogue": rng.choice(["staged", "staged", "direct"]),
        "accumulate": rng.random() < 0.1,
        "raster": rng.choice([None, "m", "n"]),
        "swizzle": rng.choice([None, 1, 4]),
        "clc_stages": rng.choice([1, 2, 2, 4]),
        "clc_throttle": rng.random() < 0.8,
        "l2": rng.choice(["cold", "warm", "rotating-b"]),
        "busy_sms": rng.choice([0, 0, 0, 0, 0, 16]),
    }


def cases(count: int, seed: int, max_steps: int = MAX_STEPS) -> Iterator[dict[str, Any]]:
    """Draws again where a case cannot launch or is too large, never because of how it turns out."""
    rng, names = random.Random(seed), list(SCHEDULERS)
    for i in range(count):
        while True:
            case = draw(rng, names[i % len(names)], is_short=i // len(names) % 2 == 0)
            try:
                kernel, launch = resolve(parse_options(case)).build()
            except tilesim.InputError:
                continue
            if (
                kernel.tiles.total_k_steps + 3 * kernel.tiles.num_work + launch.grid
            ) * kernel.cluster.size <= max_steps:
                yield case
                break


def gap(case: dict[str, Any]) -> float:
    """By what share the estimate is too long."""
    return tilesim.simulate(**case, detail="estimate").time_us / tilesim.simulate(**case, detail="slot").time_us - 1


def main(count: int = 208, seed: int = 0) -> None:
    drawn = list(cases(count, seed))
    with ProcessPoolExecutor() as pool:
        found = sorted(zip(pool.map(gap, drawn), drawn, strict=True), key=lambda pair: -abs(pair[0]))
    sizes = [abs(each) for each, _ in found]
    print(f"{count} cases: mean {statistics.mean(sizes):.2%}, worst {sizes[0]:.2%}")
    print(f"over 10%: {sum(size > 0.1 for size in sizes)}, over 15%: {sum(size > 0.15 for size in sizes)}")
    for each, case in found[:3]:
        print(f"  {each:+7.2%}", {key: value for key, value in case.items() if value})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
