"""The campaign's rig on a small simulated GPU, with a stand-in for CUDA's streams, events and graphs."""

import collections
import contextlib
import os
import signal
import threading
from unittest import mock

import torch

import tilegemm
import tilesim
from tilegemm.bench.jobs import Variant
from tilegemm.bench.rig import Effort, Rig

GPC_SMS = [8, 4, 2]
LIBRARY_US = 50.0  # the simulated GPU does not time torch's own calls
FAULTS = ["", "works", "hangs", "hangs later", "dies", "faults", "loses a row", "loses a row later"]


class StandIn(Rig):
    stand_in = "a stand-in timer on the simulated GPU"
    effort = Effort(warm_up_us=0, rounds=1, graph_us=0, sample_us=0, waves=4, spin_cycles=100, eager_rounds=0)

    def __init__(self, gpu="h100", gpc_sms=GPC_SMS, **settings):
        self.exits, self.now_us = contextlib.ExitStack(), 0.0
        description = tilesim.load_gpu(gpu).replace(gpc_sms=gpc_sms)
        self.gpu = self.exits.enter_context(tilesim.simulated_gpu(description, **settings))
        vars(torch.cuda.get_device_properties(0)).update(uuid="0", total_memory=80 << 30, L2_cache_size=1024)
        fakes = {"Event": self._event, "Stream": mock.Mock(), "set_stream": mock.Mock(), "stream": mock.MagicMock()}
        self.exits.enter_context(mock.patch.multiple(torch.cuda, **fakes))
        super().__init__()

    def _event(self, enable_timing):
        event = mock.Mock(spec=["record", "synchronize", "elapsed_time", "at_us"])
        event.record = lambda: setattr(event, "at_us", self.now_us)
        event.elapsed_time = lambda end: (end.at_us - event.at_us) / 1000
        return event

    def capture(self, calls):
        def replay():
            self.gpu.launches.clear()
            calls()
            self.now_us += sum(launch.time_us for launch in self.gpu.launches) or LIBRARY_US

        return replay

    def holding(self, count):
        """Simulated kernels run one after another, so nothing can hold SMs beside one."""
        return contextlib.nullcontext()


class Faulty(StandIn):
    """torch multiplies in tilegemm's place, and a variant's swizzle says what goes wrong. Calls are logged."""

    def __init__(self):
        super().__init__()
        self.calls = collections.Counter()
        self.exits.enter_context(mock.patch.object(tilegemm, "matmul", self.matmul))

    def matmul(self, a, b, config, out):
        fault = FAULTS[config.swizzle or 1]
        self.calls[fault, len(a)] += 1
        is_first = self.calls[fault, len(a)] == 1
        print(f"call {os.getpid()} {len(a)} {fault}", flush=True)
        if fault == "hangs" or (fault == "hangs later" and not is_first):
            threading.Event().wait()
        if fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "faults":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        rows = -1 if fault == "loses a row" or (fault == "loses a row later" and not is_first) else None
        out[:rows] = a[:rows] @ b
        return out


def faulty(fault):
    return Variant(fault, {"swizzle": FAULTS.index(fault)})


class OwnCache(StandIn):
    """Triton's cache is beside the worker's log."""

    def __init__(self):
        os.environ["TRITON_CACHE_DIR"] = os.path.dirname(os.readlink("/proc/self/fd/2"))
        super().__init__()
