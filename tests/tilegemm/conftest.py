from ttgir.conftest import pytest_configure, pytest_pycollect_makemodule  # noqa: F401
