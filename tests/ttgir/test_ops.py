"""Single ops against hand arithmetic or torch."""

import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from triton.tools.tensor_descriptor import TensorDescriptor

import tilesim
from ttgir.gemms import line_of, places
from ttgir.kernels import plain, small
from ttgir.kernels.dialect import VERSION

INT32 = st.integers(-(2**31), 2**31 - 1)


def in_c(x, y):
    """`small.integer_ops` with Python's unbounded integers."""
    ux, uy, quotient = x % 2**32, y % 2**32, abs(x) // abs(y) * (-1) ** ((x < 0) != (y < 0))
    exact = [x + y, x * y, quotient, x - quotient * y, ux // uy, ux % uy, x >> y % 32, ux >> y % 32, x << y % 32]
    exact += [ux * uy >> 32, ux < uy, min(ux, uy), (x + 128) % 256 - 128, x % 256, x * y >> 32, (x < 0) != (y < 0)]
    return [(value + 2**31) % 2**32 - 2**31 for value in exact]


@example([(-7, 2), (7, -2), (2**31 - 1, 1), (-(2**31), 3)])
@given(st.lists(st.tuples(INT32, INT32.filter(lambda y: y not in (0, -1))), min_size=4, max_size=4))
def test_integers_wrap_and_truncate_as_scalars_and_as_tensors(pairs):
    xs, ys = torch.tensor(pairs, dtype=torch.int32).T.contiguous()
    by_tensor, by_scalar = torch.zeros(2, 16, 4, dtype=torch.int32)
    with tilesim.simulated_gpu():
        small.integers[(1,)](xs, ys, by_tensor, by_scalar, 4)
    assert by_tensor.T.tolist() == by_scalar.T.tolist() == [in_c(x, y) for x, y in pairs]


@pytest.mark.parametrize(
    ("dtype", "rounding", "values", "expected"),
    [
        (torch.float8_e4m3fn, None, [1e4, -math.inf, 17, 19], [448, -448, 16, 20]),
        (torch.bfloat16, None, [257, 259, -1e-50, math.inf], [256, 260, 0, math.inf]),
        (torch.float16, "rtz", [2051, -2051, 1e6, 0.5], [2050, -2050, 65504, 0.5]),
        (torch.int32, None, [-2.7, 1e20, -1e20, math.nan], [-2, 2**31 - 1, -(2**31), 0]),
    ],
)
def test_conversions_round_and_saturate(dtype, rounding, values, expected):
    out = torch.zeros(4).to(dtype)
    with tilesim.simulated_gpu():
        small.convert[(1,)](torch.tensor(values), out, 4, rounding)
    assert out.double().tolist() == expected


def test_int8_products_are_exact():
    a, b = torch.randint(-128, 128, (2, 64, 64), dtype=torch.int8, generator=torch.Generator().manual_seed(0))
    c = torch.zeros(64, 64, dtype=torch.int32)
    with tilesim.simulated_gpu():
        plain.integer_kernel[(1,)](a, b, c, 64)
    assert torch.equal(c, a.int() @ b.int())


def test_reductions_scans_sorts_and_library_functions():
    xs = torch.randn(4, 16, generator=torch.Generator().manual_seed(0))
    out, ranks = torch.zeros(4, 4, 16), torch.zeros(4, dtype=torch.int32)
    with tilesim.simulated_gpu():
        small.row_statistics[(1,)](xs, out, ranks, 1.5, 16)
    x = 1.5 * xs
    mixed = torch.where(x > 0, x.tanh(), x.sigmoid().clamp(0.2, 0.4))
    torch.testing.assert_close(out, torch.stack([x.softmax(1), x.flip(1).cumsum(1).flip(1), x.sort(1).values, mixed]))
    assert ranks.tolist() == x.argmax(1).tolist()


# Triton 3.6 cannot specialise this kernel.
@pytest.mark.parametrize(("gpu", "specialize"), [("h100", False), ("b200", VERSION > (3, 6))])
def test_attention_chains_two_mmas(gpu, specialize):
    q, k, v = torch.randn(3, 384, 64, generator=torch.Generator().manual_seed(0)).half() / 2
    out = torch.empty_like(q)
    with tilesim.simulated_gpu(gpu, check=True):
        small.attention[(3,)](
            *(TensorDescriptor.from_tensor(x, [128, 64]) for x in (q, k, v, out)), 384, 64, 128, specialize
        )
    torch.testing.assert_close(out.double(), (q.double() @ k.double().T).softmax(1) @ v.double(), atol=1e-3, rtol=0)


def test_masked_lanes_may_point_anywhere():
    target = torch.zeros(8)
    with tilesim.simulated_gpu():
        small.copy[(1,)](torch.tensor([1.0, 2, 3]), target, 3, 0, 8)
    assert target.tolist() == [1, 2, 3, -1, -1, -1, -1, -1]


@pytest.mark.parametrize("arithmetic", [True, False])
@pytest.mark.parametrize(
    ("count", "shift", "room", "marker", "message"),
    [
        (9, 0, 16, "# reads", "reads element 8 of source, whose storage has 8"),
        (4, -2, 16, "# reads", "reads element -2 of source"),
        (8, 0, 15, "# writes", "writes element 15 of target, whose storage has 15"),
    ],
)
def test_a_stray_access_names_its_line(count, shift, room, marker, message, arithmetic):
    with pytest.raises(tilesim.Violation, match=message) as caught, tilesim.simulated_gpu(arithmetic=arithmetic):
        small.copy[(2,)](torch.zeros(8), torch.zeros(room), count, shift, 8)
    assert places(caught.value) == {line_of(small, marker)}


def boxes(source, target, padding="zero"):
    return TensorDescriptor.from_tensor(source, [8, 8], padding), TensorDescriptor.from_tensor(target, [8, 8])


@pytest.mark.parametrize(("padding", "fill"), [("zero", 0), ("nan", math.nan)])
def test_tma_fills_what_it_reads_outside_and_drops_what_it_writes_outside(padding, fill):
    source, frame = torch.arange(48.0).view(4, 12), torch.full((12, 12), -1.0)
    with tilesim.simulated_gpu():
        small.copy_box[(1,)](*boxes(source, frame[:8, :10], padding), -2, 8, 1, 4)
    expected = torch.full((12, 12), -1.0)
    expected[1:8, 4:10] = fill
    expected[3:7, 4:8] = source[:, 8:]
    torch.testing.assert_close(frame, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("corners", "message"), [((0, 2, 0, 0), "not a multiple of 16 bytes"), ((0, 0, -8, 0), "only a load may start")]
)
def test_tma_refuses_what_the_hardware_faults_on(corners, message):
    with pytest.raises(tilesim.Violation, match=message), tilesim.simulated_gpu():
        small.copy_box[(1,)](*boxes(torch.zeros(8, 8), torch.zeros(8, 8)), *corners)


def test_a_descriptor_larger_than_its_tensor_strays():
    source, target = boxes(torch.zeros(8, 8), torch.zeros(8, 8))
    source.shape = [16, 8]
    with pytest.raises(tilesim.Violation, match="reads element 95 of source"), tilesim.simulated_gpu():
        small.copy_box[(1,)](source, target, 4, 0, 0, 0)


def test_tma_gathers_scatters_and_reduces():
    source, target, total = torch.arange(160.0).view(10, 16), torch.zeros(12, 16), torch.ones(8, 16)
    rows = torch.tensor([9, 0, 3, 3, 10, 1, 2, 7], dtype=torch.int32)
    blocks = (source, [1, 16]), (target, [1, 16]), (total, [8, 16])
    with tilesim.simulated_gpu("b200", check=True):
        small.move_rows[(1,)](*(TensorDescriptor.from_tensor(*pair) for pair in blocks), rows, 8)
    chosen = torch.cat([source, torch.zeros(1, 16)])[rows]
    assert torch.equal(target[::2], chosen[:6]) and not target[1::2].any()
    assert torch.equal(total, chosen + 1)


def test_data_that_steers_is_computed_with_arithmetic_off():
    xs, steps = torch.full((8,), 20.0), torch.zeros(1, dtype=torch.int32)
    with tilesim.simulated_gpu(arithmetic=False) as gpu:
        small.halve_until_small[(1,)](xs, steps, 8)
    assert steps.item() == 5
    assert "arithmetic stayed on" in gpu.launches[0].notes[0]


def test_a_kernel_reads_its_sm_and_the_simulated_clock():
    out = torch.zeros(3, 2, dtype=torch.int64)
    with tilesim.simulated_gpu(check=True) as gpu:
        small.probe[(3,)](out)
    assert len(set(out[:, 0].tolist())) == 3
    assert 2000 < out[:, 1].min() <= out[:, 1].max() <= 1000 * gpu.launches[0].time_us


def test_calls_prints_and_asserts(capsys):
    out = torch.zeros(3, dtype=torch.int32)
    with tilesim.simulated_gpu(check=True):
        small.talkative[(3,)](out, 3)
        assert out.tolist() == [0, 2, 4]
        assert capsys.readouterr().out == "".join(f"pid ({i}, 0, 0) next: {i + 1}\n" for i in range(3))
        with pytest.raises(tilesim.Violation, match="assertion fails: too many programs"):
            small.talkative[(3,)](out, 2)


def test_what_is_not_modelled_is_refused_by_name_and_line_even_where_it_would_not_run():
    with tilesim.simulated_gpu("b200"):
        with pytest.raises(tilesim.InputError, match=r"small\.py:\d+: the operand %laneid in the inline assembly"):
            small.unknown_assembly[(1,)](torch.zeros(1, dtype=torch.int32), 0)
        with pytest.raises(
            tilesim.InputError, match=f"py:{line_of(small, 'Bessel')[1]}: the library function __nv_j0f"
        ):
            small.unknown_function[(1,)](torch.zeros(1))
