"""Timing designs: `simulate` and `compare`."""
