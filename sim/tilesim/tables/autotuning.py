"""What the autotuners of Triton and of Inductor print and store."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tilesim.errors import InputError
from tilesim.tables.sheet import Sheet, sheet_of
from tilesim.work.dtypes import dtype_named

Record = dict[str, str]
TIMED_AS = {"launch": "stream", "l2": "cold"}  # both flush L2, and time with events
_TRITON = re.compile(
    r"autotuning for function (\w+),?\s*(?:with key as (\(.*?\)),\s*)?finished[^;]*?selected: ([^;]*);"
)
_INDUCTOR = re.compile(r"AUTOTUNE (\w+)\(([\dx, ]*)\)")
_CHOICE = re.compile(r"(?<!\S)(\S+) (\d+\.\d+|inf) ms (?:[\d.]+%|nan%)")
_SETTING = re.compile(r"\b(\w+)(?:=|: )(\w+)")
_FIRST_OPERAND = {"mm": 0, "bmm": 0, "int_mm": 0, "scaled_mm": 0, "addmm": 1, "baddbmm": 1}


def read_log(name: str, text: str) -> Sheet | None:
    if "AUTOTUNE " in text and _INDUCTOR.search(text):
        return _inductor_log(name, text)
    if "autotuning for function" in text and (found := list(_TRITON.finditer(text))):
        lines = _lines_of(text, [match.start() for match in found])
        records = [{"name": x[1], **_key(re.findall(r"[\w.]+", x[2] or "")), "config": x[3]} for x in found]
        return _of_triton(name, list(zip(lines, records, strict=True)))
    return None


def read_stored(name: str, value: Any) -> Sheet | None:
    """Triton's `KERNEL.autotune.json`, or the file that TORCHINDUCTOR_MM_LOGGING_FILE names."""
    try:
        if isinstance(value, dict) and "configs_timings" in value:
            key = _key(list(map(str, value["key"]))) | TIMED_AS
            records = [key | _timed(config, ms) for config, ms in value["configs_timings"]]
            return _of_triton(name, list(enumerate(records, 1)))
        if isinstance(value, list) and any(re.fullmatch(r"\(\d+, \d+, \d+\)", key) for key in _keys(value)):
            return sheet_of(name, list(enumerate(_inductor_choices(value), 1)))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"it is not as an autotuner writes it: {type(error).__name__}: {error}") from None
    return None


def _keys(entries: list[Any]) -> Iterator[str]:
    return (str(key) for entry in entries if isinstance(entry, dict) for key in entry)


def _lines_of(text: str, places: Sequence[int]) -> Iterator[int]:
    line, before = 1, 0
    for place in places:
        line, before = line + text.count("\n", before, place), place
        yield line


def _key(words: Sequence[str]) -> Record:
    """The values of the arguments that the kernel names, with no names, and then the types of its tensors."""
    sizes, types = [word for word in words if word.isdecimal()], [word for word in words if word.startswith("torch.")]
    found = dict(zip("mnk", sizes, strict=True)) if len(sizes) == 3 else {"key": " ".join(sizes)}
    return found | ({"dtype": dtype.replace("fp32", "tf32")} if types and (dtype := dtype_named(types[0])) else {})


def _timed(config: dict[str, Any], ms: list[float] | float) -> Record:
    """A configuration that could not be compiled takes for ever."""
    settings = config["kwargs"] | {key: config[key] for key in ("num_warps", "num_stages", "num_ctas") if key in config}
    median = ms[0] if isinstance(ms, list) else ms
    return {key: str(value) for key, value in settings.items()} | {"latency_ms": _finite(median)}


def _finite(ms: object) -> str:
    return "" if str(ms) == "inf" else str(ms)


def _of_triton(name: str, records: list[tuple[int, Record]]) -> Sheet:
    sheet = sheet_of(name, records)
    if "m" in sheet.header:
        sheet.notes.append("took the three sizes of Triton's key as m, n and k, in that order")
        sheet.unmodelled = {line: "its key does not have three sizes" for line, each in records if "m" not in each}
    else:
        sheet.notes.append("Triton's key does not have three sizes here, so give them with --shape")
    return sheet


def _inductor_choices(entries: list[Any]) -> Iterator[Record]:
    for entry in entries:
        for key, choices in entry.items():
            for choice in filter(None, choices) if key.startswith("(") else ():
                sizes = dict(zip("mkn", re.findall(r"\d+", key), strict=True))
                settings = {name: str(value) for name, value in choice.items() if name.startswith(("BLOCK", "num_"))}
                yield {"name": choice["type"], **sizes, **settings, **TIMED_AS, "latency_ms": _finite(choice["time"])}


def _inductor_log(name: str, text: str) -> Sheet:
    """A choice that is no Triton template is a library's call."""
    heads, records, reasons = list(_INDUCTOR.finditer(text)), list[tuple[int, Record]](), list[str]()
    for head, end in zip(heads, [*(each.start() for each in heads[1:]), len(text)], strict=True):
        block = text[head.end() : end].partition(" AUTOTUNE ")[0]
        problem, reason = _inductor_problem(head[1], head[2], block)
        choices = list(_CHOICE.finditer(block))
        for choice, after in zip(choices, [*(each.start() for each in choices[1:]), len(block)], strict=False):
            settings = dict(_SETTING.findall(block[choice.end() : after])) if choice[1].startswith("triton") else {}
            record = {"op": head[1], "name": choice[1], **problem, **TIMED_AS, "latency_ms": _finite(choice[2])}
            record |= {key: value for key, value in settings.items() if key.startswith(("BLOCK_", "GROUP_M", "num_"))}
            record = {key: value for key, value in record.items() if not key.startswith(("num_cons", "num_buff"))}
            if "persistent" in choice[1]:
                record |= {"scheduler": "static", "loads": "tma" if "tma" in choice[1] else "pointers"}
            records.append((head.end() + choice.start(), record))
            is_untiled = choice[1].startswith("triton") and "BLOCK_M" not in record
            reasons.append(reason or "the log gives no block sizes for it" * is_untiled)
    lines = list(_lines_of(text, [place for place, _ in records]))
    sheet = sheet_of(name, [(line, record) for line, (_, record) in zip(lines, records, strict=True)])
    sheet.unmodelled = {line: reason for line, reason in zip(lines, reasons, strict=True) if reason}
    sheet.notes += ["the log names no type, so give --dtype unless it is bf16"] * ("dtype" not in sheet.header)
    return sheet


def _inductor_problem(op: str, sizes: str, block: str) -> tuple[Record, str]:
    """Its columns, and why it is not modelled."""
    first = _FIRST_OPERAND.get(op, -1)
    operands = [each.strip().split("x") for each in sizes.split(",")][first : first + 2]
    if first < 0 or len(operands) < 2 or min(map(len, operands)) < 2:
        return {}, f"{op} is no GEMM that is modelled"
    a, b = operands
    found = {"m": a[-2], "n": b[-1], "k": a[-1]} | ({"batch": a[0]} if len(a) > 2 else {})
    found |= {"epilogue_op": "bias"} if first else {}
    if len(strides := re.findall(r"\[([\d, ]*)\]", _line("strides", block))[first : first + 2]) == 2:
        of_a, of_b = (each.split(", ")[-2:] for each in strides)
        found["layout"] = ("k" if of_a[-1] == "1" else "m") + ("k" if of_b[0] == "1" else "n")
    types = re.findall(r"torch\.\w+", _line("dtypes", block))[first : first + 2]
    if types:
        dtypes = {dtype_named(each) for each in types}
        if dtypes == {"fp32"} and "ALLOW_TF32=True" in block:
            dtypes = {"tf32"}
        if len(dtypes) > 1 or dtypes & {None, "fp32"}:
            return found, f"{' by '.join(types)} is not modelled"
        found["dtype"] = str(dtypes.pop())
    return found, ""


def _line(label: str, block: str) -> str:
    return block.partition(f"{label}: ")[2].partition("\n")[0]
