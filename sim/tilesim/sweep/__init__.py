"""`tilesim.sweep`, a grid of runs: `plan` lays it out, `run` works through it, and `ranking` says what won."""
