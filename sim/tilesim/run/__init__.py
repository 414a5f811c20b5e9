"""Timing designs: `simulate` and `compare`, with their tables, timelines and traces, and measured timelines."""
