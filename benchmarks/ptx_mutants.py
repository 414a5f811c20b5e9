"""Deletes or alters one synchronisation instruction at a time in a program's first PTX launch, and checks each.

Its problem should wrap every ring, and give a CTA several tiles on 4 SMs.
It leaves out instructions that do not run, and inits of barriers that nothing uses. It lists the mutants that pass;
whether those do harm is for a reader to judge.
"""

import argparse
import dataclasses
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from ptx_capture import first_launch, parser_for

import tilesim
from tilesim.compiled.ptx.state import OFFSET_MASK, KernelLaunch
from tilesim.compiled.ptx.syntax import Instruction, Kernel, Register
from tilesim.compiled.ptx.warp import Warp

SYNCHRONISES = re.compile(
    r"mbarrier\.|bar\.(sync|arrive)|barrier\.|fence\.|tcgen05\.(commit|wait|alloc|dealloc)|wgmma\.(fence|commit|wait)"
    r"|cp\.async\.bulk\.(commit|wait)|st\.async|clusterlaunchcontrol\.try"
)
SPARE = Register("spare", 32)
Edit = list[tuple[str, list]]


def edits(each: Instruction) -> Iterator[tuple[str, Edit]]:
    """Each is the opcodes and operands that take its place."""
    opcode, operands = each.opcode, each.operands

    def changed(idx: int, operation: str, number: int) -> Edit:
        return [(operation, [SPARE, operands[idx], number]), (opcode, [*operands[:idx], SPARE, *operands[idx + 1 :]])]

    is_test = "_wait.parity" in opcode
    yield "deleted", [("mov.pred", [operands[0], 1])] if is_test else [("pmevent", [])]
    if is_test:
        yield "other parity", changed(2, "xor.b32", 1)
    elif opcode.startswith("mbarrier.init"):
        yield "one more arrival", changed(1, "add.s32", 1)
    elif "expect_tx" in opcode:
        yield "half the bytes", changed(2, "shr.u32", 1)
    elif "wait_group" in opcode and isinstance(operands[0], int):
        yield "one more in flight", [(opcode, [operands[0] + 1])]


def mutant(kernel: Kernel, at: int, edit: Edit) -> Kernel:
    old, extra = kernel.instructions, len(edit) - 1
    new = [dataclasses.replace(old[at], opcode=opcode, operands=operands) for opcode, operands in edit]
    spliced = [*old[:at], *new, *old[at + 1 :]]
    moved = [dataclasses.replace(each, targets=[to + extra * (to > at) for to in each.targets]) for each in spliced]
    return dataclasses.replace(kernel, instructions=moved)


def outcome(kernel: Kernel, launch: KernelLaunch, gpu: str, schedules: int) -> tuple[str, set[str]]:
    """With its warnings."""
    checks = {"full_outputs": True, "schedules": schedules} if schedules else {}
    try:
        with tilesim.simulated_gpu(gpu, triton=False, num_sms=4, **checks) as device:
            device._launcher.run_ptx(kernel, launch)
    except tilesim.Violation as violation:
        return violation.kind, set()
    except tilesim.InputError:
        return "refused", set()
    finally:
        launch.memory.restore()
    return "pass", {re.sub(r"\d+", "", warning.message) for warning in device.warnings}


def idle_inits(kernel: Kernel, launch: KernelLaunch, gpu: str) -> set[int]:
    """The instructions that set up only barriers that no other one uses."""
    places, find = set[tuple[int, int]](), Warp.mbarrier

    def noting(w: Warp, address: int) -> object:
        places.add((w.site, address & OFFSET_MASK))
        return find(w, address)

    with mock.patch.object(Warp, "mbarrier", noting):
        outcome(kernel, launch, gpu, 1)
    inits = {site for site, _ in places if kernel.instructions[site].opcode.startswith("mbarrier.init")}
    used = {offset for site, offset in places if site not in inits}
    return inits - {site for site, offset in places if offset in used}


def survey(kernel: Kernel, launch: KernelLaunch, given: argparse.Namespace) -> None:
    verdict, usual = outcome(kernel, launch, given.gpu, given.schedules)
    if verdict != "pass":
        sys.exit(f"the kernel itself ends in {verdict}")
    counts, idle = Counter[str](), idle_inits(kernel, launch, given.gpu)
    for at, each in enumerate(kernel.instructions):
        if not SYNCHRONISES.match(each.opcode):
            continue
        if at in idle or outcome(mutant(kernel, at, [("trap", [])]), launch, given.gpu, 0)[0] == "pass":
            counts["instructions left out"] += 1
            continue
        for name, edit in edits(each):
            verdict, warnings = outcome(mutant(kernel, at, edit), launch, given.gpu, given.schedules)
            counts[verdict := "warning" if warnings - usual else verdict] += 1
            if verdict in ("pass", "warning", "refused"):
                lines = " < ".join(f"{Path(site.file).name}:{site.line}" for site in each.sites[:0:-1] or each.sites)
                print(f"{verdict}: line {each.line}, {each.opcode}, {name}; {lines}", flush=True)
    print(dict(counts))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--schedules", type=int, default=3)
    given = parser.parse_args()
    survey(*first_launch(given, num_sms=4), given)


if __name__ == "__main__":
    main()
