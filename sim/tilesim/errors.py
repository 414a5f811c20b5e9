"""Errors that are the user's to mend. The command line prints them without a traceback and exits with status 2."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from pydantic import ValidationError


class InputError(ValueError):
    """A parameter, file or configuration that cannot be used."""


class NotApplicable(InputError):
    """A scheduler that does not apply to this GPU, pipeline or problem. `compare` lists the reason and goes on."""


class DesignError(InputError):
    """A design that raised an exception or yielded nonsense. The message starts with its file and line."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {what} {name!r}; {hint}")


def from_validation(error: ValidationError) -> InputError:
    """Pydantic's findings as one line each: the key, the cause and the value given."""
    lines = []
    for finding in error.errors():
        key = str(finding["loc"][0]) if finding["loc"] else ""
        cause = finding["msg"].removeprefix("Value error, ").replace("Input should", "should")
        given = repr(finding["input"])
        if finding["type"] == "missing":
            lines.append(f"{key} is missing")
        elif key:
            verb = "has" if len(finding["loc"]) > 1 and isinstance(finding["loc"][1], int) else "="
            lines.append(f"{key} {verb} {given if len(given) <= 60 else given[:57] + '...'}: {cause}")
        else:
            lines.append(cause)
    return InputError("\n".join(dict.fromkeys(lines)))


@contextlib.contextmanager
def prefixed(place: object) -> Iterator[None]:
    """Starts the message of an input error in the block with where it arose: a file, a line or a column."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{place}: {from_validation(error)}") from None
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise
