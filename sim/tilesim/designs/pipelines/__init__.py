"""The built-in mainloops."""
