"""Operands at the edges: empty, unaligned, huge, or with offsets that are wrong."""

import mmap

import pytest
import torch
import triton
from hypothesis import given, settings

import tilegemm
import tilesim
from products import Case, assert_rounds, framed, multiply
from tilegemm import launch
from variants import assert_fits, cases, compile_for

SMALL = {"tile": "64x32x128"}


@pytest.mark.parametrize(
    "case",
    [
        Case(0, 16, 16),
        Case(16, 0, 16),
        Case(16, 16, 0),
        Case(0, 16, 16, "m", (0, 0)),
        Case(16, 16, 16, "m", ()),
        Case(16, 16, 0, "k", (0, 0), layout="tn"),
        Case(16, 16, 16, "k", (), layout="tn"),
    ],
    ids=lambda case: f"{case.m}x{case.n}x{case.k}-{case.axis}-{len(case.groups)}",
)
def test_an_empty_size_launches_nothing(case):
    with tilesim.simulated_gpu() as gpu:
        case.check()
        assert multiply(*case.operands()).shape == case.reference(*case.operands()[:2]).shape
    assert gpu.launches == []


@pytest.mark.parametrize(("axis", "layout"), [("m", "nn"), ("k", "tn")])
def test_groups_that_are_all_empty(axis, layout):
    with tilesim.simulated_gpu(check=True):
        Case(70, 40, 70, axis, (0, 0, 0), layout=layout).check(**SMALL)


@pytest.mark.parametrize(("axis", "layout"), [("", "nt"), ("m", "tn"), ("k", "nn")])
def test_the_plain_kernel_takes_what_tma_cannot(axis, layout):
    @settings(max_examples=4)
    @given(cases(axis, (150, 150, 150), layout=layout, misaligned=True))
    def matches(case):
        with tilesim.simulated_gpu(check=True, schedules=2) as gpu:
            case.check()
        assert [launch.scheduler for launch in gpu.launches] == ["plain_gemm"]

    matches()


def test_operands_with_any_strides():
    a, b = torch.randn(1, 70).half().expand(33, 70), torch.randn(140, 90).half()[::2, ::3]
    out = torch.full((30, 33), torch.nan).half().mT
    with tilesim.simulated_gpu(check=True):
        assert_rounds(tilegemm.matmul(a, b, out=out), a.double() @ b.double())


@pytest.mark.parametrize(
    "case",
    [
        Case(70, 35, 141, misaligned=True),
        Case(90, 35, 141, "m", (5, 0, 67), layout="tn"),
        Case(70, 40, 200, "k", (5, 0, 131), layout="nt"),
    ],
    ids=["dense", "m", "k"],
)
def test_a_scheduler_that_is_asked_for_runs_on_aligned_copies(case):
    with tilesim.simulated_gpu(check=True) as gpu:
        case.check(scheduler="static", **SMALL)
    assert "cooperative_static" in gpu.launches[0].scheduler


@pytest.mark.parametrize(("arch", "smem_kib"), [(80, 163), (120, 99)])
def test_other_gpus_get_the_plain_kernel(arch, smem_kib, monkeypatch):
    with tilesim.simulated_gpu(num_sms=4):
        driver = triton.runtime.driver.active
        properties = driver.get_device_properties() | {"max_shared_mem": smem_kib * 1024}
        monkeypatch.setattr(driver, "capability", divmod(arch, 10))
        monkeypatch.setattr(driver, "get_current_device", lambda: f"sm_{arch}")
        monkeypatch.setattr(driver, "get_device_properties", lambda _: properties)
        assert tilegemm.schedulers() == ["per-tile"]
        kernel = compile_for(Case(256, 256, 64))
        with pytest.raises(tilegemm.GemmError, match=f"needs a Hopper or Blackwell GPU, and sm_{arch}"):
            Case(8, 8, 8).check(scheduler="static")
    assert f".target sm_{arch}" in kernel.asm["ptx"] and "HMMA" in assert_fits(kernel, smem_kib * 1024)


@pytest.mark.parametrize("fields", [SMALL, {"pipeline": "plain"}], ids=["tma", "plain"])
def test_elements_past_2_to_the_31(fields):
    """Rows are 2**27 elements apart, in memory that is reserved and mostly never touched."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(-1, 2 * 20 * 2**27, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    a = torch.frombuffer(memory, dtype=torch.bfloat16).view(20, 2**27)[:, :32].copy_(torch.randn(20, 32))
    b, offsets = torch.randn(2, 32, 32).bfloat16(), torch.tensor([17, 20], dtype=torch.int32)
    with tilesim.simulated_gpu():
        out = tilegemm.grouped_matmul(a, b, offsets, **fields)
    assert_rounds(out, Case(20, 32, 32, "m", (17, 3)).reference(a, b))


@pytest.mark.parametrize(("axis", "layout"), [("m", "nn"), ("k", "tn")])
@pytest.mark.parametrize("ends", [[-5, 30, 2**31 - 1], [70, 0, 70], [-(2**31), 200, 10]])
def test_wrong_offsets_reach_nothing_outside_the_tensors(axis, layout, ends):
    case = Case(70, 40, 70, axis, (20, 20, 30), layout=layout)
    a, b, _ = case.operands()
    out, frame = framed(case.reference(a, b).shape, case.dtype)
    with tilesim.simulated_gpu():
        tilegemm.grouped_matmul(a, b, torch.tensor(ends, dtype=torch.int32), out=out, **SMALL)
    assert not out.isnan().any()
    out.fill_(torch.nan)
    assert frame.isnan().all()


def test_a_recorded_launch_can_be_replayed_with_other_offsets(monkeypatch):
    """As a CUDA graph does: the same grid and arguments, and the flags as the launch before left them."""
    recorded, arguments_of = [], launch.Launcher.arguments
    monkeypatch.setattr(
        launch.Launcher,
        "arguments",
        lambda *given: recorded.append((given[0], arguments_of(*given))) or recorded[-1][1],
    )
    first, second = (Case(200, 256, 1100, "m", groups) for groups in ((100, 30, 70), (0, 199, 1)))
    a, b, offsets = first.operands()
    with tilesim.simulated_gpu(num_sms=2):
        out, _ = (tilegemm.grouped_matmul(a, b, offsets, scheduler="stream-k", tile="128x256x64") for _ in range(2))
        (launcher, arguments), (_, others) = recorded
        partials, flags, key = arguments[4:7]
        assert {partials.data_ptr(), flags.data_ptr()}.isdisjoint(x.data_ptr() for x in others[4:6])
        assert not ((key < flags) & (flags <= key + len(flags))).any()
        offsets.copy_(second.offsets), partials.fill_(torch.nan), out.fill_(torch.nan)
        launcher.compiled[launcher.plan.clusters, 1, 1](*arguments)
    assert_rounds(out, second.reference(a, b))
    assert not partials.isnan().all(), "no tile was cut"
