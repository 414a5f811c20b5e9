"""Predictions as CSV, and the tables of a validation and of a calibration, for the terminal and for HTML alike."""

import statistics
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from tilesim.accuracy.results import Calibration, Errors, Prediction, Predictions, Validation
from tilesim.plotting.terminal import paragraph, say, show_records, show_table
from tilesim.plotting.text import microseconds
from tilesim.tables.columns import is_output
from tilesim.tables.sheet import sheet_text

LEGEND = (
    "Errors are in percent of the measured time; a bias above zero is too slow. Rank is Spearman's correlation. "
    "The roofline is overhead + max(flops / rate, bytes / bandwidth), fitted for each GPU to these same rows."
)
SHOWN_GROUPS = 6

Cells = dict[str, str]


def rows_text(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def headline(validation: Validation) -> str:
    return f"mean error {validation.mape:.1f}% on {rows_text(validation.rows)}"


def _error_cells(name: str, errors: Errors, roofline: Errors | None) -> Cells:
    return {
        "error %": name,
        "rows": f"{errors.rows:,}",
        "mean": f"{errors.mape:.1f}",
        "median": f"{errors.median:.1f}",
        "p90": f"{errors.p90:.1f}",
        "bias": f"{errors.bias:+.1f}",
        "rank": "" if errors.rank_correlation is None else f"{errors.rank_correlation:.3f}",
        "roofline mean": f"{roofline.mape:.1f}" if roofline else "",
    }


def error_table(validation: Validation) -> list[Cells]:
    kinds = {"gpu ": validation.by_gpu, "": validation.by_regime, "scheduler ": validation.by_scheduler}
    groups = {f"  {kind}{name}": each[name] for kind, each in kinds.items() if len(each) > 1 for name in each}
    rows = [_error_cells(name, g.errors, g.roofline) for name, g in {"all rows": validation.overall, **groups}.items()]
    if roofline := validation.overall.roofline:
        rows.append(_error_cells("fitted roofline", roofline, None))
    return rows


def varying_keys(validation: Validation) -> list[str]:
    keys = dict.fromkeys(key for point in validation.points for key in point.given)
    return [key for key in keys if len({point.given.get(key) for point in validation.points}) > 1]


def describe_row(given: Mapping[str, Any], keys: list[str]) -> str:
    """The parameters among `keys`, briefly."""
    parts, is_dense = [], all(axis in given and axis in keys for axis in "mnk")
    for key in (key for key in keys if key in given):
        value = str(given[key])
        if key == "groups" and len(sizes := value.split()) > SHOWN_GROUPS:
            value = " ".join(sizes[:SHOWN_GROUPS]) + " ..."
        if is_dense and key in "mnk":
            parts += ["x".join(str(given[axis]) for axis in "mnk")] * (key == "m")
        else:
            parts.append(value if key in ("gpu", "dtype", "scheduler") else f"{key} {value}")
    return ", ".join(parts)


def worst_table(validation: Validation) -> list[Cells]:
    keys = varying_keys(validation)
    return [
        {
            "worst rows": ": ".join(filter(None, (point.place.rpartition(", ")[2], describe_row(point.given, keys)))),
            "measured us": microseconds(point.measured_us),
            "predicted us": microseconds(point.predicted_us),
            "error %": f"{point.error:+.1f}",
        }
        for point in validation.worst
    ]


def describe_regrets(validation: Validation) -> str:
    if not (regrets := validation.regrets):
        return ""
    return (
        f"Problems measured in several configurations: {len(regrets):,}. The predicted best is "
        f"{statistics.mean(regrets):.1f}% slower than the measured best on average, and {max(regrets):.1f}% at worst."
    )


def show_validation(console: Console, validation: Validation) -> None:
    paragraph(console, f"{validation.table}: {headline(validation)}", "bold")
    for table in (error_table(validation), worst_table(validation)):
        say(console)
        show_records(console, table)
    say(console)
    if regrets := describe_regrets(validation):
        paragraph(console, regrets)
    paragraph(console, LEGEND, "dim")


def show_calibration(console: Console, calibration: Calibration) -> None:
    scores = [
        [
            score.table,
            f"{score.fitted_rows:,}",
            f"{score.after.rows:,} {'held-out' if score.is_held_out else 'in-sample'}",
            *(f"{error:.1f}" for error in (score.before.mape, score.after.mape, score.after.median, score.after.p90)),
        ]
        for score in calibration.scores
    ]
    show_table(console, ["error %", "rows fitted", "rows scored", "mean before", "mean after", "median", "p90"], scores)
    constants = [
        [c.name, f"{c.before:g}", f"{c.after:g}", f"{c.spread:.1f}", "at a bound" * c.at_bound]
        for c in calibration.fitted
    ]
    if constants:
        say(console)
        show_table(console, ["fitted constant", "before", "after", "+/- %", ""], constants)
    if calibration.undetermined:
        say(console)
        paragraph(
            console, f"The rows cannot determine these, which stay as they were: {', '.join(calibration.undetermined)}."
        )


def predictions_text(predictions: Predictions) -> str:
    """The table's own columns, less those of an earlier prediction, and then the new ones."""
    kept = [i for i, name in enumerate(predictions.header) if not is_output(name)]
    added = [_added(prediction) for prediction in predictions]
    names = list(
        dict.fromkeys(["predicted_us", "predicted_tflops", "predicted_by", *(n for row in added for n in row)])
    )
    rows = (
        [*(prediction.cells[i] for i in kept), *(own.get(name, "") for name in names)]
        for prediction, own in zip(predictions, added, strict=True)
    )
    return sheet_text([*(predictions.header[i] for i in kept), *names], rows)


def _added(prediction: Prediction) -> dict[str, str]:
    result = prediction.result
    if result is None:
        return {"predicted_by": f"none: {prediction.reason}"}
    picked = {f"picked_{key}": value for key, value in prediction.picked.items() if value is not None}
    return {
        "predicted_us": f"{result.time_us:.4f}",
        "predicted_tflops": f"{result.tflops:.4g}" if result.tflops < 1000 else f"{result.tflops:.0f}",
        "predicted_by": result.detail + " extrapolated" * result.extrapolated,
        **{key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in picked.items()},
    }
