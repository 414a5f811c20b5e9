"""Simulated against measured times: `predict`, `validate` and `calibrate`."""
