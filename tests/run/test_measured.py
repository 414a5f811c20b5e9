"""Trace files, and their plot. The traces are made up here, and say so."""

import codecs
import json

import pytest
from matplotlib.colors import to_hex

import tilesim
from helpers import ROOT
from tilesim.run.measured_plot import PART_OF_A_TILE, WHOLE_TILE, sms_at_work

EPOCH_NS = 1_798_000_000_000_000_001  # %globaltimer counts from 1970, past what a float holds exactly
COLUMNS = ["sm", "start_ns", "end_ns", "group", "tile_m", "tile_n", "k_start", "k_stop", "cta", "a later column"]
RECORDS = [
    [0, EPOCH_NS, EPOCH_NS + 9000, 0, 0, 0, 0, 10, 0, 7],
    [1, EPOCH_NS + 100, EPOCH_NS + 5000, 0, 1, 0, 0, 5, 1, 7],
    [3, EPOCH_NS + 200, EPOCH_NS + 10_000, 0, 1, 0, 5, 10, 2, 7],
]
CASE = {"gpu": str(ROOT / "tests/timing/toy.toml"), "m": 256, "n": 256, "k": 640, "scheduler": "static"}


def write(folder, trace=None, **changes):
    first = {"name": "a/static", "parameters": CASE, "sm_mhz": 800, "columns": COLUMNS, "records": RECORDS}
    traces = [first | (trace or {}), first | {"name": "b $x$/atomic", "parameters": CASE | {"scheduler": "atomic"}}]
    whole = {"format": 1, "device": "none", "num_sms": 4, "stand_in": "a test's figures", "traces": traces}
    (folder / "traces.json").write_text(json.dumps(whole | changes))
    return folder / "traces.json"


def test_the_same_case_is_simulated_at_the_traces_clock(tmp_path):
    static, atomic = tilesim.compare_measured(write(tmp_path))
    assert static.simulated == tilesim.simulate(**CASE, clock_mhz=800) and atomic.simulated.scheduler == "atomic"
    toy = tilesim.load_gpu(CASE["gpu"])
    assert static.first_tile_us == pytest.approx(toy.graph_launch_us + toy.cta_setup_cycles / 800)
    assert static.trace.span_us == 10
    assert static.error_percent == pytest.approx(10 * (static.simulated.time_us - static.first_tile_us) - 100)
    (own,) = tilesim.compare_measured(write(tmp_path), case="a", pin_clock=False, stages=2)
    assert own.simulated == tilesim.simulate(**CASE, stages=2)


def test_both_are_drawn_on_one_axis_from_their_first_tile(tmp_path):
    pair = tilesim.compare_measured(write(tmp_path))[0]
    traced, simulated, _ = tilesim.plot_measured(pair).axes
    boxes = traced.collections[0]
    extents = [path.get_extents() for path in boxes.get_paths()]
    drawn = [(box.y0 + 0.5, box.x0 - pair.first_tile_us, box.x1 - pair.first_tile_us) for box in extents]
    assert drawn == [pytest.approx(stay) for stay in ((0, 0, 9), (1, 0.1, 5), (3, 0.2, 10))]
    assert list(map(to_hex, boxes.get_facecolors())) == [WHOLE_TILE, PART_OF_A_TILE, PART_OF_A_TILE]
    assert traced.get_xlim() == simulated.get_xlim() and traced.get_xlim()[1] > pair.first_tile_us + 10
    assert traced.get_title("left").startswith("NOT MEASURED (a test's figures)")
    with pytest.raises(tilesim.InputError, match="simulated already"):
        tilesim.plot_measured(pair, gpu="h100")


def test_an_sm_with_two_tiles_counts_once():
    assert sms_at_work([(0, 1, 4), (0, 3, 6), (1, 2, 3), (1, 3, 5)]) == ([0, 1, 2, 5, 6], [0, 1, 2, 1, 0])


def test_the_command(cli, tmp_path):
    file = write(tmp_path, stand_in="", device="Some GPU")
    file.write_bytes(codecs.BOM_UTF16_LE + file.read_text().encode("utf-16-le"))
    finished = cli("timeline traces.json --plot a.svg --case", "b $x$")
    assert finished.status == 0 and "measured on Some GPU" in finished.out and "a/static" not in finished.out
    assert (tmp_path / "a.svg").exists()
    finished = cli("timeline traces.json --json --gpu h100")
    assert [entry["traced_us"] for entry in json.loads(finished.out)] == [10, 10]
    assert "The card has 4 SMs and the simulation 132" in finished.err
    assert "did you mean 'a/static'" in cli("timeline traces.json --case a/statik").err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"traces": []}, "has no trace yet"),
        ({"stand_in": None}, "stand_in = None"),
        ({"num_sms": 3}, "trace 1: record 3 is on SM 3, but num_sms = 3"),
        ({"trace": {"columns": COLUMNS[1:]}}, "its columns lack sm"),
        ({"trace": {"records": [RECORDS[0][1:]]}}, "record 1 has 9 values for 10 columns"),
        ({"trace": {"records": [[0, 5, 4, *[0] * 7]]}}, "ends at 4 ns, before its start"),
        ({"trace": {"records": [[0, 5, 5, *[0] * 7]]}}, "timer was too coarse"),
        ({"trace": {"records": [[0, "soon", 5, *[0] * 7]]}}, "records has 'soon'"),
        ({"trace": {"parameters": CASE | {"Scheduler": "mine.py:Mine"}}}, "runs no file"),
        ({"trace": {"parameters": CASE | {"timeline": False}}}, "unknown parameter 'timeline'"),
        ({"trace": {"parameters": CASE | {"stages": 99}}}, "a/static: 99 stages"),
    ],
)
def test_a_bad_file_is_named(cli, tmp_path, changes, message):
    finished = cli("timeline", write(tmp_path, **changes))
    assert finished.status == 2 and message in finished.err
