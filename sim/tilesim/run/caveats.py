"""How far the winner of a comparison can be trusted."""

from collections.abc import Mapping, Sequence

from tilesim.designs.build import Recipe
from tilesim.estimate.closed_form import solve
from tilesim.estimate.scope import why_no_estimate
from tilesim.estimate.uneven import plan_of
from tilesim.gpus import Gpu
from tilesim.results.run import Result
from tilesim.run.measured_regimes import MEASURED, never_measured

GUESS_FACTOR = 2  # a guessed constant may be off by this factor either way
MIN_LEAD_SHARE = 0.6  # the share of a lead that has to survive that
TIE_PERCENT = 0.5

Run = tuple[Recipe, Result]


def caveats(winner: Run, rivals: Sequence[Run]) -> tuple[str, ...]:
    """Whether its lead is within the model's error, and whether it rests on constants that are guesses."""
    gpu, best = winner[0].gpu, winner[1]
    leads = {result.name: 100 * (result.time_us / best.time_us - 1) for _, result in rivals}
    found = []
    unmeasured = list(dict.fromkeys(name for recipe, _ in (winner, *rivals) for name in never_measured(recipe)))
    if not gpu.error_percent:
        found.append(f"{gpu.name} has no measured error, so the lead of {best.name} cannot be weighed against one.")
    elif close := [f"{name} ({lead:.1f}%)" for name, lead in leads.items() if lead <= gpu.error_percent]:
        found.append(
            f"The lead of {best.name} over {_listed(close)} is within the model's error on {gpu.name}, "
            f"{gpu.error_percent:g}%{f' for {MEASURED}' * bool(unmeasured)}."
        )
    if gpu.error_percent and unmeasured:
        found.append(f"The model's error on {gpu.name} is not known for {_listed(unmeasured)}: it was never measured.")

    behind = [rival for rival in rivals if leads[rival[1].name] > TIE_PERCENT]
    tested = [rival for rival in behind if not (why_no_estimate(winner[0]) or why_no_estimate(rival[0]))]
    resting: dict[tuple[str, ...], list[str]] = {}
    for rival in tested:
        if guesses := _decisive_guesses(winner, rival):
            resting.setdefault(guesses, []).append(rival[1].name)
    for guesses, names in resting.items():
        found.append(
            f"The lead of {best.name} over {_listed(names)} rests on {_listed(guesses)}, which no measurement of "
            f"{gpu.name} supports: much of it goes if a guess is off by a factor of {GUESS_FACTOR}."
        )
    if untested := [rival[1].name for rival in behind if rival not in tested and _guesses(gpu)]:
        found.append(
            f"The lead of {best.name} over {_listed(untested)} may rest on guessed constants, which are varied only "
            "for runs that detail estimate knows; `tilesim gpus` marks them."
        )
    return tuple(found)


def _listed(names: Sequence[str]) -> str:
    separator = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, (separator.join(names[:-1]), names[-1])))


def _guesses(gpu: Gpu) -> list[str]:
    return [name for name, source in gpu.sources.items() if source.kind == "guess" and name != "gpc_sms"]


def _decisive_guesses(winner: Run, rival: Run) -> tuple[str, ...]:
    """The closed form says how each simulated time would move. A guess decides if it takes much of the lead, and
    leaves it within the model's error."""
    gpu, plans = winner[0].gpu, [plan_of(recipe.build()[0]) for recipe, _ in (winner, rival)]

    def ratio(changes: Mapping[str, float]) -> float:
        ahead, behind = (solve(gpu.model_copy(update=changes), plan).time_us for plan in plans)
        return float(behind / ahead)

    simulated, unchanged = rival[1].time_us / winner[1].time_us, ratio({})
    least = 1 + min((simulated - 1) * MIN_LEAD_SHARE, gpu.error_percent / 100)

    def decides(name: str, factor: float) -> bool:
        try:
            changed = {name: getattr(gpu.replace(**{name: getattr(gpu, name) * factor}), name)}
        except ValueError:  # such as an efficiency above 1
            return False
        return simulated * ratio(changed) / unchanged < least

    return tuple(name for name in _guesses(gpu) if decides(name, GUESS_FACTOR) or decides(name, 1 / GUESS_FACTOR))
