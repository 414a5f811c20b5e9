"""The small cases of a design. What the user pins stays pinned, except for sizes that are too large to check."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tilesim.checking.case import Case
from tilesim.checking.invariants import Invariant
from tilesim.designs.build import resolve
from tilesim.designs.kernel import Assumption
from tilesim.errors import DesignError, InputError
from tilesim.work.config import ClusterShape, TileShape
from tilesim.work.options import MAX_SIZE, Options, canonical_key, parse_options, sizes_of
from tilesim.work.problem import DTYPE_BYTES, ceil_div, problem_of

T = TypeVar("T")
Pick = Callable[[Sequence[T]], T]  # the first element is the simplest
Parameters = dict[str, Any]

MAX_SIDE, MAX_TILES, MAX_K_STEPS, MAX_GROUPS, MAX_SEATS = 8, 24, 32, 8, 8  # in cluster tiles, for what stays pinned
SIZES = ("shape", "m", "n", "k", "batch", "groups", "capacity")
TIMING_ONLY = ("busy_sms", "busy_from_us", "busy_for_us", "launch", "l2", "clock_mhz", "detail", "extrapolate")
CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1))
SETTINGS: dict[str, Sequence[object]] = {
    "acc_stages": (1, 2),
    "clc_stages": (1, 2, 3),
    "clc_throttle": (True, False),
    "drain_batch": (2, 1, 3),
    "min_k_steps": (1, 2),
    "raster": ("m", "n"),
    "swizzle": (1, 2, 4),
    "epilogue": ("staged", "direct"),
}


class Space:
    """`shrunk` names the pinned sizes that small ones stand in for."""

    def __init__(
        self,
        pinned: Mapping[str, object],
        dropped: frozenset[Assumption] = frozenset(),
        invariants: Sequence[Invariant] = (),
    ) -> None:
        given = {canonical_key(key): value for key, value in pinned.items() if value is not None}
        self.options: Options = parse_options(given)
        self.dropped, self.invariants = dropped, tuple(invariants)
        self.pinned = {key: getattr(self.options, key) for key in given if key not in (*SIZES, *TIMING_ONLY)}
        self.sizes: Parameters = {axis: size for axis, size in sizes_of(self.options).items() if size}
        self.sizes |= {key: getattr(self.options, key) for key in ("batch", "groups", "capacity") if key in given}
        if "groups" in self.sizes:  # refuses groups that do not fit their capacity, before small ones hide that
            unset = {axis: 1 for axis in "mnk" if axis not in self.sizes and axis != self.options.group_axis}
            problem_of(self.options.model_copy(update=unset | {"capacity": self.sizes.get("capacity", MAX_SIZE)}))
        self.shrunk: set[str] = set()
        self.layouts = self._layouts()
        self.targets = self._targets(given)

    def _layouts(self) -> list[str]:
        """What the problem may be: "dense", grouped along m with "tail" or "per-group" padding, or along "k"."""
        options, sizes = self.options, self.sizes
        if options.group_axis == "k":
            return ["k"]
        if "groups" in sizes or "capacity" in sizes or options.padding != "tail":
            return [options.padding]
        if "m" in sizes or "batch" in sizes or options.swap_ab or options.k_slices > 1:
            return ["dense"]
        layouts = ["dense", "tail"] + ["per-group"] * ("padding" not in self.pinned)
        return layouts + ["k"] * ("k" not in sizes and "group_axis" not in self.pinned)

    def _targets(self, given: Parameters) -> list[Parameters]:
        """The GPUs and pipelines that the design runs on. If there is none, the first refusal is the error."""
        targets, errors = [], []
        for gpu in [self.options.gpu] if "gpu" in given else ["b200", "h100"]:
            recipe = resolve(self.options.model_copy(update={"gpu": gpu}))
            is_open = "pipeline" not in given and not recipe.gpu.is_blackwell and not recipe.is_whole_design
            for pipeline in ("cooperative", "ping-pong") if is_open else (self.options.pipeline,):
                target = {"gpu": gpu, "pipeline": pipeline, "is_blackwell": recipe.gpu.is_blackwell}
                try:
                    if self._is_whole_problem():
                        resolve(parse_options({**given, "gpu": gpu, "pipeline": pipeline})).build()
                    else:
                        self._try(target)
                    targets.append(target)
                except DesignError:
                    raise
                except InputError as error:
                    errors.append(error)
        if not targets:
            raise errors[0]
        return targets

    def _is_whole_problem(self) -> bool:
        return all(axis in self.sizes or ("groups" in self.sizes and axis == self.options.group_axis) for axis in "mnk")

    def _try(self, target: Parameters) -> None:
        """Builds a few cases, from the simplest up, until one is accepted."""
        errors = []
        for layout, nth in itertools.product(self.layouts, range(3)):
            try:
                self._draw(lambda values, nth=nth: values[min(nth, len(values) - 1)], target, layout).recipe.build()  # type: ignore[misc]
                return
            except DesignError:
                raise
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def draw(self, pick: Pick[Any]) -> Case:
        return self._draw(pick, pick(self.targets), pick(self.layouts))

    def _draw(self, pick: Pick[Any], target: Parameters, layout: str) -> Case:
        settings = self.shapes(pick, target)
        if "stages" not in settings:
            settings["stages"] = pick((2, 1, 3) if target["is_blackwell"] else (2, 3))
        settings |= {key: pick(values) for key, values in SETTINGS.items() if key not in settings}
        seats = self._seats(pick, settings)
        if "splits" not in settings:
            settings["splits"] = pick(range(min(2, seats), seats + 1))
        return self.case(settings | self._workload(pick, settings, layout), seats)

    def shapes(self, pick: Pick[Any], target: Parameters) -> Parameters:
        settings = {**self.pinned, "gpu": target["gpu"], "pipeline": target["pipeline"]}
        if "cluster" not in settings:
            settings["cluster"] = pick(
                [c for c in CLUSTERS[:2] + CLUSTERS if c[0] % 2 == 0 or not self.options.pair_mma]
            )
        if "pair_mma" not in settings:
            settings["pair_mma"] = target["is_blackwell"] and settings["cluster"][0] % 2 == 0 and pick((False, True))
        if "tile" not in settings:
            k = 128 // DTYPE_BYTES[self.options.dtype]
            # Pinned sizes mean as many tiles as in a run. Otherwise the tile only sets the epilogue's subtiles.
            usual = (64 if target["pipeline"] == "ping-pong" else 128, 256, k)
            settings["tile"] = usual if self.sizes else pick(((64, 64, k), (128, 128, k), (128, 192, k)))
        return settings

    def _seats(self, pick: Pick[Any], settings: Parameters) -> int:
        size, fewest = ClusterShape(*settings["cluster"]).size, self.options.splits or 1
        if self.options.num_sms and size <= self.options.num_sms <= size * MAX_SEATS:
            return self.options.num_sms // size
        return int(pick([max(fewest, seats) for seats in (1, 2, 3, 3, 4)]))

    def _workload(self, pick: Pick[Any], settings: Parameters, layout: str) -> Parameters:
        tile, cluster = TileShape(*settings["tile"]), ClusterShape(*settings["cluster"])
        extents = {"m": tile.m * cluster.m, "n": tile.n * cluster.n, "k": tile.k}
        sizes = self.small_sizes(extents)

        def size(axis: str, counts: Sequence[int]) -> int:
            count: int = pick(counts)
            return count and count * extents[axis] - int(pick((0, 1, extents[axis] - 1)))

        # Enough k-steps to wrap the operand ring or make three pieces, and enough tiles to wrap the others.
        steps = [1, 2, 3, 3, 4, 5, 6] + [
            n for n in (settings["stages"] + 1, 3 * settings["min_k_steps"]) if 6 < n <= 64
        ]
        deep = [n for n in (2 * settings["clc_stages"] + 1, 2 * settings["acc_stages"] + 1) if 7 < n <= 2 * MAX_TILES]
        counts = {"n": (1, 1, 2, 3), "m": (1, 2, 3, 4, 5, 7, *deep), "k": steps}
        has_few = pick((True, False, False))  # fewer tiles than clusters, where reductions get long
        if has_few:
            counts |= {"n": (1,), "m": (1, 1, 1, 2)}
        axis = {"dense": "", "k": "k"}.get(layout, "m")
        for name in "nmk":
            if name not in sizes and name != axis:
                is_wide = name == "m" and (sizes["n"] > extents["n"] or layout == "k")
                sizes[name] = size(name, counts[name][:3] if is_wide else counts[name])
        if not axis:
            return sizes | {"batch": sizes.get("batch") or (1 if has_few else pick((1, 1, 2)))}
        if "groups" not in sizes:
            lengths = (1, 2, 0, 3)[: 1 if has_few else 4] if axis == "m" else (*steps, 0)
            sizes["groups"] = [size(axis, lengths) for _ in range(1 if has_few else pick((1, 2, 3)))]
        sizes.pop(axis, None)
        groups, is_padded = sizes["groups"], "capacity" in self.sizes or "groups" not in self.sizes
        needed = max(1, max(groups) * len(groups) if layout == "per-group" else sum(groups))
        if axis == "m" and sizes.get("capacity", 0) < needed and (is_padded or layout == "per-group"):
            spare = pick((0, 1, 2)) * len(groups) if layout == "per-group" else pick((0, 1, 2, 4))
            sizes["capacity"] = needed + spare * extents["m"]
        return sizes | {"group_axis": axis, "padding": layout if axis == "m" else "tail"}

    def small_sizes(self, extents: Mapping[str, int]) -> Parameters:
        """The pinned sizes that are small enough to check as they are."""
        sizes, axis = self.sizes, self.options.group_axis
        counts = {name: ceil_div(sizes[name], extents[name]) for name in "mnk" if name in sizes}
        limits = {"m": MAX_SIDE, "n": MAX_SIDE, "k": MAX_K_STEPS}
        large = {name for name, count in counts.items() if count > limits[name]}
        tiles = counts.get("m", 1) * sizes.get("batch", 1)
        if groups := sizes.get("groups"):
            lengths = [ceil_div(size, extents[axis]) for size in groups]
            tiles *= sum(lengths) if axis == "m" else len(groups)
            if len(groups) > MAX_GROUPS or max(lengths) > limits[axis]:
                large |= {"groups", "capacity"}
        if tiles * counts.get("n", 1) > MAX_TILES:
            large |= {"m", "n", "batch", "groups", "capacity"}
        if sizes.get("capacity", 0) * counts.get("n", 1) > 2 * MAX_TILES * extents["m"]:
            large.add("capacity")
        self.shrunk |= large & set(sizes)
        return {name: size for name, size in sizes.items() if name not in large}

    def case(self, parameters: Parameters, seats: int) -> Case:
        given = {key: value for key, value in parameters.items() if value is not None}
        return Case(given, seats, dropped=self.dropped, invariants=self.invariants)
