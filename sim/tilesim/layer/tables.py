"""A layer's GEMMs as a terminal table."""

from rich.console import Console

from tilesim.layer.results import LayerGemm, LayerTable
from tilesim.plotting.terminal import paragraph, say, show_table
from tilesim.plotting.text import microseconds


def _cells(gemm: LayerGemm) -> tuple[str, ...]:
    given = gemm.parameters
    rows = f"{sum(groups)} in {len(groups)}" if (groups := given.get("groups")) else given["m"]
    ops = given.get("epilogue_op", "") + " (second kernel)" * (given.get("fuse_epilogue") is False)
    work = " ".join(filter(None, (given["dtype"], "gather" * given.get("gather", False), ops)))
    times = microseconds(gemm.result.time_us), f"{gemm.result.tflops:,.0f}"
    return gemm.name, str(rows), str(given["n"]), str(given["k"]), work, *times, gemm.kernel


def show_layer(console: Console, layer: LayerTable) -> None:
    paragraph(console, layer.about, "bold")
    for tokens, time_us in layer.times_us.items():
        say(console)
        rows = [*map(_cells, layer.of(tokens)), ("all", "", "", "", "", microseconds(time_us), "", "")]
        show_table(console, (f"{tokens:,} tokens", "m", "n", "k", "", "us", "TFLOP/s", "kernel"), rows, (0, 4, 7))
    say(console)
    for note in layer.notes:
        paragraph(console, note, "dim")
