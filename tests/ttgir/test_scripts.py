"""What scripts and libraries for a GPU ask of torch."""

import subprocess
import sys
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
import triton.testing

import tilesim
from tilesim.compiled.device import launcher
from ttgir.kernels import slow

pytestmark = pytest.mark.filterwarnings("ignore:no kernel was launched")


@triton.jit
def triple(x, out, count):
    at = tl.arange(0, 64)
    tl.store(out + at, 3 * tl.load(x + at), at < count)


def on_the_gpu(x):
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (torch.device("cuda", 0), True, False, 0)
    out = torch.empty(64, device=x.device)
    triple[(1,)](x, out, 64)
    return out


@pytest.fixture
def gpu():
    with tilesim.simulated_gpu("h100", check=True) as gpu:
        yield gpu


def test_a_block_with_no_launch_warns():
    with pytest.warns(UserWarning, match="no kernel was launched"), tilesim.simulated_gpu(check=True):
        assert torch.version.cuda


def test_the_device_holds_in_a_backward_pass_and_in_operators(gpu):
    @torch.library.custom_op("scripts::triple", mutates_args=(), device_types="cuda")
    def operator(x: torch.Tensor) -> torch.Tensor:
        return on_the_gpu(x)

    operator.register_kernel("cpu")(lambda x: 5 * x)
    operator.register_autograd(lambda _, gradient: operator(gradient))
    x = torch.ones(64, device="cuda", requires_grad=True)
    torch.utils.checkpoint.checkpoint(operator, x, use_reentrant=False).backward(torch.ones(64, device="cuda"))
    assert (x.grad.tolist(), len(gpu.launches)) == ([3] * 64, 2)


def test_an_operators_own_cpu_kernel_comes_back():
    library = torch.library.Library("scripts_both", "DEF")
    library.define("which(Tensor x) -> int")
    library.impl("which", lambda _: 0, "CPU")
    library.impl("which", lambda _: 1, "CUDA")
    with tilesim.simulated_gpu():
        assert torch.ops.scripts_both.which(torch.ones(1, device="cuda")) == 1
    assert torch.ops.scripts_both.which(torch.ones(1)) == 0


def test_a_transfer_copies_and_the_host_stays_the_host(gpu):
    host = torch.ones(64)
    first, second = host.cuda(), host.to("cuda")
    before = first.cpu()
    triple[(1,)](second, first, 64)
    assert first.cuda() is first
    assert ((before + 1).device.type, before[0].item(), host[0].item(), first[0].item()) == ("cpu", 1, 1, 3)
    torch.testing.assert_close(first.cpu(), 3 * host)


def test_a_module_trains_under_autocast_a_default_device_and_compile(gpu):
    with torch.device("cuda"):
        model, x = torch.nn.Linear(64, 64), torch.randn(64, generator=torch.Generator("cuda").manual_seed(1))
    optimizer = torch.optim.AdamW(model.to(0).parameters())
    with torch.autocast("cuda", torch.bfloat16):
        y = model(torch.compile(on_the_gpu, fullgraph=True)(x))
    y.sum().backward()
    optimizer.step()
    assert (y.dtype, len(gpu.launches)) == (torch.bfloat16, 1)
    torch.testing.assert_close(model.weight.grad[0], 3 * x, rtol=0.01, atol=0.01)


def test_memory_is_counted(gpu):
    start = torch.cuda.memory_allocated()
    torch.zeros(1000, device="cuda").cpu()
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (start, start + 4000)
    assert triton.testing.get_dram_gbps() == pytest.approx(1000 * gpu.description.dram_peak_tbps)


def test_events_give_the_simulated_time_between_them(gpu):
    x, start, end = torch.ones(64, device="cuda"), torch.cuda.Event(enable_timing=True), torch.cuda.Event(True)
    on_the_gpu(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        on_the_gpu(on_the_gpu(x))
        end.record()
    assert 1000 * start.elapsed_time(end) == pytest.approx(sum(launch.time_us for launch in gpu.launches[1:]))


def test_a_graph_runs_only_when_it_is_replayed_and_on_what_its_inputs_hold_then(gpu):
    x, calls, graph = torch.ones(64, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls += 1
        y = on_the_gpu(x + 1)[:2] * 2
    assert (calls.item(), gpu.launches) == (0, [])
    for value in (2, 5):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [6 * (value + 1)] * 2
    assert calls.item() == 2


def test_what_cannot_work_is_refused_by_name(gpu):
    with pytest.raises(tilesim.InputError, match="make_graphed_callables"):
        torch.cuda.make_graphed_callables(on_the_gpu, ())
    with pytest.raises(tilesim.InputError, match="while a CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.ones(1, device="cuda").item()


def test_identical_launches_are_simulated_once_and_others_are_not_taken_for_them(gpu):
    def launch(value, count, old):
        out = torch.full((64,), old, device="cuda")
        triple[(1,)](torch.full((64,), value, device="cuda"), out, count)
        assert out.tolist() == [3 * value] * count + [old] * (64 - count)

    with mock.patch.object(launcher, "time_call", wraps=launcher.time_call) as simulated:
        for old in (3.0, 0.0, 7.0):
            launch(1.0, 40, old)
        assert (simulated.call_count, len(gpu.launches)) == (1, 3)
        launch(2.0, 40, 0.0)
        launch(2.0, 41, 0.0)
        assert simulated.call_count == 3


SUITE = """
import pytest, torch, triton, triton.language as tl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

@triton.jit
def fill(out, STRIDE: tl.constexpr):
    tl.store(out + tl.program_id(0) * STRIDE, 1)

def test_sound():
    fill[(2,)](torch.zeros(2, device="cuda"), 1)

def test_racy_with_a_fallback():
    try:
        fill[(2,)](torch.zeros(2, device="cuda"), 0)
    except Exception:
        pass

def test_idle():
    pass
"""


def test_a_suite_runs_under_the_checker_with_no_edit(tmp_path):
    (tmp_path / "test_theirs.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "--tilesim-gpu", "b200"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    summary = done.stdout.partition("= simulated b200 =")[2]
    assert "1 failed, 2 passed" in summary, done.stdout + done.stderr
    assert all(
        text in summary for text in ("  fill\n", "::test_racy_with_a_fallback:\nrace", "  test_theirs.py::test_idle")
    )


def test_an_autotuner_stops_a_configuration_that_has_lost_and_still_picks_the_fastest():
    tiles = [(128, 128, 64), (32, 32, 32), (128, 64, 64)]
    configs = [triton.Config(dict(zip(("BM", "BN", "BK"), tile, strict=True))) for tile in tiles]
    tuned, shape = triton.autotune(configs, key=[])(slow.gemm), (1536, 1408, 256)
    a, b, c = (torch.zeros(1536, width).half() for width in (256, 256, 1408))
    with tilesim.simulated_gpu(arithmetic=False) as gpu:
        tuned[lambda meta: (1536 // meta["BM"] * 1408 // meta["BN"],)](a, b, c, torch.zeros(1), *shape, 256, FAULT="")
        for tile in tiles:
            slow.run(shape, tile=tile)
    whole, seen = [each.time_us for each in gpu.launches[1:]], [1000 * tuned.configs_timings[x][0] for x in configs]
    assert tuned.best_config is configs[whole.index(min(whole))]
    assert seen == pytest.approx(whole, rel=0.25)
