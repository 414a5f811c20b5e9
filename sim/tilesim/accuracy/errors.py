"""How far predicted times are from measured ones, and the roofline that they have to beat."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from tilesim.accuracy.results import Errors

SMOOTHING = 0.02  # the relative error below which a fit weighs errors by their square
MIN_ROOFLINE_ROWS = 6


def errors_of(predicted_us: Sequence[float], measured_us: Sequence[float]) -> Errors:
    percent = 100 * (np.array(predicted_us) / np.array(measured_us) - 1)
    varies = len(set(predicted_us)) > 1 and len(set(measured_us)) > 1
    return Errors(
        rows=len(percent),
        mape=float(np.abs(percent).mean()),
        median=float(np.median(np.abs(percent))),
        p90=float(np.percentile(np.abs(percent), 90)),
        bias=float(percent.mean()),
        rank_correlation=float(stats.spearmanr(predicted_us, measured_us).statistic) if varies else None,
    )


def residuals(ratio: np.ndarray) -> np.ndarray:
    """For predicted over measured times. Their squares add up to about the absolute relative errors.

    A fit so minimises the figure that is reported, and a few wild rows do not pull it.
    """
    error = np.where(ratio < 2, ratio - 1, 1 + np.log(ratio / 2))
    return np.asarray(error / (error**2 + SMOOTHING**2) ** 0.25)


def fit_roofline(flops: Sequence[float], nbytes: Sequence[float], measured_us: Sequence[float]) -> list[float] | None:
    """The times of `overhead + max(flops / rate, bytes / bandwidth)`, with all three fitted to these very rows."""
    if len(measured_us) < MIN_ROOFLINE_ROWS:
        return None
    measured, work, moved = np.array(measured_us), np.maximum(1.0, flops), np.maximum(1.0, nbytes)

    def times(logs: np.ndarray) -> np.ndarray:
        overhead, per_flop, per_byte = np.exp(logs)
        return np.asarray(overhead + np.maximum(work * per_flop, moved * per_byte))

    starts = [
        np.log([measured.min() * share, np.quantile(measured / work, q), np.quantile(measured / moved, q)])
        for share, q in ((0.9, 0.0), (0.5, 0.1), (0.5, 0.5))
    ]
    fits = [
        optimize.least_squares(lambda logs: residuals(times(logs) / measured), start, bounds=(start - 20, start + 20))
        for start in starts
    ]
    return list(map(float, times(min(fits, key=lambda fit: fit.cost).x)))
