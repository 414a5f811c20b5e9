"""The timed run of one call, and its result."""

from typing import NamedTuple

from tilesim.compiled.runtime.driver import KernelDriver
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.state import Run
from tilesim.compiled.runtime.tensor import Dot
from tilesim.designs.kernel import Kernel
from tilesim.designs.resources import BASE_REGISTERS
from tilesim.errors import InputError
from tilesim.estimate.closed_form import CLOCK_ROUNDS
from tilesim.gpus import Gpu
from tilesim.machine.launch import ALL_RESIDENT, IN_ORDER, Assumption
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.results.timeline import Timeline
from tilesim.run.simulate import CLOCK_TOLERANCE, Recording
from tilesim.timing.cache import miss_rate
from tilesim.timing.clock import loaded_clock_mhz
from tilesim.timing.limits import Load, describe_limit
from tilesim.timing.tally import working_sms
from tilesim.work.options import Options
from tilesim.work.problem import ceil_div

USUAL_ACTIVITY = 0.7  # of the tensor cores that a GEMM reaches, for a first guess at the clock
MAX_REPEATS = 2  # that first guess is rougher than a design's
REGISTER_GRANULE = 8
_DTYPES = {"f16": "fp16", "f32": "tf32", "f64": "fp64", "i8": "int8", "f8E4M3FN": "fp8", "f8E5M2": "fp8"}


class Timed(NamedTuple):
    """`seats` is how many clusters the GPU holds at once, and `resumes` measures the run's length."""

    result: Result
    run: Run
    seats: int
    resumes: int


def time_call(call: Call, gpu: Gpu, options: Options, recording: Recording | None) -> Timed:
    """Leaves the results in memory. As for a design, the run is repeated where its guess at the clock mattered."""
    kernel = _stand_in(call, gpu, options)
    filled = min(1.0, call.clusters * call.code.compiled.ctas / gpu.num_sms) if call.code.dots else 0.0
    guess = options.clock_mhz or loaded_clock_mhz(gpu, USUAL_ACTIVITY * filled)
    driver, run = _run(call, kernel, guess, recording)
    dram_share = _dram_share(driver)
    guess_matters = dram_share > 0.5 or options.holds_for_a_while or call.code.reads_clock
    clock = options.clock_mhz or _loaded_clock_mhz(driver, dram_share if guess_matters else 0.0)
    for _ in range(MAX_REPEATS if guess_matters and not options.clock_mhz else 0):
        if abs(clock / driver.clock_mhz - 1) <= CLOCK_TOLERANCE:
            break
        driver, run = _run(call, kernel, clock, recording)
        clock = _loaded_clock_mhz(driver, _dram_share(driver))
    if guess_matters:
        clock = driver.clock_mhz
    seats = gpu.max_clusters(kernel.cluster.size) * kernel.resources.occupancy
    if call.code.compiled.is_cooperative and call.clusters > seats:
        raise InputError(f"a cooperative grid of {call.clusters} does not fit: {gpu.name} holds {seats} at once")
    return Timed(_result(call, driver, run, clock), run, seats, driver.machine.resumes)


def _dram_share(driver: KernelDriver) -> float:
    dram_cycles = driver.memory.dram_bytes / driver.gpu.dram_bytes_per_us * driver.clock_mhz
    return min(1.0, dram_cycles / max(1.0, driver.ended_at))


def assumptions_of(call: Call, seats: int) -> set[Assumption]:
    """A grid that spins needs to be resident whole or, if it does not fit, to launch in order."""
    if not call.code.spins or call.code.compiled.is_cooperative:
        return set()
    return {ALL_RESIDENT if call.clusters <= seats else IN_ORDER}


def _main_dot(call: Call) -> Dot | None:
    return max(call.code.dots, key=lambda dot: dot.m * dot.n * dot.k, default=None)


def _stand_in(call: Call, gpu: Gpu, options: Options) -> Kernel:
    compiled, dot = call.code.compiled, _main_dot(call)
    tile = (64, 16, 16)
    if dot:
        tile = (min(512, ceil_div(dot.m, 64) * 64), min(512, max(16, dot.n)), max(16, dot.k * dot.itemsize // 2))
    shape = {"shape": tile, "tile": tile, "cluster": (compiled.ctas, 1), "pair_mma": bool(dot and dot.pair)}
    kernel = Kernel(gpu, options.model_copy(update={**shape, "detail": "slot"}))
    kernel.grid, resources = call.clusters, kernel.resources
    resources.smem_bytes, resources.tmem_columns = compiled.smem_bytes, compiled.tmem_columns
    resources.warps = compiled.warps
    registers = ceil_div(compiled.registers, REGISTER_GRANULE) * REGISTER_GRANULE
    resources.accumulator_registers = (registers - BASE_REGISTERS) * 32 * compiled.warps
    kernel.has_workspace = call.code.spins
    return kernel


def _run(call: Call, kernel: Kernel, clock_mhz: float, recording: Recording | None) -> tuple[KernelDriver, Run]:
    gpu, timeline = kernel.gpu, None
    if recording:
        timeline = Timeline(gpu.num_sms, (recording.zoom_sm or 0) if recording.all_roles else recording.zoom_sm)
    footprint = sum(len(allocation.bytes) for allocation in call.memory.allocations.values())
    first_miss = 1.0 if kernel.options.l2 == "cold" else miss_rate(gpu, footprint)
    run, launch = call.start()
    driver = KernelDriver(kernel, launch, call.code.dots, clock_mhz, first_miss, timeline)
    run.read_register = driver.read_register
    driver.run()
    return driver, run


def _loaded_clock_mhz(driver: KernelDriver, dram_bound: float) -> float:
    """The clock that its own load allows, if the share `dram_bound` of the run takes the same time at any clock."""
    gpu, clock = driver.gpu, driver.clock_mhz
    for _ in range(CLOCK_ROUNDS):
        time_us = driver.costs.launch_us + driver.ended_at * ((1 - dram_bound) / clock + dram_bound / driver.clock_mhz)
        activity = driver.bf16_flops / gpu.flops_per_cycle / gpu.num_sms / clock / max(1e-9, time_us)
        dram_share = driver.memory.dram_bytes / gpu.dram_bytes_per_us / max(1e-9, time_us)
        clock = float(loaded_clock_mhz(gpu, activity, dram_share, time_us, working_sms=working_sms(driver.kernel)))
    return clock


def _result(call: Call, driver: KernelDriver, run: Run, clock_mhz: float) -> Result:
    gpu, kernel, machine, sms, dispatcher = driver.gpu, driver.kernel, driver.machine, driver.sms, driver.dispatcher
    launch_us, size, occupancy = driver.costs.launch_us, kernel.cluster.size, kernel.resources.occupancy
    time_us = launch_us + driver.ended_at / clock_mhz
    idle_us = {cause: sum(sm.idle[cause] for sm in sms) / len(sms) / clock_mhz for cause in IDLE_CAUSES}
    idle_us["launch"] += launch_us
    timeline = driver.recorder.timeline if driver.recorder else None
    if timeline:
        timeline.launch_us, timeline.clock_mhz = launch_us, clock_mhz
    seats, boxes, dot = gpu.max_clusters(size), driver.traffic.boxes, _main_dot(call)
    workers = seats * (occupancy if call.clusters > seats else 1)
    load = Load(
        time_us=time_us,
        busy_us=sum(sm.busy for sm in sms) / len(sms) / clock_mhz,
        idle_us=idle_us,
        clock_mhz=clock_mhz,
        waves=(driver.tiles / size / call.code.multipliers if driver.tiles else call.clusters) / workers,
        dram_share=driver.memory.dram_bytes / gpu.dram_bytes_per_us / time_us,
        l2_share=driver.memory.l2_bytes / gpu.l2_bytes_per_cycle / clock_mhz / time_us,
        empty_tiles=0,
        relaunches=max(0, machine.clusters_launched - seats * occupancy),
    )
    busy_wait_us = None
    if dispatcher.asked_at is not None:
        got_at = driver.ended_at if dispatcher.got_at is None else dispatcher.got_at
        busy_wait_us = (got_at - dispatcher.asked_at) / clock_mhz
    assumed = {assumption.value for assumption in assumptions_of(call, seats * occupancy)}
    return Result(
        scheduler=call.code.compiled.name,
        time_us=time_us,
        cycles=round(time_us * clock_mhz),
        clock_mhz=clock_mhz,
        tflops=driver.flops / time_us / 1e6,
        tensor_utilisation=load.busy_us / time_us,
        tensor_busy_us=load.busy_us,
        idle_us=idle_us,
        limit=describe_limit(kernel, driver.costs, None, load) if dot else _limit_without_mmas(load),
        waves=load.waves,
        tiles=driver.tiles,
        empty_tiles=0,
        grid=call.clusters,
        clusters_launched=machine.clusters_launched,
        steals=machine.steals,
        occupancy=occupancy,
        stranded_sms=gpu.num_sms - seats * size,
        l2_hit_rate=1 - boxes.missed_bytes / boxes.loaded_bytes if boxes.loaded_bytes else 0.0,
        dram_bytes=round(driver.memory.dram_bytes),
        busy_wait_us=busy_wait_us,
        detail="slot",
        mma_tile=f"{dot.m * (1 + dot.pair)}x{dot.n}x{dot.k}" if dot else "",
        config=_config(call, kernel, dot),
        assumptions=tuple(sorted(run.assumptions | assumed)),
        notes=_notes(call, dot),
        timeline=timeline,
    )


def _limit_without_mmas(load: Load) -> str:
    return (
        f"It multiplies no matrices, and its arithmetic is not timed. DRAM is busy {load.dram_share:.0%} of the time."
    )


def _config(call: Call, kernel: Kernel, dot: Dot | None) -> dict[str, object]:
    compiled, options = call.code.compiled, kernel.options
    config: dict[str, object] = {"gpu": kernel.gpu.name}
    if dot:
        config |= {"dtype": _DTYPES.get(dot.element, dot.element), "tile": f"{dot.m}x{dot.n}x{dot.k}"}
        config["pair_mma"] = dot.pair
    config |= {"grid": "x".join(map(str, call.grid)), "num_ctas": compiled.ctas, "num_warps": compiled.warps}
    config |= {"registers": compiled.registers, "smem_bytes": compiled.smem_bytes}
    given = options.model_dump(include={"clock_mhz", "busy_sms", "busy_from_us", "busy_for_us"}, exclude_defaults=True)
    return config | {"launch": options.launch, "l2": options.l2} | given


def _notes(call: Call, dot: Dot | None) -> tuple[str, ...]:
    notes = []
    if spilled := call.code.compiled.spilled_bytes:
        notes.append(f"Each thread has {spilled} bytes of stack, as from spilled registers, whose cost is not timed.")
    if dot and dot.unit != "async":
        notes.append(f"It multiplies with {'FMAs' if dot.unit == 'fma' else dot.unit}, whose rate is only assumed.")
    return tuple(notes)
