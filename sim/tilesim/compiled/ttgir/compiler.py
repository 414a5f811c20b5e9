"""Everything that leans on Triton's internals, and everything that differs between its releases."""

import contextlib
import dataclasses
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton._C.libtriton import ir, nvidia
from triton.compiler import make_backend
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from tilesim.compiled.runtime.launch import Binary
from tilesim.compiled.ttgir.ir import Operation, parse_module
from tilesim.compiled.ttgir.lowering import Barriers, barriers_by_line, with_lines_as_places
from tilesim.errors import InputError

OLDEST = (3, 6)
RELEASE = tuple(map(int, re.findall(r"\d+", triton.__version__)[:2]))
_LIBRARY = os.path.dirname(triton.__file__) + os.sep
_KEPT_OPTIONS = "num_warps", "num_ctas", "num_stages", "maxnreg", "enable_fp_fusion", "launch_pdl"
_RENAMED = {"gpu.barrier": "ttg.barrier", "ttg.local_barrier": "ttg.barrier", "nvvm.barrier0": "ttg.barrier"}


@dataclass(frozen=True, eq=False)
class Compiled(Binary):
    """A kernel as the compiler has it just before LLVM."""

    module: Operation
    shares_barriers: bool  # whether CTAs that a barrier's layout does not tell apart share their leader's
    find_barriers: Callable[[], dict[int, Barriers]]  # by `Operation.line`; it takes as long as a compilation
    stages: int


def require_supported_release() -> None:
    if RELEASE < OLDEST:
        raise InputError(f"the simulated GPU needs Triton 3.6 or later, and this is {triton.__version__}")
    if triton.knobs.runtime.interpret:
        raise InputError("TRITON_INTERPRET is set, so Triton would compile nothing to simulate; unset it")


@contextlib.contextmanager
def active_driver(driver: object) -> Iterator[None]:
    """Triton's own `reset_active` would look for a GPU, so this puts back whatever was there, even nothing."""
    config = triton.runtime.driver
    before = config._active
    config.set_active(driver)
    try:
        yield
    finally:
        config.set_active(before)


def current_driver() -> object:
    return triton.runtime.driver._active


@functools.lru_cache(maxsize=256)
def resources_of(cubin: bytes) -> tuple[int, int]:
    """A thread's registers, and its bytes of stack, which is where registers spill to."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return max((int(registers), int(stack)) for registers, stack in re.findall(r"REG:(\d+) STACK:(\d+)", usage))


def file_of(source: Any) -> str:
    """The Python file of a kernel, if it came from one."""
    return str(source.fn.fn.__code__.co_filename) if hasattr(source, "fn") else ""


def cached(source: Any, metadata: Any, suffix: str) -> Path:
    if (path := get_cache_manager(metadata.hash).get_file(f"{source.name[:150]}.{suffix}")) is None:
        raise InputError(f"Triton's cache has no {suffix.upper()} for {source.name}; unset TRITON_STORE_BINARY_ONLY")
    return Path(path)


def load(source: Any, metadata: Any) -> Compiled:
    """Reads a kernel that Triton has compiled, from its cache."""
    text, settings = _before_llvm(str(cached(source, metadata, "ttgir")), metadata)
    # The cache is keyed by a kernel's text, so it may hold the path of another copy of the file.
    entry = next(op for op in parse_module(text).walk() if op.attributes.get("sym_name") == metadata.name)
    moved = {entry.sites[-1].file: file_of(source)} if file_of(source) and entry.sites else {}
    module = parse_module(text, lambda file: None if file.startswith(_LIBRARY) else moved.get(file, file))
    for op in module.walk():
        _modernise(op)
    barriers = functools.cache(lambda: barriers_by_line(text, _lowered(with_lines_as_places(text), metadata, settings)))
    if not hasattr(nvidia.passes.ttgpuir, "add_membar"):
        _insert_barriers(module, barriers())
    registers, spilled_bytes = resources_of(cached(source, metadata, "cubin").read_bytes())
    return Compiled(
        name=metadata.name,
        module=module,
        is_gluon=source.language.name == "GLUON",
        ctas=metadata.num_ctas,
        warps=metadata.num_warps,
        registers=registers,
        spilled_bytes=spilled_bytes,
        smem_bytes=metadata.shared,
        tmem_columns=metadata.tmem_size or 0,
        is_cooperative=metadata.launch_cooperative_grid,
        shares_barriers=OLDEST < RELEASE,
        find_barriers=barriers,
        stages=metadata.num_stages,
    )


def compiled_again(source: Any, metadata: Any, changes: dict[str, int]) -> Any:
    """The metadata of the same kernel under other options, if Triton can compile that."""
    backend = make_backend(metadata.target)
    options = {name: getattr(metadata, name) for name in _KEPT_OPTIONS} | changes
    try:
        return triton.compile(source, metadata.target, vars(backend.parse_options(options))).metadata
    except (RuntimeError, AssertionError, triton.errors.TritonError):
        return None


class _Reached(Exception):
    pass


def _parsed(path: str, backend: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ir.parse_mlir_module(path, context)
    module.context = context
    return module


def _before_llvm(path: str, metadata: Any) -> tuple[str, list[object]]:
    """Runs the release's own passes up to the lowering to LLVM. They give shared memory its addresses and add the
    fences and cluster barriers that the hardware will see. It also gives the settings of that lowering."""
    backend = make_backend(metadata.target)
    module, options, settings = _parsed(path, backend), {"enable_fp_fusion": metadata.enable_fp_fusion}, list[object]()

    def stop(passes: Any, *given: object) -> None:
        settings.extend(given)
        passes.run(module, "tilesim")
        raise _Reached

    with mock.patch.object(nvidia.passes.ttgpuir, "add_to_llvmir", stop), contextlib.suppress(_Reached):
        backend.make_llir(module, {}, backend.parse_options(options), metadata.target.arch)
    # The bindings cannot ask for the generic form, but the printer falls back to it for a module that does not
    # verify, as one does not with an attribute of no dialect.
    module.set_attr("generic", ir.builder(module.context).get_bool_attr(True))
    text = str(module)
    if '"builtin.module"' not in text:
        raise InputError(f"cannot read the IR of Triton {triton.__version__}; releases 3.6 to 3.9 are known to work")
    return text, settings


def _lowered(text: str, metadata: Any, settings: list[object]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as file:
        file.write(re.sub(r"\bgeneric = true, ", "", text))
        file.flush()
        module = _parsed(file.name, make_backend(metadata.target))
    passes = ir.pass_manager(module.context)
    nvidia.passes.ttgpuir.add_to_llvmir(passes, *settings)
    passes.run(module, "tilesim")
    return str(module)


def _insert_barriers(module: Operation, barriers: dict[int, Barriers]) -> None:
    """Older releases guard shared memory only as they lower it. Those barriers take time too, so they become ops."""
    for block in [block for op in module.walk() for region in op.regions for block in region]:
        ops, block.ops = block.ops, []
        for op in ops:
            is_guarded = op.name.startswith(("ttg.local_", "ttg.async_")) or op.name == "ttng.warp_group_dot"
            before, after, _ = barriers.get(op.line, Barriers()) if is_guarded else Barriers()
            barrier = Operation("ttg.barrier", sites=op.sites)
            block.ops += [*[barrier] * before, op, *[dataclasses.replace(barrier)] * after]


def _modernise(op: Operation) -> None:
    """Gives an op of an older release the form that it has in the newest."""
    op.name, attributes, count = _RENAMED.get(op.name, op.name), op.attributes, len(op.operands)
    if op.name == "ttg.warp_specialize" and op.operands:
        op.regions[1][0].ops[0].operands, op.operands = op.operands, []
    elif op.name == "ttng.async_tma_copy_global_to_local":
        attributes.setdefault("operandSegmentSizes", [1, count - 4, 0, 1, 1, 1])
    elif op.name == "ttng.tc_gen5_commit":
        attributes.setdefault("operandSegmentSizes", [1, count - 1, 0])
    elif op.name == "ttng.tc_gen5_mma" and RELEASE == OLDEST:  # its lowering put a cluster barrier before a 2-CTA MMA
        attributes["syncs_cluster"] = attributes.get("two_ctas", False)
    elif op.name == "ttng.warp_group_dot_wait" and RELEASE == OLDEST:
        attributes["warpGroupLocal"] = True
    elif op.name == "ttng.tmem_subslice" and "N" in attributes:
        attributes["offset"] = attributes["N"]
    elif op.name == "ttng.async_tma_store_wait" and RELEASE < (3, 8):
        attributes["read_only"] = True


def flatten_arguments(source: Any, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """The names and values of the compiled function's arguments. A descriptor is followed by its shape and strides."""

    def flatten(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(kind, tuple):
            for i, pair in enumerate(zip(kind, value, strict=True)):
                yield from flatten(f"{name}[{i}]", *pair)
        elif kind != "constexpr":
            yield name, value
            if kind.startswith("tensordesc"):
                yield from ((name, size) for size in (*value.shape, *value.strides))

    for (name, kind), value in zip(source.signature.items(), arguments, strict=True):
        yield from flatten(str(name), kind, value)


def request_scratch(metadata: Any, clusters: int) -> None:
    """Calls the user's allocator as a real launch does, so that a missing one is missed here too."""
    if metadata.global_scratch_size:
        nbytes = clusters * metadata.num_ctas * metadata.global_scratch_size
        _allocation._allocator.get()(nbytes, metadata.global_scratch_align, 0)
