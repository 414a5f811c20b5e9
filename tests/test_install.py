"""The ways in which people install the package, each from a copy of the source with nothing built."""

import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

pytestmark = pytest.mark.slow

REPORT = (
    "import tilesim; r = tilesim.simulate(shape='512x512x512'); print(tilesim.__file__, r.engine, r.time_us, r.notes)"
)
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]


def run(*command, cwd=None, **environment):
    environment = os.environ | {"TILESIM_CFLAGS": "", "CFLAGS": "-O0"} | environment
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    for name in ("sim", "kernel"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def install_and_run(what, folder, **environment):
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", folder / "site", what, **environment)
    file, engine, time_us, notes = run(sys.executable, "-c", REPORT, cwd=folder, PYTHONPATH=str(folder / "site")).split(
        maxsplit=3
    )
    assert file.startswith(str(folder))
    assert time_us == run(sys.executable, "-c", REPORT, cwd=folder).split()[2]
    return engine, notes


def test_a_wheel_built_from_the_source_distribution_serves_later_pythons_too(source, tmp_path):
    run(
        sys.executable,
        "-c",
        f"from setuptools import build_meta; build_meta.build_sdist({str(tmp_path)!r})",
        cwd=source,
    )
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, *tmp_path.glob("*.tar.gz"))
    (wheel,) = tmp_path.glob("*.whl")
    assert "-cp311-abi3-" in wheel.name
    assert install_and_run(wheel, tmp_path, CC="no-such-compiler")[0] == "core"


def test_from_a_git_url(source, tmp_path):
    shutil.copy(ROOT / ".gitignore", source)
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -q -m source"):
        run("git", *words.split(), cwd=source)
    assert install_and_run(f"git+{source.as_uri()}", tmp_path)[0] == "core"


def test_with_no_compiler_it_runs_on_simpy_and_says_so(source, tmp_path):
    engine, notes = install_and_run(source, tmp_path, CC="no-such-compiler")
    assert engine == "simpy"
    assert "the core is not built" in notes
