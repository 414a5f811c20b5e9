"""Saving figures. They are made without pyplot, so they need no display and leave no global state."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tilesim.errors import InputError
from tilesim.report.text import printable
from tilesim.textfiles import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGE_FORMATS = (".png", ".svg", ".pdf")
DPI = 130


def check_image_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in IMAGE_FORMATS:
        raise InputError(f"cannot plot to {path}: its name must end in one of {', '.join(IMAGE_FORMATS)}")


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    check_image_path(path)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=DPI, format=Path(path).suffix[1:].lower())


def label(text: object) -> str:
    """Users' text for a figure, where dollar signs would start a formula."""
    return printable(text).replace("$", r"\$")
