"""Commands."""

from collections.abc import Callable

COMMANDS: dict[str, Callable[..., None]] = {}
SETTINGS: dict[str, dict[str, bool]] = {}
