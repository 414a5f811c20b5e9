"""No row is lost or repeated, whatever ends a sweep or one of its cases."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilesim
from tilesim.designs.schedulers.static import Static

pytestmark = pytest.mark.slow

SMALL = {"m": "256:1024:256", "n": 512, "k": 512, "stages": [2, 9], "detail": "estimate"}
LONG = ["sweep", "--m", "1:1500:1", "--n", "512", "--k", "512", "--detail", "estimate", "--out"]
FAULTY = """
import os, signal
from tilesim.designs.schedulers.static import Static

class Faulty(Static):
    def tiles(self, cta, worker):
        k = self.kernel.problem.ks[0]
        if k == 64:
            raise KeyError("oops")
        if k == 128:
            os.kill(os.getpid(), signal.SIGKILL)
        while k == 192:
            pass
        if k != 256:
            yield from super().tiles(cta, worker)
"""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "out.csv"
    tilesim.sweep(out=path, **SMALL)
    return path.read_bytes()


@settings(max_examples=25)
@given(st.data())
def test_a_file_cut_at_any_byte_is_completed(tmp_path_factory, whole, data):
    header, *lines = whole.splitlines(keepends=True)
    rest = b"".join(data.draw(st.permutations(lines)))
    path = tmp_path_factory.mktemp("cut") / "out.csv"
    path.write_bytes(header + rest[: data.draw(st.integers(0, len(rest)))])
    tilesim.sweep(out=path, jobs=1, **SMALL)
    assert path.read_bytes() == whole
    assert os.listdir(path.parent) == ["out.csv"]


def test_rows_that_are_there_are_not_run_again_and_a_users_column_stays(tmp_path, whole):
    (path := tmp_path / "out.csv").write_bytes(whole)
    frame = pd.read_csv(path).head(3).assign(time_us=[12345.5, None, 7], remark=["mine", "", ""])
    frame.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    sweep = tilesim.sweep(out=path, **dict(reversed(SMALL.items())))
    first = next(iter(sweep))
    assert (len(sweep), first["time_us"], first["remark"], first["m"]) == (8, 12345.5, "mine", 256)
    assert "held 3 of the 8" in sweep.notes[0]


def started(path):
    process = subprocess.Popen(
        [sys.executable, "-m", "tilesim", *LONG, path],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )
    while process.poll() is None and (not path.exists() or path.read_bytes().count(b"\n") < 20):
        time.sleep(0.005)
    process.send_signal(signal.SIGSTOP)
    return process


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_a_sweep_that_was_ended_goes_on(cli, tmp_path, ending):
    process = started(path := tmp_path / "out.csv")
    second = cli("", *LONG, path)
    process.send_signal(getattr(signal, ending))
    process.send_signal(signal.SIGCONT)
    _, said = process.communicate(timeout=60)
    assert second.status == 2 and "another sweep is writing" in second.err
    assert (process.returncode, said[:11]) == ((3, "Interrupted") if ending == "SIGINT" else (-9, ""))
    before = tilesim.load_sweep(path)
    assert 19 <= len(before) < 1500 and not before.is_complete
    assert f"held {len(before):,} of" in cli("", *LONG, path).err
    assert [int(row["m"]) for row in csv.DictReader(path.read_text().splitlines())] == list(range(1, 1501))


def test_another_sweeps_file_is_refused_and_kept(tmp_path, whole):
    (path := tmp_path / "out.csv").write_bytes(whole)
    for other in ({"k": 513}, {"gpu": "h200"}, {"stages": [2]}, {"swizzle": 2}):
        with pytest.raises(tilesim.InputError, match="belongs to another sweep"):
            tilesim.sweep(out=path, **SMALL | other)
    assert path.read_bytes() == whole
    assert len(tilesim.sweep(out=path, restart=True, **SMALL | {"stages": [2]})) == 4
    path.write_text("m,n,k\n1,2,3\n")
    with pytest.raises(tilesim.InputError, match="something other than a sweep"):
        tilesim.sweep(out=path, restart=True, **SMALL)
    assert path.read_text() == "m,n,k\n1,2,3\n"


@pytest.mark.parametrize("edited", ["mine.py", "resume_helper.py", "card.toml"])
def test_an_edited_file_makes_another_sweep(tmp_path, monkeypatch, edited):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("from resume_helper import Static\nclass Mine(Static): pass\n")
    Path("resume_helper.py").write_text("from tilesim.designs.schedulers.static import Static\n")
    Path("card.toml").write_text('base = "h100"\n')
    run = {"shape": "256", "scheduler": "mine.py:Mine", "gpu": "card.toml", "out": "out.csv"}
    tilesim.sweep(**run)
    assert "held 1 of" in tilesim.sweep(**run).notes[0]
    with open(edited, "a") as file:
        file.write("boost_mhz = 1000\n")
    with pytest.raises(tilesim.InputError, match="belongs to another sweep"):
        tilesim.sweep(**run)


def test_a_class_with_other_code_or_globals_makes_another_sweep(tmp_path):
    def defined(cap, expression="min(CAP, 4)"):
        exec(
            f"class Mine(Static):\n def grid(self): return {expression}",
            cell := {"Static": Static, "CAP": cap, "__name__": "cell"},
        )
        return {"shape": "1024", "scheduler": cell["Mine"], "out": tmp_path / "out.csv"}

    tilesim.sweep(**defined(2))
    assert "held 1 of" in tilesim.sweep(**defined(2)).notes[0]
    for other in (defined(3), defined(2, "min(CAP, 5)")):
        with pytest.raises(tilesim.InputError, match="belongs to another sweep"):
            tilesim.sweep(**other)


def test_an_unfinished_sweep_names_no_crossover(cli):
    cli("sweep --m 2304 --n 2048 --k 256:8192:x2 --scheduler static,stream-k --detail estimate --out o.csv")
    lines = Path("o.csv").read_text().splitlines()
    Path("o.csv").write_text("\n".join(lines[:2] + lines[-3:]))
    finished = cli("sweep o.csv --plot o.svg")
    assert finished.status == 3 and "unfinished" in finished.out and "overtakes" not in finished.out
    assert "unfinished at 4 of 12" in Path("o.svg").read_text() and "wins" not in Path("o.svg").read_text()


def test_a_stored_file_of_format_1_opens_and_goes_on(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-1.csv"), tmp_path)
    stored = tilesim.load_sweep(path).records()
    layer = {"tokens": 256, "experts": 4, "skew": 1, "routings": 2, "n": 256, "k": 128, "passes": "forward"}
    resumed = tilesim.sweep(out=path, **layer, stages=[2, 4, 9], l2_mb="x0.5", detail="estimate")
    assert (len(stored), len(resumed)) == (4, 6)
    assert resumed.records()[:4] == stored
    assert resumed.records()[4]["groups"] in {row["groups"] for row in stored}
    assert "another release" in resumed.notes[-1]


def test_a_newer_format_is_named(tmp_path, whole):
    (path := tmp_path / "out.csv").write_bytes(whole.replace(b",v1-", b",v2-"))
    with pytest.raises(tilesim.InputError, match="has format 2"):
        tilesim.load_sweep(path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_no_failing_case_ends_the_rest(cli):
    Path("faulty.py").write_text(FAULTY)
    finished = cli("sweep --m 128 --n 128 --k 64:1280:64 --scheduler faulty.py:Faulty --case-seconds 1 --out o.csv")
    rows = tilesim.load_sweep("o.csv").records()
    assert [row["status"] for row in rows] == ["failed"] * 3 + ["violation"] + ["ok"] * 16
    for row, cause in zip(rows, ["faulty.py:9: KeyError", "worker died", "over 1 s", "lost"], strict=False):
        assert cause in row["reason"] and cause in finished.out
    assert finished.status == 1
