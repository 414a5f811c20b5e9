"""Compiled Triton kernels as roles on the machine, and the device that Triton launches them on."""
