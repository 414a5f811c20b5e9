"""What uneven work adds to a plan: tiles of several lengths, pieces that wait for others, empty ids and held SMs.

List scheduling finds when the last cluster ends. It knows no shared bandwidth, so the plan takes from it only the
difference from an even share, as counts that the closed form prices.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tilesim.designs.kernel import Kernel
from tilesim.designs.reduction import sums_at_once
from tilesim.estimate.closed_form import waves_of
from tilesim.estimate.plan import Plan, Run, even_plan, id_runs
from tilesim.estimate.scope import sharing_of
from tilesim.work.partition import split_range
from tilesim.work.problem import ceil_div

Ends = tuple[float, float]  # of the first and the last of a run of pieces


def plan_of(kernel: Kernel) -> Plan:
    plan, sharing = even_plan(kernel), sharing_of(kernel)
    work, ids = id_runs(kernel.tiles), id_runs(kernel.tiles, with_empty=not sharing.is_persistent)
    is_displaced = sharing.is_persistent and (kernel.grid or 0) > plan.seats
    if not ids or (ids == work[:1] and sharing.splits == 1 and not plan.partials_bytes and not is_displaced):
        return plan
    schedule = _Schedule(kernel, plan)
    even = schedule.even()
    if sharing.next_tile == "stride":
        scheduled = schedule.by_split if sharing.by_split and not is_displaced else schedule.strided
        plain = scheduled(reduces=False)
        end = scheduled(reduces=True) if plan.partials_bytes else plain
        field, each = "reductions", schedule.waves.read + schedule.waves.write
    else:
        plain = schedule.claimed(work)
        end = plain if ids == work else schedule.claimed(ids)
        field, each = "empty_waits", schedule.waves.empty
    waits = max(0, end - max(plain, even)) if each else 0
    return plan._replace(extra_steps=(end - waits - even) / schedule.ring.period, **{field: waits and waits / each})


@dataclass(slots=True)
class _Cluster:
    seat: int  # clusters that share it share SMs
    period: float  # of a k-step, if it has them to itself
    free: float = 0.0  # when it can start a mainloop
    done: float = 0.0  # and an epilogue


class _Schedule:
    """`even`, `strided` and `claimed` give the cycles from the first clusters' start until the last one ends."""

    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self.kernel, self.plan, self.grid = kernel, plan, kernel.grid or 0
        self.slots = min(self.grid, plan.seats * kernel.resources.occupancy)
        waves = self.waves = waves_of(kernel.gpu, plan)
        slowed = (waves.traffic.slowed_first + waves.later * waves.traffic.slowed_later) / (1 + waves.later)
        self.ring = waves.mainloop(kernel.gpu.boost_mhz, slowed, is_final=True)
        self.latency = self.ring.latency + min(waves.mma, waves.load)
        sent, issued = waves.epilogue(waves.sending)
        self.store = sent if plan.relaunches or plan.overlaps else issued
        self.seats_free: dict[int, float] = {}
        self.is_parallel = sharing_of(kernel).parallel

    def even(self) -> float:
        """If the busiest cluster ran the plan's counts."""
        plan, waves = self.plan, self.waves
        rounds, steps = plan.pieces / plan.occupancy, plan.steps / plan.pieces
        self.seats_free = {0: self.latency + (plan.pieces - rounds) * steps * waves.rate}
        restarts = plan.turns - 1 + plan.relaunches * (rounds - 1)
        restarting = restarts * (waves.relaunch + self.latency + self.store * plan.overlaps)
        last_claim = (plan.draws + plan.steals) * (rounds - 1) * waves.claim
        working = self._run(_Cluster(0, self.ring.alone), 0, rounds, steps)[1] + restarting
        return float(max(working, self._run(_Cluster(1, self.ring.alone), last_claim, 1, steps)[1]))

    def strided(self, reduces: bool) -> float:
        """A cluster that finds no room runs its list where the first one exits."""
        waves, self.seats_free, stream_k = self.waves, {}, sharing_of(self.kernel).stream_k
        shared = stream_k.num_tiles if stream_k else 0
        hitting = waves.mainloop(self.kernel.gpu.boost_mhz, 0, is_final=True).alone
        room, summed = [(0.0, slot) for slot in range(self.slots)], dict[int, Ends]()
        left = Counter[int]()  # the pieces of each tile so far
        for pieces in self._piece_lists():
            (start, slot), cluster = room[0], _Cluster(room[0][1] % self.plan.seats, self.ring.alone)
            for idx, count, begin, end, steps in pieces:
                # Within stream-K's shared tiles, all but a cluster's first piece find their panels loaded.
                cluster.period = hitting if idx < shared and idx != pieces[0][0] else self.ring.alone
                if begin == end and (steps or idx in summed):  # an empty split
                    self._run(cluster, start, count, 0, 0)
                    continue
                reading, earlier = reduces * self._reading(begin, end, steps, left[idx]), summed.get(idx, (0, 0))
                epilogue = reading + (self.store if end == steps else reduces * waves.write)
                ends = self._run(cluster, start, count, end - begin, epilogue, earlier if reading else (0, 0))
                summed[idx], left[idx] = max(ends, earlier), left[idx] + 1
            heapq.heapreplace(room, (cluster.done + waves.relaunch, slot))
        return float(max(room)[0] - waves.relaunch)

    def by_split(self, reduces: bool) -> float:
        """Split after split. Each cluster takes its pieces of a run of like tiles at once, and the last of them waits
        for the same tile's piece before it."""
        waves, splits, grid, self.seats_free = self.waves, sharing_of(self.kernel).splits, self.grid, {}
        clusters = [_Cluster(i % self.plan.seats, self.ring.alone) for i in range(grid)]
        place, summed = 0, dict[int, float]()
        for split in range(splits):
            first = 0
            for count, steps in id_runs(self.kernel.tiles):
                begin, end = split_range(steps or 0, splits, split)
                reading = reduces * self._reading(begin, end, steps or 0, min(split, begin))
                adds, is_empty = reading > 0, begin == end and bool(steps or split)
                epilogue = reading + (self.store if end == steps else reduces * waves.write)
                epilogue = waves.add if adds and end != steps else epilogue
                for last in range(max(0, count - grid), count * (not is_empty)):
                    cluster, after = clusters[(place + last) % grid], (0, adds * summed.get(first + last, 0))
                    ended = self._run(cluster, 0, last // grid + 1, end - begin, epilogue, after)[1]
                    summed[first + last] = max(ended, summed.get(first + last, 0))
                place, first = place + count, first + count
        return max(cluster.done for cluster in clusters)

    def claimed(self, ids: list[Run]) -> float:
        """An id goes to whoever asks first: a free slot by a launch, or a cluster by a claim or a batch of cancels."""
        gpu, plan, waves, slots, self.seats_free = self.kernel.gpu, self.plan, self.waves, self.slots, {}
        clusters = [_Cluster(slot % plan.seats, self.ring.alone) for slot in range(slots)]
        asking = [(-waves.setup, slot, "launch") for slot in range(slots)]
        end = served = 0.0  # the chip serves one cancel at a time
        left, longest = self.kernel.tiles.total_k_steps, max(1, *self.kernel.tiles.k_steps)
        for count, steps in ids:
            left -= count * (steps or 0)
            while count:
                asked, slot, how = asking[0]
                cluster, given = clusters[slot], asked + (waves.setup if how == "launch" else waves.claim)
                # While each slot has many turns to come, in this run or of the longest tile, one stands for several.
                taken = 1 if asked < 0 else max(1, count // (2 * slots), min(count, left // (4 * slots * longest)))
                if steps is None and plan.drain_batch and how == "claim":
                    taken, given = 1, asked + gpu.clc_latency_cycles  # an id in the tail needs no search
                elif how == "drain":
                    batches = ceil_div(taken, plan.drain_batch)
                    taken = min(count, batches * plan.drain_batch)
                    served = max(served, asked) + batches * plan.drain_batch * gpu.clc_interval_cycles
                    given = max(asked + batches * gpu.clc_latency_cycles, served + gpu.clc_latency_cycles)
                count, credit = count - taken, 0.0  # the next claim waits until the loader starts on this tile
                if steps is not None:
                    began = max(cluster.free - self.latency, given)
                    end = max(end, self._run(cluster, given, taken, steps)[1])
                    credit = (
                        began + (cluster.free - began) * (taken - 1) / taken + (asked >= 0) * 2 * gpu.barrier_cycles
                    )
                if plan.relaunches or (steps is None and plan.exits):
                    restart = waves.relaunch + self.latency * bool(steps)
                    cluster.done = max(given, cluster.done) + (taken - 1) * restart
                    end = max(end, cluster.done - gpu.load_latency_cycles * (steps is None))
                    asked, how = cluster.done + gpu.cta_gap_cycles, "launch"
                elif steps is None and plan.drain_batch:
                    asked, how = given, "drain"
                else:
                    asked, how = max(given + (taken - 1) * waves.claim, credit), "claim"
                heapq.heapreplace(asking, (asked, slot, how))
        closing = 2 * waves.release - gpu.load_latency_cycles  # no store is on its way at such an end
        for asked, _, how in sorted(asking) if any(steps is None for _, steps in ids) else ():  # a last request fails
            served = max(served, asked) + (plan.drain_batch if how == "drain" else 1) * gpu.clc_interval_cycles
            end = max(end, (how != "launch") * (served + gpu.clc_latency_cycles + closing))
        if plan.draws and self.grid > slots:  # the clusters that found no room launch at the end, and draw nothing
            turns, place = divmod(self.grid - 1, slots)
            exited = sorted(cluster.done for cluster in clusters)[place]
            end = max(end, exited + turns * (waves.relaunch + waves.claim + 2 * waves.release))
        return end

    def _reading(self, begin: int, end: int, steps: int, earlier: int) -> float:
        """The cycles in which a piece takes the sums of the `earlier` ones of its tile, if it does."""
        kernel, gpu = self.kernel, self.kernel.gpu
        if not self.is_parallel or not begin:
            return float((begin > 0) * self.waves.read)
        at_once, trips = sums_at_once(kernel)
        trips, each = trips * ceil_div(earlier, at_once), kernel.partial_bytes / gpu.intake_bytes_per_cycle
        return float((end == steps) * (self.waves.read + (earlier - 1) * each + (trips - 1) * gpu.load_latency_cycles))

    def _run(
        self, cluster: _Cluster, given: float, count: float, steps: float, epilogue: float = -1, after: Ends = (0, 0)
    ) -> Ends:
        """Runs pieces that are alike. Their epilogues, by default stores, wait for the pieces that end at `after`."""
        mainloop, overlaps = steps * cluster.period, self.plan.overlaps
        epilogue = (self.store if epilogue < 0 else epilogue) + self.waves.search
        lap, shared = max(mainloop, epilogue) if overlaps else mainloop + epilogue, 0.0
        if steps:
            given += self.latency
            shared = max(self.seats_free.get(cluster.seat, 0), given) + count * steps * self.waves.rate
            self.seats_free[cluster.seat] = shared
        begin = max(cluster.free, given)
        first = max(cluster.done, begin + mainloop, after[0])  # when the first and the last epilogue begin
        last = max(first + (count - 1) * (epilogue if overlaps else lap), begin + mainloop + (count - 1) * lap)
        last = max(last, shared, after[1])
        spare = cluster.done if count <= 1 else last - (lap - epilogue)  # when the other accumulator is free
        cluster.done = last + epilogue
        cluster.free = max(begin + count * mainloop, shared, spare) if overlaps else cluster.done
        return first + epilogue, cluster.done

    def _piece_lists(self) -> Iterator[list[tuple[int, int, int, int, int]]]:
        """Each cluster's pieces, in runs: the first one's tile, a count, `k_begin`, `k_end` and the tile's k-steps."""
        sharing = sharing_of(self.kernel)
        splits, shared, stride = sharing.splits, sharing.stream_k, self.grid // sharing.splits
        whole: list[list[tuple[int, int, int]]] = [[] for _ in range(stride)]
        first, end = shared.num_tiles if shared else 0, 0
        for count, steps in id_runs(self.kernel.tiles):
            start, end = max(first, end), end + count
            for idx in range(start, min(end, start + stride)):
                whole[(idx - first) % stride].append((idx, ceil_div(end - idx, stride), steps or 0))
        for cluster in range(stride * splits):
            cut = [(idx, 1, begin, end, shared.k_steps) for idx, begin, end in shared.pieces(cluster)] if shared else []
            team, split = divmod(cluster, splits)
            if pieces := cut + [(idx, count, *split_range(k, splits, split), k) for idx, count, k in whole[team]]:
                yield pieces
