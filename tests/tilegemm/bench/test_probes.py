import contextlib
import random
import re

import pytest
import torch

from tilegemm.bench import figures, instruments, probes
from tilegemm.bench.rig import Rig
from tilegemm.kernels.dialect import clc

KERNELS = (instruments.cluster_sms, instruments.cta_lifetimes, instruments.atomic_chains, instruments.hold_sms)


def compiled_for(kernel, arch):
    kernels = (each for cache in kernel.device_caches.values() for each in cache[0].values())
    return [each for each in kernels if each.metadata.target.arch == arch]


@pytest.mark.parametrize(("gpu", "arch"), [("h100", 90), ("b200", 100)])
def test_probes_recover_the_simulated_gpus_figures(rig, gpu, arch):
    card = rig(gpu, gpc_sms=[4, 8, 2, 2])
    known = card.gpu.description
    assert probes.gpc(card)["sms"] == [[4, 5, 6, 7, 8, 9, 10, 11], [0, 1, 2, 3], [12, 13], [14, 15]]
    # The simulator charges every CTA for set-up, which the probe's kernel does not have, and for reading the clock.
    gap = probes.relaunch(card)["cta_gap_cycles"] - known.cta_setup_cycles
    assert gap == pytest.approx(known.cta_gap_cycles, abs=40)
    assert probes.atomic(card)["atomic_cycles"] == pytest.approx(known.atomic_cycles, rel=0.01)

    arrived, released, gave_up = (torch.tensor([value], dtype=torch.int32) for value in (0, 1, 0))
    instruments.hold_sms[(3,)](arrived, released, gave_up, 4_000_000_000, card.ballast, num_warps=1)
    assert (arrived.item(), gave_up.item()) == (3, 0)

    for kernel in KERNELS:
        builds = compiled_for(kernel, arch)
        assert builds and all(build.asm["cubin"] and build.metadata.shared == 224 * 1024 for build in builds)
    assert {build.metadata.num_ctas for build in compiled_for(instruments.cluster_sms, arch)} == {2, 4, 8}
    chain = compiled_for(instruments.atomic_chains, arch)[0].asm["ptx"]
    assert "atom.global" in chain and not re.search(r"bar\.sync|\.shared\.b32|\bred\.", chain)


def test_the_probes_of_an_sms_units_recover_their_figures(rig):
    card = rig("h100", gpc_sms=[2])
    known, found = card.gpu.description, probes.barrier(card) | probes.tma(card)
    assert found["barrier_cycles"] == pytest.approx(known.barrier_cycles, rel=0.15)
    assert found["load_latency_cycles"] == pytest.approx(known.load_latency_cycles + known.tma_issue_cycles, abs=8)
    assert found["missed_load_cycles"] - found["load_latency_cycles"] == pytest.approx(known.dram_extra_cycles, abs=20)
    for name in ("intake_bytes_per_cycle", "store_bytes_per_cycle"):
        assert found[name] == pytest.approx(getattr(known, name), rel=0.01)


@pytest.mark.long
def test_the_probes_of_the_tensor_core_and_of_the_spread(rig):
    card = rig("h100", gpc_sms=[2, 2, 2], sm_spread=10)
    assert probes.spread(card)["sm_spread"] == pytest.approx(10, abs=1.5)
    assert probes.wgmma(card)["k_step_64x256_cycles"] == pytest.approx(64 * 256 * 64 * 2 / 4096, rel=0.1)


def test_the_spread_is_of_each_sms_mean_speed():
    tiles = [(0, 1800, 900), (1, 2500, 1250), (0, 2200, 1100)]
    assert figures.sm_speeds(tiles) == {"sm_spread": 22.2, "tile_ns": [1000, 1250], "mhz": [2000, 2000]}


@pytest.mark.skipif(not clc, reason="Gluon has CLC from Triton 3.8")
def test_the_try_cancel_probe_finds_the_round_trip(rig):
    card = rig("b200", gpc_sms=[4])
    assert probes.try_cancel(card)["clc_latency_cycles"] == pytest.approx(1651, rel=0.03)
    assert "clusterlaunchcontrol.try_cancel" in compiled_for(instruments.cancel_round_trips, 100)[0].asm["ptx"]


def test_a_timing_is_void_if_the_other_kernel_left_early(rig, monkeypatch):
    monkeypatch.setattr("tilegemm.bench.rig.HOLD_PATIENCE_CYCLES", 0)
    card = rig()
    with pytest.raises(RuntimeError, match="gave up its 2 SMs"), Rig.holding(card, 2):
        pass


@pytest.mark.parametrize("arrivals", [2, 1])
def test_the_block_runs_only_once_the_other_kernel_has_every_sm(rig, monkeypatch, arrivals):
    flags, entered = [], []
    launch = {(2,): lambda arrived, released, *_, **__: flags.extend((arrived.fill_(arrivals), released))}
    monkeypatch.setattr(instruments, "hold_sms", launch)
    monkeypatch.setattr("tilegemm.bench.rig.ARRIVAL_PATIENCE_S", 0.01)
    ending = contextlib.nullcontext() if arrivals == 2 else pytest.raises(RuntimeError, match="only 1 of its 2")
    with ending, Rig.holding(rig(), 2):
        entered.append(flags[1].item())
    assert entered == [0] * (arrivals == 2) and flags[1].item() == 1


def test_groups_come_from_clusters_that_each_see_a_part():
    rng, sms = random.Random(0), list(range(132))
    rng.shuffle(sms)
    sizes = [18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2]
    groups = [sorted(sms[sum(sizes[:i]) :][:size]) for i, size in enumerate(sizes)]
    clusters = [rng.sample(group, min(4, len(group))) for group in groups for _ in range(40)]
    assert sorted(figures.sm_groups(clusters, 132)) == sorted(groups)


def test_gaps_are_taken_within_each_sm():
    lives = [(1, 9000, 9500), (0, 1600, 2000), (0, 100, 1000), (1, 10_040, 11_000), (0, 2700, 3000)]
    assert figures.relaunch_gaps(lives) == [600, 700, 540]
    assert figures.spread_of("gap", [600, 700, 540, 90_000, 500]) == {
        "gap": 600,
        "gap_quartiles": [540, 700],
        "gap_readings": 5,
    }
    assert figures.clock_mhz([(1500, 1000), (3600, 2000)]) == 1700
    assert figures.clock_mhz([(900, 0)]) is None


@pytest.mark.parametrize(
    ("analyse", "message"),
    [
        (lambda: figures.sm_groups([[0, 1], [2, 3]], 6), "ran on 4 SMs, but the GPU has 6"),
        (lambda: figures.sm_groups([[0, 0]], 1), "each should fill its own"),
        (lambda: figures.spread_of("gap", figures.relaunch_gaps([(0, 0, 90), (0, 50, 99)])), "not above zero"),
        (lambda: figures.spread_of("gap", []), "no readings"),
    ],
)
def test_implausible_readings_give_no_figure(analyse, message):
    with pytest.raises(figures.Implausible, match=message):
        analyse()
