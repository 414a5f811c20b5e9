"""Checks the checker: it should find the fault in automatic mutants of the built-in designs.

A mutant drops one op or state update, flips a parity, puts a count off by one, or swaps two neighbouring ops. One that
is not a program (a count of zero, a value used before it is set) is left out. Usage: python benchmarks/mutants.py
"""

import ast
import contextlib
import copy
import dataclasses
import importlib
import inspect
import random
import types
from collections.abc import Iterator
from typing import NamedTuple

import tilesim
import tilesim.designs
from tilesim.checking.cases.case import Case, Run
from tilesim.checking.cases.space import Space
from tilesim.checking.witness import Interleaver

# Each module, and the designs that run it.
TARGETS = {
    "parts": [{"scheduler": "static"}, {"scheduler": "static", "pdl": "on"}],
    "operands": [{"scheduler": "static"}, {"scheduler": "static", "gpu": "h100", "dtype": "fp8-block"}],
    "epilogue": [{"scheduler": "static"}, {"scheduler": "split-k"}],
    "pipelines.hopper": [{"scheduler": "static", "gpu": "h100"}],
    "pipelines.tmem": [{"scheduler": "static", "gpu": "b200"}],
    "queue": [{"scheduler": "atomic"}, {"scheduler": "clc"}],
    "reduction": [{"scheduler": "split-k"}, {"scheduler": "stream-k"}],
    **{
        f"schedulers.{name.replace('-', '_')}": [{"scheduler": name}, {"scheduler": name, "pdl": "on"}]
        for name in ("per-tile", "static", "atomic", "split-k", "stream-k", "clc", "clc-exit", "clc-drain")
    },
}
# Ops that touch nothing.
INERT = (
    "Skip(",
    "search_groups(",
    "from ()",
    "Issue(",
    "index_fetch(",
    "ReadScalars(",
    "self.adding",
    "LaunchDependents(",
)
# Which argument of each call is a count.
COUNTS = {"barrier": 1, "barriers": 2, "MmaWait": 0, "StoreWait": 0, "SpinUntil": 1, "AtomicAdd": 1, "Repeat": 1}
NUM_CASES = 300


class Mutant(NamedTuple):
    name: str
    function: types.FunctionType
    code: types.CodeType
    designs: list[dict[str, str]]

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        original, self.function.__code__ = self.function.__code__, self.code
        try:
            yield
        finally:
            self.function.__code__ = original


def _is_op(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign):
        return False
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(statement))
    return yields and not any(word in ast.unparse(statement) for word in INERT)


def _is_listed_op(element: ast.expr) -> bool:
    """Whether an element of a list is an op or several, as in the lap of a `Repeat`."""
    name = ast.unparse(element).partition("(")[0]
    is_made = isinstance(element, ast.Call) and name in tilesim.designs.__all__ and f"{name}(" not in INERT
    return is_made or name in ("read", "mma", "release") or name.startswith("*self.")


def _is_update(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr | ast.AugAssign) and any(
        w in ast.unparse(statement) for w in ("^= 1", ".advance(", "lap.append(")
    )


def _edits(method: ast.FunctionDef) -> Iterator[str]:
    """Makes each change in place, yields its description, and undoes it."""
    for node in list(ast.walk(method)):
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            for i, statement in enumerate(list(block) if isinstance(block, list) else ()):
                if (_is_op(statement) and isinstance(statement, ast.Expr)) or _is_update(statement):
                    block[i] = ast.parse("yield from ()").body[0]
                    yield f"drop `{ast.unparse(statement)}`"
                    block[i] = statement
                if i and _is_op(statement) and _is_op(block[i - 1]):
                    block[i - 1], block[i] = block[i], block[i - 1]
                    yield f"swap `{ast.unparse(block[i])}` and `{ast.unparse(statement)}`"
                    block[i - 1], block[i] = block[i], block[i - 1]
        if isinstance(node, ast.List):
            yield from _list_edits(node.elts)
        if isinstance(node, ast.Call):
            yield from _call_edits(node)


def _list_edits(ops: list[ast.expr]) -> Iterator[str]:
    for i, op in enumerate(list(ops) if all(map(_is_listed_op, ops)) else ()):
        del ops[i]
        yield f"drop `{ast.unparse(op)}`"
        ops.insert(i, op)
        if i:
            ops[i - 1], ops[i] = op, ops[i - 1]
            yield f"swap `{ast.unparse(ops[i])}` and `{ast.unparse(op)}`"
            ops[i - 1], ops[i] = ops[i], op


def _call_edits(call: ast.Call) -> Iterator[str]:
    name, before = ast.unparse(call.func).rpartition(".")[2], ast.unparse(call)
    args, keywords = list(call.args), list(call.keywords)

    def changed(expression: ast.expr, change: str) -> ast.expr:
        return ast.parse(f"({ast.unparse(expression)}) {change}", mode="eval").body

    variants = []
    if name == "Wait":
        variants.append(("flip", [args[0], changed(args[1], "^ 1")], keywords))
    for change in ("+ 1", "- 1"):
        if name in COUNTS:
            at = COUNTS[name]
            count = args[at] if at < len(args) else ast.Constant(1)
            if ast.unparse(count) != "0" or change == "+ 1":
                variants.append((f"count {change}", [*args[:at], changed(count, change)], keywords))
        if name == "Arrive" and keywords:
            variants.append((f"bytes {change}", args, [ast.keyword("tx", changed(keywords[0].value, change))]))
    if name == "Arrive":
        variants.append(("count + 1", [*args, ast.Constant(2)], keywords))
    for what, call.args, call.keywords in variants:
        yield f"{what} in `{before}`"
    call.args, call.keywords = args, keywords


def mutants() -> Iterator[Mutant]:
    for target, designs in TARGETS.items():
        module = importlib.import_module(f"tilesim.designs.{target}")
        for owner in (node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.ClassDef)):
            for method in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
                seen: list[str] = []
                for edit in _edits(method):
                    seen.append(edit)
                    alone = copy.copy(owner)
                    alone.body = [method]
                    source = "from __future__ import annotations\n" + ast.unparse(alone)
                    code = _inner(_inner(compile(source, module.__file__, "exec"), owner.name), method.name)
                    name = f"{owner.name}.{method.name}: {edit}" + f" #{seen.count(edit)}" * (seen.count(edit) > 1)
                    yield Mutant(name, vars(getattr(module, owner.name))[method.name], code, designs)


def _inner(code: types.CodeType, name: str) -> types.CodeType:
    return next(const for const in code.co_consts if isinstance(const, types.CodeType) and const.co_name == name)


def cases(designs: list[dict[str, str]], count: int) -> Iterator[Case]:
    """Seeded draws from the spaces that `tilesim check` searches, without its shrinking."""
    rng, spaces = random.Random(0), [Space(design) for design in designs]
    for seed in range(count):
        case = dataclasses.replace(spaces[seed % len(spaces)].draw(rng.choice), seed=seed)
        with contextlib.suppress(tilesim.InputError):
            case.recipe.build()
            yield case


def fate(mutant: Mutant, drawn: list[Case]) -> str:
    """The kind of violation that kills it, "survives", or "invalid"."""
    with mutant.applied():
        try:
            for case in drawn:
                Run(case).finish()
        except tilesim.Violation as violation:
            return violation.kind
        except tilesim.DesignError:
            return "invalid"
    return "survives"


def show_harmless(mutant: Mutant, drawn: list[Case], max_tiles: int) -> None:
    """Raises unless the mutant passes exhaustively, and ends properly in op-by-op interleavings with no analysis."""
    with mutant.applied():
        for seed, case in enumerate(drawn):
            unstarted = Run(case).adversary
            Interleaver(unstarted, seed).run()
        for design in mutant.designs:
            if not (result := tilesim.check(**design, exhaustive=True, max_tiles=max_tiles)):
                raise AssertionError(f"{mutant.name}: {result.verdict}")


def fates(chosen: list[Mutant]) -> Iterator[tuple[Mutant, list[Case], str]]:
    drawn = {id(designs): list(cases(designs, NUM_CASES)) for designs in TARGETS.values()}
    for mutant in chosen:
        yield mutant, drawn[id(mutant.designs)], fate(mutant, drawn[id(mutant.designs)])


def main() -> None:
    found = []
    for mutant, drawn, outcome in fates(list(mutants())):
        found.append(outcome)
        if outcome == "survives":
            show_harmless(mutant, drawn, max_tiles=3)
            print(f"survives, and is harmless: {mutant.name}", flush=True)
    valid = len(found) - found.count("invalid")
    killed = valid - found.count("survives")
    print(f"{killed} of {valid} mutants killed ({killed / valid:.1%})")
    print(", ".join(f"{found.count(kind)} {kind}" for kind in sorted(set(found))))


if __name__ == "__main__":
    main()
