"""Quick forms of the long runs in benchmarks/assurance.py."""

import pytest

import tilesim
from helpers import SCHEDULERS, mostly_long
from tilesim.checking.cases.case import Case
from tilesim.checking.cases.exhaustive import all_runs
from tilesim.designs import MmaWait, Triton, TritonWorker

pytestmark = pytest.mark.slow

RINGS = {"a", "b", "full", "empty", "staging", "acc", "acc_full", "acc_empty"}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_generated_cases_pass_and_reach_what_matters(scheduler):
    result = tilesim.check(scheduler=scheduler, cases=150)
    covered = result.coverage
    assert result.verdict == "pass"
    assert covered.cluster_sizes == {1, 2, 4}
    assert set(covered.rings) >= RINGS
    assert ("mma_turn" in covered.rings) == (scheduler in ("per-tile", "static", "atomic"))
    if scheduler == "per-tile":  # one tile for each CTA: only the rings within a tile can wrap
        assert {"a", "b", "full", "empty", "staging"} <= {ring for ring, wrapped in covered.rings.items() if wrapped}
    else:
        assert all(covered.rings.values()), covered.rings
    if "clc" in scheduler:
        assert min(covered.steals, covered.early_failures, covered.empty_tiles, covered.relaunches) > 0
        assert (covered.out_of_order_runs > 0) == (scheduler != "clc-drain")
    assert (covered.most_pieces >= 3) == (scheduler in ("split-k", "stream-k"))


@pytest.mark.parametrize("scheduler", mostly_long(SCHEDULERS, but=("atomic", "stream-k", "clc-drain")))
def test_exhaustively(scheduler):
    result = tilesim.check(scheduler=scheduler, exhaustive=True, max_tiles=2 if scheduler == "atomic" else 3)
    assert result.verdict == "pass"
    assert (result.coverage.max_clusters, result.coverage.cluster_sizes) == (3, {1, 2, 4})
    assert (result.coverage.steals > 0) == ("clc" in scheduler)
    assert (result.coverage.most_pieces >= 3) == (scheduler in ("split-k", "stream-k"))


@pytest.mark.parametrize(("scheduler", "outcomes"), [("clc", 73), ("clc-drain", 15)])
def test_enumeration_reaches_every_way_to_share_out_the_ids(scheduler, outcomes):
    """Four ids fall into ordered lists in 73 ways (the Lah numbers), and into rising ones in 15 (the Bell number)."""
    case, found = Case({"gpu": "b200", "scheduler": scheduler, "shape": "256x64x64", "tile": "64x64x64"}, 4), set()
    for run in all_runs(case):
        run.finish()
        lists = {}
        for option in run.adversary.taken:
            if option.kind != "fail":
                owner = option.idx if option.kind == "launch" else option.request[0].role.cta.cluster_idx
                lists[owner] = (*lists.get(owner, ()), option.idx)
        if sum(map(len, lists.values())) == 4:  # and not a run that was cut short
            found.add(frozenset(lists.values()))
    assert len(found) == outcomes


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize(
    ("scheduler", "needs", "kind"),
    [("clc-drain", "in-order", "lost-tile"), ("stream-k", "all-resident", "livelock"), ("split-k", "all", "livelock")],
)
def test_declared_assumptions_are_needed(scheduler, needs, kind, exhaustive):
    result = tilesim.check(scheduler=scheduler, drop=needs, exhaustive=exhaustive)
    assert (result.kind, result.assumptions, len(result.dropped)) == (kind, (), 1)


@pytest.mark.parametrize("scheduler", ["per-tile", "static", "stream-k", "clc"])
def test_the_triton_pipeline(scheduler):
    result = tilesim.check(pipeline="triton", scheduler=scheduler, cases=100)
    assert result.verdict == "pass"
    assert all(result.coverage.rings[ring] for ring in ("a", "b", "full", "mma_done"))


def test_the_triton_pipeline_fails_if_it_reloads_a_slot_that_an_mma_reads():
    class Eager(Triton):
        def warps_worker(self, cta):
            worker = TritonWorker(self, cta)
            worker._await_mmas = lambda pending, issued: MmaWait(2 * pending)
            return worker

    assert tilesim.check(gpu="h100", pipeline=Eager, cluster="1x1", scheduler="static").kind == "race"
