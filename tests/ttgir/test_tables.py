"""`predict` and `validate` with a user's own kernel."""

import csv

import pytest

import tilesim
from helpers import SCENARIOS

GEMM = f"{SCENARIOS / 'triton_gemm.py'}:launch"
SCALE = """
import torch, triton, triton.language as tl

print("loading on", torch.cuda.get_device_name())

@triton.jit
def scale(x, BLOCK: tl.constexpr):
    at = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(at, 2 * tl.load(at))

def launch(size, BLOCK=256, times=1):
    for _ in range(times):
        scale[(size // BLOCK,)](torch.zeros(size, device="cuda"), BLOCK)

def nothing(**columns):
    print(sorted(columns))
"""


@pytest.fixture
def scale(tmp_path):
    (path := tmp_path / "scale.py").write_text(SCALE)
    return path


def test_a_row_gives_the_kernel_its_columns_and_the_gpu_its_conditions():
    row = {"gpu": "h200", "shape": "256x128x512", "tile": "64x64x32", "stages": 2, "num_warps": 4, "layout": "kn"}
    own, in_graph = tilesim.predict([row | {"launch": "none"}, row], kernel=GEMM, jobs=1)
    assert {"gpu": "h200", "tile": "64x64x32", "grid": "8x1x1"}.items() <= own.result.config.items()
    assert own.predicted_us + 1 < in_graph.predicted_us


def test_a_table_need_not_be_of_gemms(cli, scale, tmp_path):
    (tmp_path / "t.csv").write_text("Size,Block,times,card,latency_us\n4096,512,1,a,3\n4096,512,2,a,6\n8192,,1,a,3\n")
    finished = cli("validate t.csv --plot e.png --along times --out out.csv --kernel", f"{scale}:launch")
    assert finished.status == 0, finished.err
    assert "launch does not take these columns, which change no prediction: card" in finished.err
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    once, twice, _ = (float(row["predicted_us"]) for row in rows)
    assert twice == pytest.approx(2 * once, abs=1e-3)


def test_what_it_prints_stays_out_of_the_table(cli, scale, tmp_path):
    (tmp_path / "t.csv").write_text("size,name\n4096,x\n")
    assert cli("predict t.csv --kernel", f"{scale}:launch").out.startswith("size,name,predicted_us")


def test_it_is_never_given_the_measured_time(scale, capsys):
    with pytest.raises(tilesim.InputError, match="line 1: nothing launched no Triton kernel"):
        tilesim.validate([{"size": 4, "took": 3.0}], kernel=f"{scale}:nothing", time_column="took", time_unit="us")
    assert "['gpu', 'size']" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "row", "message"),
    [
        ("launch", {"m": 4}, "launch needs size"),
        ("launch", {"size": 300, "block": 100}, r"(?s)scale.py:\d+: .*power of 2"),
        ("scale", {"size": 256}, "give a function that makes its tensors"),
        ("lunch", {"size": 256}, "has no 'lunch'"),
    ],
)
def test_refusals(scale, function, row, message):
    with pytest.raises(tilesim.InputError, match=message):
        tilesim.predict([row], kernel=f"{scale}:{function}")


def test_a_row_that_does_not_compile_can_be_passed_over(scale):
    rows = [{"size": 300, "block": 100, "latency_us": 3}, {"size": 256, "block": 256, "latency_us": 3}]
    validation = tilesim.validate(rows, kernel=f"{scale}:launch", skip_bad=True)
    assert validation.rows == 1 and "passed over the table, line 1" in validation.notes[-1]
