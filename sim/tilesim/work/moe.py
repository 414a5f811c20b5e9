"""A mixture-of-experts layer: how its tokens are routed, and the grouped GEMMs that one GPU then runs."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tilesim.errors import InputError, from_validation
from tilesim.work.options import MAX_GROUPS, Size, Whole

Pass = Literal["forward", "dgrad", "wgrad"]
PASSES: tuple[Pass, ...] = get_args(Pass)
MAX_DRAWS = 1 << 28  # tokens x experts of one routing
DRAWS_AT_ONCE = 1 << 18


def _words(value: object) -> object:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


class Layer(BaseModel):
    """With no `tokens`, the routings are the user's own."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tokens: Size | None = Field(None, description="Tokens routed in one step, by all expert-parallel ranks together.")
    experts: Whole | None = Field(None, ge=1, le=MAX_GROUPS, description="Experts, on all ranks together.")
    top_k: Whole = Field(1, ge=1, le=MAX_GROUPS, description="Experts that each token goes to.")
    expert_parallel: Size = Field(1, description="Ranks that share the experts. The busiest one is simulated.")
    skew: float = Field(0, ge=0, le=20, description="The i-th most popular expert has weight i^-skew; 0 is even.")
    seed: Whole = Field(0, ge=0, lt=2**32, description="Seed of the routings.")
    routings: Whole = Field(20, ge=1, le=100_000, description="Routings to draw.")
    hidden: Size | None = Field(None, description="Model width. With intermediate, a gated FFN: six GEMMs.")
    intermediate: Size | None = Field(None, description="Width of one expert's FFN.")
    in_features: Size | None = Field(None, description="In place of those, one linear layer: three GEMMs. Also --k.")
    out_features: Size | None = Field(None, description="That layer's outputs. Also --n.")
    passes: Annotated[tuple[Pass, ...], BeforeValidator(_words)] = Field(
        PASSES, min_length=1, description="Some of forward, dgrad and wgrad. By default all."
    )
    capacity_factor: float | None = Field(
        None, ge=1, le=1e6, description="Rows that the buffer reserves, over an even share of the tokens."
    )

    def routed(self, routing: int) -> tuple[int, ...]:
        """Tokens for each of all the experts."""
        assert self.tokens and self.experts
        if self.top_k > self.experts:
            raise InputError(f"top_k = {self.top_k} is more than the {self.experts} experts")
        if self.tokens * self.experts > MAX_DRAWS:
            raise InputError(f"{self.tokens:,} tokens x {self.experts:,} experts is over the limit of {MAX_DRAWS:,}")
        return _route(self.tokens, self.experts, self.top_k, self.skew, self.seed, routing)

    def gemm(self, name: str, counts: Sequence[int]) -> dict[str, object]:
        """The parameters of one of `gemm_names`, on the rank that gets most of these tokens."""
        local, left_over = divmod(len(counts), self.expert_parallel)
        if left_over:
            raise InputError(f"{len(counts)} experts do not divide among {self.expert_parallel} ranks")
        groups = max((tuple(counts[i : i + local]) for i in range(0, len(counts), local)), key=sum)
        weight, _, step = name.rpartition(" ")
        inputs, outputs = self._weights()[weight]
        sizes: dict[str, dict[str, object]] = {
            "forward": {"group_axis": "m", "n": outputs, "k": inputs},
            "dgrad": {"group_axis": "m", "n": inputs, "k": outputs},
            "wgrad": {"group_axis": "k", "m": outputs, "n": inputs},
        }
        found = sizes[step] | {"groups": groups}
        if self.capacity_factor:
            found["capacity"] = max(1, math.ceil(self.capacity_factor * sum(counts) / self.expert_parallel))
        return found

    def gemm_names(self) -> list[str]:
        return [f"{weight} {step}".strip() for step in PASSES if step in self.passes for weight in self._weights()]

    def _weights(self) -> dict[str, tuple[int, int]]:
        """Each weight matrix's inputs and outputs. The gate and up projections are one GEMM."""
        ffn, linear = (self.hidden, self.intermediate), (self.in_features, self.out_features)
        if self.hidden and self.intermediate and not any(linear):
            return {"up": (self.hidden, 2 * self.intermediate), "down": (self.intermediate, self.hidden)}
        if self.in_features and self.out_features and not any(ffn):
            return {"": (self.in_features, self.out_features)}
        raise InputError("give an MoE layer either hidden and intermediate, or n and k for one linear layer")


def parse_layer(given: Mapping[str, object]) -> Layer:
    try:
        return Layer.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        raise from_validation(error) from None


@functools.lru_cache(maxsize=4096)
def _route(tokens: int, experts: int, top_k: int, skew: float, seed: int, routing: int) -> tuple[int, ...]:
    """Each token draws `top_k` different experts by weight: those whose exponential clocks ring first."""
    import numpy as np

    random = np.random.RandomState([seed, routing])  # its stream is the same in every NumPy, so a sweep can resume
    mean_waits = (1.0 + random.permutation(experts)) ** skew
    counts, at_once = np.zeros(experts, int), max(1, DRAWS_AT_ONCE // experts)
    for begin in range(0, tokens, at_once):
        waits = random.standard_exponential((min(at_once, tokens - begin), experts)) * mean_waits
        counts += np.bincount(np.argpartition(waits, top_k - 1)[:, :top_k].ravel(), minlength=experts)
    return tuple(counts.tolist())
