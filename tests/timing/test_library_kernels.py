"""Hand arithmetic on toy.toml, as in test_arithmetic.py, for the costs that it leaves at zero."""

import pytest

import tilesim
from helpers import toy, toy_hopper

each_detail = pytest.mark.parametrize("detail", ["slot", "estimate"])


def run(gpu=None, **parameters):
    return tilesim.simulate(gpu=gpu or toy(), **{"tile": "128x256x64", **parameters})


def cycles_per_step(gpu, **parameters):
    """Over 120 k-steps, which are whole laps of 2, 3 and 4 stages."""
    m, n, _ = parameters.get("tile", "128x256x64").split("x")
    short, long = (run(gpu, shape=f"{m}x{n}x{64 * steps}", **parameters) for steps in (24, 144))
    return (long.cycles - short.cycles) / 120


@each_detail
def test_one_tile(detail):
    """Launch, set-up, a fill, four MMAs and their latency, a staged epilogue, and the last write."""
    assert run(shape="128x256x256", detail=detail).cycles == 1000 + 200 + 1384 + 4 * 512 + 100 + 1280 + 1000


@each_detail
def test_tma_writes_delay_the_mma(detail):
    """An MMA reads 48 KiB, and TMA writes as much: 1.5 x 48 KiB at 128 bytes a cycle."""
    assert cycles_per_step(toy(smem_fill_share=0.5), detail=detail) == 576


@each_detail
def test_an_instruction_has_a_least_time(detail):
    gpu = toy(mma_instruction_cycles=60, load_latency_cycles=100)
    assert cycles_per_step(gpu, tile="64x16x64", stages=4, detail=detail) == 4 * 60


@each_detail
def test_the_issue_floor_is_no_part_of_a_slots_round_trip(detail):
    """Two stages: 80 rows to load, the latency, 4 instructions of 20 cycles, and the MMA's latency."""
    assert (
        cycles_per_step(toy(mma_issue_cycles=150), tile="64x16x64", stages=2, detail=detail)
        == (80 + 1000 + 80 + 100) / 2
    )


@each_detail
def test_writes_take_more_of_l2(detail):
    """Each further tile loads 48 KiB and stores 64 KiB three times over, at 16 bytes a cycle."""
    few, many = (
        run(toy(l2_bytes_per_cycle=16, l2_write_cost=3), m=128 * tiles, n=256, k=64, detail=detail)
        for tiles in (16, 48)
    )
    assert many.cycles - few.cycles == pytest.approx(32 * (48 + 3 * 64) * 1024 / 16, rel=0.01)


@each_detail
def test_swapping_runs_the_transposed_product(detail):
    swapped = run(shape="8x512x1024", tile="128x8x64", swap_ab=True, detail=detail)
    assert swapped.cycles == run(shape="512x8x1024", tile="128x8x64", detail=detail).cycles
    assert (swapped.config["m"], swapped.config["swap_ab"], swapped.tiles) == (8, True, 4)


@each_detail
def test_b_rotates_even_when_swapped(detail):
    """Five copies of a 33 MB B are past the 100 MB at which all misses, while A and the output stay."""
    result = run(shape="8x4096x4096", tile="128x8x64", swap_ab=True, l2="rotating-b", detail=detail)
    assert result.dram_bytes == pytest.approx(2 * 4096 * 4096, rel=1e-3)


@each_detail
def test_slices_are_a_batch_and_a_second_kernel(detail):
    gpu = toy(reduce_kernel_cycles=3000, reduce_bytes_per_cycle=512)
    sliced = run(gpu, shape="128x256x4096", k_slices=4, detail=detail)
    batch = run(gpu, shape="128x256x1024", batch=4, out_dtype="fp32", detail=detail)
    assert sliced.cycles - batch.cycles == 3000 + 4 * 128 * 256 * 4 / 512
    assert sliced.tflops == pytest.approx(2 * 128 * 256 * 4096 / sliced.time_us / 1e6)
    assert sliced.tensor_busy_us + sum(sliced.idle_us.values()) == pytest.approx(sliced.time_us)


@each_detail
@pytest.mark.parametrize(("tiles", "extra_us"), [(2, 5), (4, 0)])
def test_only_a_kernel_that_reduces_clears_its_workspace(detail, tiles, extra_us):
    """An exact wave leaves stream-K nothing to share out."""
    free, costly = (
        run(toy_hopper(workspace_clear_us=us), m=128 * tiles, n=256, k=4096, scheduler="stream-k", detail=detail)
        for us in (0, 5)
    )
    assert costly.time_us - free.time_us == pytest.approx(extra_us)


@each_detail
def test_the_clock_sags_past_its_onset(detail):
    gpu = toy(clock_sag=0.25, sag_onset=0.5)
    assert run(gpu, shape="128x256x65536", detail=detail).clock_mhz == 1000  # one SM of four
    assert run(gpu, shape="384x256x262144", detail=detail).clock_mhz == pytest.approx(1000 / 1.125, rel=1e-3)
    assert run(gpu, shape="512x256x262144", detail=detail).clock_mhz == pytest.approx(1000 / 1.25, rel=2e-3)


def test_a_long_kernel_sags_further():
    """2.1 million cycles at 800 MHz take 2627 us, which adds half of the sustained sag."""
    gpu = toy(sustained_sag=0.5, sustained_after_us=2627)
    assert run(gpu, shape="512x256x262144").clock_mhz == pytest.approx(1000 / 1.25, rel=2e-3)


def test_dram_traffic_draws_power():
    """DRAM is busy throughout and adds 0.4, and the tensor cores are nearly idle."""
    gpu = toy(clock_sag=0.5, dram_power=0.4, dram_peak_tbps=1e-3)
    assert run(gpu, shape="1x1024x4096").clock_mhz == pytest.approx(1000 / 1.2, rel=0.01)


@each_detail
def test_a_busy_dram_stalls_the_mmas_before_it_is_saturated(detail):
    """A k-step of four tiles has 512 cycles of MMA, and 96 KiB that take DRAM 384: the root of 512^2 + 384^2 / 2."""
    gpu = toy(dram_peak_tbps=0.256, dram_stall=0.5, load_latency_cycles=100)
    short, long = (run(gpu, shape=f"512x256x{64 * steps}", detail=detail) for steps in (100, 300))
    assert (long.cycles - short.cycles) / 200 == pytest.approx(579.5, rel=0.01)
    assert long.tensor_busy_us == pytest.approx(300 * 0.512)


@each_detail
def test_a_miss_takes_the_same_time_at_any_clock(detail):
    """Two stages, and the miss's microsecond is 500 cycles."""
    period = cycles_per_step(toy(dram_extra_cycles=1000), stages=2, clock_mhz=500, detail=detail)
    assert period == (384 + 1000 + 500 + 512 + 100) / 2


@each_detail
def test_a_chip_with_one_sm_at_work_does_not_boost_for_long(detail):
    gpu = toy(idle_sag=0.25)
    alone, short, full = (run(gpu, shape=shape, detail=detail) for shape in ("8x256x8192", "8x256x64", "512x256x8192"))
    assert (alone.clock_mhz, short.clock_mhz, full.clock_mhz) == (800, 1000, 1000)
    assert ["not to boost" in "".join(result.notes) for result in (alone, short, full)] == [True, False, False]


@pytest.mark.parametrize("detail", ["slot", "estimate"])
@pytest.mark.parametrize(
    ("conditions", "extra_us"),
    [({"l2": "rotating-b"}, 10 / 2), ({"l2": "warm"}, 10 / 5), ({"l2": "rotating-b", "launch": "stream"}, 0)],
)
def test_a_graphs_kernels_share_its_start(detail, conditions, extra_us):
    """Two copies of a 64 MiB B fill the 100 MiB of L2."""
    free, costly = (run(toy(graph_replay_us=us), shape="8x1024x32768", detail=detail, **conditions) for us in (0, 10))
    assert costly.time_us - free.time_us == pytest.approx(extra_us)


@each_detail
@pytest.mark.parametrize(("scheduler", "fences"), [("split-k", 2), ("atomic", 0)])
def test_only_a_handoff_pays_for_fences(detail, scheduler, fences):
    """The first of two pieces releases its partial sum, and the second acquires it."""
    free, costly = (
        run(toy(fence_cycles=cycles), shape="128x256x1024", scheduler=scheduler, detail=detail) for cycles in (0, 700)
    )
    assert costly.cycles - free.cycles == fences * 700


@each_detail
def test_partial_sums_compete_for_l2(detail):
    """A, B and the output are 832 KiB, and a partial sum of 128 KiB takes them past what L2 keeps."""
    gpu = toy(l2_hit_mb=0.86, l2_miss_mb=0.98)
    whole, cut = (run(gpu, shape="128x256x1024", l2="warm", scheduler=s, detail=detail) for s in ("static", "split-k"))
    assert (whole.dram_bytes, cut.dram_bytes) == (0, (832 + 128) * 1024)


@each_detail
def test_a_displaced_cluster_follows_the_shortest_list(detail):
    """One SM of four is held. Lists of 3, 2, 2 and 2 tiles take as long as 4 do, and of 3, 3, 3 and 2 as long as 5."""
    nine, eleven = (run(m=128 * tiles, n=256, k=1024, busy_sms=1, detail=detail) for tiles in (9, 11))
    assert eleven.cycles - nine.cycles == 16 * 512


@each_detail
def test_room_for_two_ctas_does_not_speed_up_a_tile_that_is_alone(detail):
    """Two real tiles come before many empty ids, and their two-stage rings wait for every load."""
    case = {"groups": [256], "capacity": 1024, "n": 64, "tile": "128x64x64", "stages": 2, "scheduler": "per-tile"}
    short, long = (run(**case, k=64 * steps, detail=detail) for steps in (20, 60))
    assert long.occupancy == 2
    assert long.cycles - short.cycles == 40 * (192 + 1000 + 192 + 100) / 2
