import itertools
import json
from collections import Counter, defaultdict

import pytest
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex, to_rgb

import tilesim
from helpers import toy
from tilesim.run.timeline_plot import COLOURS, PALEST

PADDED = {"gpu": toy(), "groups": [700], "capacity": 2560, "n": 256, "k": 640, "scheduler": "clc-exit"}


@pytest.mark.parametrize("extra", [{}, {"sm": 1}, {"tile": "64x64x64", "stages": 2, "acc_stages": 1, "sm": 0}])
def test_trace_threads_never_overlap(tmp_path, extra):
    result = tilesim.simulate(**PADDED, **extra, roles=True)
    tilesim.write_trace(result, tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    threads = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            threads[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    for spans in threads.values():
        assert all(a[1] <= b[0] + 1e-9 for a, b in itertools.pairwise(sorted(spans)))
    assert max(end for spans in threads.values() for _, end in spans) == pytest.approx(result.time_us, abs=0.002)
    names = {event["args"]["name"] for event in events if event["ph"] == "M"}
    assert {"SM 0", "SM 3", "tensor core", "loader", "scheduler"} <= names
    assert ("a[1]" in names) == ("sm" in extra)
    marks = Counter(event["name"] for event in events if event["ph"] == "i")
    assert marks == Counter(launch=result.clusters_launched, steal=result.steals, empty=result.empty_tiles)


def test_each_colours_area_is_its_share_of_the_time_and_a_tiles_shade_that_of_its_stalls():
    result = tilesim.simulate(**PADDED, stages=2, timeline=True)
    areas = Counter()
    for boxes in tilesim.plot(result).axes[0].collections:
        if isinstance(boxes, PolyCollection):
            for path in boxes.get_paths():
                areas[to_hex(boxes.get_facecolor()[0])] += path.get_extents().width * path.get_extents().height
    for colour in set(areas) - set(COLOURS.values()):
        stalls = areas[colour] * to_rgb(colour)[0] / PALEST  # the full colour has no red
        areas[COLOURS["mma"]] += areas.pop(colour) - stalls
        areas[COLOURS["loads"]] += stalls
    shares = {"mma": result.tensor_busy_us, **result.idle_us}
    assert {kind: areas[colour] / 4 for kind, colour in COLOURS.items()} == pytest.approx(shares, rel=0.05)


def test_zoom_shows_slots_and_roles():
    result = tilesim.simulate(**PADDED, stages=2, sm=2)
    zoom = tilesim.plot(result, window=(1, 5)).axes[1]
    rows = [label.get_text() for label in zoom.get_yticklabels()]
    assert rows == [
        "a[0]",
        "a[1]",
        "b[0]",
        "b[1]",
        "staging[0]",
        "staging[1]",
        "epilogue",
        "loader",
        "mma",
        "scheduler",
    ]
    assert (result.detail, zoom.get_xlim()) == ("slot", (1, 5))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "t.json").write_text("old")
    result = tilesim.simulate(**PADDED, timeline=True)
    monkeypatch.setattr(json, "dumps", fail)
    with pytest.raises(tilesim.InputError, match="No space left"):
        tilesim.write_trace(result, tmp_path / "t.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("t.json", "old")]


def test_a_result_with_no_timeline_says_how_to_get_one():
    with pytest.raises(tilesim.InputError, match="timeline=True"):
        tilesim.plot(tilesim.simulate(**PADDED))
