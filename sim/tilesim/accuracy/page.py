"""A validation as one HTML page that needs no other file."""

from collections.abc import Sequence

from tilesim.accuracy.plot import plot_validation
from tilesim.accuracy.results import Validation
from tilesim.accuracy.tables import LEGEND, describe_regrets, error_table, headline, worst_table
from tilesim.files import PathLike
from tilesim.plotting.page import Page
from tilesim.plotting.terminal import show_records


def write_report(
    validation: Validation, path: PathLike, *, along: Sequence[str] | None = None, command: str = ""
) -> None:
    """Writes the tables and plots as one HTML page that needs no other file, under the `command` that made it."""
    page, points = Page(f"{validation.table}: {headline(validation)}", command), validation.points
    gpus, dtypes = sorted({point.gpu for point in points}), sorted({point.dtype for point in points})
    page.text(f"Measured times against simulated ones, on {', '.join(gpus)}, in {', '.join(dtypes)}.")
    show_records(page, error_table(validation))
    for text in (LEGEND, describe_regrets(validation), *(f"Note: {note}." for note in validation.notes)):
        page.text(text or "")
    page.figure(plot_validation(validation, along=along), "Predicted against measured times")
    show_records(page, worst_table(validation))
    page.write(path)
