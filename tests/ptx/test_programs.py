"""CUDA programs of our own, through nvcc and the recorder."""

import subprocess
from pathlib import Path

import pytest

import tilesim
from helpers import SCENARIOS
from tilesim.compiled.device import cuda_program

try:
    NVCC = cuda_program.find_tool("nvcc")
    cuda_program.find_tool("cuobjdump")
except tilesim.InputError as error:
    pytest.skip(str(error), allow_module_level=True)

pytestmark = pytest.mark.slow
STEALING = SCENARIOS / "cuda/stealing_gemm.cu"


def build(source, folder, architecture, runtime="shared"):
    target = f"-gencode=arch=compute_{architecture},code=compute_{architecture}"
    subprocess.run([NVCC, target, "-lineinfo", f"-cudart={runtime}", source, "-o", folder / "program"], check=True)
    return folder / "program"


def run(program, *arguments, gpu="h100", **settings):
    with tilesim.simulated_gpu(gpu, triton=False, **settings) as device:
        assert device.run_program(program, arguments) == 0
    return device


def finding(*arguments, **settings):
    with pytest.raises(tilesim.Violation) as caught:
        run(*arguments, **settings)
    return caught.value


def test_small_kernels(tmp_path, cli):
    program = build(Path(__file__).with_name("integers.cu"), tmp_path, "90")
    assert len(run(program, "arithmetic").launches) == 1
    for task in ("lanes", "sequence", "barrier", "activation"):
        assert run(program, task, check=True, schedules=2).verdict == "pass"
    for task, kinds in {"wrong": "invariant", "stray": "undefined", "spin": "livelock", "race": "race"}.items():
        found = finding(program, task, check=True)
        assert (found.kind, Path(found.steps[0].site.file).name) == (kinds, "integers.cu")
    assert "depends on data that is not computed" in " ".join(cli(f"exec {program} steer").err.split())
    assert "raise that with cudaFuncSetAttribute" in " ".join(cli(f"exec {program} greedy").err.split())
    assert "exited with 5" in " ".join(cli(f"exec {program} nothing").err.split())


def test_each_bug_of_the_stealing_gemm_is_found(tmp_path):
    program, lines = build(STEALING, tmp_path, "100a"), STEALING.read_text().splitlines()
    bugs = [
        ("barrier", "expect(shared.full"),
        ("race", "load(shared.a"),
        ("race", "multiply(sums"),
        ("undefined", "while (next_tile"),
        ("lost-tile", "<float4 *>"),
        ("proxy-fence", "while (next_tile"),
        ("undefined", ""),
    ]
    for bug, (kind, text) in enumerate(bugs, 1):
        found = finding(program, 256, 384, 256, bug, gpu="b200", check=True)
        assert found.kind == kind
        assert text in "".join(lines[site.line - 1] for step in found.steps for site in step.stack)
    engines = [
        run(program, 512, 384, 1024, gpu="b200", busy_sms=146, engine=each).launches[0] for each in ("core", "simpy")
    ]
    assert [(each.engine, each.tiles, each.mma_tile) for each in engines] == [
        (e, 12, "128x128x64") for e in ("core", "simpy")
    ]
    assert engines[0].cycles == engines[1].cycles and engines[0].steals
    assert engines[0].tflops == pytest.approx(2 * 512 * 384 * 1024 / engines[0].time_us / 1e6)


def test_a_source_file_is_built_and_checked(cli):
    finished = cli(f"exec {STEALING} --gpu b200 --full-outputs --drop in-order --schedules 3 -- 256 256 200")
    assert (finished.status, "No violation in 3" in finished.out, "granted in order" in finished.out) == (
        0,
        True,
        False,
    )


def test_what_cannot_be_recorded_is_refused_by_name(cli, monkeypatch):
    Path("graph.cu").write_text("int main() { cudaGraph_t graph; return cudaGraphCreate(&graph, FLAGS); }")
    assert "calls cudaGraphCreate" in cli("exec graph.cu --nvcc=-DFLAGS=0").err
    assert "-cudart shared" in " ".join(cli("exec /bin/true").err.split())
    monkeypatch.setattr(cuda_program, "_folders", list)
    assert "pip install nvidia-cuda-nvcc" in " ".join(cli("exec graph.cu").err.split())
