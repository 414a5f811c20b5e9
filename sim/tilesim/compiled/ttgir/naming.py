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
    """An allocation goes by the innermost variable that it does not share with another, which may be a caller's.

    Failing that it goes by two, as in `a_ring.full`, or by its line. One that the compiler made goes by its use.
    """
    ops = flow.named("ttg.local_alloc", "ttng.tmem_alloc")
    candidates = {op: _candidates(op, ops) if is_gluon else [] for op in ops}
    uses = Counter(name for names in candidates.values() for name in set(names))

    def name_of(op: Operation) -> str:
        if names := candidates[op]:
            return next((name for name in names if uses[name] == 1), names[0])
        if op.type.element == "i64":
            return "barrier"
        views = flow.derived_from([op])
        operands = (name for i, name in enumerate("ABD") if any(dot.operands[i] in views for dot in flow.named(*DOTS)))
        return next(operands, "staging")

    return dict(zip(ops, _numbered([name_of(op) for op in ops]), strict=True))


def _candidates(op: Operation, allocations: list[Operation]) -> list[str]:
    """The IR's own names leave out a caller's variable where a helper's has named the value already."""
    names: list[str] = []
    returned_at = None
    for depth in range(len(op.sites), 0, -1):
        site, siblings = (
            op.sites[depth - 1],
            [other for other in allocations if other.sites[:depth] == op.sites[:depth]],
        )
        nodes = [node for function in _functions_at(site)[-1:] for node in ast.walk(function)]
        targets, is_unpacked = _assigned_at(nodes, site)
        place = returned_at if is_unpacked else siblings.index(op) * len(targets) // len(siblings)
        own = targets[place : place + 1] if place is not None else []
        names, returned_at = names + own, _place_in_return(nodes, site, own)
    pairs = [f"{outer}.{inner}" for i, inner in enumerate(names) for outer in names[i + 1 :]]
    names += [*op.names, *pairs]
    return names and [*names, *(f"{names[0]}@{site.line}" for site in op.sites)]


def _assigned_at(nodes: list[ast.AST], site: Site) -> tuple[list[str], bool]:
    """Where the results of the calls on that line go, in order, and whether one call's result is unpacked."""
    for node in nodes:
        if isinstance(node, ast.keyword) and site.code.startswith(f"{node.arg}=") and _calls_at(node.value, site.line):
            return [str(node.arg)], False
    for node in nodes:
        if isinstance(node, ast.Assign) and _spans(node, site.line):
            target, value = node.targets[0], node.value
            names = list(map(ast.unparse, target.elts if isinstance(target, ast.Tuple) else [target]))
            if not isinstance(value, ast.Tuple):
                return names, isinstance(target, ast.Tuple)
            if not isinstance(target, ast.Tuple):
                names = [f"{names[0]}.{i}" for i in range(len(value.elts))]
            return [name for name, each in zip(names, value.elts, strict=False) if _calls_at(each, site.line)], False
    return [], False


def _place_in_return(nodes: list[ast.AST], site: Site, names: list[str]) -> int | None:
    """Where the value stands in a tuple that its function returns."""
    tuples = (node.value for node in nodes if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple))
    items = (item for returned in tuples for item in enumerate(returned.elts))
    places = [i for i, each in items if ast.unparse(each) in names or _calls_at(each, site.line)]
    return places[0] if len(places) == 1 else None


def _spans(node: ast.stmt | ast.expr | ast.keyword, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _calls_at(value: ast.expr, line: int) -> bool:
    return any(isinstance(node, ast.Call) and _spans(node, line) for node in ast.walk(value))


def _numbered(names: list[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name}#{names[:i].count(name) + 1}" for i, name in enumerate(names)]


def _function_called(op: Operation, region: Region) -> str | None:
    callers = {_function_at(site) for site in op.sites}
    outermost = (next((f for f in map(_function_at, inner.sites) if f not in callers), None) for inner in walk(region))
    return next((name for name, _ in Counter(filter(None, outermost)).most_common(1)), None)


def _function_at(site: Site) -> str | None:
    return next((function.name for function in reversed(_functions_at(site))), None)


def _functions_at(site: Site) -> list[ast.FunctionDef]:
    """The innermost comes last."""
    return [f for f in _functions("".join(linecache.getlines(site.file))) if _spans(f, site.line)]


@functools.lru_cache(maxsize=16)
def _functions(source: str) -> list[ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:  # a notebook's cell, or a file that has changed
        return []


def _job(region: Region) -> str:
    names = {op.name for op in walk(region)}
    return "mma" if names.intersection(DOTS) else "loader" if names.intersection(_LOADS) else "epilogue"
