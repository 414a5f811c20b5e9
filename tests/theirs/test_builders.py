"""GEMMs from CUTLASS's C++ builders, against the built-in designs of the same configuration."""

import subprocess

import pytest

import tilesim
from helpers import SCENARIOS
from tilesim.compiled.device.cuda_program import find_tool

KERNELS = {
    "CLC": {"gpu": "b200", "tile": "128x256x64", "stages": 6, "pair_mma": True, "scheduler": "clc"},
    "COOPERATIVE": {"gpu": "h100", "tile": "128x256x64", "stages": 4, "pipeline": "cooperative"},
    "PING_PONG": {"gpu": "h100", "tile": "64x256x64", "stages": 4, "pipeline": "ping-pong"},
}


@pytest.mark.parametrize(("name", "design"), KERNELS.items())
def test_it_is_clean_and_as_fast_as_its_design(theirs, tmp_path, name, design):
    architecture, program = "compute_100a" if design["gpu"] == "b200" else "compute_90a", tmp_path / "gemm"
    flags = "-std=c++17", "--expt-relaxed-constexpr", "-lineinfo", "-cudart=shared", f"-DSTAGES={design['stages']}"
    flags += f"-gencode=arch={architecture},code={architecture}", f"-D{name}", "-o", program
    headers = theirs / "cutlass-4.2.0.0/cutlass_library/source/include"
    subprocess.run([find_tool("nvcc"), *flags, f"-I{headers}", SCENARIOS / "cuda/cutlass_gemm.cu"], check=True)
    with tilesim.simulated_gpu(design["gpu"], triton=False, full_outputs=True, num_sms=4) as gpu:
        assert gpu.run_program(program, [760, 520, 456]) == 0
    assert gpu.verdict == "pass"
    for shape in ((4096, 4096, 4096), (2048, 8192, 1024)):
        with tilesim.simulated_gpu(design["gpu"], triton=False) as gpu:
            gpu.run_program(program, shape)
        twin = tilesim.simulate(shape="x".join(map(str, shape)), cluster="2x1", swizzle=8, **design)
        print(name, shape, gpu.launches[0].time_us, twin.time_us)
        assert gpu.launches[0].time_us == pytest.approx(twin.time_us, rel=0.1)
