"""Triton kernels on the simulated GPU."""

__all__: list[str] = []
