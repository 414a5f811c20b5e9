"""Reading text as people save it, and writing files so that a failure loses nothing."""

import codecs
import contextlib
import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilesim.errors import InputError

MAX_TEXT_BYTES = 4 << 20
IMAGE_FORMATS = (".png", ".svg", ".pdf")

PathLike = str | os.PathLike[str]


def encoding_of(start: bytes) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16 with or without a byte-order mark, or Windows-1252, with any line ending."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB")
    if raw.startswith(b"PK\3\4") and path.suffix.lower() in (".xlsx", ".xlsm", ".ods"):
        raise InputError(f"{path} is a workbook; save its sheet as CSV")
    if encoding_of(raw) == "utf-16":
        text = raw.decode("utf-16", errors="replace")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    """The file's table without its `format` key, which is 1 if left out."""
    try:
        table = tomllib.loads(read_text(path).replace("\u00a0", " "))  # as pasted from a web page
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    check_format(path, table.pop("format", 1), newest_format)
    return table


def read_json(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    text = read_text(path, max_bytes)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def check_format(path: Path, found: object, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise InputError(f"{path} has format {found!r}, and this tilesim reads up to format {newest}")


def check_image_path(path: PathLike | None) -> None:
    if path is not None and Path(path).suffix.lower() not in IMAGE_FORMATS:
        raise InputError(f"cannot plot to {path}: its name must end in one of {', '.join(IMAGE_FORMATS)}")


def check_output(path: PathLike | None, *tables: object) -> None:
    """Refuses a path that cannot be written, before the work that would be lost."""
    if path is None:
        return
    target = _target(path)
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a folder that can be written to")
    sources = [os.path.realpath(table) for table in tables if isinstance(table, str | os.PathLike)]
    if str(target) in sources:
        raise InputError(f"cannot write {path}: it is the table that is being read")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` only if the block succeeds."""
    target = _target(path)
    draft = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _target(path: PathLike) -> Path:
    """The file that writing to `path` would change."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not an ordinary file")
    return target
