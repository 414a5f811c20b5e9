import pytest

import tilesim
from tilesim.tables.scenario import read_scenario

CLEAN = 'gpu = "b200"\nshape = "256x512x128"\npair_mma = true\nscheduler = "clc"\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("# caf\xe9\n" + CLEAN).encode("cp1252"),
        CLEAN.replace(" ", "\u00a0").encode(),
        b'GPU = "B200"\nm = 256\nn = 512.0\nk = "128"\npair-mma = true\nscheduler = ["CLC"]',
        'format = 1\ngpu = "b200"\nshape = "256 \u00d7 512 \u00d7 128"\npair_mma = true\nscheduler = "clc"'.encode(),
        b'gpu = "b200"\nshape = [256, 512, 128]\npair_mma = true\nscheduler = "clc"',
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "s.toml").write_bytes(saved)
    expected = tilesim.simulate(gpu="b200", shape="256x512x128", pair_mma=True, scheduler="clc")
    assert tilesim.simulate(tmp_path / "s.toml") == expected


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({"k": 64}, {"m": 256, "n": 512, "k": 64}),
        ({"shape": "1x2x3"}, {"m": 1, "n": 2, "k": 3}),
        ({"groups": [5, 0]}, {"n": 512, "k": 128, "groups": [5, 0]}),
    ],
)
def test_arguments_override_the_file(tmp_path, changes, sizes):
    (tmp_path / "s.toml").write_text(CLEAN)
    config = tilesim.simulate(tmp_path / "s.toml", **changes).config
    assert {key: config[key] for key in ("m", "n", "k", "groups") if key in config} == sizes


def test_cases_and_paths_relative_to_the_file(tmp_path):
    (tmp_path / "s.toml").write_text(
        'gpu = "card.toml"\nscheduler = "static, mine.py:S"\n[[case]]\nstages = 2\n[[case]]\nlabel = "deep"\nstages = 4'
    )
    cases = read_scenario(tmp_path / "s.toml").cases
    assert [(case.label, case.parameters["stages"]) for case in cases] == [("stages 2", 2), ("deep", 4)]
    assert cases[0].schedulers == ["static", f"{tmp_path}/mine.py:S"]
    assert cases[1].parameters["gpu"] == f"{tmp_path}/card.toml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stagse = 4", "s.toml: unknown parameter 'stagse'; did you mean 'stages'"),
        ("[[case]]\nstages = 0", "stages = 0"),
        ("m = true", "should be a number"),
        ("case = 3", r"\[\[case\]\]"),
        ("pair_mma = true\npair-mma = false", "twice"),
        ("format = 2", "reads up to format 1"),
        ("gpu = h100", "not valid TOML.*line 1"),
        ("\0\0", "not a text file"),
        pytest.param("#" * (5 << 20), "over the limit", id="huge"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(tilesim.InputError, match=message):
        read_scenario(tmp_path / "s.toml")
