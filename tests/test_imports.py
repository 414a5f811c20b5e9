"""What importing the packages does. The layers themselves are import-linter's rules in pyproject.toml."""

import graphlib
import inspect
import pickle
import subprocess
import sys
from unittest import mock

import grimp
import pytest

import tilesim
from helpers import ROOT


def python(*arguments):
    finished = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.parametrize("package", ["tilesim", "tilegemm"])
def test_files_import_each_other_in_no_cycle(package):
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert any(imports.values())
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


def test_importing_tilesim_loads_no_large_library():
    loaded = python("-c", "import sys, tilesim; print(*sys.modules)").split()
    assert not {"matplotlib", "hypothesis", "torch", "triton", "scipy"} & set(loaded)


def test_every_export_is_there_and_listed():
    assert set(tilesim.__all__) <= set(dir(tilesim))
    assert all(getattr(tilesim, name).__name__ == name for name in tilesim.__all__ if name != "GPU_NAMES")
    assert not hasattr(tilesim, "plot_nothing")


@pytest.mark.parametrize(
    "first",
    [
        "import tilesim",
        "import tilesim.check, tilesim.sweep",
        "import tilesim.sweep.plot, tilesim.check.plot",
        "from tilesim.check import tables; from tilesim.sweep.evaluate import Evaluator",
        "import tilesim.cli.main",
        "import pickle; pickle.loads(b'ctilesim.sweep.evaluate\\nEvaluator\\n.')",  # as a new worker does
        "import importlib, tilesim; importlib.reload(tilesim); import tilesim.sweep.views, tilesim.check.tables",
    ],
)
def test_check_and_sweep_are_the_functions_after_any_import(first):
    then = "import tilesim; from tilesim import check, sweep; print(check, sweep, tilesim.check, tilesim.sweep)"
    assert python("-c", f"{first}; {then}").count("<function ") == 4


@pytest.mark.parametrize("name", ["check", "sweep"])
def test_check_and_sweep_can_be_pickled_and_patched(name):
    function = getattr(tilesim, name)
    assert inspect.isfunction(function) and pickle.loads(pickle.dumps(function)) is function
    with mock.patch(f"tilesim.{name}", autospec=True) as patched:
        assert getattr(tilesim, name)("a.toml") is patched.return_value
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"tilesim.{name}", len)
        assert getattr(tilesim, name) is len
    assert getattr(tilesim, name) is function


def test_mypy_knows_the_functions(tmp_path):
    program = """
from typing import assert_type

import tilesim
import tilesim.check.tables
import tilesim.sweep.tables
from tilesim import check, sweep

assert_type(tilesim.check(), tilesim.CheckResult)
assert_type(check(), tilesim.CheckResult)
assert_type(tilesim.sweep(), tilesim.Sweep)
assert_type(sweep(), tilesim.Sweep)
assert_type(tilesim.validate("t.csv"), tilesim.Validation)
"""
    (path := tmp_path / "program.py").write_text(program)
    assert "Success" in python("-m", "mypy", path)
