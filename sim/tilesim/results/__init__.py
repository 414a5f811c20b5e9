"""What a run or a check returns: plain data."""
