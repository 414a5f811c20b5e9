import importlib.util
from pathlib import Path

import pytest

import tilesim

ROOT = Path(__file__).parents[1]
SCENARIOS = ROOT / "scenarios"
SCHEDULERS = ["per-tile", "static", "atomic", "split-k", "stream-k", "clc", "clc-exit", "clc-drain"]


def toy(**figures):
    return tilesim.load_gpu(ROOT / "tests/timing/toy.toml").replace(**figures)


def toy_hopper(**figures):
    return toy(arch="hopper", flops_per_cycle=4096, tmem_columns=0, **figures)


def benchmark(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "benchmarks" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def protocol(declare, grid=1):
    """A whole design with no output to store, from `declare(kernel)`, which gives its roles."""

    def design(kernel):
        kernel.grid = grid
        for program in declare(kernel):
            kernel.role(program.__name__, program, ranks=getattr(program, "ranks", None))

    return design


def on(*ranks):
    def decorate(program):
        program.ranks = ranks
        return program

    return decorate


NO_OUTPUT = {"groups": [0], "n": 128, "k": 64}


def run_protocol(declare, grid=1, gpu=None, **parameters):
    return tilesim.simulate(gpu=gpu or toy(), scheduler=protocol(declare, grid), **NO_OUTPUT, **parameters)


def mostly_long(cases, but):
    """A test's parameters, of which `make test` runs only those in `but`."""
    return [case if case in but else pytest.param(case, marks=pytest.mark.long) for case in cases]
