"""Generates, runs and shrinks small cases of a design. The rest of the checker knows only the machine."""
