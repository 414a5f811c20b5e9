"""The mutants of tilegemm's Gluon kernels that `kernel_mutants.py` runs.

Unlike those of `mutants.py`, they are edits of a function's text: Triton compiles text, and a report cites its lines.
"""

import ast
import collections
import importlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from triton.runtime.jit import JITFunction

from tilegemm import calls, launch

SCHEDULERS = ("common", "static", "atomic", "split_k", "stream_k", "clc")
MODULES = (
    *("dialect", "entry", "queue", "operands", "hopper", "blackwell", "epilogue", "reduction"),
    *(f"schedulers.{name}" for name in SCHEDULERS),
)
# Calls that order accesses, and those that make the accesses which need it.
ORDERING = {
    *("init", "wait", "arrive", "expect", "tcgen05_commit", "fence_async_shared", "sync_warps", "store_wait"),
    *("warpgroup_mma_wait", "atomic_add", "try_cancel", "acquire", "close", "_free_last", "_ask"),
    *("wait_for_peers", "settle_flags", "_wait"),
}
ACCESSES = {
    *("load", "store", "tma_load", "tma_store", "warpgroup_mma", "tcgen05_mma", "inline_asm_elementwise"),
    *("_read", "_granted", "_step", "_issue", "finish", "publish"),
}
# Calls whose result is a role's state. Losing it leaves their other effects.
STATEFUL = {"publish", "finish", "_ask"}
UPDATES = {*STATEFUL, "advance", "receive", "warpgroup_mma_init", "atomic_add", "_granted"}
STATE = {"taken", "turn", "lowest", "end", "counter"}
# Which argument of each call is a count.
COUNTS = {"barriers": 1, "expect": 1, "store_wait": 0, "warpgroup_mma_wait": 0, "atomic_add": 1}
WEAKER = {'"release"': '"relaxed"', '"gpu"': '"cta"', ".acquire.": ".relaxed.", ".gpu.": ".cta."}

Node = ast.stmt | ast.expr | ast.keyword
Edit = tuple[str, dict[Node, str]]  # a description, and the new text of each node


class Mutant(NamedTuple):
    """`lines` has the lines of the file that each changed node spans."""

    name: str
    function: JITFunction
    source: str
    lines: list[range]

    def apply(self) -> None:
        """For the rest of the process. A function's hash covers its callees, so every one is forgotten."""
        self.function._unsafe_update_src(self.source)
        for function in device_functions():
            function.hash = None
            function.device_caches.clear()
        launch._launcher.cache_clear()
        calls._known.clear()


def device_functions() -> Iterator[JITFunction]:
    for name in MODULES:
        module = importlib.import_module(f"tilegemm.kernels.{name}")
        for value in vars(module).values():
            if isinstance(value, JITFunction) and value.fn.__module__ == module.__name__:
                yield value


def _callee(node: ast.AST) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _calls(statement: ast.stmt) -> set[str]:
    return {_callee(node) for node in ast.walk(statement)}


def _shown(node: Node) -> str:
    """A compound statement goes by its head and its last line."""
    first, *rest = ast.unparse(node).splitlines()
    return f"`{first} {rest[-1].strip()}`" if rest else f"`{first}`"


def _drops(statement: ast.stmt, is_in_loop: bool) -> Iterator[Edit]:
    is_spin = isinstance(statement, ast.While) and "inline_asm_elementwise" in _calls(statement)
    is_step = isinstance(statement, ast.AugAssign) and ast.unparse(statement.target) in STATE
    is_ordering = isinstance(statement, ast.Expr) and _callee(statement.value) in ORDERING
    if is_spin or is_step or is_ordering:
        yield f"drop {_shown(statement)}", {statement: "pass"}
    elif isinstance(statement, ast.Assign) and is_in_loop:
        target, callee = ast.unparse(statement.targets[0]), _callee(statement.value)
        if callee in STATEFUL:
            yield f"drop the update of `{target}` by `{callee}`", {statement: ast.unparse(statement.value)}
        elif callee in UPDATES or target in STATE:
            yield f"drop {_shown(statement)}", {statement: "pass"}


def _swaps(block: list[ast.stmt], source: str) -> Iterator[Edit]:
    for first, second in itertools.pairwise(block):
        calls = _calls(first), _calls(second)
        if all(each & (ORDERING | ACCESSES) for each in calls) and (calls[0] | calls[1]) & ORDERING:
            texts = {first: _text(source, second), second: _text(source, first)}
            yield f"swap {_shown(first)} and {_shown(second)}", texts


def _call_edits(call: ast.Call, source: str) -> Iterator[Edit]:
    name, place = _callee(call), f"in {_shown(call)}"
    if name == "wait":
        yield f"flip {place}", {call.args[1]: f"({ast.unparse(call.args[1])}) ^ 1"}
    if name in COUNTS:
        count = call.args[COUNTS[name]]
        # No count is negative, and no barrier's is zero.
        is_least = ast.unparse(count) == ("1" if name == "barriers" else "0")
        for change in ("+ 1", "- 1")[: 2 - is_least]:
            yield f"count {change} {place}", {count: f"({ast.unparse(count)}) {change}"}
    if name == "arrive":
        yield f"count + 1 {place}", {call.args[0]: f"{ast.unparse(call.args[0])}, count=2"}
    for keyword in call.keywords:
        if keyword.arg in ("pred", "mbarriers"):
            nothing = "True" if keyword.arg == "pred" else "[]"
            yield f"drop `{keyword.arg}` {place}", {keyword.value: nothing}
    if name == "atomic_add" and all(keyword.arg != "scope" for keyword in call.keywords):
        yield f"weaken gpu to cta {place}", {call.args[1]: f'{ast.unparse(call.args[1])}, scope="cta"'}
    for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
        for strong, weak in WEAKER.items():
            if isinstance(argument, ast.Constant) and strong in (text := _text(source, argument)):
                words = " to ".join(word.strip('".') for word in (strong, weak))
                yield f"weaken {words} {place}", {argument: text.replace(strong, weak)}


def _edits(node: ast.AST, source: str, is_in_loop: bool = False) -> Iterator[Edit]:
    if isinstance(node, ast.stmt):
        yield from _drops(node, is_in_loop)
    elif isinstance(node, ast.Call):
        yield from _call_edits(node, source)
    elif isinstance(node, ast.BinOp) and ast.unparse(node) == "phase ^ 1":
        yield "drop the flip of `phase`", {node: "phase"}
    for child in ast.iter_child_nodes(node):
        yield from _edits(child, source, is_in_loop or isinstance(node, ast.For | ast.While))
    if isinstance(node, ast.FunctionDef | ast.If | ast.For | ast.While):
        yield from _swaps(node.body, source)
        yield from _swaps(getattr(node, "orelse", []), source)


def _text(source: str, node: Node) -> str:
    return ast.get_source_segment(source, node) or ""


def _edited(source: str, texts: dict[Node, str]) -> str:
    lines = source.splitlines(keepends=True)
    for node in sorted(texts, key=lambda node: -node.lineno):  # from the end, so that the other's place holds
        head, tail = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
        lines[node.lineno - 1 : node.end_lineno] = [head + texts[node] + tail]
    return "".join(lines)


def mutants() -> Iterator[Mutant]:
    for function in device_functions():
        source, above = function.src, function.fn.__code__.co_firstlineno  # the line of its one decorator
        owner = f"{function.fn.__module__.rpartition('.')[2]}.{function.__name__}"
        seen = collections.Counter[str]()
        for edit, texts in _edits(ast.parse(source), source):
            seen[edit] += 1
            name = f"{owner}: {edit}" + f" #{seen[edit]}" * (seen[edit] > 1)
            lines = [range(above + node.lineno, above + node.end_lineno + 1) for node in texts]
            yield Mutant(name, function, _edited(source, texts), lines)
