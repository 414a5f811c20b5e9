"""`tilesim layer`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tilesim
from tilesim.cli.flags import JsonFlag, LibraryFlag, one_scheduler, option, with_parameters
from tilesim.cli.output import exiting_on_violation, print_result, progress_bar, tell_written
from tilesim.layer.gemms import NOT_FOR_A_LAYER
from tilesim.layer.tables import show_layer


@with_parameters(omit=NOT_FOR_A_LAYER)
def layer(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A Hugging Face config.json, or its folder.")],
    tokens: Annotated[list[str], option("Tokens in a step, on all GPUs together; several by commas.", "N")],
    tensor_parallel: Annotated[int, option("GPUs that share each weight.", "N", "--tensor-parallel", "--tp")] = 1,
    expert_parallel: Annotated[int, option("GPUs that share the experts.", "N", "--expert-parallel", "--ep")] = 1,
    library: LibraryFlag = None,
    skew: Annotated[float, option("The i-th most popular expert has weight i^-skew.", "N")] = 0.0,
    seed: Annotated[int, option("The seed of the routing.", "N")] = 0,
    out: Annotated[Path | None, option("Also write the table here.", "CSV")] = None,
    json: JsonFlag = False,
    jobs: Annotated[int | None, option("Cores to use. By default all.", "N")] = None,
    **parameters: Any,
) -> None:
    """List the GEMMs of a model's layer, with the best kernel and its time for each."""
    routing = {"tensor_parallel": tensor_parallel, "expert_parallel": expert_parallel, "skew": skew, "seed": seed}
    with exiting_on_violation(json), progress_bar() as update:
        keywords: dict[str, Any] = one_scheduler(parameters) | routing
        table = tilesim.layer(config, tokens, library=library, out=out, jobs=jobs, progress=update, **keywords)
    print_result(table, show_layer, json)
    if out is not None:
        tell_written(out, f"{len(table.gemms)} rows")
