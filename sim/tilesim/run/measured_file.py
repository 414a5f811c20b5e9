"""Trace files, which `tilegemm bench` writes: launches on a real GPU, each with its case and its tiles' times."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tilesim.designs import catalogue
from tilesim.errors import InputError, from_validation, unknown
from tilesim.files import PathLike, check_format, read_json
from tilesim.gpus import files
from tilesim.work.options import Whole, canonical_key

FORMAT = 1
MAX_TRACE_BYTES = 64 << 20
MAX_SMS = 16_384


class Piece(NamedTuple):
    """A tile, or some of its k-steps, from when its CTA took it up until its output was on its way."""

    group: int
    tile_m: int
    tile_n: int
    k_start: int
    k_stop: int
    cta: int
    sm: int
    start_ns: int
    end_ns: int

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.group, self.tile_m, self.tile_n


@dataclass(frozen=True)
class MeasuredTrace:
    """One launch. `sm_mhz` is the clock during it. `stand_in` says what took the place of hardware, if anything did."""

    name: str
    device: str
    num_sms: int
    stand_in: str
    parameters: dict[str, Any]
    sm_mhz: float | None
    pieces: list[Piece] = field(repr=False)

    @property
    def origin(self) -> str:
        return f"NOT MEASURED ({self.stand_in})" if self.stand_in else f"measured on {self.device}"

    @property
    def first_ns(self) -> int:
        return min(piece.start_ns for piece in self.pieces)

    @property
    def span_us(self) -> float:
        """From the first tile's start to the last one's end."""
        return (max(piece.end_ns for piece in self.pieces) - self.first_ns) / 1000


class _Trace(BaseModel):
    """Other keys and other columns are passed over, so that a writer may add some within a format."""

    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    parameters: dict[str, Any]
    sm_mhz: float | None = Field(None, ge=100, le=10_000)
    columns: list[str]
    records: list[list[Annotated[Whole, Field(ge=0, lt=2**64)]]] = Field(min_length=1)


class _File(BaseModel):
    device: str
    num_sms: Whole = Field(ge=1, le=MAX_SMS)
    stand_in: str  # has no default, so that losing it cannot pass a stand-in off as measured
    traces: list[dict[str, Any]]


def read_traces(path: PathLike, case: str | None = None) -> list[MeasuredTrace]:
    """All of the file's launches, or those that `case` names."""
    file = Path(path)
    table = read_json(file, MAX_TRACE_BYTES)
    if not isinstance(table, dict) or "traces" not in table:
        raise InputError(f"{file} is not a trace file; `tilegemm bench` writes one as traces.json")
    check_format(file, table.get("format", 1), FORMAT)
    place, traces = str(file), []
    try:
        whole = _File.model_validate(table)
        for number, entry in enumerate(whole.traces, 1):
            place = f"{file}, trace {number}"
            trace = _Trace.model_validate(entry)
            parameters, pieces = _parameters_of(trace, file.parent), _pieces_of(trace, whole.num_sms)
            card = whole.device, whole.num_sms, whole.stand_in
            traces.append(MeasuredTrace(trace.name, *card, parameters, trace.sm_mhz, pieces))
    except ValidationError as error:
        raise InputError(f"{place}: {str(from_validation(error)).splitlines()[0]}") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if not traces:
        raise InputError(f"{file} has no trace yet; `tilegemm bench --only traces` takes them")
    chosen = [trace for trace in traces if case in (None, trace.name, trace.name.partition("/")[0])]
    if not chosen:
        raise unknown("case", str(case), [trace.name for trace in traces])
    return chosen


def _parameters_of(trace: _Trace, folder: Path) -> dict[str, Any]:
    parameters = {canonical_key(key): value for key, value in trace.parameters.items()}
    for key in parameters.keys() & {"scheduler", "pipeline"}:
        if not isinstance(parameters[key], str) or catalogue.names_a_file(parameters[key]):
            raise InputError(f"a trace names one built-in {key} and runs no file; --{key} puts your own in its place")
    if files.names_a_file(str(parameters.get("gpu"))):
        parameters["gpu"] = str(folder / str(parameters["gpu"]))
    return parameters


def _pieces_of(trace: _Trace, num_sms: int) -> list[Piece]:
    if missing := [name for name in Piece._fields if name not in trace.columns]:
        raise InputError(f"its columns lack {', '.join(missing)}")
    places, pieces = [trace.columns.index(name) for name in Piece._fields], []
    for number, record in enumerate(trace.records, 1):
        if len(record) != len(trace.columns):
            raise InputError(f"record {number} has {len(record)} values for {len(trace.columns)} columns")
        piece = Piece(*(record[i] for i in places))
        if piece.sm >= num_sms:
            raise InputError(f"record {number} is on SM {piece.sm}, but num_sms = {num_sms}")
        if piece.end_ns < piece.start_ns:
            raise InputError(f"record {number} ends at {piece.end_ns} ns, before its start at {piece.start_ns} ns")
        pieces.append(piece)
    if len({at for piece in pieces for at in (piece.start_ns, piece.end_ns)}) == 1:
        raise InputError("its records all start and end at one time, so the GPU's timer was too coarse for it")
    return pieces
