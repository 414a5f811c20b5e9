"""Fitting a GPU's constants to measured times, through the closed form. It works on their logarithms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from tilesim.accuracy.errors import residuals
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan
from tilesim.gpus import Gpu
from tilesim.gpus.bounds import ALL_BOUNDS

NOISE = 0.04  # the relative error that a good model still has on one row
WIDE_STEP = 0.15  # sees past a nearby point where another term starts to limit the kernel
STEP = 0.002
MAX_ITERATIONS = 40


@dataclass
class Objective:
    """`plans` has, for each row, the kernels among which it takes the fastest.

    `corrections` are simulated over closed-form times, so that the fit is to what the simulation will say.
    """

    base: Gpu
    plans: Plan
    measured_us: np.ndarray
    weights: np.ndarray
    corrections: np.ndarray

    def times_us(self, values: Mapping[str, float], plans: Plan | None = None) -> np.ndarray:
        return np.asarray(self._each_time_us(values, plans or self.plans).min(axis=1))

    def _each_time_us(self, values: Mapping[str, float], plans: Plan) -> np.ndarray:
        gpu, is_triton = self.base.model_copy(update=values), plans.warps[:, 0] > 0
        if is_triton.all() or not is_triton.any():
            return np.asarray(solve(gpu, plans, np).time_us)
        times_us = np.empty(plans.warps.shape)
        for rows in (is_triton, ~is_triton):
            times_us[rows] = solve(gpu, Plan(*(field[rows] for field in plans)), np).time_us
        return times_us

    def misfit(self, values: Mapping[str, float], plans: Plan | None = None) -> np.ndarray:
        """Half the sum of its squares is the negative log-likelihood, if errors fall off exponentially."""
        ratio = self.times_us(values, plans) * self.corrections / self.measured_us
        return np.asarray(residuals(ratio) * np.sqrt(2 * self.weights / NOISE))

    def winners(self, values: Mapping[str, float]) -> Plan:
        best = self._each_time_us(values, self.plans).argmin(axis=1)
        return Plan(*(np.take_along_axis(field, best[:, None], axis=1) for field in self.plans))

    def bounds(self, name: str) -> tuple[float, float]:
        low, high = ALL_BOUNDS[name]
        if name == "l2_hit_mb":
            high = min(high, 0.9 * self.base.l2_miss_mb)
        return min(low, high / 2), high

    def start(self, name: str, values: Mapping[str, float]) -> float:
        return float(np.clip(values.get(name, getattr(self.base, name)), *self.bounds(name)))

    def width(self, name: str) -> float:
        """The standard deviation of its logarithm before any measurement."""
        low, high = self.bounds(name)
        return float(np.log(high / low) / 4)

    def evidence(self, names: Sequence[str], values: Mapping[str, float]) -> np.ndarray:
        """A column for each constant: how far one `width` of it moves each row, in units of the noise."""

        def logs(name: str, step: float) -> np.ndarray:
            return np.asarray(np.log(self.times_us({**values, name: self.start(name, values) * np.exp(step)})))

        slopes = [(logs(n, WIDE_STEP) - logs(n, -WIDE_STEP)) / (2 * WIDE_STEP) * self.width(n) for n in names]
        return np.asarray(np.array(slopes).T * np.sqrt(self.weights)[:, None] / NOISE)


def determined(
    objective: Objective,
    names: Sequence[str],
    values: Mapping[str, float],
    limit: int,
    least: float,
    first: Sequence[str],
) -> list[str]:
    """The constants that the rows pin to `1 / least` of their `width`, starting with such of `first`.

    The next is always the one whose effect those before it can mimic least.
    """
    left, chosen = objective.evidence(names, values), list[str]()
    while len(chosen) < limit:
        norms = np.linalg.norm(left, axis=0)
        preferred = [names.index(name) for name in first if norms[names.index(name)] >= least]
        i = preferred[0] if preferred else int(norms.argmax())
        if norms[i] < least:
            break
        chosen.append(names[i])
        direction = left[:, i] / norms[i]
        left = left - np.outer(direction, direction @ left)
    return chosen


def likeliest(objective: Objective, names: Sequence[str], values: Mapping[str, float]) -> dict[str, float]:
    """The likeliest values, searched from `values`. A weak pull towards the base settles what the rows leave open."""
    if not names:
        return {}
    low, high = np.log([objective.bounds(name) for name in names]).T
    centre, start = (np.log([objective.start(name, given) for name in names]) for given in ({}, values))
    widths = np.array([objective.width(name) for name in names])

    def named(logs: np.ndarray) -> dict[str, float]:
        return dict(zip(names, np.exp(logs).tolist(), strict=True))

    def misfit(logs: np.ndarray, plans: Plan | None = None) -> np.ndarray:
        return np.concatenate([objective.misfit(named(logs), plans), (logs - centre) / widths])

    def slopes(logs: np.ndarray) -> np.ndarray:
        winners = objective.winners(named(logs))  # a small step leaves them the winners
        here = misfit(logs, winners)
        return np.array([(misfit(logs + step, winners) - here) / STEP for step in STEP * np.eye(len(names))]).T

    inside = np.clip(start, low + 1e-6, high - 1e-6)
    found = optimize.least_squares(
        misfit, inside, slopes, (low, high), x_scale=widths, ftol=1e-5, max_nfev=MAX_ITERATIONS
    )
    return named(found.x)


def spreads(objective: Objective, values: Mapping[str, float]) -> dict[str, float]:
    """Each fitted constant's standard error, in percent."""
    if not values:
        return {}
    evidence = objective.evidence(list(values), values)
    variances = np.diag(np.linalg.inv(evidence.T @ evidence + np.eye(len(values))))
    return {name: 100 * objective.width(name) * float(v) ** 0.5 for name, v in zip(values, variances, strict=True)}
