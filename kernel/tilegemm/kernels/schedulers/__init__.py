"""The schedulers. Each is one warp's program, `schedule(space, queue, state, V)`, which publishes work and closes.

`prepare(shares, V)` makes its `state` before the roles part.
"""

from typing import Any, NamedTuple

from tilegemm.kernels.schedulers import atomic, clc, common, split_k, static, stream_k


class Program(NamedTuple):
    schedule: Any
    prepare: Any = common.keep_shares


PROGRAMS = {
    "per-tile": Program(static.static),
    "static": Program(static.static),
    "atomic": Program(atomic.atomic),
    "split-k": Program(split_k.split_k),
    "stream-k": Program(stream_k.stream_k),
    "clc": Program(clc.clc, clc.make_mailbox),
    "clc-exit": Program(clc.clc_exit, clc.make_mailbox),
    "clc-drain": Program(clc.clc_drain, clc.make_mailbox),
}
