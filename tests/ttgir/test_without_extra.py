"""What holds whether or not torch and Triton are installed."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import tilesim


def test_without_the_extra_the_error_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "triton")
    Path("script.py").write_text("")
    status, _, err = cli("exec script.py")
    assert status == 2 and "lacks triton" in err and "pip install '.[kernel]'" in err


def test_importing_tilesim_loads_neither_torch_nor_triton():
    code = "import sys, tilesim.cli.main; print([name for name in ('torch', 'triton') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gpu": "h10"}, "h100"),
        ({"tile": "128x128x64"}, "tile is the kernel's own choice"),
        ({"chek": True}, "did you mean 'check'"),
        ({"l2": "rotating-b"}, "use cold or warm"),
        ({"schedules": 0}, "schedules = 0"),
        ({"sm": 132}, "there is no SM 132"),
        ({"clock_mhz": -1}, "clock_mhz = -1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(tilesim.InputError, match=message), tilesim.simulated_gpu(**settings):
        pass


def test_exec_names_a_missing_script(cli):
    assert cli("exec nowhere.py") == (2, "", "error: cannot read nowhere.py: No such file or directory\n")
