"""Saving figures. They are made without pyplot, so they need no display and leave no global state."""

import functools
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tilesim.errors import InputError
from tilesim.files import replacing
from tilesim.plotting.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGE_FORMATS = (".png", ".svg", ".pdf")
DPI = 130
NOTEBOOK_DPI = 90
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255")


def check_image_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in IMAGE_FORMATS:
        raise InputError(f"cannot plot to {path}: its name must end in one of {', '.join(IMAGE_FORMATS)}")


def finish_figure(figure: "Figure", path: str | os.PathLike[str] | None) -> "Figure":
    """Saves it if there is a path, and lets a notebook show it, which otherwise takes pyplot."""
    if path is not None:
        check_image_path(path)
        with replacing(path) as draft:
            figure.savefig(draft, dpi=DPI, format=Path(path).suffix[1:].lower())
    vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def _png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    figure.savefig(image, dpi=NOTEBOOK_DPI, format="png")
    return image.getvalue()


def label(text: object) -> str:
    """Users' text for a figure, where dollar signs would start a formula."""
    return printable(text).replace("$", r"\$")
