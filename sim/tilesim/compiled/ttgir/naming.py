"""A kernel's partitions, and the names that reports give their roles and its buffers."""

import ast
import functools
import linecache
from collections import Counter

from tilesim.compiled.ttgir.flow import DOTS, Flow
from tilesim.compiled.ttgir.ir import Operation, Region, walk
from tilesim.machine.sites import Site

_LOADS = ("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather", "ttg.async_copy_global_to_local")


def workers_of(op: Operation) -> list[Region]:
    """The partitions of a `warp_specialize`, without the empty ones that fill up a warp group."""
    return [region for region in op.regions[1][0].ops[0].regions if len(region[0].ops) > 1 or len(region) > 1]


def _widest(flow: Flow) -> Operation | None:
    return max(flow.named("ttg.warp_specialize"), key=lambda op: len(workers_of(op)), default=None)


def partitions_of(flow: Flow) -> list[Region]:
    op = _widest(flow)
    return [op.regions[0], *workers_of(op)] if op else []


def role_names(flow: Flow, is_gluon: bool) -> list[str]:
    """The default partition first. Each goes by its Python function or, if the compiler made it, by what it does."""
    op = _widest(flow)
    if op is None:
        return ["program"]
    return _numbered([(is_gluon and _function_called(op, region)) or _job(region) for region in partitions_of(flow)])


def buffer_names(flow: Flow, is_gluon: bool) -> dict[Operation, str]:
    """An allocation goes by the innermost variable that it does not share with another or, if the compiler made it,
    by its use."""
    ops = flow.named("ttg.local_alloc", "ttng.tmem_alloc")
    uses = Counter(name for op in ops for name in set(op.names))

    def name_of(op: Operation) -> str:
        if is_gluon and op.names:
            return next((name for name in op.names if uses[name] == 1), op.names[0])
        if op.type.element == "i64":
            return "barrier"
        views = flow.derived_from([op])
        operands = (name for i, name in enumerate("ABD") if any(dot.operands[i] in views for dot in flow.named(*DOTS)))
        return next(operands, "staging")

    return dict(zip(ops, _numbered([name_of(op) for op in ops]), strict=True))


def _numbered(names: list[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name}#{names[:i].count(name) + 1}" for i, name in enumerate(names)]


def _function_called(op: Operation, region: Region) -> str | None:
    callers = {_function_at(site) for site in op.sites}
    outermost = (next((f for f in map(_function_at, inner.sites) if f not in callers), None) for inner in walk(region))
    return next((name for name, _ in Counter(filter(None, outermost)).most_common(1)), None)


def _function_at(site: Site) -> str | None:
    functions = reversed(_functions("".join(linecache.getlines(site.file))))
    return next((f.name for f in functions if f.lineno <= site.line <= (f.end_lineno or 0)), None)


@functools.lru_cache(maxsize=16)
def _functions(source: str) -> list[ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:  # a notebook's cell, or a file that has changed
        return []


def _job(region: Region) -> str:
    names = {op.name for op in walk(region)}
    return "mma" if names.intersection(DOTS) else "loader" if names.intersection(_LOADS) else "epilogue"
