"""The files that `tilesim new` writes."""

import inspect
import re
from pathlib import Path

from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import InputError, unknown
from tilesim.files import is_dash, write_text

STARTER = '''"""A tile scheduler to edit: each cluster of a persistent grid takes one contiguous run of tiles.

docs/designs.md in tilesim's repository goes on, and `tilesim new --from clc` writes a scheduler that steals.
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


KERNEL_DOCSTRING = '''"""One tile scheduler in two forms: each cluster takes one contiguous run of tiles.

`MyScheduler` is for the simulator, and `my_scheduler` for `tilegemm.matmul(a, b, scheduler=my_scheduler)`. Edit both,
and run pytest on this file. docs/designs.md and docs/kernel.md in tilesim's repository describe the two interfaces.
"""

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import tilegemm
import tilesim
from tilegemm.scheduling import close, count_work, publish, work_at
'''
KERNEL_FORM = '''

@gluon.jit
def my_scheduler(space, queue, shares, V: gl.constexpr):
    """Runs in one warp of each CTA, which hands the tiles to the other roles."""
    num_work, grid, cluster = count_work(space, V), gl.num_programs(0), gl.program_id(0)
    sent = 0
    for idx in range(num_work * cluster // grid, num_work * (cluster + 1) // grid):
        sent = publish(queue, sent, work_at(space, idx, V), V)
    close(queue, sent, V)


N, K, SMS = 160, 128, 3
CONFIG = {"tile": "128x64x64", "cluster": "1x1", "raster": "n", "swizzle": 1, "num_sms": SMS}
each_gpu = pytest.mark.parametrize("gpu", ["h100", "b200"])
each_problem = pytest.mark.parametrize("groups", [[500], [130, 0, 7, 260]], ids=["dense", "grouped"])


def operands(groups):
    a, b = torch.randn(sum(groups), K).bfloat16(), torch.randn(len(groups), K, N).bfloat16()
    return (a, b[0]) if len(groups) == 1 else (a, b, torch.tensor(groups).cumsum(0).int())


@each_gpu
@each_problem
def test_both_forms_visit_the_same_tiles(gpu, groups):
    """For a scheduler whose choice does not depend on timing. Each list is one CTA's tiles, in order."""
    problem = {"m": groups[0]} if len(groups) == 1 else {"groups": groups}
    design = tilesim.simulate(gpu=gpu, **problem, n=N, k=K, **CONFIG, scheduler=MyScheduler, timeline=True)
    with tilesim.simulated_gpu(gpu, arithmetic=False):
        trace = tilegemm.trace(*operands(groups), **CONFIG, scheduler=my_scheduler)
    simulated, real = {}, {}
    for span in design.timeline.spans:
        if span.kind == "mma":
            simulated.setdefault(span.sm, []).append(span.label)
    for piece in sorted(trace.records, key=lambda piece: piece.start_ns):
        real.setdefault(piece.cta, []).append(f"tile (group {piece.group}, m {piece.tile_m}, n {piece.tile_n})")
    assert sorted(real.values()) == sorted(simulated.values())


@each_gpu
@each_problem
def test_the_real_one_passes_the_checker(gpu, groups):
    a, b, *offsets = operands(groups)
    multiply = tilegemm.grouped_matmul if offsets else tilegemm.matmul
    with tilesim.simulated_gpu(gpu, full_outputs=True):
        out = multiply(a, b, *offsets, **CONFIG, scheduler=my_scheduler)
    expected = torch.cat([rows.float() @ each.float() for rows, each in zip(a.split(groups), b.view(-1, K, N))])
    torch.testing.assert_close(out.float(), expected, rtol=0.01, atol=0.01)
'''


def write_starter(path: Path, built_in: str | None, overwrite: bool, with_kernel: bool = False) -> str:
    """Writes the starter, or a copy of a built-in scheduler, and gives its `FILE.py:NAME`."""
    if built_in and with_kernel:
        raise InputError("--kernel writes a starter of its own, so it takes no --from")
    if path.suffix != ".py" and not is_dash(path):
        raise InputError(f"{path} must end in .py")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass --force to replace it")
    source, name = STARTER, "MyScheduler"
    if with_kernel:
        source = KERNEL_DOCSTRING + STARTER[STARTER.index("from tilesim.designs") :] + KERNEL_FORM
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
