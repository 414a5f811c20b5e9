"""What a `Repeat` expands to."""

import pytest

import tilesim
from helpers import NO_OUTPUT, protocol, run_protocol, toy
from tilesim.designs import (
    Arrive,
    Block,
    Commit,
    Compute,
    Fence,
    Load,
    Mma,
    Poll,
    ReadAcc,
    Repeat,
    Store,
    StoreDirect,
    Sum,
    Tile,
    Wait,
    Write,
)


def expansion(make, **keywords):
    """The ops of `Repeat(make(objects), ...)`. Each ReadAcc gives the sum of its subtile."""
    ops = []

    def declare(kernel):
        declared = {
            "full": kernel.barriers("full", 3),
            "done": kernel.barrier("done"),
            "a": kernel.buffers("a", 3, 64, 2),
            "b": kernel.buffers("b", 2, 64),
            "acc": kernel.accumulators("acc", 2),
        }

        def role(cta):
            program, value = Repeat(make(**{name: cta[x] for name, x in declared.items()}), **keywords).expand(), None
            while op := next_op(program, value):
                ops.append(op)
                value = Sum(Tile(0, 0, 0), 1, "", op.part, op.parts) if isinstance(op, ReadAcc) else None
            yield Fence()

        return [role]

    run_protocol(declare)
    return ops


def next_op(program, value):
    try:
        return program.send(value)
    except StopIteration:
        return None


def test_a_wait_flips_its_parity_where_its_own_ring_wraps():
    ops = expansion(lambda full, done, **_: [Wait(full[1], 0), Wait(done, 1)], count=4)
    assert list(map(str, ops)) == [
        *("Wait(full[1], 0)", "Wait(done, 1)"),
        *("Wait(full[2], 0)", "Wait(done, 0)"),
        *("Wait(full[0], 1)", "Wait(done, 1)"),
        *("Wait(full[1], 1)", "Wait(done, 0)"),
    ]


def test_slots_and_k_move_by_their_steps():
    def lap(full, a, **_):
        return [Wait(full[0], 0), Load(a[0].parts[1], full[0], Block("A", 0, 5, 9))]

    assert list(map(str, expansion(lap, count=3, slots=2, k=-3))) == [
        *("Wait(full[0], 0)", "Load(a[0] part 1, A (group 0, m 5, k 9))"),
        *("Wait(full[2], 0)", "Load(a[2] part 1, A (group 0, m 5, k 6))"),
        *("Wait(full[1], 1)", "Load(a[1] part 1, A (group 0, m 5, k 3))"),
    ]


def test_later_mmas_add_to_the_same_accumulator():
    ops = expansion(lambda full, a, b, acc, **_: [Mma(acc[1], a[2], b[0], False), Commit(full[2])], count=3)
    assert [(str(op), op.accumulate) for op in ops[::2]] == [
        ("Mma(acc[1], a[2], b[0])", False),
        ("Mma(acc[1], a[0], b[1])", True),
        ("Mma(acc[1], a[1], b[0])", True),
    ]
    assert list(map(str, ops[1::2])) == ["Commit(full[2])", "Commit(full[0])", "Commit(full[1])"]


def test_subtiles_follow_each_other_and_a_read_stands_for_its_sum():
    def lap(b, acc, **_):
        read = ReadAcc(acc[0], 1, 4)
        return [read, Write(b[1], read), Store(b[1], Tile(0, 0, 0), 1, 4), StoreDirect(read, Tile(0, 0, 0))]

    ops = expansion(lap, count=3)
    assert [op.part for op in ops[0::4]] == [op.part for op in ops[2::4]] == [1, 2, 3]
    assert [op.value.part for op in ops[1::4]] == [op.value.part for op in ops[3::4]] == [1, 2, 3]
    assert [str(op.buffer) for op in ops[1::4]] == ["b[1]", "b[0]", "b[1]"]


@pytest.mark.parametrize("engine", ["core", "simpy"])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_it_takes_the_time_of_its_laps(engine, count):
    def declare(kernel):
        def role(cta):
            yield Repeat([Compute(100), Compute(25)], count)

        return [role]

    assert run_protocol(declare, engine=engine).cycles == 1200 + 125 * count


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda kernel, cta: Repeat([Poll(kernel.counter("c"))], 2), "Poll cannot be in a Repeat"),
        (lambda kernel, cta: Repeat([Repeat([Fence()], 2)], 2), "Repeat cannot be in a Repeat"),
        (lambda kernel, cta: Repeat([Fence(), 3], 2), "holds 3, which is not an op"),
        (lambda kernel, cta: Repeat([Fence()], -1), "cannot be negative"),
        (lambda kernel, cta: Repeat([Fence()], 2.0), "cannot be interpreted as an integer"),
        (lambda kernel, cta: Repeat([Arrive("full")], 2), "must be a Barrier, not a str"),
    ],
)
def test_a_lap_that_cannot_repeat_is_an_error_at_its_line(make, text):
    def declare(kernel):
        def role(cta):
            yield make(kernel, cta)

        return [role]

    with pytest.raises(tilesim.DesignError, match=text) as caught:
        run_protocol(declare)
    assert "yield make(kernel, cta)" in str(caught.value)


def test_the_checker_sees_every_lap():
    def declare(kernel):
        ring = kernel.barriers("ring", 2)

        def producer(cta):
            yield Repeat([Arrive(cta[ring][0])], 3)

        def consumer(cta):
            yield Repeat([Wait(cta[ring][0], 0)], 3)

        return [producer, consumer]

    result = tilesim.check(gpu=toy(), scheduler=protocol(declare), **NO_OUTPUT, cases=5)
    assert result.verdict == "violation"
    assert "ring[0]" in str(result.finding.violation)
