"""A table that is written in any of the forms that users have reads back as it was."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilesim
from tilesim.tables.table import measured_us, read_table

SIZES = st.integers(1, 100_000)
ROWS = st.lists(st.tuples(SIZES, SIZES, SIZES, st.integers(1, 10**6).map(lambda x: x / 100)), min_size=1, max_size=5)
ROUTINGS = st.integers(2, 5).flatmap(
    lambda experts: st.lists(
        st.lists(st.lists(st.integers(0, experts), min_size=2, max_size=2, unique=True), min_size=1, max_size=4),
        min_size=1,
        max_size=3,
    )
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")

    def read(text, name="t.txt", encoding="utf-8", **how):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return read_table(folder / name, **how)

    return read


def markdown(frame):
    lines = [frame.columns, [":-:"] * frame.shape[1], *([f"**{x}**" for x in row] for row in frame.astype(str).values)]
    return (
        "## Results\n\nOn one card, in 2 runs.\n\n" + "\n".join(f"| {' | '.join(x)} |" for x in lines) + "\n\nThe end."
    )


def tabulated(frame):
    lines = [frame.columns, ["-" * 14] * frame.shape[1], *frame.astype(str).values]
    return "\n".join("  ".join(f"{cell:>14}" for cell in line) for line in lines)


def nested(frame):
    rows = [{"problem": {axis: row[axis] for axis in "MNK"}, "result": row} for row in frame.to_dict("records")]
    rows = [row | {"result": {"Time (us)": row["result"]["Time (us)"]}} for row in rows]
    return json.dumps({"commit": "abc", "results": rows})


WRITERS = {
    **{
        f"json {orient}": lambda frame, orient=orient: frame.to_json(orient=orient)
        for orient in ("records", "columns", "index", "split")
    },
    "json lists": lambda frame: json.dumps(frame.to_dict("list"), indent=2),
    "json lines": lambda frame: frame.to_json(orient="records", lines=True),
    "json nested": nested,
    "python": lambda frame: repr(frame.to_dict("records")),
    "pandas": lambda frame: "a line of a log\nmatmul-performance:\n" + frame.astype(float).to_string(),
    "markdown": markdown,
    "tabulate": tabulated,
}


@pytest.mark.parametrize("form", [*WRITERS, "parquet"])
@settings(max_examples=25)
@given(rows=ROWS, order=st.permutations(range(4)), encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_gemms(read, form, rows, order, encoding):
    frame = pd.DataFrame(rows, columns=["M", "N", "K", "Time (us)"]).iloc[:, list(order)]
    table = read(frame.to_parquet(), "t.parquet") if form == "parquet" else read(WRITERS[form](frame), "t", encoding)
    assert [row.parameters for row in table.rows] == [dict(zip("mnk", row, strict=False)) for row in rows]
    assert measured_us(table, None, None) == pytest.approx([row[3] for row in rows])


@settings(max_examples=25)
@given(ROWS, st.permutations("MNK"), st.booleans())
def test_tritonbench(read, rows, axes, is_printed):
    lines = [[f"({', '.join(axes)})", "aten_matmul-latency", "aten_matmul-tflops", "mine-latency"]]
    lines += [[str(row[:3]), f"{row[3]}" + " (\u00b11.2%)" * is_printed, "3.5", "CUDA OOM"] for row in rows]
    lines += [["average", "1.5", "3.5", ""]]
    lines[1:1] = [["-" * 26] * 4] * is_printed
    table = read("\n".join("  ".join(f"{x:>26}" for x in line) if is_printed else ";".join(line) for line in lines))
    assert [row.parameters for row in table.rows] == [dict(zip(map(str.lower, axes), x, strict=False)) for x in rows]
    assert measured_us(table, "aten_matmul", None) == pytest.approx([1000 * row[3] for row in rows])
    assert set(measured_us(table, "mine-latency", None)) == {None}


def routing_texts(layers, counts):
    tokens = [(layer, token, ids) for layer, each in enumerate(layers) for token, ids in enumerate(each)]
    tokens.sort(key=lambda row: row[1])  # so the layers are mixed
    long = [(layer, expert, count) for layer, each in enumerate(counts) for expert, count in enumerate(each)]

    def csv(header, rows):
        return "\n".join([header, *(",".join(map(str, row)) for row in rows)])

    yield csv("layer,expert,count", long)
    yield csv("layer_id,expert_id,num_tokens", sorted(long, key=lambda row: row[1]))
    yield csv("layer,token,expert", [(layer, token, each) for layer, token, ids in tokens for each in ids])
    yield csv("layer,token_id,expert_0,expert_1", [(layer, token, *ids) for layer, token, ids in tokens])
    yield csv("layer,token,rank,expert_id", [(x, t, *each) for x, t, ids in tokens for each in enumerate(ids)])
    yield csv("layer,top1,top2", [(layer, *ids) for layer, _, ids in tokens])
    yield csv("layer,topk_ids", [(layer, f'"{ids}"') for layer, _, ids in tokens])
    yield "\n".join(json.dumps({"layer": x, "topk_ids": ids, "topk_weights": [0.5, 0.5]}) for x, _, ids in tokens)
    yield json.dumps([{"topk_ids": each} for each in layers])
    yield json.dumps({f"layer{i}": {"selected_experts": each} for i, each in enumerate(layers)})
    yield json.dumps({str(i): dict(enumerate(each)) for i, each in enumerate(counts)})
    yield json.dumps({f"model.layers.{i}": each for i, each in enumerate(counts)})
    yield json.dumps({"rank": 0, "logical_count": [counts]})
    yield json.dumps([{"layer": i, "counts": each} for i, each in enumerate(counts)])
    yield json.dumps(dict(zip(("layer", "expert", "tokens"), map(list, zip(*long, strict=True)), strict=True)))


@settings(max_examples=25)
@given(ROUTINGS)
def test_routings(read, layers):
    experts = 1 + max(each for layer in layers for ids in layer for each in ids)
    counts = [[sum(expert in ids for ids in layer) for expert in range(experts)] for layer in layers]
    for text in routing_texts(layers, counts):
        found = [row.parameters for row in read(text, lists_groups=True).rows]
        assert found == [{"groups": " ".join(map(str, each))} for each in counts], text


def test_top_k_ids_in_parquet_with_padding(read):
    frame = pd.DataFrame({"token": [0, 1], "topk_ids": [[2, 0], [2, -1]]})
    assert read(frame.to_parquet(), "t.parquet").rows[0].parameters == {"groups": "1 0 2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("300,,100\n", "line 1, column 2: '' is not a number"),
        ("300,5,100\n7,,9\n", "line 2, column 2: '' is not a number"),
        ("expert,weight\n0,3\n1,4\n", "name it count, not 'weight'"),
        ("layer,expert,share\n0,0,3\n0,1,4\n", "name it count, not 'share'"),
        ("block,unit,amount\n0,0,3\n0,1,4\n", "block, unit, amount are not known"),
        ("shard,expert,count\n0,0,3\n1,0,4\n", "line 3 repeats expert 0"),
        ('{"topk_ids": [[[1, 2]]]}', "three axes"),
        ('{"topk_ids": [1, 70000]}', "over the limit"),
        ('{"m": [1, 2], "n": [3], "k": 4}', "m has 2, n has 1"),
        ('{"m": 1, "n": ', "not valid JSON"),
        ("m,n,k,ms\n1,2,3,4\nk,n,m,us\n1,2,3,4\n", "line 3 begins a table with other columns"),
    ],
)
def test_doubtful_files_are_refused(read, text, message):
    with pytest.raises(tilesim.InputError, match=message):
        read(text, lists_groups=True)


def test_two_printed_reports_keep_their_columns_and_types(read):
    first = pd.DataFrame({"M": [1000.0], "N": [1000.0], "K": [1000.0], "cuBLAS (TFLOPS)": 50, "Triton (TFLOPS)": 100})
    second = first.drop(columns="cuBLAS (TFLOPS)") * 2
    table = read(f"matmul-performance-fp16:\n{first.to_string()}\nmatmul-performance-fp8:\n{second.to_string()}\n")
    assert [row.parameters["dtype"] for row in table.rows] == ["fp16", "fp8"]
    assert (measured_us(table, "Triton", None), measured_us(table, "cuBLAS", None)) == ([20, 80], [40, None])


KEYS = st.sampled_from(["m", "n", "k", "groups", "shape", "expert", "count", "topk_ids", "0", "1", "x", "(1, 2, 3)"])
KEYS |= st.sampled_from(["columns", "data", "configs_timings", "key", "config", "BLOCK_M", "token", "time"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.sampled_from([0.5, "", "a", "1x2x3"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=300)
@given(VALUES, st.booleans())
def test_any_json_is_read_or_refused(read, value, lists_groups):
    try:
        table = read(json.dumps(value), "t.json", lists_groups=lists_groups)
    except tilesim.InputError as error:
        assert "t.json" in str(error)
    else:
        assert table.rows and all(len(row.cells) == len(table.header) for row in table.rows)
