"""A grid of runs: `request` and `plan` lay it out, `sweep` works through it, and `ranking` says what won."""
