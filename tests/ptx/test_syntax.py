"""Reading PTX. Whatever the text, it gives kernels or an error with a line."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SCENARIOS
from tilesim.compiled.ptx.syntax import parse
from tilesim.compiled.ptx.translate import translate
from tilesim.errors import InputError

COPY = (SCENARIOS / "cuda/copy.ptx").read_text()
TOKENS = re.findall(r"\s+|[\w.:%$]+|.", COPY)
ODD = [*'{}[](),;|@!-+<>="\\é\n', "/*", "0x", "0f", "9" * 30, "1.5", "_", "%r99", ".reg", ".loc 1 1", ".entry", "call"]


def kernel_with(body, name="k"):
    text = f".target sm_90a\n.entry {name}()\n{{\n.reg .b32 %r<4>;\n.reg .pred %p;\n{body}\n}}\n"
    return parse(text, "k.ptx")[name]


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, len(TOKENS) - 1), st.sampled_from(["", *ODD, *TOKENS])), min_size=1, max_size=3)
)
def test_damaged_text_is_read_or_refused_with_its_line(edits):
    tokens = list(TOKENS)
    for at, token in edits:
        tokens[at] = token
    try:
        for kernel in parse("".join(tokens), "k.ptx").values():
            assert translate(kernel, True).code.blocks
    except InputError as error:
        assert re.match(r"k\.ptx:\d+: ", str(error))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("add.s32 %r1, %r2", "k.ptx:6: 'add.s32 %r1, %r2' does not end with a semicolon"),
        ("bra nowhere;", "k.ptx:6: it branches to nowhere, which is no label"),
        ("@%r1 ret;", "k.ptx:6: %r1 is not a declared predicate"),
        ("add.s32 %r1, %r4, 1;", "k.ptx:6: add.s32: %r4 is no declared register"),
        ("add.s32 %r1, %r2;", "k.ptx:6: add.s32: its operands do not fit"),
        ("ret;\ntex.1d.v4.s32.s32 %r1, [%r2];", "k.ptx:7: tex.1d.v4.s32.s32 is not modelled"),
        ("add.sat.s32 %r1, %r2, 1;", "k.ptx:6: add.sat.s32 is not modelled"),
        ("st.bulk.shared [%r1], 8, 0;", "k.ptx:6: st.bulk.shared is not modelled"),
        ("mbarrier.arrive.sideways.b64 _, [%r1];", "mbarrier.arrive.sideways.b64 is not modelled"),
    ],
)
def test_errors_name_their_cause(body, message):
    with pytest.raises(InputError, match=re.escape(message)):
        translate(kernel_with(body), False)


def test_lines_go_through_inlining_and_not_through_inline_assembly():
    body = """.loc 1 7 3
        .loc 2 20 5, function_name $L__info, inlined_at 1 7 3
        // begin inline asm
        .loc 2 23 5
        trap;
        // end inline asm"""
    text = f'.target sm_90\n.entry k()\n{{\n{body}\n}}\n.file 1 "outer.cu"\n.file 2 "inner.h"\n'
    assert parse(text, "k.ptx")["k"].instructions[0].sites == (("outer.cu", 7), ("inner.h", 20))


def test_an_inner_scope_has_its_own_registers_and_labels():
    first, inner, _, outer, _ = kernel_with(
        "a: mov.b32 %r1, 1;\n{.reg .b32 %r1; a: mov.b32 %r1, 2; bra a;}\nbra a;"
    ).instructions
    assert first.operands[0] != inner.operands[0]
    assert outer.targets == [0]


@pytest.mark.parametrize(
    ("name", "title"), [("_Z4gemmPfi", "gemm"), ("_ZN7cutlass13device_kernelINS_4gemmEEEvT_", "cutlass::device_kernel")]
)
def test_titles(name, title):
    assert kernel_with("ret;", name).title == title
