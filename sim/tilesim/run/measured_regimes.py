"""Which kinds of run a shipped GPU's `error_percent` was measured on."""

from tilesim.designs.build import Recipe
from tilesim.designs.catalogue import built_in_name
from tilesim.gpus import GPU_NAMES, load_gpu

MEASURED = "dense 16-bit GEMMs"


def never_measured(recipe: Recipe) -> list[str]:
    """What sets the run apart from those. The error of a user's own description is taken at its word."""
    options, gpu, pipeline = recipe.options, recipe.gpu, built_in_name(recipe.pipeline)
    if all(gpu.sources.get("error_percent") != load_gpu(name).sources.get("error_percent") for name in GPU_NAMES):
        return []
    has_triton_table = "h100-hbm2e" in (gpu.name, *gpu.bases)
    schedulers = ("static", "per-tile", "clc") if gpu.is_blackwell else ("static", "per-tile", "split-k", "stream-k")
    differences = {
        options.dtype: options.dtype not in ("bf16", "fp16"),
        "groups": bool(options.groups),
        "a fused epilogue": options.epilogue_op != "none",
        "gathered rows": options.gather,
        "held SMs": bool(options.busy_sms),
        recipe.scheduler_name: built_in_name(recipe.scheduler) not in schedulers,
        f"the {recipe.pipeline_name} pipeline": pipeline is None or (pipeline == "triton" and not has_triton_table),
    }
    return [name for name, differs in differences.items() if differs]
