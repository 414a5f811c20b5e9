"""Which SMs a cluster can run on."""

from tilesim.gpus import Gpu


def cluster_seats(gpu: Gpu, cluster_size: int) -> list[tuple[int, ...]]:
    """Disjoint sets of SMs, each inside one GPC. An SM that is in none of them is stranded."""
    seats, first = [], 0
    for sms in gpu.gpc_sms:
        for seat in range(sms // cluster_size):
            seats.append(tuple(range(first + seat * cluster_size, first + (seat + 1) * cluster_size)))
        first += sms
    return seats
