"""What each compiled variant of tilegemm is held to: its code, its results, and its twin among the built-in designs."""

import re
import subprocess
import tempfile
from types import SimpleNamespace
from typing import NamedTuple

import torch
import triton
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import tilegemm
import tilesim
from products import Case, multiply
from tilegemm import config, launch, problem
from tilegemm.grid import sides_of
from tilegemm.kernels.variant import Constants
from tilesim.designs.build import resolve
from tilesim.work.options import parse_options

SMEM_BYTES = 227 * 1024
FEW_SMS = 4  # so that small problems have several waves


class Variant(NamedTuple):
    gpu: str
    scheduler: str
    axis: str = ""
    layout: str = "nn"
    tile: str = "128x256x64"
    ctas: int = 1
    dtype: torch.dtype = torch.bfloat16
    more: tuple = ()

    def __str__(self):
        words = self.gpu, self.scheduler, self.axis, self.layout, self.tile, "2x1" * (self.ctas - 1)
        return "-".join(filter(None, (*words, str(self.dtype)[6:], *(f"{name}={value}" for name, value in self.more))))

    @property
    def fields(self):
        return {"scheduler": self.scheduler, "tile": self.tile, "cluster": (self.ctas, 1), **dict(self.more)}

    def case(self, m, n, k, groups=()):
        return Case(m, n, k, self.axis, groups if self.axis else (), self.dtype, self.layout)

    def hard_case(self):
        """Ragged on every side, over a wave, with an empty group, one that starts unaligned, and unused capacity."""
        m, n, k = map(int, self.tile.split("x"))
        m, n = sides_of((m, n, k), self.ctas, ("swap_ab", True) in self.more)
        if self.axis == "k":
            return self.case(m + 5, n + 8, 6 * k, (k + 3, 0, 4 * k - 9))
        if self.axis == "m":
            return self.case(6 * m, n + 8, 4 * k + 5, (m + 3, 0, m - 7))
        return self.case(2 * m + 5, n + 8, 4 * k + 5)


@st.composite
def cases(draw, axis="", most=(300, 300, 400), **fixed):
    """N keeps the rows of the output aligned, unless it is `misaligned` anyway."""
    sizes = {name: draw(st.integers(1, limit)) for name, limit in zip("mnk", most, strict=True)}
    if not fixed.get("misaligned"):
        sizes["n"] = -(-sizes["n"] // 8) * 8
    groups = ()
    if axis:
        groups = tuple(draw(st.lists(st.just(0) | st.integers(1, sizes[axis]), min_size=1, max_size=4)))
        sizes[axis] = max(1, sum(groups) + draw(st.sampled_from([0, 3, 400])))
    return Case(**sizes, axis=axis, groups=groups, **fixed)


def compile_for(case, **fields):
    """The kernel that a call would launch, on the simulated GPU that is in use."""
    a, b, offsets = case.operands()
    sizes = problem.problem_of(a, b, offsets)
    out = a.new_empty(sizes.out_shape)
    launcher = launch.launcher_for(sizes, a, b, out, config.encode(None, fields))
    return launcher.compile(launcher.arguments(a, b, out, offsets, None))


def sass_of(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_fits(kernel, smem_bytes=SMEM_BYTES, spills=0):
    """Gives the SASS."""
    sass = sass_of(kernel)
    assert "EXIT" in sass and len(re.findall(r"\bSTL\b", sass)) <= spills, "registers spill"
    assert 0 < kernel.metadata.shared <= smem_bytes
    return sass


def check_code(variant):
    with tilesim.simulated_gpu(variant.gpu):
        kernel = compile_for(variant.hard_case(), **variant.fields)
    spills = variant[:3] == ("b200", "stream-k", "")  # ptxas parks one predicate, from the kernel's start to its end
    ptx, sass, is_hopper = kernel.asm["ptx"], assert_fits(kernel, spills=spills), variant.gpu == "h100"
    assert f".target {'sm_90a' if is_hopper else 'sm_100a'}" in ptx
    meant = {
        r"wgmma\.mma_async": is_hopper,
        r"tcgen05\.mma\.cta_group::1": not is_hopper and variant.ctas == 1,
        r"tcgen05\.mma\.cta_group::2": not is_hopper and variant.ctas == 2,
        r"cp\.async\.bulk\.tensor\S+multicast": is_hopper and variant.ctas == 2,
        r"cp\.async\.bulk\.tensor\S+mbarrier": True,
        r"cp\.async\.bulk\.tensor\S+bulk_group": True,
        r"clusterlaunchcontrol\.try_cancel": variant.scheduler in config.STEALING,
        r"atom\.global\S+relaxed\S*add": variant.scheduler == "atomic",
        r"ld\.global\.acquire": variant.scheduler in config.CUTTING,
        r"[ \t]mma\.sync": False,
        r"%globaltimer": False,
        r"griddepcontrol\.wait": True,
    }
    assert {pattern: bool(re.search(pattern, ptx)) for pattern in meant} == meant
    for box in kernel.metadata.tensordesc_meta:  # the driver's limits, which only a real launch would check
        row_bytes = box["block_size"][-1] * box["elem_size"]
        assert max(box["block_size"]) <= 256 and row_bytes % 16 == 0 and row_bytes <= 16 << box["swizzle"]
    assert len(re.findall(r"UTMACCTL\.PF", sass)) == len(kernel.metadata.tensordesc_meta)
    assert set(re.findall(r"prefetch\.param\.tensormap \[(\w+)", ptx)) == set(re.findall(r"\.b8 (\w+)\[128\]", ptx))
    if not is_hopper:  # Triton 3.9 has been seen to merge loads from TMEM across a barrier's wait
        assert ptx.count("tcgen05.wait::ld") >= kernel.asm["ttgir"].count("ttng.tmem_load") == _parts(kernel)
    assert "USETMAXREG" in sass, "ptxas ignored setmaxnreg"
    if is_hopper:  # ptxas silently waits after every wgmma where it cannot keep the accumulator in place
        assert len(re.findall(r"HGMMA.*gsb0", sass)) == ptx.count("wgmma.commit_group")
    check_barriers(ptx)


def _parts(kernel):
    """In which the source reads an accumulator."""
    [variant] = (value.variant for value in kernel.src.constants.values() if isinstance(value, Constants))
    return variant.tile_n // variant.part_columns


def check_barriers(ptx):
    """The simulated GPU moves a partition's warps as one, so it cannot miss the barriers between them. This can."""
    letters = {
        "w": r"cp\.async\.bulk\.wait_group\.read",
        "s": r"stmatrix|st\.shared\S*\.(?:v[24]|b16)",
        "f": r"fence\.proxy\.async",
        "t": r"cp\.async\.bulk\.tensor\S+bulk_group",
        "b": r"bar\.sync|bar\.warp\.sync|barrier\.sync",
        "r": r"(?:atom|red)\.global\S+release",
        "a": r"mbarrier\.arrive\.shared",
        "u": r"ld\.shared|wgmma\.wait_group|tcgen05\.ld|st\.global",
    }
    found = re.finditer("|".join(f"(?P<{letter}>{pattern})" for letter, pattern in letters.items()), ptx)
    order = "".join(match.lastgroup for match in found)
    stores = ptx.count("cp.async.bulk.commit_group")
    assert len(re.findall("wb+s+fb+t", order)) == stores > 0, "a staging buffer changes hands unguarded"
    assert "a" in order and not re.search("[us][ar]", order), "one warp signals before the others are done"


def check_results(variant, examples, schedules):
    """On the hard case, and on so many drawn ones."""
    fields = {"min_k_steps": 2, "splits": 4 - variant.ctas} | variant.fields
    m, n, k = map(int, variant.tile.split("x"))
    drawn = cases(variant.axis, (2 * m + 40, 2 * n + 8, 7 * k), dtype=variant.dtype, layout=variant.layout)

    @settings(max_examples=max(1, examples), phases=[Phase.explicit] + [Phase.generate] * (examples > 0), deadline=None)
    @given(drawn)
    @example(variant.hard_case())
    def matches(case):
        with tilesim.simulated_gpu(variant.gpu, check=True, schedules=schedules, num_sms=FEW_SMS) as gpu:
            case.check(**fields)
        assert variant.scheduler.replace("-", "_") in gpu.launches[0].scheduler

    matches()


def times_us(variant, case, **conditions):
    """The kernel's simulated time, with torch's kernel that clears a counter, and its twin's."""
    operands = case.unfilled()
    with tilesim.simulated_gpu(variant.gpu, arithmetic=False, **conditions) as gpu:
        planned = tilegemm.plan(*operands, **variant.fields)
        multiply(*operands, config=planned)
    twin = tilesim.simulate(gpu=variant.gpu, **case.twin(), **planned.columns(), detail="slot", **conditions)
    return gpu.launches[0].time_us + bool(planned.clears_counter) * gpu.description.workspace_clear_us, twin.time_us


def traced_order(trace):
    """Each cluster's pieces, in the order in which its first CTA ran them."""
    size, order = trace.config.cluster[0], {}
    for record in sorted(trace.records + trace.padding, key=lambda record: record.start_cycles):
        if record.cta % size == 0:
            order.setdefault(record.cta // size, []).append(record[:5])
    return order


def twins_order(gpu, case, planned):
    """The same from the built-in design's scheduler, which is run with a worker that only takes notes."""
    kernel, _ = resolve(parse_options({"gpu": gpu, **case.twin(), **planned.columns()})).build()
    order = {}
    for idx in range(kernel.grid):
        worker = SimpleNamespace(run=lambda work, idx=idx: order.setdefault(idx, []).append(work[:5]) or ())
        list(kernel.scheduler.tiles(SimpleNamespace(cluster_idx=idx), worker))
    return order


def check_order(variant, case, **fields):
    with tilesim.simulated_gpu(variant.gpu, arithmetic=False):
        trace = tilegemm.trace(*case.unfilled(), **variant.fields, **fields)
    assert traced_order(trace) == twins_order(variant.gpu, case, trace.config)
    return trace
