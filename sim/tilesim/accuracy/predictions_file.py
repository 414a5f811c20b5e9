"""A table with its predictions, as CSV."""

from tilesim.accuracy.results import Prediction, Predictions
from tilesim.tables.columns import is_output
from tilesim.tables.sheet import sheet_text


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
