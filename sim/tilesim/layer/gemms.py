"""The GEMMs that one GPU runs in a decoder layer's forward pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from tilesim.errors import InputError
from tilesim.layer.config import Model
from tilesim.work.dtypes import DTYPES
from tilesim.work.moe import parse_layer
from tilesim.work.options import Size, Whole
from tilesim.work.problem import ceil_div

Gemm = tuple[str, dict[str, Any]]  # its name and its parameters
NOT_FOR_A_LAYER = (
    *("shape", "m", "n", "k", "batch", "groups", "group_axis", "capacity", "padding", "out_dtype", "accumulate"),
    *("epilogue_op", "gather", "tile", "mma_n", "pdl"),
)


class Step(BaseModel):
    """`tokens` are those of all GPUs together. Where there are more expert ranks than tensor ranks, attention and the
    dense parts are data parallel; where there are fewer, each expert is split among the rest."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    tokens: Size
    tensor_parallel: Size = 1
    expert_parallel: Size = 1
    skew: float = Field(0, ge=0, le=20)
    seed: Whole = Field(0, ge=0, lt=2**32)


class Types(NamedTuple):
    dense: str
    experts: str


def _split(size: int, what: str, ranks: int) -> int:
    if size % ranks:
        raise InputError(f"{what} = {size} does not divide among {ranks} ranks")
    return size // ranks


def gemms_of(model: Model, step: Step, types: Types, gathers: bool) -> Iterator[Gemm]:
    tensor, expert = step.tensor_parallel, step.expert_parallel
    if max(tensor, expert) % min(tensor, expert):
        raise InputError(f"of tensor_parallel = {tensor} and expert_parallel = {expert}, one must divide the other")
    dense = {"m": ceil_div(step.tokens, max(1, expert // tensor)), "dtype": types.dense}
    for name, sizes in _attention(model, tensor):
        yield name, dense | sizes
    if model.num_experts <= 1:
        if expert > 1:
            raise InputError("the model has no experts, so expert_parallel cannot be above 1")
        yield from _ffn(model, "mlp", dense, _split(model.intermediate_size, "intermediate_size", tensor))
        return
    yield "router", dense | {"n": model.num_experts, "k": model.hidden_size, "dtype": model.plain_dtype}
    routing = {"experts": model.num_experts, "top_k": model.num_experts_per_tok, "in_features": 1, "out_features": 1}
    layer = parse_layer(step.model_dump(exclude={"tensor_parallel"}) | routing)
    routed = {"groups": layer.gemm("forward", layer.routed(0))["groups"], "dtype": types.experts}
    width = _split(model.expert_size, "an expert's intermediate size", max(1, tensor // expert))
    (name, up), down = _ffn(model, "experts", routed, width)
    yield from ((name, up | ({"gather": True} if gathers else {})), down)
    if model.shared_size:
        yield from _ffn(model, "shared", dense, _split(model.shared_size, "the shared experts' size", tensor))


def _attention(model: Model, ranks: int) -> Iterator[Gemm]:
    """Projections of one input are one GEMM, as inference engines merge them."""
    hidden, heads = model.hidden_size, _split(model.num_attention_heads, "num_attention_heads", ranks)
    if latent := model.kv_lora_rank:
        queries, compressed = heads * (model.qk_nope_head_dim + model.qk_rope_head_dim), latent + model.qk_rope_head_dim
        yield (
            "q_a + kv_a" if model.q_lora_rank else "q + kv_a",
            {
                "n": (model.q_lora_rank or queries) + compressed,
                "k": hidden,
            },
        )
        if model.q_lora_rank:
            yield "q_b", {"n": queries, "k": model.q_lora_rank}
        yield "kv_b", {"n": heads * (model.qk_nope_head_dim + model.v_head_dim), "k": latent}
        yield "o", {"n": hidden, "k": heads * model.v_head_dim}
        return
    width = model.head_dim or hidden // model.num_attention_heads
    kv_heads = ceil_div(model.num_key_value_heads or model.num_attention_heads, ranks)  # copied where they are too few
    bias = {"epilogue_op": "bias"} if model.has_qkv_bias else {}
    yield "qkv", {"n": (heads + 2 * kv_heads) * width, "k": hidden} | bias
    yield "o", {"n": hidden, "k": heads * width}


def _ffn(model: Model, name: str, rows: dict[str, Any], width: int) -> tuple[Gemm, Gemm]:
    """The first GEMM's epilogue makes the second one's operand."""
    ops = ["swiglu"] * model.is_gated + ["quantize"] * (DTYPES[rows["dtype"]].bits <= 8)
    up = {"n": width * (1 + model.is_gated), "k": model.hidden_size} | ({"epilogue_op": "+".join(ops)} if ops else {})
    first = f"{name} gate + up" if model.is_gated else f"{name} up"
    return (first, rows | up), (f"{name} down", rows | {"n": model.hidden_size, "k": width})
