"""TMEM that a pair of CTAs allocates together, and accumulators that overlap."""

import pytest

import tilesim
from helpers import toy
from machine.verdicts import checked, script, timed
from tilesim import designs as d

PAIR = {"cluster": "2x1"}
OPS = {
    "alloc": lambda: d.AllocTmem(256, pair=True),
    "small": lambda: d.AllocTmem(128, pair=True),
    "free": lambda: d.FreeTmem(256, pair=True),
    "sync": d.ClusterSync,
    "slow": lambda: d.Compute(300),
}


def pair(*programs):
    return lambda _: script(lambda cta: [OPS[word]() for word in programs[cta.rank].split()])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("alloc sync free", "alloc sync free", "pass"),
        ("alloc free", "alloc free", "race"),  # if neither op blocks
        ("alloc sync sync free", "alloc sync free sync", "deadlock"),  # if the dealloc blocks
        ("alloc sync free", "sync alloc free", "deadlock"),  # if the alloc blocks
        ("alloc", "", "undefined"),
        ("alloc sync free", "alloc sync", "undefined"),
        ("alloc sync free", "small sync", "undefined"),
    ],
)
def test_a_pair_must_be_right_whether_or_not_it_blocks(first, second, expected):
    assert checked(pair(first, second), **PAIR) == expected


def test_the_first_cta_waits_for_the_second():
    assert timed(pair("alloc slow free", "slow alloc free"), **PAIR) == ("core", 1200 + 2 * 300)
    assert "CTA 1 exits without it" in timed(pair("alloc", "slow slow"), **PAIR)
    assert "AllocTmem(256) and AllocTmem(128), which differ" in timed(pair("alloc", "slow small"), **PAIR)
    assert "gives its CTA no pair" in timed(pair("alloc"))


@pytest.mark.parametrize(("late_reader", "expected"), [(None, "pass"), (0, "race"), (1, "race")])
def test_a_pair_frees_only_what_neither_cta_still_uses(late_reader, expected):
    def declare(kernel):
        a, acc, done = kernel.buffer("a", 128), kernel.accumulators("acc"), kernel.barrier("done")

        def role(cta):
            yield from (d.AllocTmem(256, pair=True), d.Write(cta[a], 0), d.Fence(), d.ClusterSync())
            if cta.rank == 0:
                yield from (d.Mma(cta[acc][0], cta[a], cta[a], False, pair=True), d.Commit(cta[done], (0, 1)))
            yield d.Wait(cta[done], 0)
            for op in (d.ReadAcc(cta[acc][0]), d.ClusterSync())[:: -1 if cta.rank == late_reader else 1]:
                _ = yield op
            yield d.FreeTmem(256, cta[acc], pair=True)

        return [role]

    assert checked(declare, **PAIR) == expected


def overlapping(overlap, release_after, reverses=True):
    """Three tiles of one k-step. As in CUTLASS, one barrier frees both stages, after so many of eight subtiles."""

    def design(kernel):
        a, b, acc = kernel.buffer("a", 16384), kernel.buffer("b", 32768), kernel.accumulators("acc", 2, overlap)
        full, empty = kernel.barrier("acc_full"), kernel.barrier("acc_empty")
        works = [kernel.tiles.work(idx) for idx in range(kernel.tiles.num_work)]

        def mma(cta):
            for i, work in enumerate(works):
                yield d.Wait(cta[empty], i & 1 ^ 1)
                yield from (d.Write(cta[a], d.Block("A", 0, work.m, 0)), d.Write(cta[b], d.Block("B", 0, work.n, 0)))
                yield from (d.Fence(), d.Mma(cta[acc][i & 1], cta[a], cta[b], False), d.Commit(cta[full]))

        def epilogue(cta):
            for i, work in enumerate(works):
                yield d.Wait(cta[full], i & 1)
                for count, part in enumerate(range(8)[:: -1 if reverses and i % 2 == 0 else 1], 1):
                    total = yield d.ReadAcc(cta[acc][i & 1], part, 8)
                    if count == release_after:
                        yield d.Arrive(cta[empty])
                    yield d.StoreDirect(total, cta.tile(work))

        kernel.grid = 1
        kernel.role("mma", mma)
        kernel.role("epilogue", epilogue, warps=4)

    return {"scheduler": design, "shape": "384x256x64", "batch": 1, "tile": "128x256x64", "cluster": "1x1"}


@pytest.mark.parametrize(
    ("overlap", "release_after", "reverses", "expected"),
    [(48, 2, True, None), (32, 1, True, None), (0, 1, False, None), (48, 1, True, "race"), (48, 2, False, "race")],
)
def test_an_mma_must_follow_the_reads_of_the_columns_that_it_shares(overlap, release_after, reverses, expected):
    assert tilesim.check(**overlapping(overlap, release_after, reverses), gpu="b200", cases=3).kind == expected


def test_an_overlap_is_timed_and_spoils_what_is_read_late():
    result = tilesim.simulate(**overlapping(48, 2), gpu=toy())
    assert result.cycles == 1200 + 512 + 100 + 3 * (1024 + 1024) + 1000  # only the first MMA is not hidden
    assert "accumulators overlap" in result.notes[0]
    with pytest.raises(tilesim.Violation, match=r"acc\[1\] overwrote the columns that it shares with acc\[0\]"):
        tilesim.simulate(**overlapping(48, 2, reverses=False), gpu=toy())


def test_accumulators_that_overlap_take_fewer_columns():
    gpu = toy(tmem_columns=2 * 256 - 48)
    assert tilesim.simulate(**overlapping(48, 2), gpu=gpu).tiles == 3
    with pytest.raises(tilesim.InputError, match="takes 480 columns"):
        tilesim.simulate(**overlapping(32, 1), gpu=gpu)
    with pytest.raises(tilesim.InputError, match="over half of the 256 columns"):
        tilesim.simulate(**overlapping(129, 8), gpu=gpu)
    with pytest.raises(tilesim.InputError, match="only in TMEM"):
        tilesim.simulate(**overlapping(48, 2), gpu="h100")
