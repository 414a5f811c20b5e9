"""The innermost loops that multiply, and the loads that they wait for."""

from tilesim.compiled.ttgir.flow import DOTS, Flow, is_poll, loops_of
from tilesim.compiled.ttgir.ir import Block, Operation
from tilesim.machine.sites import Site


class Mainloops:
    """`first` is the one with the most ops. A load into registers in any of them is `unpipelined`."""

    def __init__(self, flow: Flow) -> None:
        regions = [region for op in flow.ops for region in op.regions if region and region[0].ops]
        loops = [region[loop.first : loop.last + 1] for region in regions for loop in loops_of(region)]
        loops = [blocks for blocks in loops if any(op.name in DOTS for op in _ops(blocks))]
        loops = [blocks for blocks in loops if not any(set(other) < set(blocks) for other in loops)]
        self.flow, self.blocks = flow, {block for blocks in loops for block in blocks}
        self.first = max(loops, key=lambda blocks: len(_ops(blocks)), default=[])
        self.dots = [op for op in _ops(self.first) if op.name in DOTS]
        self.unpipelined = [op for blocks in loops for op in _ops(blocks) if op.name == "tt.load" and not is_poll(op)]

    @property
    def unpipelined_sites(self) -> tuple[Site, ...]:
        return tuple(dict.fromkeys(op.sites[-1] for op in self.unpipelined if op.sites))

    @property
    def slots(self) -> int:
        """Of the ring that the first MMA's B lies in, or 0 if it has none."""
        b = self.dots[0].operands[1]
        rings = (ring.type.shape for ring in self.flow.allocations_of(b))
        return max((shape[0] for shape in rings if len(shape) > len(b.type.shape)), default=0)


def _ops(blocks: list[Block]) -> list[Operation]:
    return [op for block in blocks for op in block.ops]
