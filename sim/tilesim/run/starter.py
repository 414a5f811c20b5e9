"""The files that `tilesim new` writes."""

import inspect
import re
from pathlib import Path

from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import InputError, unknown
from tilesim.files import write_text

STARTER = '''"""A tile scheduler to edit: each cluster of a persistent grid takes one contiguous run of tiles.

docs/designs.md in tilesim's repository lists the ops, and `tilesim new --from clc` writes a scheduler that steals.
"""

from tilesim.designs import Cta, Program, Scheduler, Worker


class MyScheduler(Scheduler):
    def grid(self) -> int:
        """The number of clusters to launch."""
        return min(self.kernel.max_workers, self.kernel.tiles.num_ids)

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        """Runs in each of the cluster's roles: the loader, the MMA and the epilogue."""
        space, grid = self.kernel.tiles, self.grid()
        first = space.num_work * cta.cluster_idx // grid
        end = space.num_work * (cta.cluster_idx + 1) // grid
        for idx in range(first, end):
            yield from worker.run(space.work(idx))
'''


def write_starter(path: Path, built_in: str | None, overwrite: bool) -> str:
    """Writes the starter, or a copy of a built-in scheduler, and gives its `FILE.py:NAME`."""
    if path.suffix != ".py":
        raise InputError(f"{path} must end in .py")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass --force to replace it")
    source, name = STARTER, "MyScheduler"
    if built_in is not None:
        if built_in not in SCHEDULERS:
            raise unknown("scheduler", built_in, SCHEDULERS)
        scheduler = SCHEDULERS[built_in]
        source = Path(inspect.getfile(scheduler)).read_text(encoding="utf-8")
        source = re.sub(rf"^class {scheduler.__name__}\b", f"class {name}", source, flags=re.MULTILINE)
        # The description, which comes last, would go stale with the first edit.
        source = re.sub(r",\s+WorkSharing\b", "", source.partition("\n    def work_sharing(")[0])
    write_text(path, source)
    return f"{path}:{name}"
