"""Planted slowdowns: the first cause that is named, the experiment behind it, and the profile."""

import json
from pathlib import Path

import pytest

import tilesim
from helpers import mostly_long
from ttgir.gemms import line_of, operands
from ttgir.kernels import hopper, slow

WAVE = 1536, 1408  # one tile of 128 x 128 for each of an H100's SMs
# The kernel, words of its cause, and the change that gains.
PLANTED = {
    "unequal tiles": (
        {"shape": (2048, 2048, 4096), "fault": "triangle", "num_stages": 5},
        "differ in length",
        "reverse",
    ),
    "scale loads": ({"shape": (*WAVE, 2048), "fault": "scales", "num_warps": 8}, "not pipelined", "no wait for those"),
    "two stages": ({"shape": (*WAVE, 2048), "num_stages": 2}, "2 stages cannot cover", "num_stages"),
    "spills": ({"shape": (1536, 2816, 1024), "tile": (128, 256, 64), "maxnreg": 168}, "spills", ""),
    "arithmetic": (
        {"shape": (*WAVE, 1024), "fault": "arithmetic", "num_warps": 8},
        "to issue",
        "no arithmetic in the main",
    ),
    "epilogue": ({"shape": (*WAVE, 256), "fault": "epilogue"}, "The epilogue", "no arithmetic in the epilogue"),
    "misaligned": ({"shape": (*WAVE, 1024), "padding": 2}, "2 bytes at a time", "enter an SM"),
    "tile order": (
        {"shape": (1024, 16384, 4096), "tile": (128, 256, 64), "num_warps": 8},
        "the tiles' order",
        "DRAM bandwidth",
    ),
    "padded grid": ({"shape": (*WAVE, 256), "grid_factor": 40}, "Empty tiles", "launch at no cost"),
    "second wave": ({"shape": (1536, 1536, 4096), "num_stages": 5}, "1.09 waves", None),
}


def launched(name, **settings):
    with tilesim.simulated_gpu("h100", arithmetic=False, **settings) as gpu:
        slow.run(**PLANTED[name][0])
    return gpu.launches[0]


@pytest.mark.parametrize("name", PLANTED)
def test_the_first_cause_named_is_the_planted_one(name):
    result = launched(name)
    assert PLANTED[name][1] in result.limit
    assert (result.what_ifs, result.profile) == ((), None)


@pytest.mark.parametrize("name", mostly_long(PLANTED, but=("unequal tiles", "two stages", "arithmetic")))
def test_an_experiment_supports_it(name):
    (_, cause, change), result = PLANTED[name], launched(name, what_if=True)
    named, _, gain = result.limit.partition(" With ")
    assert cause in named
    if change is not None:
        assert change in gain
        assert result.what_ifs[0].time_us < 0.95 * result.time_us


def test_a_small_persistent_grid_is_not_taken_for_a_last_wave():
    with tilesim.simulated_gpu("h100", arithmetic=False) as gpu:
        hopper.static(*operands((1024, 1024, 64)))
    assert "its grid has only" in gpu.launches[0].limit


def test_a_remedy_takes_the_time_that_its_experiment_gave():
    tried = {each.change: each.time_us for each in launched("two stages", what_if=True).what_ifs}
    with tilesim.simulated_gpu("h100", arithmetic=False) as gpu:
        slow.run(**PLANTED["two stages"][0] | {"num_stages": 3})
    assert tried["num_stages=3"] == gpu.launches[0].time_us


def test_a_profile_puts_the_wait_on_the_line_of_the_load():
    result = launched("scale loads", profile=True)
    profile, place = result.profile, line_of(slow, "a scale for each k-step")
    top = profile.lines[0]
    assert ((top.file, top.line), next(iter(top.waits))) == (place, "global load")
    assert list(profile.unpipelined) == [place]
    assert sum(line.share for line in profile.lines) == pytest.approx(1)
    life_us = sum(line.time_us for line in profile.lines)
    assert life_us == pytest.approx(result.time_us - result.idle_us["launch"], rel=0.1)
    assert json.loads(json.dumps(result.to_dict()))["profile"]["occupancy"] == result.occupancy


@pytest.mark.parametrize("ptx", [False, True])
def test_a_profile_says_what_a_barrier_stands_for_and_changes_no_result(ptx):
    (a, b, c), (_, _, plain) = operands(), operands()
    for out, profile in ((plain, False), (c, True)):
        with tilesim.simulated_gpu("h100", profile=profile, ptx=ptx) as gpu:
            hopper.static(a, b, out)
    assert c.nan_to_num().equal(plain.nan_to_num())
    waits = {cause for line in gpu.launches[0].profile.lines for cause in line.waits}
    assert {"TMA load", "MMA"} <= waits


def test_exec_shows_a_profile_and_writes_a_report(cli):
    Path("<b>.py").write_text(
        "from ttgir.kernels import slow\nfor _ in range(5): slow.run((128, 128, 256), 'scales')\n"
    )
    shown = cli("exec <b>.py --no-arithmetic --report page.html")
    page = Path("page.html").read_text()
    assert (shown.status, shown.out.count("Launch ") < 5) == (0, True)
    assert "Not pipelined: " in shown.out
    assert all(text in page for text in ("tilesim exec &#x27;&lt;b&gt;.py", "global load", "data:image/png", "h100"))
    assert "<b>" not in page
