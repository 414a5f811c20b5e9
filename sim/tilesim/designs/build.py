"""From options to a kernel that is ready to launch."""

import contextlib
import inspect
from dataclasses import dataclass
from typing import Any

from tilesim.designs.catalogue import PIPELINES, SCHEDULERS, Design, built_in_name, find
from tilesim.designs.kernel import Kernel
from tilesim.designs.parts import Pipeline, Scheduler
from tilesim.errors import InputError
from tilesim.gpus import Gpu, load_gpu
from tilesim.machine.launch import Before, Launch
from tilesim.machine.sites import defined_at, design_error, raised_at
from tilesim.machine.violation import Violation
from tilesim.machine.watchdog import watchdog
from tilesim.results.run import Summary
from tilesim.work.options import Options
from tilesim.work.tiles import TileSpace

SET_UP_PATIENCE = 3  # a host may take a while to plan its schedule
_OWN_OPTIONS = {"scheduler": ("splits", "split_order", "reduction", "clc_release"), "pipeline": ("num_warps", "loads")}


@dataclass(frozen=True)
class Recipe:
    """Options with their names resolved. A kernel holds the state of one run, so each run builds its own."""

    options: Options
    gpu: Gpu
    scheduler_name: str
    scheduler: Design
    pipeline_name: str
    pipeline: Design
    before: Before | None = None  # in a sequence

    @property
    def is_whole_design(self) -> bool:
        return not inspect.isclass(self.scheduler)

    def build(self, tiles: TileSpace | None = None, **changes: Any) -> tuple[Kernel, Launch]:
        """Declares the design, with `changes` to the options. `tiles` takes the place of the problem's own."""
        kernel = Kernel(self.gpu, self.options.model_copy(update=changes) if changes else self.options)
        kernel.tiles = tiles or kernel.tiles
        try:
            is_built_in = self.scheduler_name in SCHEDULERS and self.pipeline_name in PIPELINES
            with contextlib.nullcontext() if is_built_in else watchdog(lambda: None, SET_UP_PATIENCE):
                (self.scheduler if self.is_whole_design else self._join_parts)(kernel)
            return kernel, kernel.launch(self.before)
        except InputError:
            raise
        except Violation as violation:  # the watchdog's
            raise design_error(TimeoutError(violation.message), raised_at(violation)) from None
        except (Exception, SystemExit) as error:
            own = [site for site in raised_at(error) if not site.is_built_in]
            place = getattr(self.scheduler, "grid", self.scheduler)
            raise design_error(error, own or defined_at(place)) from error

    def _join_parts(self, kernel: Kernel) -> None:
        kernel.one_tile_each = getattr(self.scheduler, "one_tile_each", False)
        pipeline = self.pipeline(kernel)
        assert isinstance(pipeline, Pipeline)
        kernel.pipeline = pipeline
        scheduler = self.scheduler(kernel)
        assert isinstance(scheduler, Scheduler)
        scheduler.kernel = kernel  # for a constructor that leaves out super().__init__
        kernel.scheduler = scheduler
        kernel.assume(*scheduler.assumes)
        kernel.grid = scheduler.grid()

    def summary(self, kernel: Kernel) -> Summary:
        options, config, notes = kernel.options, self.parameters(kernel), []
        if options.num_sms and "num_sms" not in config:
            notes.append("num_sms caps a persistent grid, and has no effect on this scheduler.")
        for part, names in _OWN_OPTIONS.items():
            asked = options.model_dump(include=set(names), exclude_defaults=True)
            notes += [f"{name} has no effect on this {part}." for name in asked if name not in config]
        shown = {
            "swap_ab",
            "k_slices",
            "layout",
            "group_m",
            "mma_n",
            "fuse_epilogue",
            "loads_offsets",
            "clears_counter",
        }
        config |= options.model_dump(include=shown, exclude_defaults=True)
        workers = kernel.max_workers if "num_sms" in config else None
        return Summary(self.scheduler_name, config, kernel.tiles.num_work, notes, (), workers, kernel.ring)

    def parameters(self, kernel: Kernel) -> dict[str, object]:
        """Everything that was used, defaults included, in the public vocabulary."""
        options = kernel.options
        used: dict[str, object] = {
            "gpu": self.gpu.name,
            **kernel.problem.parameters(),
            "tile": str(kernel.tile),
            "cluster": str(kernel.cluster),
            "pair_mma": kernel.pair_mma,
            **({} if self.is_whole_design else {"pipeline": self.pipeline_name}),
            "scheduler": self.scheduler_name,
            **kernel.used,
            "raster": kernel.tiles.raster,
            "swizzle": kernel.tiles.swizzle,
            "launch": options.launch,
            "l2": options.l2,
        }
        if options.busy_sms:
            used |= options.model_dump(include={"busy_sms", "busy_from_us", "busy_for_us"}, exclude_none=True)
        used |= options.model_dump(include={"busy_dram_gbps", "pdl"}, exclude_defaults=True)
        return used


def resolve(options: Options) -> Recipe:
    gpu = load_gpu(options.gpu)
    pipeline = options.pipeline or ("tmem" if gpu.is_blackwell else "cooperative")
    pipeline_name, pipeline_class = find("pipeline", pipeline)
    if known := built_in_name(pipeline_class) or (isinstance(pipeline, str) and pipeline_name):
        options = options.model_copy(update={"pipeline": known})  # the default tile depends on it
    return Recipe(options, gpu, *find("scheduler", options.scheduler), pipeline_name, pipeline_class)
