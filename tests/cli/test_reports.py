from pathlib import Path

import pytest

import tilesim
from helpers import SCENARIOS

pytestmark = pytest.mark.slow
SCENARIO = 'about = "<script>alert(1)</script>"\nshape = "512x512x256"\nscheduler = ["static", "stream-k"]\n'


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("run s.toml", 0, ["&lt;script&gt;", "The GPU is h100", "tile 128x256x64", "<img"]),
        ("run s.toml --detail estimate", 0, ["detail estimate"]),
        ("compare s.toml", 0, ["&lt;script&gt;", "stream-k", "The lead of", "<img"]),
        ("sweep s.toml --k 256,512 --gpu b200 --jobs 1", 0, ["The GPU is b200", "<table>", "<img"]),
        (f"check --scheduler {SCENARIOS}/padded-story/step2.py:Stealer --gpu b200", 1, ["violation", "<img"]),
    ],
)
def test_a_report_stands_alone(cli, command, status, words):
    Path("s.toml").write_text(SCENARIO)
    assert cli(f"{command} --report out/page.html").status == status
    page = Path("out/page.html").read_text()
    assert [text for text in (f"tilesim {command}", *words) if text not in page] == []
    assert "<script" not in page
    assert "http" not in page.replace("\n", "").split("base64")[0]


def test_a_report_must_be_html(cli):
    assert "must end in .html" in cli("run --shape 512x512x256 --report s.toml").err


@pytest.mark.parametrize(
    ("parameters", "change"),
    [
        ({"shape": "2048x2048x4096", "stages": 2}, {"stages": 4}),
        ({"shape": "1536x3072x8192"}, {"scheduler": "stream-k"}),
        (
            {"gpu": "b200", "groups": [500, 300], "capacity": 32768, "n": 1024, "k": 256, "scheduler": "clc-exit"},
            {"scheduler": "clc-drain"},
        ),
    ],
)
def test_a_remedy_is_a_run(parameters, change):
    result, [(name, value)] = tilesim.simulate(**parameters, what_if=True), change.items()
    assert f"With {name} {value} it takes {tilesim.simulate(**parameters | change).time_us:,.2f} us" in result.limit
    assert " With " not in tilesim.simulate(**parameters).limit


def test_tiles_can_be_coloured_by_group():
    result = tilesim.simulate(groups=[300, 0, 700], n=1024, k=512, timeline=True)
    axes = tilesim.plot(result, colour_by="group").axes[0]
    boxes = [len(each.get_paths()) for each in axes.collections[1:19]]
    assert boxes[::-1][:3] == [3 * 4, 0, 6 * 4]
    with pytest.raises(tilesim.InputError, match="groups or a batch"):
        tilesim.plot(tilesim.simulate(shape="256x256x64", timeline=True), colour_by="group")


def test_the_shipped_trace_says_that_it_was_not_measured(cli):
    assert "NOT MEASURED" in cli("timeline", SCENARIOS / "simulated-trace.json").out
