"""A position in a ring of barriers."""


class RingState:
    """As CUTLASS's `PipelineState`: a consumer waits on full with `phase`, a producer on empty with `phase ^ 1`."""

    stages = 1
    count = slot = phase = 0

    def __init__(self, stages: int) -> None:
        self.stages = stages

    def advance(self, steps: int = 1) -> None:
        count = self.count = self.count + steps
        self.slot, self.phase = count % self.stages, count // self.stages & 1
