"""`tilesim ptx`, on a ring that is written by hand."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import tilesim
from helpers import SCENARIOS
from tilesim.compiled.device.launch_file import read_launch
from tilesim.compiled.ptx.syntax import parse

PTX, LAUNCH = ((SCENARIOS / f"cuda/copy.{suffix}").read_text() for suffix in ("ptx", "toml"))


def save(ptx=("", ""), launch=("", ""), encoding="utf-8"):
    assert ptx[0] in PTX and launch[0] in LAUNCH
    Path("copy.ptx").write_text(PTX.replace(*ptx, 1), encoding)
    Path("copy.toml").write_text(LAUNCH.replace(*launch, 1), encoding)


def line_of(text):
    return next(i for i, line in enumerate(PTX.splitlines(), 1) if text in line)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_passes_and_says_that_nothing_was_computed(cli, encoding):
    save(encoding=encoding)
    [result] = json.loads(cli("ptx copy.ptx copy.toml --full-outputs --json").out)
    assert (result["verdict"], result["dram_bytes"]) == ("pass", 2 * 256 * 320 * 2)
    assert "output tensors were not computed" in result["notes"][0]


@pytest.mark.parametrize(
    ("old", "new", "kind", "place"),
    [
        ("xor.b32 %parity, %parity, 1;", "", "deadlock", "%p, [%empty]"),
        ("[%full], 8192", "[%full], 4096", "deadlock", "%p, [%full]"),
        ("wait_group.read 0", "wait_group.read 1", "race", "bulk_group ["),
        ("bar.sync 0;", "", "undefined", "[full], 1"),
        ("%slot, 8192, %buffer", "%slot, 16384, %buffer", "undefined", "complete_tx"),
        ("%row, %row, 6", "%row, %row, 5", "race", "bulk_group ["),
        ("%p, %column, %end", "%p, %column, 256", "lost-tile", "bulk_group ["),
    ],
)
def test_a_bug_is_found_at_its_line(cli, old, new, kind, place):
    save((old, new))
    finished = cli("ptx copy.ptx copy.toml --full-outputs --json")
    [found] = json.loads(finished.out)
    assert (finished.status, found["kind"]) == (1, kind)
    assert line_of(place) in [step["line"] for step in found["steps"]]


def test_the_engines_agree_on_loops_that_become_repeats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("copy.toml").write_text(LAUNCH.replace("320", "4000"))
    cycles = []
    for engine in ("core", "simpy"):
        with tilesim.simulated_gpu(triton=False, engine=engine) as gpu:
            result = gpu.run_ptx(SCENARIOS / "cuda/copy.ptx", "copy.toml")
        assert result.engine == engine
        cycles.append(result.cycles)
    assert cycles[0] == cycles[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "has format 2"),
        ("grid = 4", "", "grid is missing"),
        ("grid = 4", "grid = 0", "has the grid (0, 1, 1)"),
        ("grid = 4", "grid = 4\nblock = 32", "has .reqntid (64, 1, 1)"),
        ("grid = 4", "grid = 3\ncluster = 2", "no whole number of clusters"),
        ("grid = 4", "grid = 4\nkernel = 'paste'", "part of the name of one of copy"),
        ("grid = 4", "grid = 4\ngird = 1", "gird = 1"),
        ("16384", "300000", "of shared memory; h100 has 227 KiB"),
        (", 320]\n", "]\n", "it has 2 parameters, and copy takes 3: 128 bytes, 128 bytes, 4 bytes"),
        ('"source",', '"sorce",', "parameter 0: unknown buffer or map 'sorce'; did you mean 'source'?"),
        ('"source",', '"x",', "parameter 0: 'x' has 8 bytes, and should have 128"),
        (", 320]\n", ", 5000000000]\n", "5000000000 does not fit in 4 bytes"),
        ('"bf16"', '"bf17"', "buffer x: unknown type 'bf17'"),
        ("[256, 320]", "[256000, 3200000]", "over 8 GiB"),
        ("[64, 64]", "[64, 512]", "map source: a box's sides are 1 to 256"),
    ],
)
def test_a_bad_launch_is_refused(cli, old, new, message):
    save(launch=(old, new))
    finished = cli("ptx copy.ptx copy.toml")
    assert finished.status == 2
    assert message in " ".join(finished.err.split())


def test_the_gpu_must_be_the_targets(cli):
    save()
    assert "compiled for sm_90a, not b200" in cli("ptx copy.ptx copy.toml --gpu b200").err


def test_structures_and_tables_of_pointers(tmp_path):
    kernels = parse(
        ".target sm_90\n.entry k(.param .align 8 .b8 s[32], .param .f64 x, .param .u16 n) { ret; }", "k.ptx"
    )
    (tmp_path / "k.toml").write_text(
        """grid = 1
        parameters = [{ 0 = "table", 8 = -2, 12 = 1.5, 16 = { i64 = 7 } }, 0.25, 65535]
        buffers.table = { type = "u64", values = ["ones", 0] }
        buffers.ones = { type = "i32", shape = 3, fill = 1 }"""
    )
    _, launch = read_launch(tmp_path / "k.toml", kernels)
    table, ones = launch.memory.allocations.values()
    assert launch.parameters == [struct.pack("<Qifq8x", table.start, -2, 1.5, 7), struct.pack("<d", 0.25), b"\xff\xff"]
    assert table.bytes.tobytes() + ones.bytes.tobytes() == struct.pack("<QQiii", ones.start, 0, 1, 1, 1)


@pytest.mark.slow
def test_it_needs_neither_torch_nor_triton():
    code = "import sys; sys.modules.update(torch=None, triton=None); from tilesim.cli.main import main; main()"
    command = [sys.executable, "-c", code, "ptx", "copy.ptx", "copy.toml", "--check"]
    assert "No violation" in subprocess.check_output(command, cwd=SCENARIOS / "cuda", text=True)
