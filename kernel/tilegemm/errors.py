"""The one error that callers see."""


class GemmError(ValueError):
    """Operands, a configuration or a device that tilegemm cannot run."""
