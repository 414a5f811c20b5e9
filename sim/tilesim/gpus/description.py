"""The figures that describe one GPU. Cycles are SM cycles."""

import contextlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tilesim.errors import from_validation, unknown

Count = Annotated[int, Field(gt=0, le=1 << 20)]
Rate = Annotated[float, Field(ge=1e-3, le=1e9)]
Cost = Annotated[float, Field(ge=0, le=1e7)]


class Source(BaseModel):
    """Where a figure comes from. A `guess` has no measurement behind it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["datasheet", "measured", "fitted", "guess", "user"] = "user"
    source: str = ""


class Gpu(BaseModel):
    """One GPU. `sources` says where each figure comes from."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    arch: Literal["hopper", "blackwell"]
    bases: tuple[str, ...] = Field((), repr=False)  # the names of the descriptions that it inherits from, nearest first
    sources: dict[str, Source] = Field(default_factory=dict, repr=False)

    gpc_sms: tuple[Annotated[int, Field(gt=0, le=256)], ...] = Field(
        min_length=1, max_length=64, description="SMs in each group that a cluster must fit inside"
    )
    smem_per_sm_kib: Count = Field(description="shared memory of one SM")
    smem_per_cta_kib: Count = Field(description="most shared memory that one CTA may use")
    tmem_columns: int = Field(ge=0, description="tensor memory of one SM, in columns of 128 lanes")
    warps_per_sm: Count = Field(description="most resident warps")
    registers_per_sm: Count = Field(description="32-bit registers of one SM")

    flops_per_cycle: Count = Field(description="dense bf16 flops of one SM")
    dram_gb: float = Field(80, gt=0, le=1e5, description="Its memory, which scripts on the simulated GPU are told")
    has_int8: int = Field(1, ge=0, le=1, description="1 if its fastest MMA takes int8, and otherwise 0")
    smem_bytes_per_cycle: Rate = Field(description="rate at which an MMA reads its operands")
    mma_latency_cycles: Cost = Field(description="from an MMA's last tensor-core cycle until it is seen complete")
    mma_issue_cycles: Cost = Field(description="least time that one k-step holds the tensor core")
    mma_instruction_cycles: Cost = Field(0, description="least time of one MMA instruction, however narrow")
    smem_fill_share: float = Field(0, ge=0, le=1, description="share of TMA's writes that delay an MMA's reads")

    load_latency_cycles: Cost = Field(description="a TMA load that hits L2, beyond its transfer time")
    dram_extra_cycles: Cost = Field(description="what an L2 miss adds to that, at boost_mhz")
    dram_queue_cycles: Cost = Field(0, description="what a DRAM that is always busy adds to a miss")
    tma_issue_cycles: Cost = Field(description="least time that one load holds the SM's TMA unit")
    tma_request_cycles: Cost = Field(description="TMA time for each request, a row's piece of up to 128 bytes")
    intake_bytes_per_cycle: Rate = Field(description="what one SM can receive, multicast included")
    store_bytes_per_cycle: Rate = Field(description="what one SM can send")
    drain_elements_per_cycle: Rate = Field(description="accumulator elements that an epilogue reads and converts")

    copy_bytes_per_cycle: Rate = Field(64, description="what one SM can load through pointers")
    copy_request_cycles: Cost = Field(1.5, description="least time for each 128-byte line that such a load touches")
    copy_issue_cycles: Cost = Field(4, description="an SM's issue time for one warp's load, with its address")
    sync_issue_cycles: Cost = Field(4, description="an SM's issue time for each warp at a bar.sync")
    sync_cycles: Cost = Field(30, description="what a bar.sync holds its warps beyond that")
    sm_spread: float = Field(0, ge=0, le=50, description="percent by which the fastest and slowest SMs differ")

    l2_mb: Rate = Field(description="L2 size")
    l2_hit_mb: Rate = Field(description="reuse distance up to which everything hits L2")
    l2_miss_mb: Rate = Field(description="reuse distance from which everything misses")
    l2_bytes_per_cycle: Rate = Field(description="L2 bandwidth, shared by all SMs")
    l2_write_cost: float = Field(1, ge=1, le=100, description="L2 bandwidth that a write takes, against a read")
    l2_atomic_cost: float = Field(2, ge=1, le=100, description="and an atomic add, against a write")
    l2_multicast_cost: float = Field(0, ge=0, le=1, description="and a further receiver of a multicast, against a read")
    flush_dirty_mb: Cost = Field(0, description="what a benchmark's flush leaves in L2 to be written back")
    dram_peak_tbps: Rate = Field(description="DRAM bandwidth on the datasheet")
    dram_efficiency: float = Field(ge=0.01, le=1, description="share of that which kernels reach")
    dram_stall: float = Field(0, ge=0, le=0.95, description="how much a busy DRAM's late loads hold up an SM")

    barrier_cycles: Cost = Field(description="from an arrive until a waiter on the same SM runs")
    remote_cycles: Cost = Field(description="from one SM to another in its cluster")
    atomic_cycles: Rate = Field(description="round trip of a global atomic or flag access")
    fence_cycles: Cost = Field(0, description="what fences add to an atomic that hands over data in workspace")
    group_search_cycles: Cost = Field(description="finding the group that a tile id belongs to")
    clc_latency_cycles: Cost = Field(0, description="round trip of a try_cancel")
    clc_interval_cycles: Cost = Field(0, description="time between try_cancel requests served, across the chip")

    graph_launch_us: Cost = Field(description="kernel launch inside a CUDA graph")
    graph_replay_us: Cost = Field(0, description="start of a graph, which its kernels share")
    stream_launch_us: Cost = Field(description="kernel launch on a stream")
    grid_wait_us: Cost = Field(0.5, description="from a kernel's end until a dependent launch's wait for it returns")
    workspace_clear_us: Cost = Field(0, description="clearing the counters of a reduction along K before a launch")
    reduce_kernel_cycles: Cost = Field(0, description="the second kernel of k_slices, beyond moving its bytes")
    reduce_bytes_per_cycle: Rate = Field(1e9, description="rate at which that kernel adds up the slices")
    cta_setup_cycles: Cost = Field(description="from a CTA's launch to its first op: barriers, descriptors, TMEM")
    cluster_setup_cycles: Cost = Field(description="what a cluster of several CTAs adds to that")
    cta_gap_cycles: Cost = Field(description="from a CTA's last op to the next launch in its place")

    boost_mhz: float = Field(ge=100, le=1e9, description="SM clock with little load, in MHz")
    clock_sag: float = Field(ge=0, le=1, description="how much longer a cycle lasts with every tensor core busy")
    sag_onset: float = Field(0, ge=0, le=0.9, description="load at which sag starts; busy tensor cores are 1")
    dram_power: float = Field(0, ge=0, le=2, description="the load that DRAM adds at its full rate")
    sustained_sag: float = Field(0, ge=0, le=1, description="what a long kernel adds to clock_sag")
    sustained_after_us: Rate = Field(1500, description="length of a kernel that adds half of that")
    idle_sag: float = Field(0, ge=0, le=2, description="how much longer a cycle lasts while one SM works alone")

    error_percent: Cost = Field(0, description="mean error on measurements that were not fitted; 0 if none is known")

    @model_validator(mode="after")
    def _consistent(self) -> "Gpu":
        if self.l2_miss_mb <= self.l2_hit_mb:
            raise ValueError(f"l2_miss_mb ({self.l2_miss_mb:g}) must be above l2_hit_mb ({self.l2_hit_mb:g})")
        if self.smem_per_cta_kib > self.smem_per_sm_kib:
            raise ValueError("smem_per_cta_kib must not be above smem_per_sm_kib")
        return self

    @property
    def num_sms(self) -> int:
        return sum(self.gpc_sms)

    @property
    def is_blackwell(self) -> bool:
        return self.arch == "blackwell"

    @property
    def dram_bytes_per_us(self) -> float:
        return self.dram_peak_tbps * self.dram_efficiency * 1e6

    def max_clusters(self, cluster_size: int) -> int:
        """Clusters that fit at one CTA per SM. What a GPC has left over is stranded."""
        return sum(sms // cluster_size for sms in self.gpc_sms)

    def replace(self, **figures: object) -> "Gpu":
        """A copy with other figures, validated."""
        for key in figures.keys() - type(self).model_fields.keys():
            raise unknown("figure", key, FIGURES)
        figures = sized_to_l2(dict(self), figures)
        sources = self.sources | {key: Source() for key in figures if key in FIGURES}
        try:
            return Gpu.model_validate({**dict(self), "sources": sources, **figures})
        except ValidationError as error:
            raise from_validation(error) from None


def sized_to_l2(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The reuse distances that hit and miss grow with a new `l2_mb`, unless they are changed too."""
    with contextlib.suppress(KeyError, TypeError, ValueError):  # validation names a size that is no number
        if 0 < (factor := float(changes["l2_mb"]) / base["l2_mb"]) != 1:
            return {key: base[key] * factor for key in ("l2_hit_mb", "l2_miss_mb")} | dict(changes)
    return dict(changes)


FIGURES = tuple(key for key in Gpu.model_fields if key not in ("name", "arch", "bases", "sources"))
