"""Where a command's output goes, and where it must not."""

import json
import os
import subprocess
import sys

import pytest

import tilesim
from tilesim.cli.main import main
from tilesim.sweep import request

SMALL = "--shape 256x256x128"
PRINTS = """from tilesim.designs.schedulers.static import Static
print("at import")
class Prints(Static):
    def grid(self):
        print("debug")
        return super().grid()
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfdbinary):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "s.toml": 'shape = "256x256x128"',
        "t.csv": "m,n,k,us\n64,64,64,3\n",
        "g.toml": 'base = "h100"',
        "d.py": PRINTS,
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.json").symlink_to("s.toml")

    def command(line):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        return ending.value.code, *(each.decode(errors="replace") for each in capfdbinary.readouterr())

    return command


@pytest.mark.parametrize(
    "line",
    [
        "run s.toml --trace s.toml",
        "run s.toml --trace link.json",
        "compare s.toml --gpu g.toml --trace g.toml",
        "check --scheduler d.py:Prints --save d.py",
        "predict t.csv --scheduler d.py:Prints --out d.py",
        "validate t.csv --out ./t.csv",
        "calibrate t.csv --gpu g.toml --out g.toml",
        "sweep s.toml --gpu g.toml --out g.toml --restart",
        "exec d.py --trace d.py",
    ],
)
def test_an_output_never_replaces_an_input(command, tmp_path, line):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = command(line)
    assert status == 2 and "is an input" in " ".join(errors.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("predict t.csv --out -", "m,n,k,us,predicted_us"),
        ("validate t.csv --out -", "m,n,k,us,predicted_us"),
        ("sweep s.toml --out -", "case,"),
        ("run s.toml --trace -", '{"displayTimeUnit"'),
        ("run s.toml --plot -", "\ufffdPNG"),
        ("new -", '"""'),
    ],
)
def test_a_dash_is_stdout(command, tmp_path, line, start):
    status, out, _ = command(line)
    assert status == 0 and out.startswith(start) and not (tmp_path / "-").exists()


@pytest.mark.parametrize("flags", ["--trace - --json", "--trace - --plot -", "--trace a.png --plot a.png"])
def test_two_outputs_do_not_share_a_place(command, flags):
    assert command(f"run s.toml {flags}")[:2] == (2, "")


@pytest.mark.parametrize("verb", ["run", "compare", "sweep", "check --cases 2"])
def test_a_design_prints_to_stderr(command, verb):
    status, out, errors = command(f"{verb} {SMALL} --scheduler d.py:Prints --json")
    assert status == 0 and json.loads(out) and "debug" in errors


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("line", [f"run {SMALL}", "gpus --json", "--help"])
def test_a_failed_write_is_one_line(line):
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "tilesim", *line.split()], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"error: cannot write the output: No space left on device\n")


def test_a_table_comes_from_stdin_and_a_closed_pipe_is_no_violation():
    read, write = os.pipe()
    os.close(read)
    line = [sys.executable, "-m", "tilesim", "validate", "-"]
    done = subprocess.run(line, input=b"m,n,k,us\n64,64,64,3\n", stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert done.returncode == 141 and b"took column 'us'" in done.stderr and b"Error" not in done.stderr


def test_a_sweep_past_the_limit_is_refused_before_its_values_are_parsed(monkeypatch):
    parsed, cell_of = [], request.cell_of
    monkeypatch.setattr(request, "cell_of", lambda *given: parsed.append(given) or cell_of(*given))
    with pytest.raises(tilesim.InputError, match="1,000,000,000 cases"):
        tilesim.sweep(m="1:1000000:1", n="1:1000:1", k=64)
    assert len(parsed) < 10


def test_run_takes_what_sweep_takes():
    given = {"shape": "2048x2048x1024", "dtype": "e4m3", "tile": "128x256", "busy_sms": 32, "busy_for_us": "50%"}
    result, [row] = tilesim.simulate(**given), tilesim.sweep(**given, jobs=1).records()
    alone = tilesim.simulate(shape=given["shape"], dtype="fp8", tile="128x256x128", detail="estimate")
    assert result.config["tile"] == "128x256x128"
    assert result.config["busy_for_us"] == pytest.approx(alone.time_us / 2)
    assert result.time_us == pytest.approx(row["time_us"])
