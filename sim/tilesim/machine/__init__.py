"""Ops and hardware semantics. The machine has no clock and makes no choices: it asks its driver for both."""
