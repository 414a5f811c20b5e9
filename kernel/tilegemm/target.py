"""The GPU that a call runs on, as Triton's driver describes it."""

import contextlib
import functools
import threading
from typing import Any, NamedTuple

import torch
import triton

from tilegemm.config import SCHEDULERS, STEALING
from tilegemm.errors import GemmError
from tilegemm.kernels import dialect

# sm_120 has neither wgmma nor tcgen05.
_PIPELINES = {9: "cooperative", 10: "tmem"}
_STAYING, _thread = contextlib.nullcontext(), threading.local()


class Target(NamedTuple):
    """`pipeline` is the best that it can run. Triton keeps compiled kernels by `key`."""

    key: object
    name: str
    pipeline: str
    num_sms: int
    smem_bytes: int

    def why_not(self, scheduler: str) -> str | None:
        if self.pipeline == "plain" and scheduler != "per-tile":
            return f"it needs a Hopper or Blackwell GPU, and {self.name} runs only the plain per-tile kernel"
        if scheduler in STEALING and self.pipeline != "tmem":
            return f"Cluster Launch Control needs Blackwell, and {self.name} is a Hopper GPU; the nearest is atomic"
        return self.needs_newer_triton("Cluster Launch Control") if scheduler in STEALING else None

    def needs_newer_triton(self, feature: str) -> str | None:
        """Gluon got CLC and clusters in the same release."""
        return None if dialect.clc else f"{feature} needs Triton 3.8 or later, and this is {triton.__version__}"

    @property
    def schedulers(self) -> list[str]:
        return [name for name in SCHEDULERS if not self.why_not(name)]


def on_device(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current device, whatever the tensors'."""
    if device.type != "cuda" or device.index is None:
        return _STAYING
    if device.index != torch.cuda.current_device():
        return torch.cuda.device(device)  # type: ignore[no-any-return]
    if not hasattr(_thread, "has_context"):
        # A new thread has none, and Triton needs it for the descriptors before it makes one. The runtime's calls do.
        torch.cuda.is_current_stream_capturing()
        _thread.has_context = True
    return _STAYING


def active_driver() -> Any:
    try:
        return triton.runtime.driver.active
    except RuntimeError:
        raise GemmError(
            "tilegemm needs a GPU, and Triton finds none; CPU tensors run only inside tilesim.simulated_gpu()"
        ) from None


def current_target(device: torch.device | None) -> Target:
    """Call it `on_device`. A simulated GPU, which has an `identity`, takes the CPU's tensors too."""
    driver = active_driver()
    kind, target = _describe(driver, driver.get_current_device())
    if device is not None and device.type != kind and not (device.type == "cpu" and hasattr(driver, "identity")):
        raise GemmError(f"the tensors are on {device}, and should be on a {kind} device")
    return target


@functools.lru_cache(maxsize=64)
def _describe(driver: Any, index: object) -> tuple[str, Target]:
    compiled_for, properties = driver.get_current_target(), driver.utils.get_device_properties(index)
    is_nvidia = compiled_for.backend == "cuda"
    name = f"sm_{compiled_for.arch}" if is_nvidia else str(compiled_for.arch)
    pipeline = _PIPELINES.get(compiled_for.arch // 10, "plain") if is_nvidia else "plain"
    target = Target(index, name, pipeline, properties["multiprocessor_count"], properties["max_shared_mem"])
    return driver.get_active_torch_device().type, target
