"""`tilesim timeline`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.cli.flags import JsonFlag, with_parameters
from tilesim.cli.output import VIOLATION, print_json, progress, stdout, tell
from tilesim.cli.timing import TimelineFiles, WindowFlag
from tilesim.machine.violation import Violation
from tilesim.plotting.text import microseconds
from tilesim.run import measured as api
from tilesim.run.tables import say, show_table

PROBLEM = ("shape", "m", "n", "k", "batch", "groups", "group_axis", "capacity", "padding")  # the trace's to say


@with_parameters(omit=PROBLEM)
def timeline(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="traces.json from `tilegemm bench`.")],
    case: Annotated[str | None, typer.Option(metavar="NAME", help="Only this trace, or this case's traces.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the first: .png, .svg or .pdf.")] = None,
    window: WindowFlag = None,
    pin_clock: Annotated[bool, typer.Option(help="Simulate at the SM clock of the trace.")] = True,
    json: JsonFlag = False,
    **parameters: Any,
) -> None:
    """Set the tile timelines that a real GPU recorded beside the simulated ones."""
    files = TimelineFiles(plot, None, None, window)
    try:
        with progress("Simulating") as update:
            pairs = api.compare_measured(file, case=case, pin_clock=pin_clock, progress=update, **parameters)
    except Violation as violation:
        if json:
            print_json(violation.to_dict())
        else:
            say(stdout(), violation)
        raise typer.Exit(VIOLATION) from None
    first = pairs[0]
    if json:
        print_json([pair.to_dict() for pair in pairs])
    else:
        say(stdout(), f"From the first tile's start to the last one's end; traces {first.trace.origin}", "bold")
        show_table(
            stdout(), ("case", "pieces", "traced us", "simulated us", "error", "simulated MHz"), map(_row, pairs)
        )
    if (simulated_sms := first.simulated.recorded().num_sms) != first.trace.num_sms:
        tell(f"The card has {first.trace.num_sms} SMs and the simulation {simulated_sms}; give its gpu.toml to --gpu.")
    if plot:
        api.plot_measured(first, plot, window=files.window)
        tell(f"Wrote {plot} for {first.trace.name}" + "; --case chooses another" * (len(pairs) > 1))


def _row(pair: api.MeasuredPair) -> tuple[str, ...]:
    times = map(microseconds, (pair.trace.span_us, pair.simulated_span_us))
    error, clock = f"{pair.error_percent:+.1f}%", f"{pair.simulated.clock_mhz:,.0f}"
    return pair.trace.name, f"{len(pair.trace.pieces):,}", *times, error, clock
