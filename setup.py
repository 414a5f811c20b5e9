"""Builds the core. With no C compiler the install still succeeds, and runs on SimPy.

TILESIM_CFLAGS adds flags, and makes a failure to build an error: the project's own builds ask for warnings that way.
"""

import os
import sys
from pathlib import Path

from setuptools import Extension, setup

FOLDER = Path("sim/tilesim/timing/core")
EXTRA = os.environ.get("TILESIM_CFLAGS", "").split()
# Fused multiply-adds would round otherwise than Python does.
FLAGS = (
    ["/std:c11", "/fp:strict"] if sys.platform == "win32" else ["-std=c11", "-ffp-contract=off", "-fvisibility=hidden"]
)

core = Extension(
    "tilesim.timing.core._core",
    [(FOLDER / "core.c").as_posix()],
    depends=sorted(path.as_posix() for path in FOLDER.glob("*.[ch]")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    extra_compile_args=FLAGS + EXTRA,
    extra_link_args=EXTRA,
    optional=not EXTRA,
)
setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
