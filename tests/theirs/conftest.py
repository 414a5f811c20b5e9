"""Kernels of the CuTe DSL, quack and CUTLASS, as they are published. `make test-cutlass` installs those."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def theirs():
    if "TILESIM_THEIRS" not in os.environ:
        pytest.skip("needs the CuTe DSL, quack and CUTLASS: make test-cutlass")
    return Path(os.environ["TILESIM_THEIRS"])


@pytest.fixture
def execute(theirs):
    """Runs `tilesim exec --json` with those releases. The DSL is set up once in a process."""

    def run(dsl, quack, script, flags):
        folders = [
            theirs / f"quack-{quack}",
            theirs / f"dsl-{dsl}",
            theirs / f"dsl-{dsl}/nvidia_cutlass_dsl/dsl_packages",
        ]
        command = [sys.executable, "-m", "tilesim", "exec", "--json", script, *flags.split()]
        settings = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        finished = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
        assert finished.returncode in (0, 1), finished.stderr[-2000:]
        return json.loads(finished.stdout)

    return run
