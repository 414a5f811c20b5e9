"""Small kernels for single ops and single mistakes."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def integer_ops(x, y):
    ux, uy = x.to(tl.uint32), y.to(tl.uint32)
    return (
        x + y,
        x * y,
        x // y,
        x % y,
        (ux // uy).to(tl.int32),
        (ux % uy).to(tl.int32),
        x >> (y & 31),
        (ux >> (uy & 31)).to(tl.int32),
        x << (y & 31),
        tl.umulhi(ux, uy).to(tl.int32),
        (ux < uy).to(tl.int32),
        tl.minimum(ux, uy).to(tl.int32),
        x.to(tl.int8).to(tl.int32),
        x.to(tl.uint8).to(tl.int32),
        (x.to(tl.int64) * y >> 32).to(tl.int32),
        ((x < 0) ^ (y < 0)).to(tl.int32),
    )


@triton.jit
def integers(xs, ys, by_tensor, by_scalar, N: tl.constexpr):
    at = tl.arange(0, N)
    results = integer_ops(tl.load(xs + at), tl.load(ys + at))
    for op in tl.static_range(16):
        tl.store(by_tensor + op * N + at, results[op])
    for i in range(N):
        scalars = integer_ops(tl.load(xs + i), tl.load(ys + i))
        for op in tl.static_range(16):
            tl.store(by_scalar + op * N + i, scalars[op])


@triton.jit
def convert(xs, out, N: tl.constexpr, ROUNDING: tl.constexpr = None):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(xs + at).to(out.dtype.element_ty, fp_downcast_rounding=ROUNDING))


@triton.jit
def row_statistics(xs, out, ranks, scale, N: tl.constexpr):
    at = tl.arange(0, 4)[:, None] * N + tl.arange(0, N)[None, :]
    x = tl.load(xs + at) * scale
    weights = tl.exp(x - tl.max(x, 1, keep_dims=True))
    tl.store(out + at, weights / tl.sum(weights, 1, keep_dims=True))
    tl.store(out + 4 * N + at, tl.cumsum(x, 1, reverse=True))
    tl.store(out + 8 * N + at, tl.sort(x, 1))
    tl.store(out + 12 * N + at, tl.where(x > 0, libdevice.tanh(x), tl.clamp(tl.sigmoid(x), 0.2, 0.4)))
    tl.store(ranks + tl.arange(0, 4), tl.argmax(x, 1))


@triton.jit
def copy(source, target, count, shift, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(source + at + shift, at < count, -1.0)  # reads
    tl.store(target + at, x)  # writes


@triton.jit
def copy_box(source, target, row, col, to_row, to_col):
    target.store([to_row, to_col], source.load([row, col]))


@triton.jit
def move_rows(source, target, total, rows, N: tl.constexpr):
    chosen = tl.load(rows + tl.arange(0, N))
    block = source.gather(chosen, 0)
    target.scatter(block, tl.arange(0, N) * 2, 0)
    total.atomic_add([0, 0], block)


@triton.jit
def last_writer_wins(out):
    tl.store(out + tl.arange(0, 32), tl.program_id(0))  # everyone stores


@triton.jit
def take_tickets(counter, out):
    tl.store(out + tl.program_id(0), tl.atomic_add(counter, 1))  # a ticket


@triton.jit
def add_under_lock(lock, total, xs, N: tl.constexpr, RELEASES: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(xs + tl.program_id(0) * N + at)
    while tl.atomic_cas(lock, 0, 1) == 1:  # takes the lock
        pass
    tl.store(total + at, tl.load(total + at) + x)
    tl.debug_barrier()
    if RELEASES:
        tl.atomic_xchg(lock, 0)


@triton.jit
def last_one_reduces(counter, partials, total, xs, N: tl.constexpr):
    at, me = tl.arange(0, N), tl.program_id(0)
    tl.store(partials + me * N + at, tl.load(xs + me * N + at))
    tl.debug_barrier()
    if tl.atomic_add(counter, 1) == tl.num_programs(0) - 1:
        x = tl.zeros((N,), tl.float32)
        for peer in range(tl.num_programs(0)):
            x += tl.load(partials + peer * N + at)
        tl.store(total + at, x)
        tl.store(counter, 0)


@triton.jit
def grid_barrier(counter, out):
    tl.store(out + tl.program_id(0), tl.program_id(0))
    tl.atomic_add(counter, 1)
    tries = 0
    while tl.load(counter, volatile=True) < tl.num_programs(0):  # waits for all
        tries += 1
    neighbour = tl.load(out + (tl.program_id(0) + 1) % tl.num_programs(0))
    tl.store(out + tl.num_programs(0) + tl.program_id(0), neighbour)


@triton.jit
def halve_until_small(xs, steps, N: tl.constexpr):
    at, count = tl.arange(0, N), 0
    while tl.max(tl.load(xs + at)) > 1:
        tl.store(xs + at, tl.load(xs + at) / 2)
        count += 1
    tl.store(steps, count)


@triton.jit
def now():
    return tl.inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", [], tl.int64, False, 1)


@triton.jit
def probe(out):
    began = now()
    while now() < began + 2000:
        pass
    tl.store(out + 2 * tl.program_id(0), tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1))
    tl.store(out + 2 * tl.program_id(0) + 1, now())


@triton.jit
def unknown_assembly(out, never):
    if never > 5:
        tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], tl.int32, True, 1))


@triton.jit
def unknown_function(out):
    tl.store(out, libdevice.j0(tl.load(out)))  # a Bessel function


@triton.jit(noinline=True)
def doubled(x, out):
    tl.store(out, 2 * x)
    return x + 1


@triton.jit(debug=True)
def talkative(out, limit):
    x = doubled(tl.program_id(0), out + tl.program_id(0))
    tl.device_print("next", x)
    tl.device_assert(x <= limit, "too many programs")


@triton.jit
def attention(q, k, v, out, N, D: tl.constexpr, B: tl.constexpr, SPECIALIZE: tl.constexpr):
    row = tl.program_id(0) * B
    x = q.load([row, 0])
    top, mass, total = (
        tl.full((B,), -float("inf"), tl.float32),
        tl.zeros((B,), tl.float32),
        tl.zeros((B, D), tl.float32),
    )
    for at in tl.range(0, N, B, warp_specialize=SPECIALIZE):
        scores = tl.dot(x, k.load([at, 0]).T)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        mass, top = mass * decay + tl.sum(weights, 1), new_top
        total = tl.dot(weights.to(tl.float16), v.load([at, 0]), total * decay[:, None])
    out.store([row, 0], (total / mass[:, None]).to(tl.float16))


@triton.jit
def fill_if_first(counter, out):
    """Only works if program 0 gets the first ticket."""
    if tl.atomic_add(counter, 1) + tl.program_id(0) == 0:
        tl.store(out + tl.arange(0, 32), 1.0)


@triton.jit
def count_for_ever(flag):
    turns = 0
    while tl.load(flag) == 0:  # never ends
        turns += 1
    tl.store(flag, turns)
