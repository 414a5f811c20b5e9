import subprocess
import sys

import pytest
import torch

from tilegemm.cli import main


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words):
        with pytest.raises(SystemExit) as exit_:
            main(["bench", *words.split()])
        return exit_.value.code, *capsys.readouterr()

    return run


def test_the_plan_needs_no_gpu(bench, tmp_path):
    status, out, _ = bench("--list --only cliffs,squares/512x512x512")
    assert status == 0 and "cliffs/1536x3072x8192" in out and "7 cases and 49 variants" in out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give --out DIR"),
        ("--list --only clifs", "'clifs' names no suite or case; choose from smoke, squares, llm, cliffs"),
        ("--out a --minutes 0", "--minutes must be above zero"),
        ("--out a --variant-seconds nan", "--variant-seconds must be above zero"),
        ("--out file", "cannot use file as a folder"),
    ],
)
def test_bad_input(bench, tmp_path, words, message):
    (tmp_path / "file").touch()
    status, out, err = bench(words)
    assert (status, out) == (2, "") and message in err


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run the campaign")
def test_no_gpu(bench):
    status, out, err = bench("--out results")
    assert (status, out) == (2, "")
    assert err == f"error: the campaign needs an NVIDIA GPU, and torch {torch.__version__} finds none\n"


def test_no_torch(tmp_path):
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('tilegemm', run_name='__main__')"
    finished = subprocess.run(
        [sys.executable, "-c", script, "bench", "--out", tmp_path], capture_output=True, text=True
    )
    assert finished.returncode == 2 and "pip install '.[kernel]'" in finished.stderr
    assert "Traceback" not in finished.stderr
