import numpy as np
import pytest

import tilesim
from tilesim.sweep.ranges import values_of


@pytest.mark.parametrize(
    ("name", "given", "values"),
    [
        ("stages", "2:5", [2, 3, 4, 5]),
        ("stages", "2..3, 8", [2, 3, "8"]),
        ("k", "256:1000:256", [256, 512, 768]),
        ("k", "256:2048:x2", [256, 512, 1024, 2048]),
        ("k", "100:1000:*1.5", [100, 150, 225, 338, 506, 759]),
        ("k", "1:1000:x10", [1, 10, 100, 1000]),
        ("skew", "0:0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("k", range(1, 3), [1, 2]),
        ("k", np.array([4, 8]), [4, 8]),
        ("k", [1, "2:3"], [1, 2, 3]),
        ("tile", "64:128:x2x256x64, 128 X 128 x 64", ["64x256x64", "128x256x64", "128x128x64"]),
        ("tile", (128, 256, 64), [[128, 256, 64]]),
        ("cluster", [(1, 1), "2x1"], [[1, 1], "2x1"]),
        ("shape", "512:1024:x2", ["512x512x512", "1024x1024x1024"]),
        ("groups", "1,2,0; 3 4", ["1,2,0", " 3 4"]),
        ("groups", [[1, 2], [3]], [[1, 2], [3]]),
        ("scheduler", "static, mine.py:A", ["static", "mine.py:A"]),
    ],
)
def test_lists_and_ranges(name, given, values):
    assert values_of(name, given) == values


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("8:2:x2", "runs backwards; write 2:8:x2"),
        ("256:256:1024", "FIRST:LAST:STEP"),
        ("256-1024", "not a range such as"),
        ("1:8:0", "step of zero"),
        ("0:8:x2", "never ends"),
        ("1:8:x1", "never ends"),
        ("256:16384", "16,129 values; say how to step"),
        ("1:999999999999:1", "over the limit"),
        ("1:2:x1.000000001", "over the limit"),
        ("4,096", "thousands separator"),
        ("1:b", "not a range"),
        ([], "no values"),
    ],
)
def test_bad_ranges(given, message):
    with pytest.raises(tilesim.InputError, match=f"k: .*{message}"):
        values_of("k", given)
