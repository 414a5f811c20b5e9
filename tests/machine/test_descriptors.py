"""A grouped GEMM of one CTA, with one tile of one k-step in each of three groups."""

import pytest

import tilesim
from helpers import toy
from tilesim import designs as d


def grouped(mistake=None, stages=1):
    def design(kernel):
        a, b, out = kernel.buffers("a", 3, 16384), kernel.buffers("b", 3, 16384), kernel.buffers("out", 3, 32768)
        acc, full, done = kernel.accumulators("acc"), kernel.barriers("full", 3), kernel.barrier("done")
        operands = kernel.descriptors("operands", stages)
        output = kernel.descriptor("output", None if mistake == "no first" else 0)

        def loader(cta):
            for group in range(3):
                descriptor = cta[operands][group % stages]
                if group >= stages and mistake != "loads in flight":
                    yield d.Wait(cta[full][group - stages], 0)
                if group == 0 or mistake != "stale loads":
                    yield d.SetDescriptor(descriptor, group)
                yield d.Arrive(cta[full][group], tx=32768)
                blocks = (a, d.Block("A", group, 0, 0)), (b, d.Block("B", group, 0, 0))
                yield d.Repeat(
                    [d.Load(cta[x][group], cta[full][group], y, descriptor=descriptor) for x, y in blocks], 1
                )

        def math(cta):
            for group in range(3):
                yield d.Wait(cta[full][group], 0)
                yield from (d.Mma(cta[acc][0], cta[a][group], cta[b][group], False), d.Commit(cta[done]))
                yield d.Wait(cta[done], group & 1)
                yield from (d.Write(cta[out][group], (yield d.ReadAcc(cta[acc][0]))), d.Fence())
                yield d.StoreWait(mistake == "store in flight")
                if group and mistake != "stale store":
                    yield d.SetDescriptor(cta[output], group)
                yield d.Repeat([d.Store(cta[out][group], d.Tile(group, 0, 0), descriptor=cta[output])], 1)
            yield d.StoreWait(0)

        kernel.grid = 1
        kernel.role("loader", loader)
        kernel.role("math", math, warps=4)

    return {"scheduler": design, "groups": [128] * 3, "n": 128, "k": 64, "tile": "128x128x64", "cluster": "1x1"}


@pytest.mark.parametrize(
    ("mistake", "stages", "expected"),
    [
        (None, 1, None),
        (None, 2, None),
        ("loads in flight", 3, None),
        ("loads in flight", 2, "race"),
        ("store in flight", 1, "race"),
        ("no first", 1, "uninitialized"),
        ("stale loads", 1, "wrong-tile"),
        ("stale store", 1, "wrong-tile"),
    ],
)
def test_a_copy_needs_its_descriptor_until_it_is_complete(mistake, stages, expected):
    assert tilesim.check(**grouped(mistake, stages), gpu="b200", cases=3).kind == expected


def test_a_rewrite_takes_a_trip_to_global_memory():
    result = tilesim.simulate(**grouped(), gpu=toy())
    rewrite, loads, mma, drain, store = 500, 1000 + 256, 256 + 100, 512, 512
    assert result.cycles == 1200 + 3 * (rewrite + loads) + mma + drain + rewrite + store + 1000
    assert "TMA descriptor" in result.notes[0]


def test_a_timed_load_reads_its_descriptor_as_it_lands():
    with pytest.raises(tilesim.Violation, match="wrong-tile"):
        tilesim.simulate(**grouped("loads in flight"), gpu=toy())
