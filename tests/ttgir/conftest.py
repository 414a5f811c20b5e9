"""These tests compile real kernels, so without the kernel extra each module skips and says why."""

import importlib.util
import os

import pytest

MISSING = [name for name in ("torch", "triton", "ml_dtypes") if not importlib.util.find_spec(name)]


class Skipped(pytest.Module):
    def collect(self):
        pytest.skip(f"needs the kernel extra, and lacks {', '.join(MISSING)}: pip install '.[kernel]'")


def pytest_pycollect_makemodule(module_path, parent):
    if MISSING and module_path.name != "test_without_extra.py":
        return Skipped.from_parent(parent, path=module_path)
    return None


def pytest_configure(config):
    """Triton's cache ignores where a source file lies, so one that checkouts share would name another's files."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "triton"))
