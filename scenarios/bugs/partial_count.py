"""NVIDIA/cutlass#2027: the last stream-K piece waits for a non-zero counter, and not for all earlier pieces."""

from tilesim.designs import Read, SpinUntil
from tilesim.designs.schedulers.stream_k import StreamK

Fixed = StreamK


class Broken(StreamK):
    def finish(self, cta, work, result):
        if 0 < work.k_begin < work.k_end == work.k_steps:
            yield SpinUntil(self.reduction.reduced[result.tile], 1)
            yield from result.store((yield Read(self.reduction.partials[result.tile])))
        else:
            yield from super().finish(cta, work, result)
