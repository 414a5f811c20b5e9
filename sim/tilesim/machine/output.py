"""The record of the output: every tile once, from each of its k-steps once."""

from tilesim.machine.findings import report
from tilesim.machine.state import Actor
from tilesim.machine.values import Sum, describe_steps, step_range
from tilesim.machine.violation import Violation
from tilesim.work.tiles import Tile, TileSpace


class Output:
    def __init__(self, tiles: TileSpace) -> None:
        self.tiles = tiles
        self.complete: dict[Tile, int] = {}  # the cluster that stored each tile
        self._begun: dict[Tile, tuple[int, int]] = {}  # number of subtiles, and a bit for each one stored

    def store(self, actor: Actor, value: object, tile: Tile, part: int, parts: int) -> bool:
        """Records a store, and says whether it fell inside the output."""
        if not self.tiles.is_real(tile):
            return False
        if fault := self._fault(value, tile, part, parts):
            report(Violation("wrong-tile", f"{tile} is stored wrong: {fault}"), actor.step("stores it"))
        if tile in self.complete:
            message = f"{tile} is stored again; cluster {self.complete[tile]} stored it first"
            report(Violation("repeated-tile", message), actor.step("stores it"))
            return False
        begun_parts, stored = self._begun.pop(tile, (parts, 0))
        if begun_parts != parts or stored >> part & 1:
            report(Violation("repeated-tile", f"subtile {part} of {tile} is stored again"), actor.step("stores it"))
        stored |= 1 << part
        if stored == step_range(0, parts):
            self.complete[tile] = actor.cta.cluster_idx
        else:
            self._begun[tile] = parts, stored
        return True

    def _fault(self, value: object, tile: Tile, part: int, parts: int) -> str:
        if not isinstance(value, Sum):
            return f"its buffer holds {value}, not an accumulator's sum"
        if value.fault:
            return value.fault
        if value.tile != tile:
            return f"it gets {value}"
        if value.parts > 1 and (value.part, value.parts) != (part, parts):
            return f"subtile {part} of {parts} gets subtile {value.part} of {value.parts}"
        k_steps = self.tiles.k_steps[tile.group]
        if missing := step_range(0, k_steps) & ~value.steps:
            return f"it lacks k-steps {describe_steps(missing)} of {k_steps}"
        # Past the end of K, TMA reads zeros, unless the next group lies there.
        if value.steps >> k_steps and self.tiles.problem.group_axis == "k":
            return f"it has k-steps {describe_steps(value.steps)}, but its group has only {k_steps}"
        return ""

    def check_complete(self) -> None:
        lost = self.tiles.num_tiles - len(self.complete)
        if lost < 0:
            raise Violation("repeated-tile", f"the kernel stored {-lost} tiles beyond its {self.tiles.num_tiles}")
        if lost:
            first = next(tile for tile in self.tiles.real_tiles() if tile not in self.complete)
            how = "only partly stored" if first in self._begun else "never stored"
            raise Violation(
                "lost-tile", f"the kernel ended with {lost} of {self.tiles.num_tiles} tiles missing; {first} was {how}"
            )
