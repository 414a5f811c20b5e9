"""How the kernel is cut: the tile and cluster shapes, with their defaults and the hardware's rules for them."""

from typing import NamedTuple

from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.work.dtypes import DTYPES
from tilesim.work.options import Options
from tilesim.work.problem import Problem

MAX_CLUSTER_SIZE = 16
MAX_TILE_SIDE = 512


class TileShape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


class ClusterShape(NamedTuple):
    """CTAs along M and N. Ranks count along M first."""

    m: int
    n: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}"

    @property
    def size(self) -> int:
        return self.m * self.n


def tile_of(options: Options, problem: Problem, is_blackwell: bool) -> TileShape:
    """The tile asked for, or by default a large one cut down to a small problem."""
    dtype = DTYPES[problem.dtype]
    is_scaled = dtype.needs_blackwell or (dtype.block and is_blackwell and options.pipeline != "triton")  # by its MMA
    if options.tile is None:
        rows, columns = (max(problem.sizes_along(axis)) for axis in "mn")
        m = 64 if (rows <= 64 or options.pipeline == "ping-pong") and not is_scaled else 128
        n = next((n for n in (32, 64, 128) if columns <= n), 128 if dtype.block and not is_scaled else 256)
        return TileShape(m, n, dtype.usual_depth)
    tile = TileShape(*options.tile)
    multiples = {
        "M": 128 if is_scaled else 16 if options.pipeline == "triton" else 64,
        "N": 16 if options.pair_mma else 8,
        "K": dtype.least_depth,
    }
    for (axis, multiple), size in zip(multiples.items(), tile, strict=True):
        if size % multiple:
            raise InputError(f"tile {tile}: {axis} must be a multiple of {multiple}, the {problem.dtype} MMA's extent")
    if max(tile.m, tile.n) > MAX_TILE_SIDE:
        raise InputError(f"tile {tile}: M and N may be at most {MAX_TILE_SIDE}")
    return tile


def rest_n_of(options: Options, tile: TileShape) -> int:
    """The columns of a k-step's second MMA, if it has one."""
    first, multiple = options.mma_n or tile.n, 16 if options.pair_mma else 8
    if options.mma_n and (options.tile is None or options.pipeline == "triton"):
        raise InputError("mma_n divides a tile that is given, and not one of the triton pipeline")
    if first % multiple or not tile.n / 2 <= first <= tile.n:
        raise InputError(f"mma_n = {first} should be a multiple of {multiple}, from half of tile {tile}'s N to all")
    return tile.n - first


def cluster_of(options: Options, gpu: Gpu) -> ClusterShape:
    cluster = ClusterShape(*(options.cluster or (2 if options.pair_mma else 1, 1)))
    if options.pair_mma and not gpu.is_blackwell:
        raise InputError(f"pair_mma needs Blackwell's 2-CTA MMA, and {gpu.name} is a Hopper GPU")
    if options.pair_mma and cluster.m % 2:
        raise InputError(f"pair_mma pairs CTAs along M, so cluster {cluster} needs an even M, such as 2x{cluster.n}")
    return check_cluster(cluster, gpu)


def check_cluster(cluster: ClusterShape, gpu: Gpu) -> ClusterShape:
    if cluster.size > MAX_CLUSTER_SIZE:
        raise InputError(f"cluster {cluster} has {cluster.size} CTAs, over the limit of {MAX_CLUSTER_SIZE}")
    if cluster.size > max(gpu.gpc_sms):
        raise InputError(
            f"cluster {cluster} has {cluster.size} CTAs, but the largest GPC of {gpu.name} has {max(gpu.gpc_sms)} SMs"
        )
    return cluster
