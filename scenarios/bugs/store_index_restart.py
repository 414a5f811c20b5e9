"""NVIDIA/cutlass#3636: the epilogue starts each tile at staging buffer 0, whose last store may still be reading."""

from tilesim.designs.schedulers.static import Static

Fixed = Static


class Broken(Static):
    def finish(self, cta, work, result):
        result.state = result.epilogue.state()
        return result.store()
