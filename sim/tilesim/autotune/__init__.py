"""Pruning for Triton's autotuner."""
