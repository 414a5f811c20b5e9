"""Which column is the measured time, and times that the hardware cannot have."""

import pytest

import tilesim
from tilesim.tables.table import measured_us, read_table


def times(column=None, unit=None, **cells):
    return measured_us(read_table([{"m": 1000, "n": 1000, "k": 1000, **cells}]), column, unit)


@pytest.mark.parametrize(
    ("cells", "us"),
    [
        ({"TFLOPS": 100, "GB/s": 900}, 20),  # 2e9 flops at 1e8 a microsecond
        ({"TFLOP/s": 100, "tokens/s": 5, "compile_time_s": 3, "bytes_per_sec": 1}, 20),
        ({"Ours v2 (GFLOPs)": 1e5}, 20),
        ({"tflops": 1, "time (msec)": 0.02}, 20),
        ({"ms": 0.02, "std_ms": 1, "max_ms": 2, "cpu_time_us": 3}, 20),
        ({"min_us": 18, "mean_us": 21, "median_us": 20}, 20),
        ({"Duration [ns]": 20000}, 20),
        ({"kernel time (\u03bcs)": 20}, 20),
        ({"ms_cublas": 0.02}, 20),
        ({"seconds": 2e-5}, 20),
        ({"latency_us": 20, "other_ms": 1}, 20),
        ({"time": "0.02 ms"}, 20),
    ],
    ids=lambda each: "+".join(each) if isinstance(each, dict) else "",
)
def test_known_names(cells, us):
    assert times(**cells) == [pytest.approx(us)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"GB/s": 900}, "no column is known.*'GB/s'"),
        ({"tokens_per_s": 900, "compile_time_s": 2, "S": 128, "TFLOPS/W": 1}, "no column is known"),
        ({"queue_ms": 1}, "'queue_ms' is not known as a kernel's time"),
        ({"cublas_ms": 1, "Triton (TFLOPS)": 2}, r"several.*'cublas_ms', 'Triton \(TFLOPS\)'"),
        ({"latency": 1}, "'latency' names no unit"),
    ],
)
def test_other_names_are_refused_by_name(cells, message):
    with pytest.raises(tilesim.InputError, match=message):
        times(**cells)


def test_the_user_may_name_any_column_but_a_rate_of_bytes_gives_no_unit():
    assert times("queue", queue_ms=1, cublas_ms=2) == [1000]
    assert times("cuBLAS", "us", **{"mean cuBLAS time": 7, "Triton time": 9}) == [7]
    with pytest.raises(tilesim.InputError, match="names no unit"):
        times("GB/s", **{"GB/s": 900})


@pytest.mark.parametrize(("us", "doubt"), [(200, ""), (0.2, "faster than"), (100, "faster than"), (2e5, "far slower")])
def test_a_time_far_from_the_roofline_is_questioned(us, doubt):
    # 4096^3 is 137 GFLOP, which takes 128 us at the peak of 132 SMs at 1980 MHz.
    notes = tilesim.validate([{"shape": "4096x4096x4096", "t": us}], time_column="t", time_unit="us", jobs=1).notes
    assert notes[0] == "took column 't' as the measured time, in us"
    assert [doubt in note for note in notes if note.startswith("doubtful")] == [True] * bool(doubt)
