"""The instrumented build's record of where and when each piece ran."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.dialect import special_register, vector_layout, wide_special_register
from tilegemm.kernels.space import Work

RECORD_WORDS = gl.constexpr(16)


@gluon.jit
def now(V: gl.constexpr) -> gl.tuple:
    """Nanoseconds on the GPU's clock, and cycles on the SM's."""
    if V.traces:
        time = wide_special_register("globaltimer"), wide_special_register("clock64")
    else:
        time = gl.to_tensor(0), gl.to_tensor(0)
    return time


@gluon.jit
def record(records: gl.tensor, work: Work, start: gl.tuple, V: gl.constexpr) -> None:
    """Writes one row for each CTA, in the order of `tilegemm.Record`'s fields."""
    if V.traces:
        end = now(V)
        words = gl.arange(0, RECORD_WORDS * V.ctas, vector_layout(1, gl.num_warps(), V.ctas, True))
        rank, cta, sm = words // RECORD_WORDS, gl.program_id(0) * V.ctas, special_register("smid")
        what = work.group, work.m + rank, work.n, work.k_begin, work.k_end, cta + rank, sm
        fields = what + (start[0], end[0], start[1], end[1])  # noqa: RUF005 (Triton cannot unpack into a tuple)
        row = (words * 0).to(gl.int64)
        for i in gl.static_range(len(fields)):
            row = gl.where(words % RECORD_WORDS == i, fields[i].to(gl.int64), row)
        gl.store(records + work.serial.to(gl.int64) * (RECORD_WORDS * V.ctas) + words, row)
