import functools
import math
import sys
from unittest import mock

import pytest

import tilesim

SIZES = {"M": 4096, "N": 4096, "K": 4096}
BLOCK = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 64, "num_stages": 4, "num_warps": 8, "num_ctas": 1}
PLAIN = {"pipeline": "triton", "scheduler": "per-tile"}


class Tensor:
    def __init__(self, dtype, **attributes):
        vars(self).update(attributes, dtype=f"torch.{dtype}")


def estimated_ms(**parameters):
    run = {"shape": "4096x4096x4096", "tile": "128x256x64", "stages": 4, "detail": "estimate", "swizzle": 1}
    return pytest.approx(tilesim.simulate(**run | parameters).time_us / 1000)


def test_the_usual_names_mean_the_built_in_designs():
    model = tilesim.perf_model("h100")
    assert model(**SIZES, **BLOCK) == estimated_ms(**PLAIN)
    persistent = estimated_ms(pipeline="triton", num_sms=100, swizzle=None, group_m=8)
    assert model(**SIZES, **BLOCK, GROUP_SIZE_M=8, NUM_SMS=100) == persistent
    assert model(**SIZES, **BLOCK, WARP_SPECIALIZE=True) == estimated_ms(scheduler="per-tile")
    fp8 = model(offsets=Tensor("int32"), a=Tensor("float8_e4m3fn"), **SIZES, **BLOCK)
    assert fp8 == estimated_ms(**PLAIN, dtype="fp8")
    int8 = model(a=Tensor("int8"), b=Tensor("int8"), c=Tensor("int32"), scale=Tensor("float32"), **SIZES, **BLOCK)
    assert int8 == estimated_ms(**PLAIN, dtype="fp8", out_dtype="fp32")
    assert tilesim.perf_model("h100", dtype="int8")(**SIZES, **BLOCK) == fp8


@pytest.mark.parametrize(("layout", "a", "b"), [("kn", (4096, 1), (4096, 1)), ("mk", (1, 4096), (1, 4096))])
def test_the_layout_comes_from_strides_or_from_tensors(layout, a, b):
    model, narrow = tilesim.perf_model("h100"), BLOCK | {"BLOCK_SIZE_K": 16}
    expected = estimated_ms(**PLAIN, tile="128x256x16", layout=layout)
    assert model(**SIZES, **narrow, stride_ak=a[1], stride_bk=b[0]) == expected != model(**SIZES, **narrow)
    x, y = (Tensor("bfloat16", stride=strides.__getitem__) for strides in (a, b))
    assert model(x=x, y=y, **SIZES, **narrow) == expected


def test_a_persistent_tma_kernel_needs_room_for_its_staging_buffer_and_its_sums():
    model = functools.partial(tilesim.perf_model("h100"), a=Tensor("float16", block_shape=[128, 64]), **SIZES)
    assert model(**BLOCK) < model(**BLOCK, NUM_SMS=132) == math.inf
    assert model(**BLOCK | {"num_stages": 3}, NUM_SMS=132) < math.inf
    assert model(**BLOCK | {"num_stages": 3, "num_warps": 4}, NUM_SMS=132) == math.inf


def test_fewer_k_steps_than_stages():
    shallow = {"shape": "8192x8192x128", "tile": "64x64x64", "stages": 5, "num_warps": 4, "group_m": 8}
    simulated = tilesim.simulate(**shallow, **PLAIN).time_us
    assert tilesim.perf_model("h100", **shallow)() == pytest.approx(simulated / 1000, rel=0.15)


def test_other_names_and_functions():
    model = tilesim.perf_model(
        "b200", m="rows", n=lambda args: 2 * args["half"], k=4096, tile=("TM", 256, 64), scheduler="clc", pair_mma="TWO"
    )
    assert model(rows=4096, half=2048, TM=128, TWO=True, num_stages=4) == estimated_ms(
        gpu="b200", scheduler="clc", pair_mma=True
    )


@pytest.mark.parametrize("changes", [{"num_stages": 5}, {"BLOCK_SIZE_M": 256, "num_stages": 2}, {"num_warps": 4}])
def test_what_cannot_fit_comes_last(changes):
    """5 x 48 KiB of shared memory; an accumulator of all the SM's registers; 256 of them for each thread."""
    assert tilesim.perf_model("h100")(**SIZES, **BLOCK | changes) == math.inf


def test_blocks_that_only_triton_has():
    model = tilesim.perf_model("h100")
    small = BLOCK | {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128, "num_warps": 4}
    skinny = SIZES | {"M": 16}
    assert model(**skinny, **small) < model(**skinny, **BLOCK) / 2
    assert math.inf > model(**SIZES, **small) > 2 * model(**SIZES, **BLOCK)
    assert math.inf > model(**SIZES, **BLOCK | {"num_stages": 1}) > model(**SIZES, **BLOCK)
    assert model(**SIZES | {"M": 0}, **BLOCK) < math.inf


def test_what_is_missing_is_named():
    with pytest.raises(tilesim.InputError, match='known to be k; give perf_model k="NAME"'):
        tilesim.perf_model("h100")(M=1, N=1, **BLOCK)
    with pytest.raises(tilesim.InputError, match="no such argument"):
        tilesim.perf_model("h100", m="rows")(**SIZES, **BLOCK)
    with pytest.raises(tilesim.InputError, match="did you mean 'static'"):
        tilesim.perf_model("h100", scheduler="statik")
    with pytest.raises(tilesim.InputError, match="needs Blackwell"):
        tilesim.perf_model("h100", scheduler="clc")
    with pytest.raises(tilesim.InputError, match="no GPU to ask"), mock.patch.dict(sys.modules, torch=None):
        tilesim.perf_model()(**SIZES, **BLOCK)
