"""Compiled kernels as roles of the machine."""
