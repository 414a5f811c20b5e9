"""Makes `cute.compile` give a function whose launches go to the simulated GPU.

The DSL compiles as it always does. Only its documented settings and its dumps of text are used.
"""

import atexit
import contextlib
import dataclasses
import enum
import functools
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from tilesim.compiled.cute.host import Module
from tilesim.compiled.cute.operations import float_bits
from tilesim.compiled.cute.types import Value, bits_of, filled, has_pointer, widths
from tilesim.compiled.device.launcher import Launcher
from tilesim.compiled.ptx.syntax import parse
from tilesim.compiled.runtime.host_tensors import HostTensors
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.errors import InputError

PACKAGE, TRIED = "nvidia-cutlass-dsl", ("4.6.0", "4.9.0", "4.9.1")
_ACTIVE: list[Launcher] = []


class _Compile:
    """Libraries keep what they import, so outside a simulated GPU this is the DSL's own."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, options: Any) -> "_Compile":
        return _Compile(self.original[options])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __call__(self, function: Any, *arguments: Any, **named: Any) -> Any:
        if not _ACTIVE:
            return self.original(function, *arguments, **named)
        if (version := importlib.metadata.version(PACKAGE)) not in TRIED:
            raise InputError(f"{PACKAGE} {version} has not been tried; install one of {', '.join(TRIED)}")
        compiled = self.original(function, *arguments, **named)
        signature = inspect.signature(function)
        bound = signature.bind(
            *arguments, **{key: value for key, value in named.items() if key in signature.parameters}
        )
        bound.apply_defaults()
        return _Compiled(compiled, bound)


def _text(dump: str | None) -> str:
    """Some releases give a file's name."""
    if not dump:
        raise InputError("the CuTe DSL was set up before the simulated GPU; import it inside simulated_gpu()")
    if "\n" in dump:
        return dump
    with open(dump) as file:
        return file.read()


def _is_constant(annotation: object, value: object) -> bool:
    return "Constexpr" in str(annotation) or isinstance(value, type)


def _leaves(template: Any, given: Any) -> Iterator[Any]:
    """Those parts of an argument that are the host function's parameters, by what it was compiled with."""
    if hasattr(template, "_fields") or dataclasses.is_dataclass(template):
        for name, annotation in inspect.get_annotations(type(template)).items():
            if not _is_constant(annotation, getattr(template, name)):
                yield from _leaves(getattr(template, name), getattr(given, name))
    elif isinstance(template, tuple | list):
        for pair in zip(template, given, strict=True):
            yield from _leaves(*pair)
    elif template is not None and not isinstance(template, str | enum.Enum):
        yield given


class _Compiled:
    def __init__(self, compiled: Any, template: inspect.BoundArguments) -> None:
        parameters = template.signature.parameters
        self.template = {
            name: value
            for name, value in template.arguments.items()
            if not _is_constant(parameters[name].annotation, value)
        }
        passed = (name for name, value in self.template.items() if not getattr(value, "use_tvm_ffi_env_stream", False))
        self.signature = inspect.Signature([parameters[name] for name in passed])
        kernels = parse(_text(compiled.__ptx__).rstrip("\0"), "the DSL's PTX")
        with _refusing():
            self.module = Module(_text(compiled.__mlir__), compiled.function_name, kernels)

    def __call__(self, *arguments: Any, **named: Any) -> None:
        if not _ACTIVE:
            raise InputError("this function was compiled on a simulated GPU, and can run only inside simulated_gpu()")
        memory, given = HostTensors(), self.template | self.signature.bind(*arguments, **named).arguments
        found = [(name, leaf) for name in given for leaf in _leaves(self.template[name], given[name])]
        with _refusing():
            if len(found) != len(self.module.parameters):
                raise NotModelled("an argument that is no tensor, pointer, number or stream, nor a tuple of those,")
            pairs = zip(found, self.module.parameters, strict=True)
            values = [_value(memory, name, leaf, type_) for (name, leaf), (_, type_) in pairs]
            launches = self.module.launches(values, memory)
        for kernel, launch in launches:
            _ACTIVE[-1].run_ptx(kernel, launch)
            memory.keep()


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except NotModelled as error:
        raise InputError(f"in a CuTe DSL host function, {error} is not modelled") from None


def _value(memory: HostTensors, name: str, given: Any, type_: str) -> Value:
    """It is refused where the DSL's own check of arguments would be."""
    try:
        if not has_pointer(type_):
            number = getattr(given, "value", given)
            return Value(
                type_, tuple(float_bits(number, type_) if "f" in type_ else int(number) for _ in widths(type_))
            )
        if isinstance(given, torch.Tensor):
            memory.register(name, given)
            address, strides = given.data_ptr(), given.stride()
            if "memref" in type_ and 8 * given.element_size() != max(8, bits_of(type_)):
                raise ValueError(f"its elements are {given.dtype}")
        elif "memref" in type_:
            address, strides = given.data_ptr, given.stride
        else:
            address = given if isinstance(given, int) else given.__tvm_ffi_opaque_ptr__().value
        if address % int([*re.findall(r"align<(\d+)>", type_), 1][0]):
            raise ValueError("it is not aligned")
        return Value(type_, (address, *(filled(type_, tuple(given.shape), strides) if "memref" in type_ else ())))
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise InputError(f"argument {name} does not fit {type_}, for which it was compiled: {error}") from None


def _max_clusters(original: Callable[..., int]) -> Callable[..., int]:
    def answer(cluster_size: int, *rest: Any, **named: Any) -> int:
        return _ACTIVE[-1].max_clusters(cluster_size) if _ACTIVE else original(cluster_size, *rest, **named)

    return answer


# The second is quack's own question to the driver.
_WRAPPED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "cutlass.cute": ("compile", _Compile),
    "quack.cute_dsl_utils": ("get_max_active_clusters", _max_clusters),
}


@functools.cache
def _wrap(module: ModuleType) -> None:
    name, wrapper = _WRAPPED[module.__name__]
    if original := getattr(module, name, None):
        wrapped = wrapper(original)
        for other in [module, *(each for key, each in sys.modules.items() if key.startswith("quack"))]:
            if vars(other).get(name) is original:
                setattr(other, name, wrapped)


class _OnImport(importlib.abc.MetaPathFinder):
    """The DSL takes seconds to import, so that is left to whoever uses it."""

    def find_spec(self, name: str, path: Sequence[str] | None, _: ModuleType | None = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in _WRAPPED else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), _wrap(module))
        return spec


@functools.cache
def _dump_folder() -> str:
    """The DSL reads its settings once in a process."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="tilesim-"), ignore_errors=True)
    return folder


@contextlib.contextmanager
def capturing(launcher: Launcher) -> Iterator[None]:
    if not importlib.util.find_spec("nvidia_cutlass_dsl"):
        yield
        return
    architecture = f"{launcher.capability[0]}0"
    settings = {"CUTE_DSL_ARCH": f"sm_{architecture}a", "CUTE_DSL_KEEP": "ptx,ir", "CUTE_DSL_LINEINFO": "1"}
    settings |= {"CUTE_DSL_DUMP_DIR": _dump_folder(), "QUACK_ARCH": architecture, "QUACK_CACHE_ENABLED": "0"}
    for name in _WRAPPED.keys() & sys.modules.keys():
        _wrap(sys.modules[name])
    _ACTIVE.append(launcher)
    sys.meta_path.insert(0, finder := _OnImport())
    try:
        with mock.patch.dict(os.environ, settings):
            yield
    finally:
        sys.meta_path.remove(finder)
        _ACTIVE.pop()
