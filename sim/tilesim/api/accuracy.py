"""Predicting, validating and calibrating against measurements."""

__all__: list[str] = []
