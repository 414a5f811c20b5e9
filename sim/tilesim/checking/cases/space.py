"""The small cases of a design. What the user pins stays pinned, except for sizes that are too large to check."""

import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tilesim.checking.cases.case import Case
from tilesim.checking.cases.invariants import Invariant
from tilesim.designs.build import resolve
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.machine.launch import Assumption
from tilesim.work.config import ClusterShape, TileShape, tile_of
from tilesim.work.dtypes import DTYPES
from tilesim.work.options import MAX_SIZE, Options, canonical_key, parse_options, sizes_of
from tilesim.work.problem import Problem, ceil_div, problem_of

T = TypeVar("T")
Pick = Callable[[Sequence[T]], T]  # the first element is the simplest
Parameters = dict[str, Any]

MAX_TILES, MAX_K_STEPS, MAX_GROUPS, MAX_SEATS = 24, 32, 8, 8  # in cluster tiles, for what stays pinned
SIZES = ("shape", "m", "n", "k", "batch", "groups", "capacity")
CONDITIONS = (
    "busy_sms",
    "busy_from_us",
    "busy_for_us",
    "busy_dram_gbps",
    "launch",
    "l2",
    "clock_mhz",
    "sm_spread",
)  # that a kernel runs under
TIMING_ONLY = (*CONDITIONS, "detail", "engine", "extrapolate")
CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1))
PROBES, OPEN_SIZE = 200, 4096
USUAL_DEPTHS = {"stages": 6, "min_k_steps": 8, "clc_stages": 2, "acc_stages": 4}
# `None` is what a run would use.
SETTINGS: dict[str, Sequence[object]] = {
    "acc_stages": (1, 2, None),
    "clc_stages": (1, 2, 3),
    "clc_throttle": (True, False),
    "drain_batch": (2, 1, 2, 3, 3, 4, 4, None),
    "min_k_steps": (1, 1, 1, 2, None),
    "split_order": ("by-split", "by-tile"),
    "reduction": ("serial", "parallel"),
    "clc_release": ("early", "early", "after-tile"),
    "raster": ("m", "n"),
    "swizzle": (1, 2, 4, 8, None),
    "epilogue": ("staged", "direct"),
}
TRITON_SETTINGS: dict[str, Sequence[object]] = {"num_warps": (4, 2, 8), "loads": ("pointers", "tma")}


def open_settings(settings: Parameters) -> dict[str, Sequence[object]]:
    taken = (*settings, "raster", "swizzle") if "group_m" in settings else settings
    return {key: values for key, values in SETTINGS.items() if key not in taken}


def extents_of(settings: Parameters) -> dict[str, int]:
    """The size of a cluster's tile along each axis."""
    tile, cluster = TileShape(*settings["tile"]), ClusterShape(*settings["cluster"])
    height, width = (tile.m * cluster.m, tile.n * cluster.n)[:: -1 if settings.get("swap_ab") else 1]
    return {"m": height, "n": width, "k": tile.k}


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
        self._problem = self._given_problem()
        self.shrunk: set[str] = set()
        self.layouts = self._layouts()
        self.targets = self._targets(given)

    def _given_problem(self) -> Problem:
        """The problem, with large sizes for those left open. Groups that do not fit their capacity are refused here."""
        options, sizes = self.options, self.sizes
        is_grouped = "groups" in sizes
        unset: Parameters = {axis: OPEN_SIZE for axis in "mnk" if axis not in sizes}
        if is_grouped:
            unset.pop(options.group_axis, None)
            unset["capacity"] = options.capacity or MAX_SIZE
        else:
            unset |= {"capacity": None, "padding": "tail", "group_axis": "m"}
        return problem_of(options.model_copy(update=unset))

    def _layouts(self) -> list[str]:
        """What the problem may be: "dense", grouped along m with "tail" or "per-group" padding, or along "k"."""
        options, sizes = self.options, self.sizes
        if options.group_axis == "k":
            return ["k"]
        if "groups" in sizes or "capacity" in sizes or options.padding != "tail":
            return [options.padding]
        if "m" in sizes or "batch" in sizes or options.k_slices > 1:
            return ["dense"]
        layouts = ["dense", "tail"] + ["per-group"] * ("padding" not in self.pinned)
        return layouts + ["k"] * ("k" not in sizes and "group_axis" not in self.pinned and not options.gather)

    def _targets(self, given: Parameters) -> list[Parameters]:
        """The GPUs and pipelines that the design runs on. If there is none, the first refusal is the error."""
        targets, errors = [], []
        for gpu in [self.options.gpu] if "gpu" in given else ["b200", "h100"]:
            recipe = resolve(self.options.model_copy(update={"gpu": gpu}))
            is_open = "pipeline" not in given and not recipe.gpu.is_blackwell and not recipe.is_whole_design
            for pipeline in ("cooperative", "ping-pong") if is_open else (self.options.pipeline,):
                target = {"gpu": gpu, "pipeline": pipeline, "is_blackwell": recipe.gpu.is_blackwell}
                try:
                    if self.is_whole_problem:  # refuses what a run would, unless other settings may suit it
                        with contextlib.suppress(NotApplicable):
                            resolve(parse_options({**given, "gpu": gpu, "pipeline": pipeline})).build()
                    self._try(target)
                    targets.append(target)
                except DesignError:
                    raise
                except InputError as error:
                    errors.append(error)
        if not targets:
            raise errors[0]
        return targets

    @property
    def is_whole_problem(self) -> bool:
        return all(axis in self.sizes or ("groups" in self.sizes and axis == self.options.group_axis) for axis in "mnk")

    def _try(self, target: Parameters) -> None:
        """Builds cases, the simplest first, until the design accepts one."""
        errors, rng = [], random.Random(0)
        picks: list[Pick[Any]] = [lambda values: values[0]]
        for pick in picks + [rng.choice] * PROBES:
            try:
                self._draw(pick, target, pick(self.layouts)).recipe.build()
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
            takes_one = target["is_blackwell"] or target["pipeline"] == "triton"
            settings["stages"] = pick((2, 1, 3, 4, None) if takes_one else (2, 3, 4, None))
        if target["pipeline"] == "triton":
            settings |= {key: pick(values) for key, values in TRITON_SETTINGS.items() if key not in settings}
        settings |= {key: pick(values) for key, values in open_settings(settings).items()}
        seats = self._seats(pick, settings)
        if "splits" not in settings:
            settings["splits"] = pick(range(min(2, seats), seats + 1))
        return self.case(settings | self._workload(pick, settings, layout), seats)

    def shapes(self, pick: Pick[Any], target: Parameters) -> Parameters:
        settings = {**self.pinned, "gpu": target["gpu"], "pipeline": target["pipeline"]}
        if "cluster" not in settings:
            shapes = [shape for shape in CLUSTERS[:2] + CLUSTERS if shape[0] % 2 == 0 or not self.options.pair_mma]
            settings["cluster"] = (1, 1) if target["pipeline"] == "triton" else pick(shapes)
        if "pair_mma" not in settings:
            settings["pair_mma"] = target["is_blackwell"] and settings["cluster"][0] % 2 == 0 and pick((False, True))
        if "tile" not in settings:
            k = DTYPES[self.options.dtype].usual_depth
            # Pinned sizes mean as many tiles as in a run. Otherwise the tile only sets the epilogue's subtiles.
            options = self.options.model_copy(update={"pipeline": target["pipeline"]})
            usual = tile_of(options, self._problem, target["is_blackwell"])
            least = 128 if DTYPES[options.dtype].block and target["is_blackwell"] else 64
            settings["tile"] = tuple(usual) if self.sizes else pick(((least, 64, k), (128, 128, k), (128, 192, k)))
        return settings

    def _seats(self, pick: Pick[Any], settings: Parameters) -> int:
        size, fewest = ClusterShape(*settings["cluster"]).size, self.options.splits or 1
        if self.options.num_sms and size <= self.options.num_sms <= size * MAX_SEATS:
            return self.options.num_sms // size
        return int(pick([max(fewest, seats) for seats in (1, 2, 3, 3, 4)]))

    def _workload(self, pick: Pick[Any], settings: Parameters, layout: str) -> Parameters:
        extents = extents_of(settings)
        sizes = self.small_sizes(extents)

        def size(axis: str, counts: Sequence[int]) -> int:
            count: int = pick(counts)
            return count and count * extents[axis] - int(pick((0, 1, extents[axis] - 1)))

        # Enough k-steps to wrap the operand ring or make three pieces, and enough tiles to wrap the others.
        depth = {key: settings[key] or usual for key, usual in USUAL_DEPTHS.items()}
        steps = [1, 2, 3, 3, 4, 5, 6] + [n for n in (depth["stages"] + 1, 3 * depth["min_k_steps"]) if 6 < n <= 64]
        deep = [n for n in (2 * depth["clc_stages"] + 1, 2 * depth["acc_stages"] + 1) if 7 < n <= 2 * MAX_TILES]
        counts: dict[str, Sequence[int]] = {"n": (1, 1, 2, 3), "m": (1, 2, 3, 4, 5, 7, *deep), "k": steps}
        scale = pick(("few", "some", "few", "some", "some", "some", "few", "tall", "wide"))
        if scale == "few":  # fewer tiles than clusters, where reductions get long
            counts |= {"n": (1,), "m": (1, 1, 1, 2)}
        elif scale != "some":  # past one strip of a tile order that is 8 or 16 wide
            long, short = ("m", "n") if scale == "tall" else ("n", "m")
            counts |= {long: (9, 9, 17), short: (1, 2), "k": (1, 2)}
        is_single = scale != "some"
        axis = {"dense": "", "k": "k"}.get(layout, "m")
        for name in "nmk":
            if name not in sizes and name != axis:
                is_wide = name == "m" and (sizes["n"] > extents["n"] or layout == "k")
                sizes[name] = size(name, counts[name][:3] if is_wide else counts[name])
        if not axis:
            return sizes | {"batch": sizes.get("batch") or (1 if is_single else pick((1, 1, 2)))}
        if "groups" not in sizes:
            lengths = (counts["m"] if is_single else (1, 2, 0, 3)) if axis == "m" else (*counts["k"], 0)
            sizes["groups"] = [size(axis, lengths) for _ in range(1 if is_single else pick((1, 2, 3)))]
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
        limits = {"m": MAX_TILES, "n": MAX_TILES, "k": MAX_K_STEPS}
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
