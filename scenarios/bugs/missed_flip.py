"""pytorch/helion#3621: a role waits n times for each tile, and flips its parity n - 1 times."""

from tilesim.designs import Arrive, Block, Load, Mma, MmaWait, ReadAcc, StoreDirect, Sum, Wait


def declare(kernel, flips_after_last):
    space, tile, element = kernel.tiles, kernel.tile, kernel.problem.element_bytes
    a, b = kernel.buffer("a", tile.m * tile.k * element), kernel.buffer("b", tile.n * tile.k * element)
    acc, full, empty = kernel.accumulators("acc"), kernel.barrier("full"), kernel.barrier("empty")
    grid = kernel.grid = min(kernel.max_workers, space.num_ids)

    def own_work(cta):
        return map(space.work, range(cta.cluster_idx, space.num_work, grid))

    def loader(cta):
        parity = 1
        for work in own_work(cta):
            group, m, n = cta.tile(work)
            for k in range(work.k_steps):
                yield Wait(cta[empty], parity)
                parity ^= 1
                yield Arrive(cta[full], tx=cta[a].nbytes + cta[b].nbytes)
                yield Load(cta[a], cta[full], Block("A", group, m, k))
                yield Load(cta[b], cta[full], Block("B", group, n, k))

    def consumer(cta):
        parity = 0
        for work in own_work(cta):
            for k in range(work.k_steps):
                yield Wait(cta[full], parity)
                if flips_after_last or k < work.k_steps - 1:
                    parity ^= 1
                yield Mma(cta[acc][0], cta[a], cta[b], accumulate=k > 0)
                yield MmaWait(0)
                yield Arrive(cta[empty])
            total = (yield ReadAcc(cta[acc][0])) if work.k_steps else Sum(cta.tile(work))
            yield StoreDirect(total, cta.tile(work))

    kernel.role("loader", loader)
    kernel.role("consumer", consumer, warps=8)


def Fixed(kernel):
    declare(kernel, flips_after_last=True)


def Broken(kernel):
    declare(kernel, flips_after_last=False)
