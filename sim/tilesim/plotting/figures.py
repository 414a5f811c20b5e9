"""What figures share. They are made without pyplot, so they need no display and leave no global state."""

import functools
import io
from pathlib import Path

from matplotlib.figure import Figure

from tilesim.files import PathLike, check_image_path, replacing
from tilesim.plotting.text import printable

DPI = 130
NOTEBOOK_DPI = 90
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255")


def finish_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Saves it if there is a path, and lets a notebook show it, which otherwise takes pyplot."""
    if path is not None:
        check_image_path(path)
        with replacing(path) as draft:
            figure.savefig(draft, dpi=DPI, format=Path(path).suffix[1:].lower() or "png")
    vars(figure)["_repr_png_"] = functools.partial(png_of, figure, NOTEBOOK_DPI)
    return figure


def png_of(figure: Figure, dpi: int = DPI) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, dpi=dpi, format="png")
    return image.getvalue()


def label(text: object) -> str:
    """Users' text for a figure, where dollar signs would start a formula."""
    return printable(text).replace("$", r"\$")
