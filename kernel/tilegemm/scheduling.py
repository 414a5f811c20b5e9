"""What a tile scheduler of your own is written with. The built-in ones use the same. See docs/kernel.md."""

from tilegemm.kernels.queue import acquire, close, publish
from tilegemm.kernels.schedulers.common import count_work, work_at

__all__ = ["acquire", "close", "count_work", "publish", "work_at"]
