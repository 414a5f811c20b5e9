"""Other tools' files, laid out as those tools write them. The times are made up."""

import json

import pytest

import tilesim
from tilesim.tables.table import measured_us, read_table

TRITON = {"pipeline": "triton", "scheduler": "per-tile"}
TIMED = {"launch": "stream", "l2": "cold"}
CUTLASS = "Provider,OperationKind,Operation,Disposition,Status,m,n,k,A,B,D,split_k_slices,cta_m,cta_n,cta_k,Runtime"


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "t").write_text(text)
        return tmp_path / "t"

    return saved


def profile(operation, kind="gemm", a="bf16:row", b="bf16:column", d="bf16:row", splits=1, verdict="passed"):
    return f"CUTLASS,{kind},{operation},{verdict},success,256,256,4096,{a},{b},{d},{splits},128,128,128,0.02"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (profile("cutlass3x_sm90_cooperative", splits=4), {"scheduler": "static", "splits": None}),
        (profile("cutlass3x_sm90_stream_k_cooperative", splits=4), {"scheduler": "split-k", "splits": 4}),
        (profile("cutlass3x_sm90_stream_k_cooperative"), {"scheduler": "stream-k"}),
        (profile("cutlass_tensorop_s16816gemm", splits=4), {"scheduler": "split-k", "splits": 4}),
        (profile("cutlass3x_sm90_pingpong", a="bf16:column", b="bf16:row"), {"layout": "mn", "pipeline": "ping-pong"}),
        (profile("cutlass3x_sm90", a="s8:row", b="s8:column", d="s32:row"), {"dtype": "int8", "out_dtype": "fp32"}),
        (profile("cutlass3x_sm100_2sm", a="f8:row", b="f8:column"), {"dtype": "fp8", "gpu": "b200", "pair_mma": True}),
        (profile("cutlass3x_sm100_ue4m3xe2m1_ue4m3xe2m1_1sm", "block_scaled_gemm", "fe2m1:row"), {"dtype": "nvfp4"}),
        (profile("cutlass3x_sm100_ue8m0xf4_ue8m0xf4_1sm", "block_scaled_gemm", "f4:row"), {"dtype": "mxfp4"}),
        (profile("cutlass3x_sm90_1x128f32xe4m3_128x128f32xe4m3_", "blockwise_gemm"), {"dtype": "fp8-block"}),
    ],
    ids=range(10),
)
def test_cutlass_kernels(saved, line, expected):
    [row] = read_table(saved("A long report\n" * 80 + f"CSV Results:\n\n{CUTLASS}\n{line}\n")).rows
    assert {key: row.parameters.get(key) for key in expected} == expected
    assert row.place.endswith("line 84")


def test_cutlass_rows_that_are_not_scored_say_why(saved):
    lines = {
        "SIMT": profile("cutlass_simt_sgemm", a="f32:row", b="f32:column"),
        "sparse": profile("cutlass3x_sm90_cooperative", "spgemm"),
        "bf16 by s4": profile("cutlass3x_sm90_cooperative", b="s4:column"),
        "Disposition is incorrect": profile("cutlass3x_sm90_cooperative", verdict="incorrect"),
    }
    with pytest.raises(tilesim.InputError, match="(?s)" + ".*".join(lines)):
        tilesim.validate(saved("\n".join([CUTLASS, *lines.values()])))
    path = saved("\n".join([CUTLASS, *lines.values(), profile("cutlass3x_sm90_cooperative")]))
    validation = tilesim.validate(path, jobs=1)
    assert validation.rows == 1 and all(reason in " ".join(validation.notes) for reason in lines)
    assert [bool(row.result) for row in tilesim.predict(path, jobs=1)] == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("[512x64x32][256x64x32]", {"groups": "512 256", "n": 64, "k": 32}),
        ("[64x8x32][64x24x32]", {"groups": "8 24", "n": 64, "k": 32, "swap_ab": True}),
        ("[64x8x32][64x8x96]", {"groups": "32 96", "group_axis": "k", "m": 64, "n": 8}),
        ("[64x8x32][32x8x96]", None),
    ],
)
def test_cutlass_groups(saved, sizes, expected):
    text = f"Provider,Operation,Status,problem-sizes,Runtime\nCUTLASS,cutlass3x_sm90,success,'{sizes}',0.02"
    [row] = read_table(saved(text)).rows
    assert row.parameters.items() >= expected.items() if expected else "differ in m and k" in row.failure


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"BLOCK_M": 64, "BLOCK_N": 32, "BLOCK_K": 16, "num_stages": 2}, {"tile": "64x32x16", "stages": 2} | TRITON),
        ({"block_size_m": 64, "block_size_n": 32, "GROUP_SIZE_M": 4}, {"tile": "64x32", "group_m": 4} | TRITON),
        ({"config": "{'BM': 64, 'BN': 32, 'BK': 16, 'num_warps': 8}"}, {"tile": "64x32x16", "num_warps": 8} | TRITON),
        ({"block_m": 64, "block_n": 32, "block_k": 64, "cluster_m": 2}, {"tile": "64x32x64", "cluster": "2x1"}),
        ({"tile_m": 64, "tile_n": 32, "tile_k": 64, "SPLIT_K": 2}, {"tile": "64x32x64", "k_slices": 2}),
        ({"device": "NVIDIA H200", "precision": "torch.float8_e5m2"}, {"gpu": "h200", "dtype": "fp8"}),
        ({"device": "cuda:0", "type": "prefill", "experts": 8, "B": 4}, {"batch": 4}),
    ],
)
def test_other_names_of_parameters(cells, expected):
    assert read_table([{"m": 8, **cells}]).rows[0].parameters == {"m": 8} | expected


def test_a_kernel_of_the_users_gets_its_own_names():
    table = read_table([{"m": 8, "BLOCK_M": 64, "num_stages": 2}], any_names=True)
    assert (table.rows[0].parameters, table.others(table.rows[0])) == ({"m": 8}, {"block_m": 64, "num_stages": 2})


def test_tritons_log(saved):
    text = """Autotuning kernel matmul_kernel with config BLOCK_SIZE_M: 32, BLOCK_SIZE_N: 32, num_warps: 2
Triton autotuning for function matmul_kernel,
with key as (512, 256, 128, 'torch.float16', 'torch.float16', 'torch.float16'),
finished after 1.25s,
best config selected: BLOCK_SIZE_M: 64, BLOCK_SIZE_N: 128, BLOCK_SIZE_K: 32, GROUP_SIZE_M: 8, num_warps: 4, \
num_ctas: 1, num_stages: 5, maxnreg: None, ir_override: None;
"""
    config = {"tile": "64x128x32", "group_m": 8, "num_warps": 4, "stages": 5}
    [row] = read_table(saved(text)).rows
    assert row.parameters == {"m": 512, "n": 256, "k": 128, "dtype": "fp16"} | config | TRITON


def test_tritons_cache(saved):
    config = {"kwargs": {"BLOCK_M": 64, "BLOCK_N": 32, "BLOCK_K": 16}, "num_warps": 4, "num_stages": 3, "num_ctas": 1}
    timings = [[config, [0.02, 0.01, 0.03]], [config, [float("inf")] * 3]]
    table = read_table(saved(json.dumps({"key": [8, 16, 32, "torch.bfloat16"], "configs_timings": timings})))
    assert table.rows[0].parameters.items() >= {"m": 8, "n": 16, "k": 32, "tile": "64x32x16", "stages": 3}.items()
    assert measured_us(table, None, None) == [20, None]


INDUCTOR = """Autotune Choices Stats:
{"num_choices": 20, "best_time": 0.01}
AUTOTUNE addmm(64x256, 64x128, 128x256)
strides: [0, 1], [128, 1], [1, 128]
dtypes: torch.float16, torch.float16, torch.float16
  triton_mm_3 0.0100 ms 100.0% ACC_TYPE='tl.float32', ALLOW_TF32=False, BLOCK_K=32, BLOCK_M=64, BLOCK_N=16, \
EVEN_K=True, GROUP_M=8, num_stages=5, num_warps=4, num_consumer_groups=0, num_buffers_warp_spec=0
  bias_addmm 0.0125 ms 80.0%
SingleProcess AUTOTUNE benchmarking takes 0.2 seconds and 0.1 seconds precompiling for 20 choices
[rank0]:AUTOTUNE bmm(4x64x32, 4x32x16)
[rank0]:strides: [2048, 32, 1], [512, 16, 1]
[rank0]:dtypes: torch.bfloat16, torch.bfloat16
[rank0]:  bmm 0.0080 ms 100.0%
AUTOTUNE mm(8x8, 8x8)
dtypes: torch.float32, torch.float32
  mm 0.0050 ms 100.0%
AUTOTUNE convolution(1x3x8x8, 4x3x3x3)
  convolution 0.0300 ms 100.0%
"""


def test_inductors_log(saved):
    table = read_table(saved(INDUCTOR))
    template, library, batched, fp32, convolution = table.rows
    problem = {"m": 64, "n": 256, "k": 128, "dtype": "fp16", "layout": "kk", "epilogue_op": "bias"} | TIMED
    assert template.parameters == problem | {"tile": "64x16x32", "group_m": 8, "stages": 5, "num_warps": 4} | TRITON
    assert library.parameters == problem and library.place.endswith("line 7")
    assert batched.parameters == {"batch": 4, "m": 64, "n": 16, "k": 32, "dtype": "bf16", "layout": "kn"} | TIMED
    assert "float32" in fp32.failure and "convolution" in convolution.failure
    assert measured_us(table, None, None) == pytest.approx([10, 12.5, 8, None, None])
    assert tilesim.validate(saved(INDUCTOR), jobs=1).rows == 3


def test_inductors_json_has_m_k_n(saved):
    choices = [{"type": "cublas", "time": 0.01}, None, {"type": "triton", "time": 0.02, "BLOCK_M": 16, "BLOCK_N": 32}]
    table = read_table(saved(json.dumps([{"invoke": "(8, 64, 32)"}, {"(8, 64, 32)": choices, "kernel_type": "mm"}])))
    assert [[row.parameters.get(key) for key in ("m", "n", "k", "tile")] for row in table.rows] == [
        [8, 32, 64, None],
        [8, 32, 64, "16x32"],
    ]
    assert measured_us(table, None, None) == [10, 20]


DETAILS = """==PROF== Connected to process 7
"ID","Process ID","Kernel Name","Device","Section Name","Metric Name","Metric Unit","Metric Value"
"0","7","void at::fill<4, float>(int)","0","GPU Speed Of Light Throughput","Duration","us","2.50"
"1","7","nvjet_tst_128x128","0","GPU Speed Of Light Throughput","SM Frequency","Ghz","1.59"
"1","7","nvjet_tst_128x128","0","GPU Speed Of Light Throughput","Duration","ns","12,480"
"1","7","nvjet_tst_128x128","0","GPU Speed Of Light Throughput","Memory Throughput","%","31.25"
"""
RAW = """"ID","Kernel Name","gpu__time_duration.sum","sm__cycles_elapsed.avg.per_second"
"","","usecond","cycle/nsecond"
"0","void at::fill<4, float>(int)","2,50","1,60"
"1","matmul_kernel","12,48","1,59"
"""


@pytest.mark.parametrize("text", [DETAILS, RAW], ids=["details", "raw"])
def test_nsight_compute(saved, text):
    validation = tilesim.validate(saved(text), shape="1024x1024x1024", jobs=1)
    [point] = validation.points
    assert point.measured_us == pytest.approx(12.48)
    assert point.given.items() >= {"launch": "none", "l2": "cold", "clock_mhz": 1590}.items()
    assert any("at::fill is no GEMM" in note for note in validation.notes)
    with pytest.raises(tilesim.InputError, match="give a shape"):
        tilesim.validate(saved(text))
