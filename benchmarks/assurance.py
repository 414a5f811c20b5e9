"""The checker's long runs, which are too slow for CI. Each exits with status 1 unless all is as it should be.

python benchmarks/assurance.py generated [SCHEDULER...]     4,000 generated cases of each built-in scheduler
python benchmarks/assurance.py exhaustive [SCHEDULER...]    every choice, up to 3 clusters and 5 tile ids
python benchmarks/assurance.py bugs                         the broken scenarios, on 20 seeds each
"""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import tilesim
from tilesim.designs.catalogue import SCHEDULERS

SCENARIOS = Path(__file__).parents[1] / "scenarios"
SEARCHES: dict[str, dict[str, Any]] = {
    "generated": {"cases": 4000},
    "exhaustive": {"exhaustive": True, "max_tiles": 5},
}
SEEDS = 20


def passes(scheduler: str, search: dict[str, Any]) -> bool:
    began = time.process_time()
    result = tilesim.check(scheduler=scheduler, seconds=1e6, **search)
    covered = result.coverage
    print(
        f"{scheduler:10} {result.verdict}: {covered.cases:,} cases, {covered.runs:,} runs, {covered.steals:,} steals, "
        f"{covered.most_pieces} pieces, cluster sizes {sorted(covered.cluster_sizes)}, "
        f"unwrapped {[ring for ring, wrapped in covered.rings.items() if not wrapped]}, "
        f"{time.process_time() - began:.0f} s",
        flush=True,
    )
    return bool(result)


def is_caught(path: Path) -> bool:
    kinds, slowest = Counter[str | None](), 0.0
    for seed in range(SEEDS):
        began = time.process_time()
        kinds[tilesim.check(path, seed=seed).kind] += 1
        slowest = max(slowest, time.process_time() - began)
    print(f"{path.stem:30} {dict(kinds)}, slowest {slowest:.1f} s", flush=True)
    return None not in kinds


def main(what: str = "", *schedulers: str) -> bool:
    if what == "bugs":
        broken = [*SCENARIOS.glob("bugs/*-broken.toml"), *SCENARIOS.glob("padded-story/[23]-*.toml")]
        return False not in [is_caught(path) for path in sorted(broken)]
    if what not in SEARCHES:
        sys.exit(__doc__)
    return False not in [passes(name, SEARCHES[what]) for name in schedulers or SCHEDULERS]


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
