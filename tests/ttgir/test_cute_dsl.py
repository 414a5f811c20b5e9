"""What needs no CuTe DSL of the capture of its launches. `make test-cutlass` has the rest."""

import importlib.metadata
import sys

import pytest

import tilesim


def test_a_release_that_has_not_been_tried_is_refused_and_only_on_the_simulated_gpu(tmp_path, monkeypatch):
    for name, text in {
        "nvidia_cutlass_dsl.py": "",
        "cutlass/__init__.py": "",
        "cutlass/cute.py": "compile = abs",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "9.9.9")
    try:
        with tilesim.simulated_gpu():
            from cutlass import cute

            with pytest.raises(tilesim.InputError, match=r"9\.9\.9 has not been tried; install one of 4\.6\.0"):
                cute.compile(-3)
        assert cute.compile(-3) == 3
    finally:
        for name in ("cutlass", "cutlass.cute"):
            sys.modules.pop(name, None)
