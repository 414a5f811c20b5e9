"""The Python source that a kernel is translated to, and what the rules for its ops need to know."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator

from tilesim.compiled.runtime import cancel, views
from tilesim.compiled.runtime.laps import Pattern
from tilesim.compiled.runtime.ownership import Owners
from tilesim.compiled.runtime.shapes import Split
from tilesim.compiled.runtime.tensor import Dot
from tilesim.compiled.ttgir import assembly
from tilesim.compiled.ttgir.compiler import Compiled
from tilesim.compiled.ttgir.flow import REGISTER_DOTS, Flow, data_of, is_bulk
from tilesim.compiled.ttgir.ir import Block, Operation, Value
from tilesim.compiled.ttgir.irtypes import Type, split_of
from tilesim.compiled.ttgir.layouts import EVERY_WARP, owners_of
from tilesim.compiled.ttgir.mainloops import Mainloops
from tilesim.compiled.ttgir.naming import buffer_names
from tilesim.machine.sites import Site


def variables_in(source: str) -> list[str]:
    """`v7` holds value 7, and `l7` its footprint if it was loaded. `v0` is the cluster's id, and `u7` an operand."""
    return list(dict.fromkeys(re.findall(r"\b[vlu]\d+\b", source)))


class Writer:
    """`arithmetic` is whether tensors of data are computed and moved. `op` is the one being translated.

    Code that `is_checked` also says which warps make each access, and where they meet.
    """

    def __init__(self, compiled: Compiled, flow: Flow, arithmetic: bool, is_checked: bool) -> None:
        self.is_checked = is_checked
        self.compiled, self.flow, self.arithmetic, self.ctas = compiled, flow, arithmetic, compiled.ctas
        self.source: list[str] = []
        self.lines: list[tuple[Site, ...]] = [()]
        self.namespace: dict[str, object] = {}
        self.literals: dict[Value, str] = {}
        self.op, self.depth = compiled.module, 0
        self.turns: dict[Operation, list[Value]] = {}  # for the one poll of a waiting loop, that loop's state
        self.polls: set[Operation] = set()
        self.dots: list[Dot] = []
        self.tmem_bytes = 0
        self.warps: int = compiled.module.attributes["ttg.num-warps"]  # of the partition being translated

        # What `lookahead` reads, by places in `source`.
        self.spans: dict[Block, range] = {}  # without the branch
        self.definitions: dict[int, str] = {}
        self.operands: dict[int, tuple[Pattern, str]] = {}
        self.unrepeatable: set[Operation] = set()

        self.needed = flow.needed(arithmetic)
        self.mainloops, self.without = Mainloops(flow), ""
        self.undefined = flow.derived_from(flow.named("ttng.clc_get_program_id"))
        self.sums = flow.derived_from(flow.named(*REGISTER_DOTS))
        self.data = flow.derived_from(flow.named("tt.load", "ttg.local_load", "ttng.tmem_load", *REGISTER_DOTS))
        self.unawaited = flow.copies_of(op for op in flow.named("ttng.warp_group_dot") if op.attributes["isAsync"])
        texts = {op: str(op.attributes["asm_string"]) for op in flow.named(*assembly.OPS)}
        self.timings = flow.derived_from(op for op, text in texts.items() if assembly.VARYING.search(text))
        self.is_fenced = any(assembly.FENCE.search(text) for text in texts.values())
        self.pairs = any(op.attributes.get("two_ctas") for op in flow.ops)
        self._integers = {"v0", *(f"v{value.number}" for value in flow.used if value.type.is_integer)}
        self._memo_ids, self._makes_maps = itertools.count(), bool(flow.named("ttng.tensormap_create"))
        self._names = buffer_names(flow, compiled.is_gluon)

    def line(self, *texts: str) -> None:
        self.source += ["    " * self.depth + text for text in texts]
        self.lines += [self.op.sites] * len(texts)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self.depth += 1
        yield
        self.depth -= 1

    @contextlib.contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        """Guards what is written inside by the conditions that are not known to hold."""
        open_ = [condition for condition in conditions if condition not in ("(1)", "True")]
        with self.block(f"if {' and '.join(open_)}") if open_ else contextlib.nullcontext():
            yield

    def bind(self, thing: object) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = thing
        return name

    def call(self, function: Callable[..., object], *arguments: object) -> str:
        """Text among the arguments is source, values are the op's operands, and anything else is passed as it is."""
        return f"{self.bind(function)}({', '.join(map(self.source_of, arguments))})"

    def source_of(self, argument: object) -> str:
        if isinstance(argument, Value):
            return self.use(argument)
        if isinstance(argument, list):
            return f"({''.join(self.source_of(item) + ', ' for item in argument)})"
        if isinstance(argument, str):
            return argument
        return repr(argument) if argument is None or isinstance(argument, int) else self.bind(argument)

    def name(self, value: Value) -> str:
        return self.literals.get(value) or (f"v{value.number}" if value in self.needed else "None")

    def use(self, value: Value) -> str:
        """An operand of an op with an effect, which must not be undefined."""
        if value is data_of(self.op) and not self.moves(value.type):
            return "None"
        if value not in self.undefined:
            return self.name(value)
        if value is data_of(self.op) and self.op.name.startswith("ttg.local_"):
            return self.call(cancel.or_garbage, self.name(value), value.type.dtype, len(value.type.shape))
        return self.call(cancel.defined, self.name(value))

    def optional(self, values: list[Value], default: str) -> str:
        return self.use(values[0]) if values else default

    def assign(self, expression: str, *results: Value) -> None:
        targets = ", ".join(f"v{value.number}" for value in results or self.op.results)
        self.line(f"{targets} = {expression}" if targets else expression)

    def define(self, expression: str, *results: Value, ahead: str = "") -> None:
        """Assigns what has no effect and depends on its variables alone. Looking ahead uses `ahead`, if it is given."""
        self.definitions[len(self.source)] = ahead or expression
        self.assign(expression, *results)

    def moving(self, pattern: Pattern, operand: object, is_shared: bool = False) -> str:
        """An operand that may change from lap to lap of a `Repeat`, in that way."""
        place, expression = len(self.source), self.source_of(operand)
        self.operands[place] = pattern, expression
        self.line(f"u{place} = {self.memoised(expression) if is_shared else expression}")
        return f"u{place}"

    def repeats_unless(self, obstacle: object) -> None:
        if obstacle:
            self.unrepeatable.add(self.op)

    def memoised(self, expression: str, *integers: str) -> str:
        """An expression with no effect, which may ask `w` for its rank and its tensor maps. Data is never shared."""
        if self.arithmetic:
            return expression
        names = variables_in(expression)
        objects = [name for name in names if name not in self._integers]
        key = [str(next(self._memo_ids)), *integers, *(f"id({name})" if name in objects else name for name in names)]
        if re.search(r"\bw\b", expression):
            key += ["w.rank", "*w.chip.maps.items()"] if self._makes_maps else ["w.rank"]
        kept = ", ".join(["key", expression, *objects])
        return f"(t if (t := memo.get(key := ({', '.join(key)},))) is not None else memo.keep({kept}))"

    def moves(self, type_: Type) -> bool:
        return self.arithmetic or not is_bulk(type_)

    def split(self, value: Value) -> Split:
        return split_of(value.type, self.ctas)

    def owners(self, value: Value, among: int = EVERY_WARP, first_only: bool = False) -> Owners | None:
        return owners_of(value.type, self.ctas, self.warps, among, first_only) if self.is_checked else None

    def sharers(self, barrier: Value) -> int:
        return self.split(barrier).copies if self.compiled.shares_barriers else 0

    def allocate(self, op: Operation) -> None:
        offset = self.tmem_bytes if op.type.kind == "tmem" else op.attributes["allocation.offset"]
        layout = op.type.dtype, self.split(op.results[0]), offset, self.flow.bands_of(op)
        view = views.View(self._names[op], op.type.kind == "tmem", *layout)
        self.tmem_bytes += view.nbytes * view.in_tmem
        self.literals[op.results[0]] = self.bind(view)


Rule = Callable[[Writer, Operation], None]
RULES: dict[str, Rule] = {}
REPEATABLE: set[str] = set()


def rule(*names: str, repeats: bool = False) -> Callable[[Rule], Rule]:
    """Registers how the ops of these names, which have effects, are translated, and if a `Repeat` can do them."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        REPEATABLE.update(names if repeats else ())
        return function

    return register
