"""Any table, saved in any of the ways that people save them, reads as the clean one does or is refused by name."""

import csv
import io
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilesim
from tilesim.tables.table import measured_us, read_table

SIZES = st.integers(1, 2_000_000) | st.sampled_from([1, 128, 1000, 4096, 16384])
TIMES = st.integers(1, 10**9).map(lambda number: number / 100)  # two decimals never read as thousands
SHAPES = st.lists(st.tuples(SIZES, SIZES, SIZES, TIMES), min_size=1, max_size=6)


class Saving(NamedTuple):
    delimiter: str
    decimal: str
    thousands: str
    whole_as_float: bool
    encoding: str
    newline: str
    quoting: int
    title: list
    gap: list
    padding: str
    spell: object
    trailing: int
    ends_line: bool

    def number(self, value):
        text = f"{value:,.2f}" if isinstance(value, float) else f"{value:,}" + ".0" * self.whole_as_float
        return text.translate({ord(","): self.thousands, ord("."): self.decimal})

    def write(self, path, header, rows, order=None):
        lines = [[self.spell(name) for name in header]] if header else []
        lines += [[cell if isinstance(cell, str) else self.number(cell) for cell in row] for row in rows]
        lines = [[self.padding + line[i] for i in order or range(len(line))] + [""] * self.trailing for line in lines]
        out = io.StringIO()
        writer = csv.writer(out, delimiter=self.delimiter, lineterminator=self.newline, quoting=self.quoting)
        writer.writerows([*self.title, *(each for line in lines for each in (line, *self.gap))])
        text = out.getvalue()
        path.write_bytes((text if self.ends_line else text.rstrip("\r\n")).encode(self.encoding))
        return path


@st.composite
def savings(draw):
    """Only between semicolons can 1.000 be a thousand. Elsewhere it is how programs write one."""
    decimal, delimiter = draw(st.sampled_from(".,")), draw(st.sampled_from(",;\t"))
    return Saving(
        delimiter=delimiter,
        decimal=decimal,
        thousands=draw(st.sampled_from(["", "", "\u00a0", "'", "." * (delimiter == ";") if decimal == "," else ","])),
        whole_as_float=draw(st.booleans()),
        encoding=draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
        newline=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        title=draw(st.sampled_from([[], [["Llama 3, layer 12"], []], [["Gr\u00f6\u00dfen", "", ""]], [["# run 7"]]])),
        gap=draw(st.sampled_from([[], [[]], [["", "", ""]]])),
        padding=draw(st.sampled_from(["", " "])),
        spell=draw(st.sampled_from([str, str.upper, str.lower])),
        trailing=draw(st.integers(0, 2)),
        ends_line=draw(st.booleans()),
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "table.csv"


def read(path, saving, **how):
    """Without `--decimal`, a number that reads two ways is refused by its line and column. With it, none is."""
    try:
        table = read_table(path, **how)
        faults = [f"{row.place}: {row.fault}" for row in table.rows if row.fault]
    except tilesim.InputError as error:  # a routing's lines make one GEMM, so the whole file is refused
        faults = [str(error)]
    if faults:
        assert all("--decimal" in fault and "column" in fault and "line" in fault for fault in faults)
        return read_table(path, saving.decimal, **how)
    return table


def sizes(table):
    return [tuple(row.parameters[axis] for axis in "mnk") for row in table.rows]


@settings(max_examples=200)
@given(SHAPES, savings(), st.permutations(range(5)))
def test_shapes_with_a_header(path, rows, saving, order):
    named = [(f"layer {i}", *row) for i, row in enumerate(rows)]
    table = read(saving.write(path, ["Layer", "M", "N", "K", "Latency (us)"], named, order), saving)
    assert sizes(table) == [row[:3] for row in rows]
    assert measured_us(table, None, None) == pytest.approx([row[3] for row in rows])


@settings(max_examples=200)
@given(SHAPES, savings())
def test_shapes_with_no_header(path, rows, saving):
    assert sizes(read(saving.write(path, [], [row[:3] for row in rows]), saving)) == [row[:3] for row in rows]


@settings(max_examples=100)
@given(SHAPES, savings(), st.sampled_from(["x", "X", " x ", "\u00d7"]), st.sampled_from([[], ["Shape"]]))
def test_one_shape_a_line(path, rows, saving, times, header):
    saving = saving._replace(whole_as_float=False)
    table = read(saving.write(path, header, [[times.join(map(saving.number, row[:3]))] for row in rows]), saving)
    assert [row.parameters["shape"] for row in table.rows] == ["x".join(map(str, row[:3])) for row in rows]


@settings(max_examples=300)
@given(
    st.lists(SIZES | st.just(0), min_size=2, max_size=12),
    savings(),
    st.sampled_from(["a column", "a named column", "beside the expert", "with a total", "a row", "a row under names"]),
    st.sampled_from(["Tokens", "Tokens per expert", "num_tokens", "Token count", "count"]),
)
def test_tokens_per_expert(path, counts, saving, layout, title):
    header, rows = {
        "a column": ([], [[count] for count in counts]),
        "a named column": ([title], [[count] for count in counts]),
        "beside the expert": (["Expert", title], list(enumerate(counts))),
        "with a total": (["Expert", title], [*enumerate(counts), ("Total", sum(counts))]),
        "a row": ([], [counts]),
        "a row under names": ([f"expert {i}" for i in range(len(counts))], [counts]),
    }[layout]
    table = read(saving.write(path, header, rows), saving, lists_groups=True)
    assert [row.parameters for row in table.rows] == [{"groups": " ".join(map(str, counts))}]


@settings(max_examples=100)
@given(SHAPES, savings(), st.booleans())
def test_a_triton_report(path, rows, saving, has_unit):
    header = ["M", "N", "K", *(name + " (TFLOPS)" * has_unit for name in ("cuBLAS", "Triton"))]
    table = read(saving.write(path, header, [(*row[:3], 1.5, row[3]) for row in rows]), saving)
    expected = [2 * m * n * k / tflops / 1e6 for m, n, k, tflops in rows]
    assert measured_us(table, "triton", None if has_unit else "tflops") == pytest.approx(expected)


@settings(max_examples=100)
@given(SHAPES, savings(), st.lists(st.booleans(), min_size=6, max_size=6), st.integers(0, 2))
def test_a_cutlass_profile(path, rows, saving, succeeded, tags):
    header = ["Problem", "Provider", "Operation", "Status", "m", "n", "k", "A", "cta_m", "cta_n", "cta_k"]
    header += ["cluster_m", "cluster_n", "Runtime", "GFLOPs"]
    kernel = ("bf16:row", 128, 256, 64, 2, 1)
    lines = [
        ("a tag",) * tags + (1, "CUTLASS", "sm90_cooperative", "success" if ok else "error", m, n, k, *kernel, ms, 9.25)
        for (m, n, k, ms), ok in zip(rows, succeeded, strict=False)
    ]
    table = read(saving.write(path, ["Run", "Host"][:tags] + header, lines), saving)
    assert sizes(table) == [row[:3] for row in rows]
    assert {(row.parameters["tile"], row.parameters["cluster"]) for row in table.rows} == {("128x256x64", "2x1")}
    expected = [1000 * row[3] if ok else None for row, ok in zip(rows, succeeded, strict=False)]
    assert measured_us(table, None, None) == pytest.approx(expected)


@settings(max_examples=100)
@given(SHAPES, savings(), st.integers(0, 2), st.sampled_from(["4k", "12.5", "?", "#VALUE!", "1e999"]))
def test_a_bad_cell_is_named(path, rows, saving, column, bad):
    last = [*rows[-1][:column], bad, *rows[-1][column + 1 : 3]]
    saving = saving._replace(title=[], gap=[], spell=str)
    saving.write(path, ["m", "n", "k"], [*(row[:3] for row in rows), last])
    with pytest.raises(tilesim.InputError) as refusal:
        tilesim.sweep(table=path, decimal=saving.decimal)
    assert f"line {len(rows) + 2}: column {'mnk'[column]}: {bad!r} is not" in str(refusal.value)


PIECES = st.sampled_from(
    [*"mnkx,;\t\n\"' .-#[]0", "4096", "tokens", "groups", "shape", "latency_us", "\u00b2", "\u0663"]
)


@settings(max_examples=400)
@given(st.lists(PIECES, max_size=24).map("".join), st.booleans())
def test_any_text_is_read_or_refused(path, text, lists_groups):
    path.write_text(text, encoding="utf-8")
    try:
        table = read_table(path, lists_groups=lists_groups)
    except tilesim.InputError as error:
        assert str(path) in str(error)
    else:
        assert table.rows
        assert all(len(row.cells) == len(table.header) for row in table.rows)
