"""Expected cycles are worked out by hand from toy.toml.

For a 128x256x64 bf16 tile: an MMA takes 512 cycles (1024 on Hopper), and a slot's 384 rows take 384 to load. Each of
the epilogue's four subtiles takes 256 cycles to drain and 256 to send.
"""

import pytest

import tilesim
from helpers import toy, toy_hopper

LAUNCH, SETUP, FILL, MMA_LATENCY, WRITE = 1000, 200, 384 + 1000, 100, 1000
DIRECT, STAGED = 4 * (256 + 256), 256 + 4 * 256

each_engine = pytest.mark.parametrize("engine", ["core", "simpy"])


def run(gpu=None, **parameters):
    return tilesim.simulate(gpu=gpu or toy(), **{"tile": "128x256x64", **parameters})


@each_engine
@pytest.mark.parametrize(("epilogue", "cycles"), [("direct", DIRECT), ("staged", STAGED)])
def test_one_tile(engine, epilogue, cycles):
    result = run(shape="128x256x256", epilogue=epilogue, engine=engine)
    assert result.cycles == LAUNCH + SETUP + FILL + 4 * 512 + MMA_LATENCY + cycles + WRITE
    assert result.time_us == pytest.approx(result.cycles / 1000)
    assert result.tflops == pytest.approx(2 * 128 * 256 * 256 / result.time_us / 1e6)


@each_engine
def test_one_tile_breakdown_is_a_mean_over_four_sms(engine):
    result = run(shape="128x256x256", engine=engine)
    on_chip = SETUP + FILL + 4 * 512 + MMA_LATENCY + STAGED + WRITE
    expected = {
        "launch": LAUNCH + SETUP / 4,
        "loads": FILL / 4,
        "epilogue": (MMA_LATENCY + STAGED + WRITE) / 4,
        "tail": on_chip * 3 / 4,
    }
    assert {cause: us * 1000 for cause, us in result.idle_us.items() if us} == pytest.approx(expected)
    assert result.tensor_busy_us == pytest.approx(0.512)


@each_engine
def test_latency_bound_ring(engine):
    """Two stages: each pair of k-steps waits for a slot's whole round trip."""
    round_trip = FILL + 512 + MMA_LATENCY
    result = run(shape=f"128x256x{64 * 100}", stages=2, engine=engine)
    assert result.cycles == LAUNCH + SETUP + 50 * round_trip + 512 + STAGED + WRITE
    assert "2 stages" in run(shape=f"512x256x{64 * 100}", stages=2, engine=engine).limit


@each_engine
def test_hopper_frees_a_slot_one_step_late(engine):
    """With two stages, load i + 2 starts only when load i + 1 has landed, so a k-step takes a whole fill."""
    short, long = (run(toy_hopper(), shape=f"128x256x{64 * k}", stages=2, engine=engine) for k in (20, 120))
    assert long.cycles - short.cycles == 100 * FILL


@each_engine
def test_load_bound_ring(engine):
    short, long = (run(toy(tma_request_cycles=2), shape=f"128x256x{64 * k}", engine=engine) for k in (20, 120))
    assert long.cycles - short.cycles == 100 * 768


@each_engine
@pytest.mark.parametrize("scheduler", ["static", "clc"])
@pytest.mark.parametrize(("tiles", "waves"), [(4, 1), (12, 3), (13, 4)])
def test_waves_with_a_hidden_epilogue(engine, scheduler, tiles, waves):
    result = run(shape=f"{128 * tiles}x256x1024", scheduler=scheduler, engine=engine)
    assert result.cycles == LAUNCH + SETUP + FILL + waves * 16 * 512 + MMA_LATENCY + STAGED + WRITE
    assert (result.waves, result.clusters_launched) == (tiles / 4, 4)
    assert result.steals == (tiles - 4 if scheduler == "clc" else 0)


@each_engine
def test_cooperative_waves_expose_the_epilogue(engine):
    result = run(toy_hopper(), shape="1536x256x1024", epilogue="direct", engine=engine)
    assert result.cycles == LAUNCH + SETUP + FILL + 3 * (16 * 1024 + MMA_LATENCY + DIRECT) + WRITE


@each_engine
def test_ping_pong_hides_it(engine):
    """A 64x256 tile: 512 cycles an MMA, 320 rows a slot, two subtiles."""
    result = run(toy_hopper(), shape="768x256x1024", tile="64x256x64", pipeline="ping-pong", engine=engine)
    assert result.cycles == LAUNCH + SETUP + 1320 + 3 * 16 * 512 + MMA_LATENCY + 256 + 2 * 256 + WRITE


@each_engine
def test_per_tile_pays_for_every_launch(engine):
    result = run(shape="1536x256x1024", scheduler="per-tile", engine=engine)
    assert result.cycles == LAUNCH + 3 * (SETUP + FILL + 16 * 512 + MMA_LATENCY + STAGED) + 2 * 300 + WRITE


@each_engine
def test_atomic_draws_its_first_tile(engine):
    static, atomic = (run(shape="1536x256x1024", scheduler=name, engine=engine) for name in ("static", "atomic"))
    assert atomic.cycles - static.cycles == 500


@each_engine
@pytest.mark.parametrize(("scheduler", "cycles"), [("per-tile", SETUP + 300), ("clc-exit", SETUP + 300), ("clc", 800)])
def test_cost_of_an_empty_id(engine, scheduler, cycles):
    few, many = (
        run(groups=[512], capacity=128 * ids, n=256, k=64, scheduler=scheduler, engine=engine) for ids in (100, 500)
    )
    assert many.cycles - few.cycles == 400 / 4 * cycles
    assert (many.tiles, many.empty_tiles, many.clusters_launched + many.steals) == (4, 496, 500)


@each_engine
def test_shared_l2_bandwidth(engine):
    gpu = toy(l2_bytes_per_cycle=96)
    short, long = (run(gpu, shape=f"512x256x{64 * k}", engine=engine) for k in (40, 140))
    assert long.cycles - short.cycles == pytest.approx(100 * 4 * 48 * 1024 / 96, rel=0.005)
    assert "L2 bandwidth" in long.limit


@each_engine
def test_dram_moves_each_byte_once_when_all_fits_l2(engine):
    gpu = toy(dram_peak_tbps=0.02)
    result = run(gpu, shape="500x250x8000", engine=engine)
    operands, loaded = 2 * 8000 * (500 + 250), 2 * 8000 * (500 + 4 * 250)
    assert result.dram_bytes == pytest.approx(operands + 2 * 500 * 250, rel=1e-4)
    assert result.l2_hit_rate == pytest.approx(1 - operands / loaded)
    assert result.time_us == pytest.approx(result.dram_bytes / 20e3, rel=0.02)
    assert run(gpu, shape="500x250x8000", l2="warm", engine=engine).dram_bytes == 0


def test_launch_kind_and_pinned_clock():
    graph, stream = run(shape="128x256x256"), run(shape="128x256x256", launch="stream")
    assert stream.time_us - graph.time_us == pytest.approx(1)
    assert run(shape="128x256x256", clock_mhz=500).time_us - 1 == pytest.approx(2 * (graph.time_us - 1))


def test_narrow_tiles_are_bound_by_shared_memory():
    """128x64x16 issues every 48 cycles, not 32."""
    result = run(shape="512x64x6400", tile="128x64x64")
    assert result.tensor_busy_us == pytest.approx(100 * 4 * 48 / 1000)


def test_clusters_strand_sms():
    result = run(toy(gpc_sms=(3, 3, 1)), shape="1024x256x256", cluster="2x1")
    assert (result.stranded_sms, result.grid, result.waves) == (3, 2, 2)


@pytest.mark.parametrize(
    ("parameters", "occupancy"),
    [
        ({"tile": "128x64x64", "stages": 2, "acc_stages": 1, "epilogue": "direct"}, 4),  # 48 KiB + 1 each, of 228
        ({"tile": "128x64x64", "stages": 2, "acc_stages": 3, "epilogue": "direct"}, 2),  # 192 columns round to 256
        ({"tile": "64x32x16", "stages": 2, "acc_stages": 1, "epilogue": "direct"}, 8),  # 6 warps x 32 x 40 registers
    ],
)
def test_occupancy(parameters, occupancy):
    assert run(shape="256x256x64", scheduler="per-tile", **parameters).occupancy == occupancy
