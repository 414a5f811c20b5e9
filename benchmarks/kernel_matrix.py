"""The checks of `tests/tilegemm/test_variants.py` on many more variants than CI has time for.

Results are checked on each variant's hard case alone.

Usage: python benchmarks/kernel_matrix.py [code] [results] [twins]
"""

import itertools
import statistics
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import tilegemm
import tilesim

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from ttgir.kernels.dialect import VERSION
from variants import Variant, check_code, check_results, times_us

LAYOUTS = {"": ("nn", "nt", "tn", "tt"), "m": ("nn", "nt"), "k": ("tn",)}
OTHER_TILES = {
    "h100": (
        "128x128x64",
        "128x64x64",
        "64x128x64",
        "64x64x128",
        "64x32x128",
        "64x256x32",
        "256x128x64",
        "128x16x256",
        "128x192x64",
        "128x96x64",
        "192x192x64",
        "192x128x64",
        "256x160x64",
    ),
    "b200": (
        "128x128x64",
        "128x64x64",
        "128x32x64",
        "128x256x32",
        "128x64x256",
        "128x192x64",
        "128x96x64",
        "64x32x128",
        "64x96x64",
        "128x16x128",
        "128x48x128",
    ),
}
SKEWED = 1500, 0, 300, 77, 900, 20, 128, 400
TIMED = {
    "": ((2048, 3072, 2048, ()), (4096, 4096, 512, ())),
    "m": ((8192, 2048, 4096, SKEWED),),
    "k": ((2048, 2048, 8192, tuple(2 * size for size in SKEWED)),),
}


def machines() -> Iterator[tuple[str, int, list[str]]]:
    for gpu in ("h100", "b200"):
        with tilesim.simulated_gpu(gpu):
            schedulers = tilegemm.schedulers()
        yield from ((gpu, ctas, schedulers) for ctas in (1, 2)[: 1 + (VERSION >= (3, 8))])


def variants(with_other_tiles: bool = True) -> Iterator[Variant]:
    """Every scheduler with every kind of group at the largest tile, and two schedulers at each other tile.

    Layouts and types take turns.
    """
    layouts = {axis: itertools.cycle(choices) for axis, choices in LAYOUTS.items()}
    dtypes, axes = itertools.cycle((torch.bfloat16, torch.float16)), itertools.cycle(("", "m", "", "k", "m"))
    for gpu, ctas, schedulers in machines():
        wanted = [(scheduler, axis, "128x256x64") for scheduler in schedulers for axis in LAYOUTS]
        for tile in OTHER_TILES[gpu] * with_other_tiles:
            wanted += [(scheduler, next(axes), tile) for scheduler in ("static", "split-k")]
        for scheduler, axis, tile in wanted:
            if (scheduler, axis) != ("stream-k", "k"):
                yield Variant(gpu, scheduler, axis, next(layouts[axis]), tile, ctas, next(dtypes))
        forms = [("split-k", "128x32x64", ("swap_ab", True))]
        forms += [("atomic", "128x128x64", ("pipeline", "ping-pong"))] * (gpu == "h100")
        for (scheduler, tile, more), axis in itertools.product(forms * with_other_tiles, LAYOUTS):
            yield Variant(gpu, scheduler, axis, next(layouts[axis]), tile, ctas, next(dtypes), (more,))


def count_failures(name: str, check: Callable[[Variant], None]) -> int:
    chosen, failures = list(variants()), 0
    for variant in chosen:
        try:
            check(variant)
        except Exception as error:
            failures += 1
            print(f"  {variant}: {''.join(traceback.format_exception(error, limit=-1))[-600:]}", flush=True)
    print(f"{name}: {len(chosen) - failures} of {len(chosen)} variants pass", flush=True)
    return failures


def compare_twins() -> None:
    gaps: dict[str, list[float]] = {"dense": [], "grouped": []}
    for variant in variants(with_other_tiles=False):
        for sizes in TIMED[variant.axis]:
            kernel, twin = times_us(variant, variant.case(*sizes))
            gaps["grouped" if variant.axis else "dense"].append(gap := abs(kernel / twin - 1))
            if gap > 0.05:
                print(f"  {variant} {sizes[:3]}: {kernel:.1f} us, and its twin {twin:.1f}", flush=True)
    for kind, found in gaps.items():
        within = sum(gap <= 0.05 for gap in found)
        print(
            f"{kind}: {within} of {len(found)} within 5%, median {statistics.median(found):.1%}, worst {max(found):.1%}"
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "no kernel was launched")
    parts = sys.argv[1:] or ["code", "results", "twins"]
    checks = {"code": check_code, "results": lambda variant: check_results(variant, examples=0, schedules=2)}
    failures = sum(count_failures(name, check) for name, check in checks.items() if name in parts)
    if "twins" in parts:
        compare_twins()
    sys.exit(failures > 0)
