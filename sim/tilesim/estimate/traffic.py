"""What a `Plan` moves through L2 and DRAM."""

from typing import NamedTuple

from tilesim.estimate.plan import ROUNDING, Plan
from tilesim.gpus import Gpu
from tilesim.timing import costs
from tilesim.timing.arithmetic import Arithmetic, Value
from tilesim.timing.costs import first_miss_rate, miss_rate


class Bytes(NamedTuple):
    """The whole kernel's traffic, counted as in `Traffic`. `slowed` is the share of k-steps that wait for DRAM."""

    loaded: Value
    loads_missed: Value
    multicast: Value  # what delivering them to further CTAs adds
    stored: Value
    stores_missed: Value
    partials_missed: Value  # the part of `stores_missed` that is not output
    slowed: Value
    slowed_first: Value  # in the first wave
    slowed_later: Value
    written_back: Value  # what a flush left in L2

    @property
    def dram(self) -> Value:
        return self.loads_missed + self.stores_missed + self.written_back


def traffic_of(gpu: Gpu, plan: Plan, xp: Arithmetic) -> Bytes:
    """A wave is a block of tiles, whole swizzle strips wide. The `major` operand's panels change along a strip."""
    footprint = plan.a_bytes + plan.b_bytes + plan.out_bytes + plan.workspace_bytes
    first_a = xp.minimum(plan.a_miss, first_miss_rate(gpu, plan.is_cold, footprint, plan.rotates_a * plan.a_bytes, xp))
    first_b = xp.minimum(plan.b_miss, first_miss_rate(gpu, plan.is_cold, footprint, plan.rotates_b * plan.b_bytes, xp))
    first_out = first_miss_rate(gpu, plan.is_cold, footprint, 0, xp)

    length, breadth = xp.where(plan.along_m, plan.rows, plan.columns), xp.where(plan.along_m, plan.columns, plan.rows)
    major = xp.where(plan.along_m, plan.a_bytes, plan.b_bytes)
    minor = plan.a_bytes + plan.b_bytes - major
    running = plan.occupancy * plan.rows * plan.columns * plan.groups / plan.waves
    across = xp.minimum(breadth, xp.maximum(plan.swizzle, running / length))
    along = xp.minimum(length, xp.maximum(1, running / across))
    strip = (minor + plan.out_bytes) * across / breadth
    wave = major * along / length + minor * across / breadth + plan.out_bytes * across / breadth * along / length
    minor_missing = miss_rate(gpu, wave / plan.groups, xp)
    major_missing = miss_rate(gpu, (major + strip) / plan.groups, xp)
    again = minor * (length / along - 1) * minor_missing + major * (breadth / across - 1) * major_missing

    slowed_a, slowed_b = costs.slowed_share(first_a), costs.slowed_share(first_b)
    first = xp.where(first_a > first_b, slowed_a, slowed_b)
    later = costs.slowed_share(xp.maximum(major_missing, minor_missing * (along < length)))
    fresh = xp.maximum(across / breadth, along / length)
    stored = plan.out_bytes * (1 + plan.accumulates)
    partials = xp.minimum(plan.workspace_bytes, plan.partials_bytes)  # a tile that stays whole leaves its part unused
    passed_on = (2 * plan.partials_bytes - partials) * miss_rate(gpu, plan.partials_distance, xp)
    partials_missed = partials * first_out + passed_on

    # After the first wave, major panels are new only in a GEMM's first strip, and minor ones where a strip starts.
    gemm, in_strip = length * breadth, length * xp.minimum(breadth, plan.swizzle)  # tiles
    in_wave = xp.where(plan.relaunches + plan.steals, plan.resident, running)
    middle = xp.maximum(0, xp.ceil(gemm * plan.groups / in_wave - ROUNDING) - 2)  # waves
    in_last = gemm * plan.groups - (middle + 1) * in_wave
    new_major = middle * xp.minimum(1, xp.maximum(in_wave, in_strip) / gemm) + (in_last > gemm - in_strip + ROUNDING)
    new_minor = middle * xp.minimum(1, in_wave / in_strip) + (in_last > in_strip - ROUNDING)
    new_a, new_b = xp.where(plan.along_m, new_major, new_minor), xp.where(plan.along_m, new_minor, new_major)
    new = xp.maximum(new_a * slowed_a, new_b * slowed_b) / (middle + 1)
    a_loaded, b_loaded = plan.a_bytes * plan.columns, plan.b_bytes * plan.rows
    b_receivers = plan.cluster_m / (1 + plan.pair)
    dirty = plan.is_flushed * gpu.flush_dirty_mb * 1e6
    return Bytes(
        loaded=a_loaded + b_loaded,
        multicast=gpu.l2_multicast_cost * (a_loaded * (plan.cluster_n - 1) + b_loaded * (b_receivers - 1)),
        loads_missed=plan.a_bytes * first_a + plan.b_bytes * first_b + again,
        stored=stored + plan.out_bytes * (gpu.l2_write_cost - 1),
        stores_missed=stored * first_out + partials_missed,
        partials_missed=partials_missed,
        slowed=xp.maximum(later, first * fresh),
        slowed_first=first,
        slowed_later=xp.maximum(later, new),
        written_back=xp.minimum(1, dirty / xp.maximum(1, footprint)) * (plan.a_bytes + plan.b_bytes),
    )
