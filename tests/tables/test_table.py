import importlib.metadata

import pytest

import tilesim
from tilesim.tables.sheet import sheet_text
from tilesim.tables.table import measured_us, read_table

ROWS = [{"m": 4096, "n": 128, "k": 64}, {"m": 1, "n": 16384, "k": 256}]
TIMES = [1234.5, 6.25]

PROFILE = """\
tag,Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,split_k_slices,\
batch_count,raster_order,swizzle_size,cta_m,cta_n,cta_k,cluster_m,cluster_n,stages,Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs
x,1,CUTLASS,gemm,cutlass3x_sm90_gemm_warpspecialized_pingpong,passed,success,universal,512,256,128,bf16:row,bf16:column,\
void:column,f32:column,1,0,1,2,along_m,2,64,128,64,2,1,9,1,1,1,0.0125,1,1
x,1,CUTLASS,gemm,cutlass3x_sm100_gemm_2sm,passed,success,universal,512,256,128,e4m3:row,e4m3:column,\
f16:column,f16:column,1,1,1,1,heuristic,1,256,128,128,2,1,0,1,1,1,0.5,1,1
x,1,cuBLAS,gemm,gemm,passed,success,universal,512,256,128,f16:row,f16:column,f16:column,f16:column,1,0,1,1,,,,,,,,,1,1,1,2,1,1
x,1,CUTLASS,gemm,cutlass3x_sm90_gemm,failed,error_internal,universal,512,256,128,s8:row,s8:column,\
s32:column,s32:column,1,0,1,1,heuristic,1,128,128,128,1,1,4,1,1,1,0,0,0
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **how):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv", **how)

    return read


def parameters(table):
    return [row.parameters for row in table.rows]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("m,n,k,latency_us\n4096,128,64,1234.5\n1,16384,256,6.25\n", "utf-8"),
        (" Latency (\u00b5s) , K,N ,M\r\n1234.5,64,128,4096\r\n\r\n,,,\r\n6.25,256,16384,1\r\n", "utf-8-sig"),
        ("My runs;;;\n\nM;N;K;Latency \u00b5s\n4.096;128;64;1.234,5\n1;16.384;256;6,25\n", "cp1252"),
        ("sep=;\nm;n;k;latency_us\n4 096;128;64;1 234,5\n1;16\u00a0384;256;6,25\nTotal;;;1240,75\n", "utf-8"),
        ('m,n,k,latency_us\n"4,096",128,64,"1,234.5"\n1,"16,384",256,6.25\n', "utf-8"),
        (" L\t m\t n\t Time (us)\t k\n l 0\t 4096\t 128\t 1234.5\t 64\n l 1\t 1\t 16384\t 6.25\t 256\n", "utf-8"),
        ("m\tn\tk\ttime_ms\n4096.0\t128.0\t64.0\t1.2345\n1.0\t16384.0\t256.0\t6.25e-3\n", "utf-16"),
        (
            "| m | n | k | latency_us |\n|---|---|---|---|\n| 4096 | 128 | 64 | 1234.5 |\n| 1 | 16384 | 256 | 6.25 |",
            "utf-8",
        ),
        ("# one run\nm  n  k  latency_us\n4096  128  64  1234.5\nm  n  k  latency_us\n1  16384  256  6.25\n", "utf-8"),
    ],
)
def test_a_table_as_people_save_it(read, text, encoding):
    table = read(text, encoding)
    assert parameters(table) == ROWS
    assert measured_us(table, None, None) == pytest.approx(TIMES)


@pytest.mark.parametrize(
    "text", ["4096,128,64\n1,16384,256", "Shapes\n4,096;128;64\n1;16,384;256", "4096 128 64\n1 16384 256"]
)
def test_three_numbers_a_line_are_m_n_k(read, text):
    assert parameters(read(text)) == ROWS


def test_one_shape_a_line(read):
    assert parameters(read("4096x128x64\n\n1 X 16384 \u00d7 256\n")) == [
        {"shape": "4096x128x64"},
        {"shape": "1x16384x256"},
    ]


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("expert,tokens\n0,300\n1,0\n2,100\n", ["300 0 100"]),
        ("300\n0\n100\n", ["300 0 100"]),
        ("1,0\n0,0\n", ["1 0"]),
        ("name,tokens\nmath,300\ncode,100\n", ["300 100"]),
        ("expert,count\ne0,300\ne1,0\ne2,100\nTotal,400\n", ["300 0 100"]),
        (",0\n0,300\n1,0\n2,100\n", ["300 0 100"]),
        ("tensor([300,   0,\n        100], device='cuda:0')\n", ["300 0 100"]),
        ("[[300, 0, 100], [5, 6]]", ["300 0 100", "5 6"]),
        ("step,expert,tokens\n1,0,300\n1,1,0\n2,0,5\n2,1,6\n", ["300 0", "5 6"]),
        ("Expert,Tokens\n0,300\n1,100\n,400\n", ["300 100"]),
        ("step,e0,e1\n1000,300,0\n", ["300 0"]),
        (",0,1,2\n0,300,0,100\n", ["300 0 100"]),
        ("2,300\n0,100\n1,0\n", ["100 0 300"]),
        ("3.000000e+02\n0.000000e+00\n", ["300 0"]),
        ('{"0": 300, "1": 0}', ["300 0"]),
        ('{"tokens_per_expert": [300, 0]}', ["300 0"]),
        ("Tokens\n1,300\n0\n", ["1300 0"]),
        ("1\n1,234,567\n", ["1 1234567"]),
        ("1 300\n4 096\n", ["1300 4096"]),
        ("300 100\n200 200\n", ["300 100", "200 200"]),
        ("300,0,100\n5,6,7\n", ["300 0 100", "5 6 7"]),
        ("Tokens per expert\n300 0 100\n5 6\n", ["300 0 100", "5 6"]),
    ],
)
def test_tokens_per_expert(read, text, groups):
    assert parameters(read(text, lists_groups=True)) == [{"groups": sizes} for sizes in groups]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,300\n2,500\n", "line 1: 1,300 may be one number or two"),
        ("expert,tokens\n0,300\n1,\n", "line 3, column tokens: '' is not a number"),
        ("expert,tokens\n0,300\n1,-4\n", "line 3, column tokens: '-4' is below zero"),
        ("300,0,100\n5,six,7\n", "line 2, column 2: 'six' is not a number"),
        ("expert,tokens\n0,300\n,5\n", "line 3, column expert: it names no expert"),
        ("expert,0,1\n0,300,5\n1,0,6\n", "give each routing a line"),
    ],
)
def test_doubtful_tokens_are_refused(read, text, message):
    with pytest.raises(tilesim.InputError, match=message):
        read(text, lists_groups=True)


def test_a_total_is_no_shape_and_a_slip_in_the_first_row_is_no_title(read):
    assert parameters(read("layer,m,n,k\nup,4096,128,64\nsummary,1,16384,256\nTotal,4097,16512,320\n")) == ROWS
    assert "'4k' is not a number" in read("4k,128,64\n1,2,3\n").rows[0].fault
    assert parameters(read("shapes = [(4096, 128, 64),\n  (1, 16384, 256)]")) == ROWS


def test_a_workbook_is_named_as_one(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(b"PK\3\4\0")
    with pytest.raises(tilesim.InputError, match="save its sheet as CSV"):
        read_table(tmp_path / "t.xlsx")


def test_a_number_that_reads_two_ways_is_refused_until_the_mark_is_given(read):
    text = "m;n;k;latency_us\n1;2;3;6,038\n"
    with pytest.raises(tilesim.InputError, match=r"line 2.*6038 or 6\.038.*--decimal"):
        measured_us(read(text), None, None)
    assert measured_us(read(text, decimal=","), None, None) == [6.038]


def test_a_triton_report_needs_its_column_chosen(read):
    table = read("M,N,K,cuBLAS (TFLOPS),Triton (TFLOPS)\n1000.0,1000.0,1000.0,100.0,50.0\n")
    with pytest.raises(tilesim.InputError, match=r"'cuBLAS \(TFLOPS\)', 'Triton \(TFLOPS\)' with --time-column"):
        measured_us(table, None, None)
    assert measured_us(table, "triton", None) == [40]  # 2e9 flops at 50e6 a microsecond
    older = read("M,N,K,cuBLAS,Triton\n1000,1000,1000,100,50\n")
    with pytest.raises(tilesim.InputError, match="--time-unit"):
        measured_us(older, "cuBLAS", None)
    assert measured_us(older, "cuBLAS", "TFLOPS") == [20]


def test_a_cutlass_profile(read):
    table = read(PROFILE)
    hopper, blackwell, cublas, _ = parameters(table)
    sizes = {"m": 512, "n": 256, "k": 128, "launch": "stream", "l2": "cold"}
    assert hopper == sizes | {
        "batch": 2,
        "dtype": "bf16",
        "out_dtype": "fp32",
        "accumulate": False,
        "tile": "64x128x64",
        "stages": 9,
        "cluster": "2x1",
        "pair_mma": False,
        "pipeline": "ping-pong",
        "scheduler": "static",
        "raster": "m",
        "swizzle": 2,
    }
    assert blackwell.items() >= {"tile": "128x128x128", "pair_mma": True, "dtype": "fp8", "accumulate": True}.items()
    assert cublas == sizes | {"batch": 1, "dtype": "fp16", "out_dtype": "fp16", "accumulate": False}
    assert measured_us(table, None, None) == [12.5, 500, 2000, None]


def test_an_aiconfigurator_file(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {"device": ["NVIDIA GB200"] * 2, "gemm_dtype": ["bfloat16", "nvfp4"], "latency": [0.25, 1.0]}
    parquet.write_table(pyarrow.table(columns | {axis: [64, 64] for axis in "mnk"}), tmp_path / "gemm_perf.parquet")
    table = read_table(tmp_path / "gemm_perf.parquet")
    assert parameters(table) == [
        {"gpu": "gb200", "dtype": "bf16", "m": 64, "n": 64, "k": 64, "launch": "graph", "l2": "rotating-b"}
    ]
    assert measured_us(table, None, None) == [250]
    assert "nvfp4" in table.notes[0]
    (tmp_path / "bad.parquet").write_text("m,n,k")
    with pytest.raises(tilesim.InputError, match="as Parquet"):
        read_table(tmp_path / "bad.parquet")


def test_the_package_says_how_to_install_it(monkeypatch):
    def missing(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "distribution", missing)
    with pytest.raises(tilesim.InputError, match=r"\[tables\]"):
        read_table("aiconfigurator:h100")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no table"),
        ("m,n,k\n", "no rows"),
        ("m,n,k\n4,096,128,64\n", "line 2 has 4 values for 3 columns"),
        ("m,M,k\n1,2,3\n", "2 columns give m"),
        ("1,2,3,4\n", "no header"),
        ("m,n,k\n" + "1,2,3\n" * 200_001, "over the limit"),
    ],
    ids=range(6),
)
def test_bad_tables(read, text, message):
    with pytest.raises(tilesim.InputError, match=message):
        read(text)


@pytest.mark.parametrize("time", ["fast", "0", "-3", "inf", "1e999"])
def test_bad_times(read, time):
    with pytest.raises(tilesim.InputError, match="line 3, column latency_us"):
        measured_us(read(f"m,n,k,latency_us\n1,1,1,2\n1,1,1,{time}\n"), None, None)


def test_a_misspelt_column_is_named(read):
    assert "schedular" in read("m,n,k,schedular\n1,1,1,clc\n").notes[0]


def test_text_that_is_written_back_is_no_formula():
    assert sheet_text(["=a"], [["@b"], ["-1.5"], ["-x"]]) == "'=a\n'@b\n-1.5\n'-x\n"


@pytest.mark.parametrize(("cell", "engine"), [("simpy", "simpy"), ("vllm", "core")])
def test_a_column_named_engine_is_the_parameter_only_if_it_names_one(tmp_path, cell, engine):
    (tmp_path / "t.csv").write_text(f"m,n,k,engine\n256,256,256,{cell}\n")
    assert tilesim.predict(tmp_path / "t.csv")[0].result.engine == engine


def test_words_that_mean_something_else():
    rows = [{"m": 8, "n": 8, "k": 8, "launch": "none", "layout": "TN", "tile": "none"}]
    table = read_table(rows)
    assert table.rows[0].parameters == {"m": 8, "n": 8, "k": 8, "launch": "none"}
    assert table.notes == ["these columns are not parameters, and change no prediction: layout"]
