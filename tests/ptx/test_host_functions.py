"""The launches of a CuTe DSL host function. This one is written by hand, so the DSL is not needed."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilesim.compiled.cute.host import Module
from tilesim.compiled.cute.operations import results
from tilesim.compiled.cute.types import Value
from tilesim.compiled.ptx.state import TensorMap, map_handle
from tilesim.compiled.ptx.syntax import parse
from tilesim.compiled.runtime.memory import GlobalMemory
from tilesim.compiled.runtime.shapes import NotModelled

LAYOUT, ONE = '!cute.layout<"(?,?):(?{i64 div=8},1)">', '!cute.int_tuple<"?">'
ATOM = '!cute_nvgpu.atom.non_exec_tiled_tma_load<sm_90, f16, tma_gbasis = <"(64,32):(1@1,1@0)">, tma_format = F16_RN>'
PLACES = '!cute.coord_tensor<"(0,0)", "(?,?):(1@1,1@0)">'
TEXT = f"""!matrix = !cute.memref<f16, gmem, align<16>, "(?,?):(?{{i64 div=8}},1)">
module {{
    cuda.kernel @k(%map: {ATOM}, %x: !matrix, %twice: !matrix, %unused: i32) {{
      %s = cute.memref.alloca() {{smem.partition_id = 1 : i32}} : !cute.memref<f16, smem, align<128>, "(32,64):(64,1)">
      %barriers = cute.memref.alloca() {{smem.partition_id = 0 : i32}} : !cute.memref<i64, smem, "3:1">
      %ready = cute_nvgpu.atom.make_exec_tma(%map) : (?) -> ?
      cute.copy(%ready, %x, %twice) {{multicast_layout = #cute.layout<"(2,1):(0,1)">}} : (?)
    }}
  func.func @host(%a: !matrix, %most: i32) -> i32 {{
    %one = arith.constant 1 : i32 loc(#loc7)
    %two = arith.constant 2 : i32
    %layout = cute.get_layout(%a) : !matrix
    %rows = cute.size(%layout) <{{mode = [0]}}> : ({LAYOUT}) -> {ONE}
    %tile = cute.make_tile() : () -> !cute.tile<"32:1">
    %tiles = cute.ceil_div(%rows, %tile) : {ONE}, !cute.tile<"32:1">
    %count = cute.get_scalars(%tiles) : {ONE}
    %many = arith.cmpi sgt, %count, %most : i32
    %odd = cute.complement(%layout) : ({LAYOUT}) -> {LAYOUT}
    %clusters = scf.if %many -> (i32) {{
      scf.yield %most : i32
    }} else {{
      scf.yield %count : i32
    }}
    %grid = arith.muli %clusters, %two : i32
    %atom, %places = cute_nvgpu.atom.make_non_exec_tiled_tma_load(%a) : (!matrix) -> ({ATOM}, {PLACES})
    %bytes = cute.kernel_smem_size @kernels::@k : i64
    %how = cuda.launch_cfg.create (block = (%two, %one, %one), dynamicSmemBytes = %bytes, grid = (%grid, %one, %one))
    cuda.launch_cfg.cluster_dim[%how] (%two, %one, %one)
    %done = cuda.launch_ex @kernels::@k<%how> (%atom, %a, %a, %most)
  }}
}}"""


def launch(sizes, rows=100, text=TEXT):
    parameters = ", ".join(f".param .b8 p{i}[{size}]" for i, size in enumerate(sizes))
    module = Module(text, "host", parse(f".target sm_90\n.entry k({parameters}) {{ ret; }}", "k.ptx"))
    matrix = Value(module.parameters[0][1], (4096, rows, 200, 208))
    [(_, found)] = module.launches([matrix, Value("i32", (5,))], GlobalMemory())
    return found


@pytest.mark.parametrize(("rows", "ctas"), [(100, 8), (1000, 10)])
def test_sizes_follow_the_arguments(rows, ctas):
    found = launch([128, 24, 24, 4], rows)
    assert (found.grid, found.block, found.cluster, found.shared_bytes) == (
        (ctas, 1, 1),
        (2, 1, 1),
        (2, 1, 1),
        128 + 4096,
    )
    assert found.maps == [TensorMap(4096, 2, (200, rows), (416,), (64, 16))]
    assert found.parameters == [map_handle(0), *[struct.pack("<Qiiq", 4096, rows, 200, 208)] * 2, struct.pack("<i", 5)]


def test_parameters_that_are_repeated_or_unused_may_be_left_out():
    for sizes in ([128, 24], [128, 24, 24]):
        assert launch(sizes).parameters == launch([128, 24, 24, 4]).parameters[: len(sizes)]


def test_what_cannot_be_worked_out_is_refused_only_if_the_launch_takes_it():
    with pytest.raises(NotModelled, match=r"cute\.complement"):
        launch([128, 24, 24, 16], text=TEXT.replace("%a, %a, %most", "%a, %a, %odd"))
    with pytest.raises(NotModelled, match=r"in PTX \[128, 32\]"):
        launch([128, 32])


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**32 - 1))
def test_a_fast_divisor_divides(divisor, number):
    [made] = results(
        "cute.fast_divmod.create_divisor", "", [Value("i32", (divisor,))], ["!cute.fast_divmod_divisor<32>"]
    )
    _, multiplier, first, second = made.numbers
    high = multiplier * number >> 32
    assert (high + (number - high >> first)) >> second == number // divisor
