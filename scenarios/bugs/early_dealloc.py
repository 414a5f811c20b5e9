"""NVIDIA/cutlass#3435: one CTA of a pair frees its TMEM before the other's allocation is complete."""

from tilesim.designs import AllocTmem, ClusterSync, FreeTmem, NotApplicable


def declare(kernel, syncs):
    if kernel.cluster.size % 2:
        raise NotApplicable("its CTAs work in pairs")

    def allocator(cta):
        yield AllocTmem(512, pair=True)
        if syncs:
            yield ClusterSync()
        yield FreeTmem(512, pair=True)

    kernel.grid, kernel.stores_output = 1, False
    kernel.role("allocator", allocator)


def Fixed(kernel):
    declare(kernel, syncs=True)


def Broken(kernel):
    declare(kernel, syncs=False)
