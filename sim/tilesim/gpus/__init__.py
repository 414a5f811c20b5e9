"""GPU descriptions: hardware as data, each figure with its source."""

from tilesim.gpus.description import Gpu, Source
from tilesim.gpus.files import GPU_NAMES, load_gpu

__all__ = ["GPU_NAMES", "Gpu", "Source", "load_gpu"]
