"""Checks the checker on real kernels: it should find the fault in automatic mutants of tilegemm's Gluon source.

A mutant drops one synchronising call, predicate or state update, flips a parity, puts a count off by one, weakens an
atomic, or swaps two neighbouring statements. It runs on each setup that compiles its lines, up to the first finding.
It needs Triton 3.8 or later, for clusters and CLC.

Usage: python benchmarks/kernel_mutants.py [--reports] [--ptx] [--every N] [part of a mutant's name ...]
"""

import argparse
import collections
import multiprocessing
import os
import re
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

from kernel_edits import Mutant, mutants

import tilesim

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from products import Case, assert_rounds, multiply
from variants import Variant, compile_for

LIMIT_S = 180  # for one mutant, on all its setups

# Why a mutant is no bug, by the start of its name. These are model-labelled, from the source and Triton 3.9's PTX.
# One that drops the last `store_wait` is not here: its CTA may give up shared memory that TMA still reads.
HARMLESS = {
    "queue.acquire: drop `pred`": "the first wait is for parity 1, which a fresh barrier passes",
    "queue.acquire: swap": "both waits still come before the claim",
    "operands.make_ring: drop `fence": "the PTX ISA has TMA access its mbarrier through the generic proxy",
    "operands._load_stage: swap `mbarrier.expect": "bytes may land before they are expected",
    "operands.loader: swap `if V.throttles": "it only lets the next tile be claimed later",
    "hopper._free_last: swap": "both arrivals still follow the wait for the MMA",
    "blackwell.epilogue: swap `mbarrier.wait": "both waits still come before the reads",
    "blackwell.epilogue: swap `if first +": "it only frees the accumulator later",
    "epilogue._store: count - 1": "it waits for more than it needs",
    "epilogue._store: drop `fence": "the compiler puts the fence back",
    "epilogue._store: swap `as_matrix": "the compiler adds a fence in the right place",
    "epilogue._store: swap `fence": "the compiler adds a fence in the right place",
    "reduction.settle_flags: drop `sync_warps": "the compiler puts a barrier before a release",
    "atomic.atomic: drop `acquire": "it only claims its tile earlier, and `publish` waits again",
    "atomic.atomic: swap `sent = publish": "it only claims its tile earlier, and `publish` waits again",
    "atomic.atomic: swap `acquire": "it only claims its tile earlier",
    "clc._ask: drop `fence": "the compiler puts a fence before the request",
    "clc._ask: swap `fence": "the fence still comes before the request",
    "clc._ask: swap `mbarrier.expect": "bytes may land before they are expected",
    "clc._steal_until: drop `acquire": "it only claims its tile earlier, and `publish` waits again",
    "clc._steal_until: swap `if idx < num_work": "it only claims its tile earlier, and `publish` waits again",
    "clc._steal_until: swap `acquire": "it only claims its tile earlier",
}


class Setup(NamedTuple):
    variant: Variant
    case: Case
    num_sms: int


def _setup(gpu: str, scheduler: str, tile: str, ctas: int, num_sms: int, case: Case, **fields: object) -> Setup:
    """Rings are two deep, so that few tiles and steps wrap them."""
    rings = {"stages": 2} | ({"acc_stages": 2} if gpu == "b200" else {})
    more = tuple((rings | fields).items())
    return Setup(Variant(gpu, scheduler, case.axis, case.layout, tile, ctas, more=more), case, num_sms)


# Groups along K give tiles with no k-steps, and only after the last does no other tile's arrival end a needless wait.
# Groups along M fill their capacity, as `full_outputs` needs, and still leave empty ids. A tile that is 128 wide leaves
# in two parts.
ALONG_K = Case(64, 128, 288, "k", (96, 0, 32, 64, 0, 32, 64, 0), layout="tn")
SETUPS = (
    _setup("h100", "atomic", "64x32x32", 1, 2, Case(64, 224, 96)),
    _setup("b200", "static", "128x128x32", 1, 1, ALONG_K),
    _setup("h100", "split-k", "128x128x32", 1, 3, ALONG_K, splits=3),
    _setup("b200", "clc", "128x32x32", 1, 2, Case(640, 32, 96, "m", (256, 0, 384))),
    _setup("h100", "stream-k", "128x32x32", 2, 6, Case(256, 320, 160), min_k_steps=1, swizzle=1),
    _setup("b200", "split-k", "128x128x32", 2, 4, Case(256, 640, 96), splits=2, swizzle=1),
    _setup("b200", "clc-drain", "128x32x32", 2, 4, Case(1280, 32, 96, "m", (512, *(0,) * 6, 768)), drain_batch=2),
    _setup("b200", "clc-exit", "128x32x32", 1, 2, Case(640, 32, 96, "m", (256, 0, 384)), clc_throttle=False),
    _setup("h100", "static", "64x32x32", 1, 1, Case(128, 96, 96), pipeline="ping-pong"),
    _setup("h100", "atomic", "64x32x32", 2, 4, Case(128, 224, 96), swizzle=1),
)


class Build(NamedTuple):
    """`code` is the PTX without its locations, and `lines` are the files and lines that it was made from."""

    code: str
    lines: set[tuple[str, int]]


class Fate(NamedTuple):
    outcome: str
    kind: str = ""
    setup: str = ""
    report: str = ""


def build(setup: Setup) -> Build:
    with tilesim.simulated_gpu(setup.variant.gpu, num_sms=setup.num_sms):
        forms = compile_for(setup.case, **setup.variant.fields).asm
    code = re.sub(r"//.*|^\s*\.(loc|file)\s.*|^\$L__(tmp|func)\w+:", "", forms["ptx"].split(".section")[0], flags=re.M)
    places = re.findall(r'"[^"]*?(\w+\.py)":(\d+)', forms["source"])
    return Build(" ".join(code.split()), {(file, int(line)) for file, line in places})


def run(setup: Setup, ptx: bool = False) -> Fate:
    (variant, case, num_sms), name = setup, str(setup.variant)
    a, b, offsets = case.operands()
    try:
        with tilesim.simulated_gpu(variant.gpu, check=True, full_outputs=True, num_sms=num_sms, ptx=ptx) as gpu:
            product = multiply(a, b, offsets, **variant.fields)
    except tilesim.Violation as violation:
        return Fate("caught", violation.kind, name, str(violation))
    try:
        if not ptx:
            assert_rounds(product, case.reference(a, b))
    except AssertionError as error:
        return Fate("wrong value", "", name, str(error))
    return Fate("warned", gpu.warnings[0].kind, name, str(gpu.warnings[0])) if gpu.warnings else Fate("survives")


def setups_for(mutant: Mutant, originals: dict[Setup, Build]) -> list[Setup]:
    """Those that compile its lines. A line that makes no op, such as `end = first`, goes by its function's."""
    code = mutant.function.fn.__code__
    file, whole = (
        Path(code.co_filename).name,
        range(code.co_firstlineno, code.co_firstlineno + mutant.source.count("\n")),
    )

    def having(spans: list[range]) -> list[Setup]:
        return [s for s in originals if all(any((file, i) in originals[s].lines for i in span) for span in spans)]

    return having(mutant.lines) or having([whole])


def _fate(mutant: Mutant, originals: dict[Setup, Build], ptx: bool) -> Fate:
    mutant.apply()
    fates = [Fate("not reached")]
    for setup in setups_for(mutant, originals):
        try:
            is_same = build(setup).code == originals[setup].code
        except Exception as error:  # Triton has no one class for what does not compile
            fates.append(Fate("invalid", "", str(setup.variant), str(error)))
            continue
        fates.append(Fate("same code") if is_same else run(setup, ptx))
        if fates[-1].outcome == "caught":
            break
    order = ["caught", "wrong value", "warned", "survives", "same code", "invalid", "not reached"]
    return min(fates, key=lambda found: order.index(found.outcome))


def fate(mutant: Mutant, originals: dict[Setup, Build], ptx: bool) -> Fate:
    """In a process of its own, so that the mutation ends with it, and a hang or a crash costs only this mutant."""
    context = multiprocessing.get_context("fork")
    answers, answer = context.Pipe(duplex=False)

    def work() -> None:
        try:
            answer.send(_fate(mutant, originals, ptx))
        except Exception:
            answer.send(Fate("crash", report=traceback.format_exc()))

    child = context.Process(target=work)
    child.start()
    answer.close()
    try:
        return answers.recv() if answers.poll(LIMIT_S) else Fate("timeout")
    except EOFError:
        return Fate("crash")
    finally:
        child.kill()
        child.join()


def why_harmless(mutant: Mutant) -> str:
    return next((reason for start, reason in HARMLESS.items() if mutant.name.startswith(start)), "")


def judge(mutant: Mutant, found: Fate) -> str:
    """Whatever changes the code counts as harmful, unless `HARMLESS` says why not. A warning is not a catch."""
    if found.outcome in ("invalid", "same code"):
        return "left out"
    if found.outcome == "not reached":  # no setup has scales
        return found.outcome
    if found.outcome == "caught":
        return "false alarm" if why_harmless(mutant) else "caught"
    return "harmless" if found.outcome in ("survives", "warned") and why_harmless(mutant) else "missed"


def _counted(names: list[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in collections.Counter(names).most_common())


def summarise(fates: list[tuple[Mutant, Fate]]) -> None:
    judgements = [judge(mutant, found) for mutant, found in fates]
    print()
    for (mutant, found), judgement in zip(fates, judgements, strict=True):
        if judgement not in ("caught", "left out"):
            print(f"{judgement}: {mutant.name} ({why_harmless(mutant) or found.outcome})")
    print(f"\n{len(fates)} mutants: {_counted([found.outcome for _, found in fates])}")
    print(f"findings: {_counted([found.kind for _, found in fates if found.outcome == 'caught']) or 'none'}")
    print(f"judged: {_counted(judgements)}")
    caught = judgements.count("caught")
    if harmful := caught + judgements.count("missed"):
        print(f"{caught} of {harmful} harmful mutants caught ({caught / harmful:.1%})")
    print(f"{sum(os.times()[:4]):.0f} s of CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="run only the mutants with one of these in their names")
    parser.add_argument("--reports", action="store_true", help="print each finding in full")
    parser.add_argument("--ptx", action="store_true", help="check their PTX, and say where their TTGIR fares otherwise")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only each Nth")
    arguments = parser.parse_args()
    chosen = [mutant for mutant in mutants() if any(part in mutant.name for part in arguments.parts or [""])]
    if not chosen:
        parser.error("no mutant has such a name")
    originals = {setup: build(setup) for setup in SETUPS}
    for setup in SETUPS:
        if (found := run(setup, arguments.ptx)).outcome != "survives":
            sys.exit(f"the kernel as it is does not pass on {found.setup}: {found.outcome}\n{found.report}")
    fates = []
    for mutant in chosen[:: arguments.every]:
        start, found = time.monotonic(), fate(mutant, originals, arguments.ptx)
        fates.append((mutant, found))
        if arguments.ptx and (other := fate(mutant, originals, False)).outcome != found.outcome:
            print(f"through TTGIR, the next is {other.outcome} {other.kind}")
        details = ", ".join(filter(None, (found.kind, found.setup, f"{time.monotonic() - start:.0f} s")))
        print(f"{found.outcome}: {mutant.name} ({details})", flush=True)
        if found.report and (arguments.reports or found.outcome == "crash"):
            print("    " + found.report.replace("\n", "\n    "), flush=True)
    summarise(fates)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "no kernel was launched")
    main()
