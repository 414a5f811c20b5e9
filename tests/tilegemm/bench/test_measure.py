"""The check, the order of the timing calls, and the readings taken beside them."""

import contextlib
import math
import time
from unittest import mock

import pytest
import torch

import tilegemm
from tilegemm.bench import measure, telemetry
from tilegemm.bench.jobs import DEFAULT, LIBRARY, CampaignError, Ended, Job, Problem
from tilegemm.bench.operands import Reference, copies_needed, make_operands
from tilegemm.bench.rig import Effort, Rig, base_of

PROBLEMS = [
    Problem(48, 40, 32768),
    Problem(48, 40, 512, dtype="fp16", layout="mn"),
    Problem(128, 40, 512, (24, 0, 40)),
    Problem(48, 40, 1024, (16, 0, 512), "k", layout="mn"),
]


@pytest.mark.parametrize("problem", PROBLEMS, ids=["long", "fp16", "along m", "along k"])
def test_the_check_passes_torch_and_fails_a_lost_k_step(problem):
    torch.manual_seed(0)
    operands = make_operands(problem, "cpu")
    reference, out = Reference(problem, operands), measure.multiply(LIBRARY, operands)
    assert out.shape == operands.out.shape
    if problem.kind == "groups along m":
        out[64:] = math.nan
    elif problem.groups:
        out[1] = 0  # torch leaves an empty group unwritten on the CPU
    assert reference.fault_in(out) == ""
    operands.a[:, 64:128] = 0
    assert "elements are wrong" in reference.fault_in(measure.multiply(LIBRARY, operands))


def test_layouts_name_the_contiguous_axes():
    strides = {
        layout: [x.stride() for x in make_operands(Problem(2, 3, 5, layout=layout), "cpu")[:2]]
        for layout in ("kk", "mn")
    }
    assert strides == {"kk": [(5, 1), (1, 5)], "mn": [(1, 2), (3, 1)]}


def test_cold_operands_come_round_only_after_l2_has_turned_over():
    l2 = 50 << 20
    assert copies_needed(Problem(1024, 1024, 1024), l2) == 1 + 25  # 6 MiB each
    assert copies_needed(Problem(16384, 16384, 16384), l2) == 2
    assert copies_needed(Problem(1 << 20, 1024, 1024, (1024, 0)), l2) == 1 + 25  # padding is never touched
    assert copies_needed(Problem(1024, 1024, 1024, l2="warm"), l2) == 1


def test_variants_take_turns_under_the_same_conditions(rig, monkeypatch):
    card, log, is_held = rig(), [], []
    card.effort = Effort(warm_up_us=20_000, rounds=6, graph_us=40, sample_us=200)

    @contextlib.contextmanager
    def holding(count):
        is_held.append(count)
        yield
        is_held.pop()

    def time_us(replay, repeats):
        seen.clear()
        replay()
        log.append((seen[0][0], repeats, sum(is_held), [address for _, address in seen]))
        return 100.0 if seen[0][0] == "default" else 40.0 + len(log) % 2

    def multiply(variant, operands):
        seen.append((variant.name, operands.a.data_ptr()))
        return torch.matmul(operands.a, operands.b, out=operands.out)

    seen, card.holding, card.time_us = [], holding, time_us
    monkeypatch.setattr(measure, "multiply", multiply)
    job = Job("held", "case", Problem(64, 64, 64, busy_sms=3), (LIBRARY, DEFAULT))
    library, default = (event.outcome for event in measure.run_job(job, card) if isinstance(event, Ended))

    assert len(log) > 2 + 12, "rounds that warm the GPU up come first, and do not count"
    rounds = [(a[0], b[0]) for a, b in zip(log[2::2], log[3::2], strict=True)]
    assert set(rounds) == {("library", "default"), ("default", "library")}
    assert {entry[:3] for entry in log[2:]} == {("library", 5, 3), ("default", 2, 3)}
    ((one, other, *rest),) = {tuple(entry[3]) for entry in log}
    assert one != other and rest == [one, other]
    assert default.readings["samples_us"] == [25.0] * 6
    assert 10 <= default.readings["library_us"] == library.readings["library_us"] <= 10.25
    assert default.config == tilegemm.plan(*make_operands(job.problem, "cpu")[:2]).columns()


def test_a_sample_is_timed_between_events_behind_an_untimed_replay(monkeypatch):
    cuda = mock.MagicMock()
    cuda.Event.side_effect = [cuda.start, cuda.end]
    cuda.start.elapsed_time.return_value = 0.5  # milliseconds
    monkeypatch.setattr(torch, "cuda", cuda)
    card = mock.Mock(stream="side")
    assert Rig.time_us(card, Rig.capture(card, cuda.calls), 2) == 250
    steps = [call[0].replace("CUDAGraph().", "") for call in cuda.mock_calls if call[0] != "Event"]
    assert steps == [
        *("CUDAGraph", "graph", "graph().__enter__", "calls", "graph().__exit__"),
        *("replay", "start.record", "replay", "replay", "end.record", "end.synchronize", "start.elapsed_time"),
    ]
    assert cuda.graph.call_args.kwargs == {"stream": "side"}


def test_clocks_are_read_only_under_load(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/asked"\necho "1635, 2619, [N/A], 61"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(telemetry, "PAUSE_S", 0.001)
    (asked := tmp_path / "asked").touch()
    with telemetry.watching("GPU-7") as medians:
        while len(asked.read_text().splitlines()) < 2:
            time.sleep(0.01)
    assert medians == {"sm_mhz": 1635, "memory_mhz": 2619, "celsius": 61}
    assert asked.read_text().startswith("--id=GPU-7 --query-gpu=clocks.sm,")

    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    assert telemetry.read_numbers("GPU-7", telemetry.LIMITS) == {}


def test_cards_get_the_nearest_description():
    cards = {"H100 PCIe": (9, 0), "H200": (9, 0), "GH200 480GB": (9, 0), "B200": (10, 0), "B300 SXM6": (10, 3)}
    assert [base_of(f"NVIDIA {name}", sm) for name, sm in cards.items()] == ["h100", "h200", "h200", "b200", "gb300"]
    with pytest.raises(CampaignError, match="RTX 5090 is sm_120"):
        base_of("RTX 5090", (12, 0))
