"""Reading text as people save it, and writing files so that a failure loses nothing."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from tilesim.errors import InputError

MAX_TEXT_BYTES = 4 << 20
IMAGE_FORMATS = (".png", ".svg", ".pdf")

PathLike = str | os.PathLike[str]

_outputs: list[PathLike] = []  # of the command that is running
_stdout: list[TextIO] = []  # its real one


def is_dash(path: object) -> bool:
    """`-` is stdin to read, and stdout to write."""
    return str(path) == "-"


@contextlib.contextmanager
def writing_to(outputs: Iterable[PathLike]) -> Iterator[None]:
    """Within the block, a file that is one of `outputs` is refused as an input, and `-` stays today's stdout."""
    try:
        for path in outputs:
            check_output(path)
            if os.path.realpath(path) in map(os.path.realpath, _outputs):
                raise InputError(f"two outputs would go to {path}; give each a file of its own")
            _outputs.append(path)
        _stdout.append(sys.stdout)
        yield
    finally:
        _outputs.clear()
        _stdout.clear()


def check_input(path: PathLike) -> None:
    for output in _outputs:
        check_output(output, path)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, Windows-1252, or UTF-16 with a byte-order mark, with any line ending."""
    from bs4.dammit import UnicodeDammit

    check_input(path)
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if is_dash(path) else path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB")
    if path.suffix.lower() in (".xlsx", ".xlsm", ".ods") and raw.startswith(b"PK"):
        raise InputError(f"{path} is a workbook; save its sheet as CSV")
    text = (raw and UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup) or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    return parse_toml(path, read_text(path), newest_format)


def parse_toml(path: Path, text: str, newest_format: int) -> dict[str, Any]:
    """The file's table without its `format` key, which is 1 if left out."""
    try:
        table = tomllib.loads(text.replace("\u00a0", " "))  # as pasted from a web page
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
    if path is not None and not is_dash(path) and Path(path).suffix.lower() not in IMAGE_FORMATS:
        raise InputError(f"cannot plot to {path}: its name must end in one of {', '.join(IMAGE_FORMATS)}")


def check_output(path: PathLike | None, *inputs: object) -> None:
    """Refuses a path that cannot be written, before the work that would be lost."""
    if path is None or is_dash(path):
        return
    target = _target(path)
    folder = next(parent for parent in target.parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a folder that can be written to")
    for source in inputs if os.path.exists(target) else ():
        if isinstance(source, str | os.PathLike) and os.path.exists(source) and target.samefile(source):
            raise InputError(f"cannot write {path}: it is an input that is being read; choose another name")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` only if the block succeeds."""
    if is_dash(path):
        with tempfile.NamedTemporaryFile() as piped:
            yield Path(piped.name)
            stream = (_stdout or [sys.stdout])[0]
            stream.flush()
            shutil.copyfileobj(piped, stream.buffer)
        return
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
    if os.path.exists(target) and not target.is_file():
        raise InputError(f"cannot write {path}: it is not an ordinary file")
    return target
