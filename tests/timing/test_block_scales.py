"""Narrow types, fused epilogues, decode and a collective's DRAM traffic, in designs."""

import pytest

import tilesim

GROUPS = {"groups": [9, 0, 40, 3], "n": 512, "k": 1024}
CASES = {
    "promoted": {"gpu": "h100", "shape": "512x1024x2048", "dtype": "fp8-block", "tile": "128x128x128"},
    "promoted-alone": {"gpu": "h100", "shape": "64x2048x2048", "dtype": "fp8-block", "tile": "64x32x128"},
    "mxfp8-pair": {"gpu": "b200", "shape": "1024x1024x2048", "dtype": "mxfp8", "pair_mma": True, "scheduler": "clc"},
    "nvfp4": {"gpu": "b200", "shape": "512x1024x4096", "dtype": "nvfp4", "tile": "128x128x256"},
    "int8": {"gpu": "h100", "shape": "512x1024x2048", "dtype": "int8", "scheduler": "stream-k"},
    "fused": {"gpu": "h100", "shape": "512x1024x512", "epilogue_op": "bias+swiglu+quantize"},
    "unfused": {"gpu": "b200", "shape": "512x1024x512", "epilogue_op": "swiglu", "fuse_epilogue": False},
    "decode": {"gpu": "b200", **GROUPS, "swap_ab": True, "gather": True, "tile": "128x16x64", "scheduler": "clc"},
    "triton": {
        "gpu": "h100",
        **GROUPS,
        "dtype": "fp8-block",
        "pipeline": "triton",
        "tile": "64x64x128",
        "gather": True,
    },
    "collective": {"gpu": "h100", "shape": "16x4096x4096", "tile": "64x64x64", "busy_sms": 16, "busy_dram_gbps": 900},
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
def test_the_engines_agree_exactly_and_the_estimate_roughly(case):
    core, simpy = (tilesim.simulate(**case, engine=engine) for engine in ("core", "simpy"))
    assert (core.engine, core.time_us, core.idle_us) == ("core", simpy.time_us, simpy.idle_us)
    assert tilesim.simulate(**case, detail="estimate").time_us == pytest.approx(core.time_us, rel=0.15)


@pytest.mark.parametrize(
    ("gpu", "dtype", "a_bits", "b_bits"),
    [("h100", "fp8-block", 8 + 32 / 128, 8), ("b200", "mxfp8", 8.25, 8.25), ("b200", "mxfp4", 4.25, 4.25),
     ("b200", "nvfp4", 4.5, 4.5), ("b200", "int8", 8, 8)],
)  # fmt: skip
def test_scales_are_loaded_with_their_operands(gpu, dtype, a_bits, b_bits):
    result = tilesim.simulate(gpu=gpu, shape="256x512x4096", dtype=dtype, launch="none")
    operands = (256 * a_bits + 512 * b_bits) * 4096 / 8
    assert operands <= result.dram_bytes <= operands + 2 * 256 * 512 + 1024


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"gpu": "h100", "dtype": "mxfp8"}, "needs Blackwell"),
        ({"gpu": "h200", "dtype": "nvfp4"}, "needs Blackwell"),
        ({"gpu": "b300", "dtype": "int8"}, "no tcgen05 MMA for int8"),
        ({"gpu": "h100", "dtype": "fp8-block", "tile": "256x176x128"}, "registers"),
        ({"gpu": "b200", "dtype": "mxfp8", "tile": "128x256x128", "acc_stages": 2}, "TMEM"),
        ({"gpu": "b200", "dtype": "mxfp8", "tile": "128x128x64"}, "128"),
        ({"epilogue_op": "gelu"}, "bias, swiglu, quantize"),
        ({"busy_dram_gbps": 100}, "busy_sms"),
        ({"gather": True, "cluster": "1x2"}, "only TMA"),
    ],
)
def test_what_cannot_be_built_is_refused(parameters, cause):
    with pytest.raises(tilesim.InputError, match=cause):
        tilesim.simulate(shape="1024x1024x1024", **parameters)


def test_promotion_costs_time_on_hopper():
    plain, scaled = (tilesim.simulate(**CASES["promoted-alone"] | {"dtype": each}) for each in ("fp8", "fp8-block"))
    assert scaled.cycles > 1.1 * plain.cycles


def test_fusing_saves_a_kernel_and_shrinks_the_store():
    def time_us(**parameters):
        return tilesim.simulate(gpu="b200", shape="4096x4096x256", **parameters).time_us

    fused, unfused = time_us(epilogue_op="swiglu"), time_us(epilogue_op="swiglu", fuse_epilogue=False)
    assert fused < unfused - 2
    assert time_us() < unfused
    assert time_us() <= time_us(epilogue_op="bias")


def test_swapped_groups_waste_less_of_the_tensor_core():
    plain = tilesim.simulate(gpu="b200", **GROUPS, tile="128x128x64")
    swapped = tilesim.simulate(gpu="b200", **GROUPS, tile="128x16x64", swap_ab=True)
    assert (plain.tiles, swapped.tiles) == (3 * 4, (1 + 3 + 1) * 4)
    assert swapped.tflops * swapped.time_us == pytest.approx(plain.tflops * plain.time_us)


def test_a_collective_slows_a_decode_gemm_by_its_share_of_dram():
    case = {"gpu": "h100", "shape": "16x14336x8192", "tile": "64x128x64", "launch": "none", "busy_sms": 16}
    idle, busy = tilesim.simulate(**case), tilesim.simulate(**case, busy_dram_gbps=1000)
    peak = tilesim.load_gpu("h100").dram_bytes_per_us / 1e3
    assert busy.time_us / idle.time_us == pytest.approx(peak / (peak - 1000), rel=0.1)
    assert any("busy_dram_gbps" in note for note in idle.notes)


@pytest.mark.parametrize(("name", "word"), [("nvfp4", "fp4"), ("fused", "epilogue ops"), ("decode", "gathered")])
def test_what_was_never_measured_says_so(name, word):
    for detail in ("slot", "estimate"):
        notes = tilesim.simulate(**CASES[name], detail=detail).notes
        assert any(note.startswith("No measurement") and word in note for note in notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pinned",
    [
        {"gpu": "h100", "dtype": "fp8-block", "epilogue_op": "swiglu"},
        {"gpu": "b200", "dtype": "nvfp4", "scheduler": "clc"},
        {"gpu": "b200", "swap_ab": True, "gather": True, "scheduler": "clc-drain"},
    ],
    ids=str,
)
def test_the_checker_passes_them(pinned):
    assert tilesim.check(**pinned, cases=12).verdict == "pass"
