"""The simulated GPU, as Triton and torch see it."""
