"""tilegemm on a real GPU, in what a simulated one cannot show: descriptors, swizzles, graphs, streams and threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("needs a real GPU", allow_module_level=True)

import fused  # noqa: E402
import tilegemm  # noqa: E402
from products import Case, assert_rounds, check_gradients, framed, leaves  # noqa: E402

SCHEDULERS = tilegemm.schedulers()
# Over a wave, ragged on every side, with empty groups, groups that start unaligned, and unused capacity.
CASES = {
    "dense": Case(2501, 2056, 1029, layout="nt"),
    "m": Case(3000, 2056, 1029, "m", (131, 0, 1, 2203, 247, 0), layout="nt"),
    "k": Case(1029, 1032, 3000, "k", (131, 0, 1, 2203, 247, 0), layout="tn"),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def on_the_gpu():
    with torch.device("cuda"):
        yield


def check_or_skip(case, **fields):
    try:
        tilegemm.plan(*case.unfilled(), **fields)
    except tilegemm.GemmError as error:
        pytest.skip(str(error))
    case.check(**fields)


@each_case
@pytest.mark.parametrize("cluster", ["1x1", "2x1"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_each_scheduler_writes_its_groups_and_nothing_else(case, scheduler, cluster):
    check_or_skip(case, scheduler=scheduler, cluster=cluster, tile="128x256x64")


@pytest.mark.parametrize("tile", ["256x128x64", "128x128x32", "128x64x128", "128x32x64", "64x256x64", "64x16x256"])
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_tiles(tile, layout):
    check_or_skip(Case(1301, 1032, 517, layout=layout), scheduler="static", tile=tile)


@each_case
@pytest.mark.parametrize(
    "fields",
    [
        {"tile": "128x160x64", "scheduler": "split-k", "splits": 3},
        {"tile": "192x192x64", "scheduler": "static"},
        {"tile": "128x128x64", "scheduler": "static", "pipeline": "ping-pong"},
        {"tile": "128x32x64", "scheduler": "split-k", "splits": 40, "swap_ab": True},
        {"tile": "128x96x64", "scheduler": "static", "swap_ab": True},
    ],
    ids=lambda fields: "-".join(map(str, fields.values())),
)
def test_widths_turns_and_swapped_operands(case, fields):
    check_or_skip(case, **fields)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_layouts_and_types(layout, dtype):
    Case(1301, 1032, 517, dtype=dtype, layout=layout).check()


@pytest.mark.parametrize(
    "sizes", [(1, 8, 1), (1, 4096, 4096), (16, 1280, 8192), (4096, 8, 64), (130, 136, 8200)], ids=str
)
def test_the_defaults_of_thin_shapes(sizes):
    Case(*sizes, layout="nt").check()


@pytest.mark.parametrize("fields", [{"pipeline": "plain"}, {"scheduler": "static"}], ids=["plain", "copied"])
@pytest.mark.parametrize(("axis", "layout"), [("", "nt"), ("m", "tn"), ("k", "nn")])
def test_operands_that_tma_cannot_take(axis, layout, fields):
    Case(301, 135, 277, axis, (5, 0, 200) if axis else (), layout=layout, misaligned=True).check(**fields)


@pytest.mark.parametrize(("axis", "layout"), [("m", "nn"), ("k", "tn")])
@pytest.mark.parametrize("ends", [[-5, 30, 2**31 - 1], [70, 0, 70], [-(2**31), 200, 10]])
def test_wrong_offsets_reach_nothing_outside_the_tensors(axis, layout, ends):
    case = Case(70, 40, 70, axis, (20, 20, 30), layout=layout)
    a, b, _ = case.operands()
    out, frame = framed(case.reference(a, b).shape, case.dtype)
    tilegemm.grouped_matmul(a, b, torch.tensor(ends, dtype=torch.int32), out=out)
    assert not out.isnan().any()
    out.fill_(torch.nan)
    assert frame.isnan().all()


def test_elements_past_2_to_the_31():
    a = torch.empty(20, 2**27, dtype=torch.bfloat16)[:, :32].copy_(torch.randn(20, 32))
    b, case = torch.randn(2, 32, 32).bfloat16(), Case(20, 32, 32, "m", (17, 3))
    assert_rounds(tilegemm.grouped_matmul(a, b, case.offsets), case.reference(a, b))


def test_unused_rows_can_be_zeroed():
    a, b, offsets = CASES["m"].operands()
    assert_rounds(tilegemm.grouped_matmul(a, b, offsets, zero_unused=True), CASES["m"].reference(a, b).nan_to_num())


@each_case
def test_gradients_match_float64_and_are_zero_for_unused_capacity(case):
    check_gradients(case)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_it_compiles_into_one_graph(mode):
    def layer(x, experts, offsets, weight):
        return tilegemm.matmul(tilegemm.grouped_matmul(x, experts, offsets, zero_unused=True).relu(), weight)

    a, b, offsets = Case(400, 256, 128, "m", (50, 0, 270)).operands()
    weight, compiled, results = torch.randn(256, 64).bfloat16(), torch.compile(layer, fullgraph=True, mode=mode), []
    for function in (layer, compiled, compiled, compiled):  # the third call records a graph, and the fourth replays it
        torch.compiler.cudagraph_mark_step_begin()
        inputs = leaves(a.contiguous(), b.contiguous())
        result = function(*inputs, offsets, weight)
        results.append([x.clone() for x in (result, *torch.autograd.grad(result.sum(), inputs))])
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_graph_reads_the_offsets_each_time_it_is_replayed(scheduler):
    first, *others = (Case(3000, 2056, 1029, "m", groups) for groups in ((900, 2100), (0, 2999), (1500, 7), (0, 0)))
    a, b, offsets = first.operands()
    out, graph = tilegemm.grouped_matmul(a, b, offsets, scheduler=scheduler), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tilegemm.grouped_matmul(a, b, offsets, out=out, scheduler=scheduler)
    for case in others:
        offsets.copy_(case.offsets), out.fill_(torch.nan)
        graph.replay()
        assert_rounds(out, case.reference(a, b))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_calls_that_overlap_on_two_streams_give_the_same_bits(scheduler):
    a, b, _ = CASES["dense"].operands()
    alone, streams, results = tilegemm.matmul(a, b, scheduler=scheduler), [torch.cuda.Stream() for _ in range(2)], []
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)  # so that the host gets ahead
    for stream in streams * 20:
        with torch.cuda.stream(stream):
            results.append(tilegemm.matmul(a, b, scheduler=scheduler))
    torch.cuda.synchronize()
    assert all(torch.equal(result, alone) for result in results)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_each_call_sees_what_the_one_before_wrote(scheduler):
    """Permutations are exact, so any stale element shows. A graph leaves no gap between the kernels."""
    size, calls = 2048, 12
    x, order = torch.randn(size, size).bfloat16(), torch.randperm(size)
    shuffle, buffers = torch.eye(size).bfloat16()[:, order], [x.clone(), x.clone()]
    graph = torch.cuda.CUDAGraph()
    tilegemm.matmul(buffers[0], shuffle, out=buffers[1], scheduler=scheduler)
    with torch.cuda.graph(graph):
        for call in range(calls):
            tilegemm.matmul(buffers[call % 2], shuffle, out=buffers[1 - call % 2], scheduler=scheduler)
    graph.replay()
    for _ in range(calls):
        x = x[:, order]
    assert torch.equal(buffers[0], x)


def test_a_call_from_a_fresh_thread():
    a, b, _ = (case := CASES["dense"]).operands()
    out = tilegemm.matmul(a, b).fill_(torch.nan)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(tilegemm.matmul, a, b, out=out).result()
    assert_rounds(out, case.reference(a, b))


def test_the_first_call_of_a_process_from_a_fresh_thread():
    script = """
import concurrent.futures, torch, tilegemm
a, out = (torch.ones(256, 256, dtype=torch.bfloat16, device="cuda") for _ in range(2))
concurrent.futures.ThreadPoolExecutor(1).submit(tilegemm.matmul, a, a, out=out).result()
print(out.unique().item())
"""
    folder = Path(tilegemm.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.stdout == "256.0\n", done.stderr


@pytest.mark.parametrize("name", fused.CASES)
def test_batches_scales_and_epilogues(name):
    _, kind, words, config = fused.CASES[name]
    given, extras = fused.arguments(kind, words)
    try:
        out = fused.multiply(given, **extras, **config)
    except tilegemm.GemmError as error:  # such as a tile of the other architecture
        pytest.skip(str(error))
    fused.assert_right(out, given, extras)
