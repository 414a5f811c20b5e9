"""The simulated GPU as Triton and torch see it, and `tilesim exec`."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
import triton
import triton.testing

import tilesim
from ttgir.gemms import assert_is_product, operands
from ttgir.kernels import hopper, plain, small

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "scenarios/triton/persistent_gemm.py"


def host_state():
    return triton.runtime.driver._active, torch.cuda.is_available, triton.testing.do_bench, torch.empty(1).is_cuda


def test_the_real_driver_is_put_back_after_an_error_and_after_nesting():
    before = host_state()
    with pytest.raises(tilesim.Violation), tilesim.simulated_gpu("h100"):
        with tilesim.simulated_gpu("b200"):
            assert triton.runtime.driver.active.get_current_target().arch == 100
        assert triton.runtime.driver.active.get_current_target().arch == 90
        small.copy[(1,)](torch.zeros(4), torch.zeros(4), 8, 0, 8)
    assert host_state() == before


def test_a_script_for_cuda_sees_the_simulated_gpu_unless_told_not_to():
    with tilesim.simulated_gpu("b200", num_sms=5) as gpu:
        x = torch.ones(2, device="cuda:0").cuda().to("cuda").to(torch.device("cuda"), torch.float16)
        assert (x.device.type, x.is_cuda, x.dtype) == ("cuda", True, torch.float16)
        assert torch.cuda.get_device_properties(0).multi_processor_count == gpu.num_sms == 5
        assert torch.cuda.get_device_capability() == (10, 0)
    with tilesim.simulated_gpu(patch_torch=False):
        assert not torch.ones(2).is_cuda


def test_the_autotuner_picks_by_simulated_time_and_its_trials_are_not_listed():
    configs = [triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_stages=stages) for stages in (1, 3, 40)]
    tuned, (a, b, c) = triton.autotune(configs, key=[])(plain.pointer_kernel), operands((64, 64, 1024))
    with tilesim.simulated_gpu("h100") as gpu:
        tuned[1, 1](a, b, c, 64, 64, 1024, a.stride(), b.stride(), 64)
        assert triton.testing.do_bench(lambda: plain.pointers(a, b, c)) == gpu.launches[0].time_us / 1000
    assert (tuned.best_config.num_stages, len(gpu.launches)) == (3, 1)
    assert_is_product(a, b, c)


def test_too_much_shared_memory_and_a_missing_allocator_fail_as_on_a_gpu():
    with tilesim.simulated_gpu("h100"):
        with pytest.raises(triton.OutOfResources, match="shared memory"):
            hopper.static(*operands(), stages=16)
        triton.set_allocator(triton.runtime._allocation.NullAllocator())
        with pytest.raises(RuntimeError, match="no allocator"):
            plain.grouped_kernel[(3,)](torch.zeros(3, 4, dtype=torch.int64), 3, 144, 176, 64)


def test_an_empty_grid_launches_nothing_and_a_bad_one_is_refused():
    arguments = torch.zeros(8), torch.zeros(8), 8, 0, 8
    with tilesim.simulated_gpu() as gpu:
        small.copy[(0,)](*arguments)
        with pytest.raises(tilesim.InputError, match=r"the grid \(1, 70000, 1\)"):
            small.copy[1, 70_000](*arguments)
        with pytest.raises(tilesim.InputError, match="argument source is on meta"):
            small.copy[(1,)](torch.zeros(8, device="meta"), *arguments[1:])
    assert gpu.launches == []


def test_exec_prints_each_launch_and_the_scripts_own_output(cli):
    status, out, _ = cli("exec --gpu b200 --check --schedules 2 --plot t.png", EXAMPLE)
    assert status == 0 and Path("t.png").exists()
    assert "Launch 1: gemm" in out and "No violation in 2 adversarial schedules." in out
    assert float(re.search(r"largest error: (\S+)", out)[1]) < 0.1


def test_exec_passes_arguments_on_and_keeps_json_apart(cli):
    status, out, err = cli("exec --gpu b200 --json --no-arithmetic", EXAMPLE, "--", 264)
    [launch] = json.loads(out)
    assert (status, launch["tiles"], "verdict" in launch) == (0, 3 * 2, False)
    assert "largest error" in err


def test_exec_exits_with_1_for_a_violation(cli):
    Path("racy.py").write_text(
        "import torch\nfrom ttgir.kernels import small\n"
        "small.last_writer_wins[(2,)](torch.zeros(32, dtype=torch.int32, device='cuda'))\n"
    )
    assert cli("exec racy.py").status == 0
    status, out, _ = cli("exec racy.py --check --json")
    assert (status, json.loads(out)[-1]["kind"]) == (1, "race")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\nx / 0\n", "script.py:2: ZeroDivisionError"),
        ("def (\n", "SyntaxError"),
        ("raise SystemExit(1)\n", "script.py exited with 1"),
    ],
)
def test_exec_exits_with_2_when_the_script_itself_fails(cli, text, message):
    Path("script.py").write_text(text)
    before = host_state()
    status, _, err = cli("exec script.py")
    assert (status, host_state()) == (2, before)
    assert message in err and "Traceback" not in err


def test_the_examples_in_the_docs_run(cli, monkeypatch, tmp_path):
    page = (ROOT / "docs/triton.md").read_text()
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    for python in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(python, {})
    commands = re.findall(r"^tilesim (exec .*?)(?:  +#.*)?$", page, re.M)
    assert len(commands) >= 2
    for command in commands:
        words = [ROOT / word if word.endswith(".py") else word for word in shlex.split(command)]
        assert cli("", *words).status == 0
