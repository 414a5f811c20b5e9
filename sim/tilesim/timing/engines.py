"""One run at one clock: on the core where that can do it, and otherwise on SimPy."""

from collections.abc import Callable, Sequence

from tilesim.errors import InputError
from tilesim.machine.launch import Launch
from tilesim.machine.violation import Violation
from tilesim.results.timeline import Timeline
from tilesim.timing.driver import TimingDriver
from tilesim.timing.recorder import Recording
from tilesim.timing.reference.engine import Reference
from tilesim.timing.tally import Tally
from tilesim.work.options import Options

ENGINES: dict[str, type[TimingDriver]] = {"simpy": Reference}
try:
    from tilesim.timing.core.engine import Core

    ENGINES["core"] = Core
except ImportError:
    pass

MAX_STEPS = {"core": 1_000_000_000, "simpy": 20_000_000}
NOT_BUILT = "the core is not built; install tilesim again where there is a C compiler"


def engine_of(options: Options) -> str:
    if options.engine and options.engine not in ENGINES:
        raise InputError(f"engine = {options.engine!r}, but {NOT_BUILT}")
    return options.engine or ("core" if "core" in ENGINES else "simpy")


def run_launches(
    start: Callable[[str], Sequence[Launch]], options: Options, clock_mhz: float, recording: Recording | None
) -> Tally:
    """`start` gives fresh launches for the engine of that name.

    The core explains nothing: on a violation, an error or an op that it does not know, the run repeats on SimPy.
    """

    def run(engine: str, launches: Sequence[Launch]) -> Tally:
        timeline = Timeline(launches[0].gpu.num_sms, recording.zoom_sm, recording.all_roles) if recording else None
        return ENGINES[engine](launches, options, clock_mhz, timeline).run()

    reason = "" if options.engine else NOT_BUILT
    if engine_of(options) == "core":
        launches = start("core")
        try:
            return run("core", launches)
        except (Exception, SystemExit) as error:
            is_whole = isinstance(error, Violation) and error.kind == "lost-tile"  # it names no role and no line
            if is_whole or _is_too_long(launches[0]):
                raise _without_simpy(error, is_whole) from None
            reason = f"the core gave up: {str(error).partition(chr(10))[0]}"
    tally = run("simpy", start("simpy"))
    if reason:
        tally.notes.append(f"It ran on SimPy, which gives the same result far more slowly, since {reason}.")
    return tally


def _is_too_long(launch: Launch) -> bool:
    return bool(launch.tiles and launch.tiles.total_k_steps * launch.cluster.size > MAX_STEPS["simpy"])


def _without_simpy(error: BaseException, is_whole: bool) -> BaseException:
    way_out = f"Only SimPy can say more, and it takes up to {MAX_STEPS['simpy']:,} k-steps; use a smaller problem."
    if isinstance(error, Violation):
        error.notes += () if is_whole else (way_out,)
        return error
    return error if isinstance(error, InputError) else InputError(f"the core gave up: {error}. {way_out}")
