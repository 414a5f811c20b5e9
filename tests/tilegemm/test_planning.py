"""Configurations, their defaults, and the errors for what cannot run. Nothing here compiles a kernel."""

import dataclasses
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tilegemm
import tilesim
from helpers import ROOT
from products import Case
from tilegemm import Config, GemmError
from ttgir.gemms import after_3_6
from ttgir.kernels.dialect import VERSION

FIVE = ["per-tile", "static", "atomic", "split-k", "stream-k"]
A, B = torch.empty(64, 32).half(), torch.empty(32, 16).half()
ENDS = torch.tensor([10, 20], dtype=torch.int32)


def planned(gpu, case, **fields):
    with tilesim.simulated_gpu(gpu):
        return tilegemm.plan(*case.unfilled(), **fields)


def test_the_schedulers_of_each_gpu():
    with tilesim.simulated_gpu("h100"):
        assert tilegemm.schedulers() == tilegemm.schedulers("cpu") == tilegemm.schedulers(0) == FIVE
    with tilesim.simulated_gpu("b200"):
        assert tilegemm.schedulers() == FIVE + ["clc", "clc-exit", "clc-drain"] * (VERSION >= (3, 8))


def test_a_plan_gives_the_simulators_columns():
    assert planned(
        "h100", Case(4096, 8192, 4096), config=Config("Split_K", "128x256x64", cluster="1x1", splits=2), splits=3
    ).columns() == {
        "scheduler": "split-k",
        "tile": "128x256x64",
        "stages": 4,  # (227 - 32 - 3) // 48
        "cluster": "1x1",
        "pair_mma": False,
        "pipeline": "cooperative",
        "splits": 3,
        "split_order": "by-tile",
        "reduction": "parallel",
        "raster": "n",
        "swizzle": 8,
    }


@given(
    st.sampled_from(["h100", "b200"]),
    st.tuples(st.integers(1, 9000), st.integers(1, 1000), st.integers(1, 1000)),
    st.sampled_from([None, *FIVE]),
    st.sampled_from([None, 1, 3, 16]),
    st.sampled_from([None, 1, 7]),
)
def test_a_plan_is_complete_and_the_simulator_takes_it_unchanged(gpu, sizes, scheduler, swizzle, num_sms):
    case = Case(sizes[0], 8 * sizes[1], 8 * sizes[2])
    config = planned(gpu, case, scheduler=scheduler, swizzle=swizzle, num_sms=num_sms)
    assert planned(gpu, case, config=config) == config
    used = tilesim.simulate(gpu=gpu, **case.twin(), **config.columns(), detail="estimate").config
    assert config.columns() | used == used | config.columns()
    assert {"scheduler", "tile", "stages", "cluster", "raster", "swizzle"} <= config.columns().keys()


@pytest.mark.parametrize("gpu", ["h100", "b200"])
@pytest.mark.parametrize("case", [Case(16, 4096, 4096), Case(1536, 3328, 8192), Case(256, 256, 32768)], ids=str)
def test_the_default_beats_one_tile_for_all_on_small_m_a_wave_cliff_and_long_k(gpu, case):
    configs = planned(gpu, case), planned(gpu, case, scheduler="static", tile="128x256x64")
    default, fixed = (tilesim.simulate(gpu=gpu, **case.twin(), **config.columns()).time_us for config in configs)
    assert default < 0.9 * fixed


def test_few_rows_are_the_mmas_narrow_side_unless_that_would_change_what_was_asked():
    case = Case(16, 1280, 8192, layout="nt")
    config = planned("h100", case)
    assert config.swap_ab and config.tile[1] == 16 and config.scheduler in ("split-k", "stream-k")
    for fields in ({"swap_ab": False}, {"raster": "m"}, {"tile": "64x32x128"}):
        assert not planned("h100", case, **fields).swap_ab


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_a_default_tile_leaves_room_for_the_stages_that_are_asked_for(gpu):
    assert planned(gpu, Case(8192, 8192, 8192), stages=8, cluster="1x1").stages == 8


def test_unaligned_operands_are_copied_only_where_that_pays():
    assert planned("h100", Case(100, 257, 64)).pipeline == "plain"
    assert planned("h100", Case(4096, 50257, 768)).pipeline == "cooperative"


@pytest.mark.parametrize(
    ("gpu", "fields", "message"),
    [
        ("h100", {"scheduler": "clc"}, "Cluster Launch Control needs Blackwell, and sm_90 is a Hopper GPU"),
        ("h100", {"scheduler": "fastest"}, "should be one of per-tile, static"),
        ("h100", {"swizle": 2}, "did you mean swizzle"),
        ("h100", {"config": {"stages": 2}}, "should be a tilegemm.Config, not a dict"),
        ("h100", {"tile": "128x256"}, "should be 3 sizes"),
        ("h100", {"tile": (128, 224, 64)}, "takes N = 8, 16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256"),
        ("h100", {"tile": "192x256x64"}, "over 384 threads take 128 registers each, and a thread has 96"),
        ("h100", {"tile": "128x192x64", "mma_n": 96}, "a tile 192 wide takes 128"),
        ("h100", {"pipeline": "ping-pong", "splits": 2}, "ping-pong pipeline has no reduction"),
        ("b200", {"pipeline": "ping-pong"}, "needs a Hopper GPU"),
        ("h100", {"pipeline": "plain", "swap_ab": True}, "cannot swap"),
        ("h100", {"tile": "256x256x64"}, "256 registers each"),
        (
            "h100",
            {"tile": "128x256x64", "stages": 5},
            r"5 stages x 48 KiB \+ 32 KiB epilogue \+ 3 KiB barriers = 275 KiB, over the 227 KiB .*; 4 stages fit",
        ),
        ("h100", {"stages": 1}, "at least 2 stages"),
        ("h100", {"stages": True}, "should be a whole number"),
        ("h100", {"splits": 5, "num_sms": 4}, "5 splits need as many resident clusters, and 4 fit"),
        ("h100", {"pair_mma": True}, "needs Blackwell"),
        ("h100", {"cluster": "2x2"}, "should be 1x1 or 2x1"),
        ("h100", {"pipeline": "tmem"}, "needs a Blackwell GPU"),
        ("h100", {"pipeline": "plain", "scheduler": "atomic"}, "has only per-tile"),
        ("b200", {"cluster": (2, 1), "pair_mma": False}, "go together"),
        ("b200", {"tile": "128x256x64", "acc_stages": 3}, "768, over the 512 columns"),
        pytest.param("b200", {"pair_mma": True, "num_sms": 1}, "needs 2 SMs", marks=after_3_6),
    ],
)
def test_a_configuration_that_cannot_run_is_explained(gpu, fields, message):
    with tilesim.simulated_gpu(gpu), pytest.raises(GemmError, match=message):
        tilegemm.matmul(A, B, **fields)


@pytest.mark.skipif(VERSION >= (3, 8), reason="this Triton has them")
@pytest.mark.parametrize("fields", [{"scheduler": "clc"}, {"pair_mma": True}, {"cluster": "2x1"}])
def test_an_old_triton_is_named(fields):
    with tilesim.simulated_gpu("b200"), pytest.raises(GemmError, match=r"needs Triton 3\.8 or later, and this is 3\.6"):
        tilegemm.matmul(A, B, **fields)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tilegemm.matmul(A.float(), B.float()), "bfloat16 or both float16, and are torch.float32"),
        (lambda: tilegemm.matmul(A, B.bfloat16()), "torch.float16 and torch.bfloat16"),
        (lambda: tilegemm.matmul(A, A), r"a \[64, 32\] and b \[64, 32\] differ in k"),
        (lambda: tilegemm.matmul(A[None], B), r"not \[1, 64, 32\]"),
        (lambda: tilegemm.matmul(A, [[1]]), "b should be a torch.Tensor, not list"),
        (lambda: tilegemm.matmul(A.to_sparse(), B), "should be a dense tensor"),
        (lambda: tilegemm.matmul(A, B.to("meta")), "a is on cuda:0 and b on meta"),
        (lambda: tilegemm.matmul(A, B, out=A), r"out should be torch.float16 \[64, 16\]"),
        (lambda: tilegemm.matmul(A, B, out=A[:, 16:]), "same memory as a"),
        (lambda: tilegemm.matmul(A, B, out=A.new_empty(16).expand(64, 16)), "several of its elements are one"),
        (lambda: tilegemm.matmul(A.clone().requires_grad_(), B, out=A.new_empty(64, 16)), "has no gradient"),
        (lambda: tilegemm.matmul(A[:1].expand(2**30 + 1, 32), B[:, :0]), "at most 1,073,741,824"),
        (lambda: tilegemm.plan(A[:1].expand(2**30, 32), B[:, :1].expand(32, 2**30)), "use a larger tile"),
        (lambda: tilegemm.grouped_matmul(A, B, None), "offsets should be a torch.Tensor"),
        (lambda: tilegemm.grouped_matmul(A, B, ENDS.long()), "1-D int32"),
        (lambda: tilegemm.grouped_matmul(A, B, ENDS.to("meta")), "offsets are on meta"),
        (lambda: tilegemm.grouped_matmul(A, B[None], ENDS), "has 1 groups, and offsets has 2"),
        (lambda: tilegemm.grouped_matmul(A[None], B, ENDS), "for groups along m"),
        (lambda: tilegemm.grouped_matmul(A, B, ENDS, scheduler="stream-k"), "groups along k differ in length"),
        (lambda: tilegemm.autotune(A, B, candidates=0), "a whole number from 1"),
        (lambda: tilegemm.trace(A, B, pipeline="plain"), "no instrumented build"),
        (lambda: tilegemm.plan(A.to("meta"), B.to("meta")), "the tensors are on meta"),
    ],
)
def test_wrong_operands_are_explained(call, message):
    with tilesim.simulated_gpu(), pytest.raises(GemmError, match=message):
        call()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_the_error_says_what_can_run_it():
    with pytest.raises(ValueError, match=r"needs a GPU.*simulated_gpu"):
        tilegemm.matmul(A, B)


def test_a_config_is_frozen_and_the_same_however_it_is_spelt():
    assert {Config(tile="128x64x64", cluster="2x1")} == {Config(tile=[128, 64, 64], cluster=(2, 1))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        Config().stages = 2


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT / "kernel")


def test_importing_it_loads_no_torch_yet_and_without_torch_names_the_extra():
    assert python("import sys, tilegemm; tilegemm.Config(); print('torch' in sys.modules)").stdout == "False\n"
    error = python("import sys; sys.modules['torch'] = None; from tilegemm import matmul").stderr
    assert "lacks torch" in error and "pip install '.[kernel]'" in error
