"""The GPU as the campaign uses it. All the calls that need real hardware are here."""

import contextlib
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton

import tilegemm
from tilegemm.bench import instruments, telemetry
from tilegemm.bench.jobs import CampaignError, Card

HOLD_PATIENCE_CYCLES = 4_000_000_000  # two or three seconds
ARRIVAL_PATIENCE_S = 1.0

Replay = Callable[[], object]


@dataclass(frozen=True)
class Effort:
    """How much is measured: the timings' rounds, the lengths of a graph and of a sample, and the probes' sizes."""

    warm_up_us: float = 500_000
    rounds: int = 11
    graph_us: float = 2_000
    sample_us: float = 20_000
    waves: int = 64
    spin_cycles: int = 4_000
    eager_rounds: int = 3


def base_of(name: str, capability: tuple[int, int]) -> str:
    """The simulator's nearest GPU."""
    if capability[0] == 9:
        return "h200" if "H200" in name else "h100"
    if capability[0] == 10:
        return "gb300" if capability[1] >= 3 else "gb200" if "GB200" in name else "b200"
    arch = "sm_{}{}".format(*capability)
    raise CampaignError(f"the campaign needs a GPU that tilesim models, sm_90 or sm_100, and {name} is {arch}")


class Rig:
    """The first CUDA device. A subclass that replaces any of it says so in `stand_in`, which labels every result."""

    stand_in = ""
    effort = Effort()

    def __init__(self) -> None:
        if not torch.cuda.is_available() or torch.version.hip:
            raise CampaignError(f"the campaign needs an NVIDIA GPU, and torch {torch.__version__} finds none")
        self.properties = properties = torch.cuda.get_device_properties(0)
        self.base = base_of(properties.name, (properties.major, properties.minor))
        self.device = triton.runtime.driver.active.get_active_torch_device()
        self.num_sms: int = properties.multi_processor_count
        self.l2_bytes: int = properties.L2_cache_size
        self.ballast: int = properties.shared_memory_per_block_optin // (8 * instruments.BALLAST_WORDS.value)
        self.uuid = f"GPU-{properties.uuid}"
        # Graphs cannot be captured on the default stream, and a library sets up its workspace for each stream.
        self.stream, self.urgent_stream = torch.cuda.Stream(), torch.cuda.Stream(priority=-1)
        torch.cuda.set_stream(self.stream)

    def describe(self) -> Card:
        versions = {
            "driver": "".join(telemetry.query(self.uuid, "driver_version")),
            "cuda": str(torch.version.cuda or ""),
            "torch": str(torch.__version__),
            "triton": triton.__version__,
            "python": platform.python_version(),
        }
        return Card(
            name=self.properties.name,
            uuid=self.uuid,
            base=self.base,
            num_sms=self.num_sms,
            memory_gib=self.properties.total_memory >> 30,
            schedulers=list(tilegemm.schedulers(self.device)),
            versions=versions,
            limits=telemetry.read_numbers(self.uuid, telemetry.LIMITS),
            stand_in=self.stand_in,
        )

    def capture(self, calls: Callable[[], object]) -> Replay:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            calls()
        replay: Replay = graph.replay
        return replay

    def time_us(self, replay: Replay, repeats: int) -> float:
        """The time of one replay. An untimed one goes first, so the GPU never waits for the host between the events."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        replay()
        start.record()
        for _ in range(repeats):
            replay()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / repeats)

    @contextlib.contextmanager
    def holding(self, count: int) -> Iterator[None]:
        """Another kernel has `count` SMs throughout the block.

        What runs inside must have run before: CUDA loads a kernel on first use, and may wait for an idle GPU to do so.
        """
        if not count:
            yield
            return
        flags: list[Any] = [torch.empty(1, dtype=torch.int32, device=self.device).fill_(0) for _ in range(3)]
        arrived, released, gave_up = flags
        arrived.item()  # waits for the flags, and makes the pinned allocation that reading one takes
        with torch.cuda.stream(self.urgent_stream):
            instruments.hold_sms[(count,)](*flags, HOLD_PATIENCE_CYCLES, self.ballast, num_warps=1)
        try:
            deadline = time.monotonic() + ARRIVAL_PATIENCE_S
            while arrived.item() < count:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"the other kernel got only {arrived.item()} of its {count} SMs")
            yield
        finally:
            released.fill_(1)
            torch.cuda.synchronize()
        if gave_up.item():
            raise RuntimeError(f"it did not finish until the other kernel gave up its {count} SMs")
