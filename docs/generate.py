"""Writes docs/reference/ from the code. `make docs` runs it, and a test fails where a page is out of date."""

import ast
import inspect
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import typer
from pydantic import BaseModel

import tilegemm.cli
import tilesim
from tilesim import designs
from tilesim.cli.main import app
from tilesim.gpus.bounds import ALL_BOUNDS, BOUNDS
from tilesim.gpus.description import FIGURES
from tilesim.tables import columns, other_names, times
from tilesim.work.dtypes import OTHER_NAMES
from tilesim.work.moe import Layer
from tilesim.work.options import Options

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference"
NOTICE = "<!-- Generated from the code by `make docs`. Edit the code, not this page. -->"
SECTIONS = {"gpu": "Problem", "tile": "Kernel", "scheduler": "Scheduler", "busy_sms": "Conditions"}  # by first field
PARAMETER_PANELS = (*SECTIONS.values(), "MoE layer")
MARKS = {"datasheet": "d", "measured": "m", "fitted": "f", "guess": "**guess**", "user": "default"}
KERNEL_FUNCTIONS = {
    "api.py": ("matmul", "grouped_matmul", "plan", "autotune", "trace", "schedulers"),
    "kernels/schedulers/common.py": ("count_work", "work_at"),
    "kernels/queue.py": ("publish", "acquire", "close"),
}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(' '.join(str(x).split()).replace('|', 'or') for x in line)} |" for line in lines)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def field_rows(model: type[BaseModel], names: Iterable[str]) -> str:
    def default(value: object) -> str:
        return "" if value is None or isinstance(value, tuple) else f"`{str(value).lower()}`"

    fields = ((name, model.model_fields[name]) for name in names)
    return table(("Name", "Meaning", "Default"), ((f"`{n}`", f.description, default(f.default)) for n, f in fields))


def parameters() -> Iterator[str]:
    yield "# Parameters"
    yield "Each is a flag (`--pair-mma`), a scenario key, a column of a table and a Python argument (`pair_mma`)."
    names = list(Options.model_fields)
    starts = [names.index(first) for first in SECTIONS]
    for title, start, end in zip(SECTIONS.values(), starts, [*starts[1:], None], strict=True):
        yield from (f"## {title}", field_rows(Options, names[start:end]))
    yield from ("## MoE layers", "Only `sweep` takes these.", field_rows(Layer, Layer.model_fields))


def commands() -> Iterator[str]:
    yield "# Commands"
    for program, each in (("tilesim", app), ("tilegemm", tilegemm.cli.app)):
        for name, command in typer.main.get_command(each).commands.items():
            own = [p for p in command.params if getattr(p, "rich_help_panel", None) not in PARAMETER_PANELS]
            arguments = [p.metavar or p.name.upper() for p in own if p.param_type_name == "argument"]
            yield from (f"## {program} {name}", f"`{' '.join([program, name, *arguments])}`", command.help)
            yield table(("Argument", "Meaning", "Default"), map(flag_row, own))
            shared = [p.opts[0] for p in command.params if p not in own]
            if len(shared) > len(Options.model_fields) / 2:
                yield "It also takes [parameters](parameters.md)."
            elif shared:
                yield f"It also takes these [parameters](parameters.md): {code(shared)}."


def flag_row(flag: typer.core.TyperOption) -> tuple[str, str, str]:
    if flag.param_type_name == "argument":
        names = [flag.metavar or flag.name.upper()]
    else:
        names = [f"{name} {flag.metavar or ''}".strip() for name in (*flag.opts, *flag.secondary_opts)]
    default = "on" if flag.default is True else "" if flag.default in (None, False, "") else flag.default
    return code(names), flag.help or "", str(default)


def gpus() -> Iterator[str]:
    shipped = [tilesim.load_gpu(name) for name in tilesim.GPU_NAMES]
    yield "# GPUs"
    yield table(("Name", "SMs", "Based on"), ((f"`{g.name}`", g.num_sms, code(g.bases[:1])) for g in shipped))
    yield (
        "Cycles are SM cycles. `calibrate` may move a figure within its bounds. One marked * moves only if `--fit` "
        "names it, or for the clock and DRAM's bandwidth if nothing else explains the times."
    )

    def row(key: str) -> tuple[object, ...]:
        field, bounds = tilesim.Gpu.model_fields[key], ALL_BOUNDS.get(key)
        shown = f"{bounds[0]:,g} to {bounds[1]:,g}{' *' * (key not in BOUNDS)}" if bounds else ""
        return f"`{key}`", field.description, "" if field.is_required() else f"{field.default:g}", shown

    yield table(("Figure", "Meaning", "Default", "Bounds of a fit"), map(row, FIGURES))
    yield "## Values"
    yield (
        "Each is from a datasheet (d), measured by others (m), fitted (f), or a guess. `tilesim gpus NAME` shows its "
        "source. The layout of GPCs varies from chip to chip."
    )

    def value(gpu: tilesim.Gpu, key: str) -> str:
        found = getattr(gpu, key)
        shown = f"{len(found)} GPCs" if isinstance(found, tuple) else f"{found:g}"
        return f"{shown} {MARKS[gpu.sources[key].kind if key in gpu.sources else 'user']}"

    yield table(("Figure", *tilesim.GPU_NAMES), ((f"`{key}`", *(value(g, key) for g in shipped)) for key in FIGURES))


def signature(name: str, function: object) -> str:
    """With no annotations, and with only the defaults that are plain values."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        is_plain = each.default is None or isinstance(each.default, int | float | str | tuple)
        default = each.default if is_plain or each.default is each.empty else ...
        shown += [each.replace(annotation=each.empty, default=default)] * (each.name != "self")
    return f"`{name}{str(inspect.Signature(shown)).replace('Ellipsis', '...')}`"


def own_doc(thing: object) -> str:
    """Python invents a docstring for a dataclass that has none."""
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text


def api(module: object, is_constructed: bool) -> Iterator[str]:
    for name in sorted(module.__all__, key=str.lower):
        thing = getattr(module, name)
        if not getattr(thing, "__module__", "").startswith("tilesim") or not callable(thing):
            continue
        yield f"### {name}"
        if inspect.isfunction(inspect.unwrap(thing)) or (
            is_constructed and type(thing) is not type(designs.Assumption) and not issubclass(thing, Exception)
        ):
            yield signature(name, thing)
        yield own_doc(thing)
        members = vars(thing).items() if inspect.isclass(thing) and not issubclass(thing, designs.Op) else ()
        yield "\n".join(
            f"- {signature(key, member) if inspect.isfunction(member) else f'`{key}`'} "
            f"{' '.join(own_doc(member).split())}".strip()
            for key, member in members
            if not key.startswith(("_", "model_")) and (inspect.isfunction(member) or isinstance(member, property))
        )


def python() -> Iterator[str]:
    yield from ("# Python", "## tilesim", *api(tilesim, is_constructed=False), "## tilegemm")
    yield "The last five are in `tilegemm.scheduling`, for a scheduler of your own."
    for file, names in KERNEL_FUNCTIONS.items():  # from the source, since importing them needs torch and Triton
        tree = ast.parse((ROOT / "kernel/tilegemm" / file).read_text(encoding="utf-8"))
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        for node in map(functions.__getitem__, names):
            for argument in (each for each in ast.walk(node.args) if isinstance(each, ast.arg)):
                argument.annotation = None
            yield from (f"### tilegemm.{node.name}", f"`{node.name}({ast.unparse(node.args)})`")
            yield ast.get_docstring(node) or ""


def design_api() -> Iterator[str]:
    yield from ("# The design API", "All of these come from `tilesim.designs`.", *api(designs, is_constructed=True))


def names() -> Iterator[str]:
    def by_meaning(meanings: dict[str, str]) -> str:
        rows = (
            (f"`{x}`", code(key for key in meanings if meanings[key] == x)) for x in dict.fromkeys(meanings.values())
        )
        return table(("Meaning", "Names"), rows)

    yield "# Column names"
    yield "Case, spaces and punctuation do not matter. Any [parameter](parameters.md) is a column too."
    yield from ("## Sizes and settings", by_meaning(columns.ALIASES | other_names.SETTINGS))
    yield f"A column such as `(M, N, K)` holds several sizes, and {code(other_names.PRINTED)} hold all the settings."
    yield "These count only where a cell holds a type, a number or a card:"
    yield by_meaning({name: meaning for meaning, (each, _) in other_names.BY_VALUE.items() for name in each})
    yield "## Measured times"
    yield "A time's name is made of these words, in any order. Of one provider's columns, a time wins over a rate."
    words = {"A time": times.TIMES, "A unit": sorted(times.SPELLINGS), "A statistic": times.TYPICAL}
    words |= {"No further meaning": sorted(times.PLAIN), "Whose time it is": times.PROVIDERS}
    words |= {"Not the kernel's time": sorted(times.OTHER)}
    yield table(("Word for", "Words"), ((meaning, code(each)) for meaning, each in words.items()))
    yield "## Routings"
    words = {"An expert": columns.EXPERT, "Its tokens": columns.COUNT, "A token": columns.TOKEN}
    words |= {"Its experts": columns.TOP_K_IDS, "Which GEMM it is": columns.ROUTING_PLACES}
    yield table(("Column for", "Names"), ((meaning, code(sorted(each))) for meaning, each in words.items()))
    yield from ("## Types", by_meaning({name: dtype for dtype, each in OTHER_NAMES.items() for name in each.split()}))


def scenarios() -> Iterator[str]:
    folder = ROOT / "scenarios"
    about = ((path, tomllib.loads(path.read_text(encoding="utf-8"))["about"]) for path in sorted(folder.glob("*.toml")))
    yield from (
        "# Scenarios",
        "Run one with `tilesim compare scenarios/NAME.toml`, or with `sweep` if that is its name.",
    )
    yield table(("File", "What it shows"), ((f"`{path.name}`", text) for path, text in about))
    yield from ("## Known bugs", "Each has a `NAME-broken.toml` and a `NAME-fixed.toml` in `scenarios/bugs/`.")
    bugs = [path.name.removesuffix("-broken.toml") for path in sorted(folder.glob("bugs/*-broken.toml"))]
    sources = ((folder / "bugs" / f"{bug.replace('-', '_')}.py").read_text(encoding="utf-8") for bug in bugs)
    reports = (re.split("\n\n", ast.get_docstring(ast.parse(source)))[0] for source in sources)
    yield table(("Name", "Report"), ((f"`{bug}`", report) for bug, report in zip(bugs, reports, strict=True)))


PAGES = {page.__name__: page for page in (parameters, commands, gpus, python, names, scenarios)} | {
    "designs": design_api
}


def text_of(name: str) -> str:
    return "\n\n".join([NOTICE, *filter(None, PAGES[name]())]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / f"{page}.md").write_text(text_of(page), encoding="utf-8")
