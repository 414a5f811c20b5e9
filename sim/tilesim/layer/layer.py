"""A model in, a table out: each GEMM of one of its layers, with the fastest kernel that a library can build."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from tilesim.errors import InputError, from_validation, prefixed
from tilesim.files import PathLike, check_output, write_text
from tilesim.gpus import load_gpu
from tilesim.layer.config import ConfigSource, Model, read_model
from tilesim.layer.gemms import NOT_FOR_A_LAYER, Step, Types, gemms_of
from tilesim.layer.results import LayerGemm, LayerTable
from tilesim.picks.libraries import ANY, Library, library_named
from tilesim.tables.sheet import sheet_text
from tilesim.work.options import Options, canonical_key, parse_options
from tilesim.workers import Progress, map_rows

MAX_STEPS = 64
SCOPE = (
    "All times are simulated, each GEMM by itself. Attention, norms, routing, the quantizing of inputs and "
    "communication are not counted."
)
_Task = tuple[int, str, dict[str, Any], Options, Library]


def layer(
    config: ConfigSource,
    tokens: int | str | Iterable[int | str],
    *,
    tensor_parallel: int = 1,
    expert_parallel: int = 1,
    library: str | None = None,
    skew: float = 0.0,
    seed: int = 0,
    out: PathLike | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> LayerTable:
    """Picks and times a kernel for each GEMM of one layer of the model in a Hugging Face `config.json`.

    That is an MoE layer if the model has experts. `tokens` has the tokens of each step, on all GPUs together, which
    are routed with `skew` and `seed` as in `sweep`. `library` is "tilegemm", "triton", "cutlass" or "deepgemm", and
    limits the picks to what that can build. Other keywords are parameters of every GEMM, such as `gpu` and `dtype`.
    """
    from tilesim.picks.pick import require_kernel, suited  # which needs NumPy, as a plain run does not

    check_output(out, config)
    model, chosen = read_model(config), library_named(library)
    given = {canonical_key(key): value for key, value in parameters.items() if value is not None}
    if own := [name for name in given if name in NOT_FOR_A_LAYER]:
        raise InputError(f"{own[0]} does not apply to a layer, whose GEMMs come from the model and get a kernel each")
    options = parse_options(given)
    gpu, dtype = load_gpu(options.gpu), given.pop("dtype", None) and options.dtype
    types = Types(dtype, dtype) if dtype else Types(*model.quantized_dtypes())
    steps = _steps(tokens, tensor_parallel=tensor_parallel, expert_parallel=expert_parallel, skew=skew, seed=seed)

    tasks: list[_Task] = []
    for step in steps:
        for name, sizes in gemms_of(model, step, types, chosen.gathers):
            with prefixed(name):
                own_library = chosen if name != "router" or chosen.takes(sizes["dtype"], gpu) else ANY
                options = suited(parse_options({"extrapolate": True, **sizes, **given, "gpu": gpu}), own_library)
                require_kernel(options, own_library)
            fusion = {"fuse_epilogue": False} if not options.fuse_epilogue and "epilogue_op" in sizes else {}
            tasks.append((step.tokens, name, sizes | given | fusion, options, own_library))
    gemms = map_rows(_pick, tasks, jobs, progress, "Picking kernels")
    table = LayerTable(_about(model, gpu.name, steps[0], chosen), gemms, _notes(model, types, chosen, gemms))
    if out is not None:
        rows = table.records()
        write_text(out, sheet_text(list(rows[0]), [list(map(str, row.values())) for row in rows]))
    return table


def _steps(tokens: int | str | Iterable[int | str], **settings: float) -> list[Step]:
    listed = [tokens] if isinstance(tokens, str) or not isinstance(tokens, Iterable) else tokens
    counts = [
        count for each in listed for count in (each.replace(",", " ").split() if isinstance(each, str) else [each])
    ]
    if not 0 < len(counts) <= MAX_STEPS:
        raise InputError(f"give 1 to {MAX_STEPS} counts of tokens, such as 128,4096, not {len(counts)}")
    try:
        return list(dict.fromkeys(Step.model_validate({"tokens": count, **settings}) for count in counts))
    except ValidationError as error:
        raise from_validation(error) from None


def _pick(task: _Task) -> LayerGemm:
    from tilesim.picks.pick import fastest

    tokens, name, parameters, options, library = task
    with prefixed(name):
        result, picked = fastest(options, library)
    return LayerGemm(tokens, name, parameters | picked, library.describe(result.config, load_gpu(options.gpu)), result)


def _about(model: Model, gpu: str, step: Step, library: Library) -> str:
    sizes = {"tensor": step.tensor_parallel, "expert": step.expert_parallel}
    parts = [f"One {'MoE ' * (model.num_experts > 1)}layer of {model.model_type or 'the model'} on {gpu}"]
    parts += [f"{kind} parallel {size}" for kind, size in sizes.items() if size > 1]
    return ", ".join(parts + [f"kernels for {library.name}"] * bool(library.name))


def _notes(model: Model, types: Types, library: Library, gemms: list[LayerGemm]) -> list[str]:
    has_experts = model.num_experts > 1
    notes = {
        SCOPE: True,
        "The experts' rows are those of the busiest rank, in one routing.": has_experts,
        f"{library.name} gathers no rows, and sorting them is not counted.": has_experts and not library.gathers,
        "At decode, engines fold kv_b into attention, as batched products of the same weights.": model.kv_lora_rank,
        "The experts' inputs are taken to be in mxfp4, as their weights are.": types.experts != types.dense,
    }
    doubts = (note for gemm in gemms for note in gemm.result.notes if note.startswith("No measurement"))
    return [note for note, applies in notes.items() if applies] + sorted(set(doubts), key=len)[-1:]
