"""Builds a CUDA program with the user's nvcc, and runs it with `recorder.cpp` in place of the CUDA runtime."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilesim.compiled.device.launcher import Launcher
from tilesim.compiled.device.replay import Replay
from tilesim.compiled.ptx.syntax import MAX_CHARACTERS, Kernel, parse
from tilesim.errors import InputError
from tilesim.files import check_input, read_text
from tilesim.machine.resources import KIB

RECORDER = Path(__file__).with_name("recorder.cpp")
LIBRARY = "libcuda.so.1"  # by that name it also serves a program that links the driver for its tensor maps
MAX_CLUSTER, MAX_SHOWN = 16, 4000
_PACKAGES = {"nvcc": "nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-cccl", "cuobjdump": "nvidia-cuda-cuobjdump"}


def is_program(path: Path) -> bool:
    check_input(path)
    if path.suffix == ".cu" or not path.is_file() or not os.access(path, os.R_OK):
        return path.suffix == ".cu"
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _folders() -> Iterator[str]:
    yield from os.get_exec_path()
    yield f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    for package, within in (("nvidia", "cu13/bin"), ("triton", "backends/nvidia/bin")):
        found = importlib.util.find_spec(package)
        yield from (f"{folder}/{within}" for folder in (found and found.submodule_search_locations) or ())


def find_tool(name: str) -> str:
    if not (found := shutil.which(name, path=os.pathsep.join(_folders()))):
        raise InputError(
            f"this needs {name}, which is not on the PATH or in CUDA_HOME; "
            f"install the CUDA Toolkit, or run: pip install {_PACKAGES[name]}"
        )
    return found


def _run(tool: str, *arguments: object, folder: Path | None = None) -> str:
    command = [find_tool(tool), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder, check=False)
    if lacking := sorted(set(re.findall(r"undefined reference to .(_*cu\w+)", done.stderr))):
        raise InputError(f"the program calls {', '.join(lacking)}, which the simulated GPU does not have")
    if done.returncode:
        raise InputError(f"{tool} failed:\n{(done.stderr or done.stdout).strip()[:MAX_SHOWN]}")
    return done.stdout


def run_program(launcher: Launcher, path: Path, arguments: Sequence[str], flags: Sequence[str], is_quiet: bool) -> int:
    """Simulates its launches, and gives its exit status. If `is_quiet`, it prints to stderr."""
    if not path.is_file():
        raise InputError(f"cannot read {path}: there is no such file")
    with tempfile.TemporaryDirectory(prefix="tilesim-") as name:
        folder = Path(name)
        (folder / LIBRARY).write_bytes(_recorder())
        program = _build(path, flags, folder, launcher) if path.suffix == ".cu" else _extract(path.absolute(), folder)
        kernels = _kernels_in(folder, launcher)
        (folder / "given").write_text(_given(launcher, kernels))
        (folder / "log").touch()
        sys.stdout.flush()
        settings = os.environ | {"TILESIM_RECORD": name, "LD_PRELOAD": str(folder / LIBRARY)}
        try:
            status = subprocess.run([program, *arguments], env=settings, stdout=2 if is_quiet else None, check=False)
        except OSError as error:
            raise InputError(f"cannot run {path}: {error.strerror}") from None
        Replay(launcher, kernels, folder / "data").play(folder / "log")
        return status.returncode


@functools.cache
def _recorder() -> bytes:
    shared = "-std=c++17", "-shared", "-cudart=none", "-Xcompiler=-fPIC", f"-Xlinker=-soname={LIBRARY}"
    with tempfile.TemporaryDirectory(prefix="tilesim-") as folder:
        _run("nvcc", *shared, RECORDER, "-o", library := Path(folder, LIBRARY))
        return library.read_bytes()


def _build(source: Path, flags: Sequence[str], folder: Path, launcher: Launcher) -> Path:
    """It keeps the PTX in `folder`, and makes no machine code."""
    architecture = f"compute_{launcher.capability[0]}0a"
    own = "-std=c++17", "--expt-relaxed-constexpr", "-lineinfo", "-cudart=none", "--keep", f"--keep-dir={folder}"
    target = f"-gencode=arch={architecture},code={architecture}"
    _run("nvcc", *own, target, source.absolute(), *flags, f"-L{folder}", f"-l:{LIBRARY}", "-o", folder / "program")
    return folder / "program"


def _extract(program: Path, folder: Path) -> Path:
    if b"libcudart.so" not in program.read_bytes():
        raise InputError(f"{program} is no CUDA program with a shared runtime; build it with nvcc -cudart shared")
    if ".ptx" not in _run("cuobjdump", "--list-ptx", program):
        raise InputError(f"{program} holds no PTX; build it with, say, -gencode arch=compute_90a,code=compute_90a")
    _run("cuobjdump", "--extract-ptx", "all", program, folder=folder)
    return program


def _kernels_in(folder: Path, launcher: Launcher) -> dict[str, Kernel]:
    """Of each, the newest form that the GPU can run, or else any."""

    def fitness(kernel: Kernel) -> tuple[bool, int]:
        major = int("0" + kernel.target.strip("sm_af")) // 10
        own = launcher.capability[0]
        return major == own or (major < own and kernel.target[-1:].isdigit()), major

    files = (path for path in sorted(folder.glob("*.ptx")) if b".entry" in path.read_bytes())
    kernels = [kernel for path in files for kernel in parse(read_text(path, MAX_CHARACTERS), path.name).values()]
    return {kernel.name: kernel for kernel in sorted(kernels, key=fitness)}


def _given(launcher: Launcher, kernels: dict[str, Kernel]) -> str:
    """What the recorder answers with, and the sizes of each kernel's parameters."""
    gpu = launcher.settings.gpu
    memories = gpu.smem_per_cta_kib * KIB, gpu.smem_per_sm_kib * KIB, round(gpu.l2_mb * KIB * KIB), gpu.registers_per_sm
    clusters = (launcher.max_clusters(size) for size in range(1, MAX_CLUSTER + 1))
    figures = launcher.capability[0], launcher.num_sms, *memories, 32 * gpu.warps_per_sm, *clusters
    lines = [[name, *(each.nbytes for each in kernel.parameters)] for name, kernel in kernels.items()]
    return "\n".join(" ".join(map(str, line)) for line in (["simulated", *gpu.name[:99].split()], figures, *lines))
