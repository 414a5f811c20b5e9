"""What a table's column names mean, whatever their case and spacing."""

import functools
import re
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tilesim.work.options import Options


def words_in(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _has_type(annotation: object, kinds: tuple[object, ...]) -> bool:
    if (origin := get_origin(annotation)) in (Annotated, Union, UnionType):
        return any(_has_type(part, kinds) for part in get_args(annotation))
    return (origin or annotation) in kinds


# The parameters whose values are whole numbers, real numbers and words.
WHOLE, REAL, WORDS = (
    frozenset(name for name, field in Options.model_fields.items() if _has_type(field.annotation, kinds))
    for kinds in ((int,), (float,), (str, Literal, Any))
)
ALIASES = {
    "mxnxk": "shape",
    "problem_size": "shape",
    "batch_size": "batch",
    "batch_count": "batch",
    "group_sizes": "groups",
    "tokens_per_expert": "groups",
    "tokens": "groups",
    "num_tokens": "groups",
    "token_count": "groups",
    "token_counts": "groups",
}
LABELS = ("name", "layer", "label", "op")  # columns that say what a row is
# The columns of a routing. Lines that agree in its places belong to one GEMM.
EXPERT = frozenset(("expert", "expert_id", "expert_idx", "expert_index", "expert_no"))
COUNT = words_in(
    "count counts n_tokens ntokens tokens_routed routed_tokens expert_count expert_counts expert_tokens expert_load "
    "load hits freq frequency logical_count num_tokens_per_expert expert_token_counts m_splits m_sizes"
)
TOKEN = frozenset(("token", "token_id", "token_idx", "token_index", "token_pos", "position", "pos"))
TOP_K_IDS = words_in(
    "topk_ids topk_idx topk_indices top_k_ids top_k_indices topk_experts top_k_experts top_experts expert_ids "
    "expert_indices selected_experts routed_experts experts"
)
ROUTING_PLACES = frozenset(
    name + ending
    for name in ("layer", "moe_layer", "step", "iter", "iteration", "rank", "routing", "name", "model")
    for ending in ("", "_id", "_idx", "_index", "_name")
) | {"batch_id", "batch_idx"}
_PARAMETERS = {name.replace("_", ""): name for name in Options.model_fields}
_PARAMETERS |= {alias.replace("_", ""): name for alias, name in ALIASES.items()}


@functools.lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """`Latency (µs)` gives `latency_us`."""
    text = re.sub("[\u00b5\u03bc]", "u", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()).replace("\u00d7", "x")
    text = re.sub(r"ops?(/|_per_| per )s(ec|econd)?\b", "ops", text).replace("/", "_per_")
    return re.sub(r"[\W_]+", "_", text).strip("_")


@functools.lru_cache(maxsize=4096)
def parameter_of(name: str) -> str | None:
    return _PARAMETERS.get(key_of(name).replace("_", ""))


def is_output(name: str) -> bool:
    """Whether `predict` wrote this column."""
    return key_of(name).startswith(("predicted_", "picked_"))


def is_top_k(key: str) -> bool:
    """Whether it is one of the columns that each hold an id of a token's experts."""
    return bool(re.fullmatch(r"(top_?k?(_ids?|_idx)?|expert_id)_?\d+(_expert|_id)?", key))


def axes_of(name: str) -> list[str] | None:
    """Of a column that holds several sizes, such as `(M, N, K)` or `BxMxKxN`."""
    letters = re.sub(r"^(shape|size|problem)|[x_]", "", key_of(name))
    if sorted(letters) not in (sorted("mnk"), sorted("bmnk")):
        return None
    return [letter.replace("b", "batch") for letter in letters]


def is_total(cell: str) -> bool:
    """Whether it labels a line that sums up the others."""
    return bool(re.match(r"((grand )?totals?|sum|summe|gesamt|mean|average)\b", cell.lower()))
