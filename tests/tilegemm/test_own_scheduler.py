"""`tilesim new --kernel`, and schedulers that users write."""

import runpy
from pathlib import Path

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import tilegemm
import tilesim
from tilegemm.scheduling import acquire, close, count_work, publish, work_at

GROUPS = [130, 0, 7, 260]


def test_the_starter_passes_its_own_tests(cli):
    assert cli("new mine.py --kernel").status == 0
    assert cli("run --shape 512x512x256 --scheduler mine.py:MyScheduler --no-what-if").status == 0
    starter = runpy.run_path("mine.py")
    starter["test_both_forms_visit_the_same_tiles"]("h100", GROUPS)
    starter["test_the_real_one_passes_the_checker"]("h100", GROUPS)


@pytest.mark.long
def test_the_starters_tests_fail_if_the_real_form_skips_a_tile(cli):
    cli("new mine.py --kernel")
    Path("broken.py").write_text(
        Path("mine.py").read_text().replace("(cluster + 1) // grid", "(cluster + 1) // grid - 1")
    )
    starter = runpy.run_path("broken.py")
    with pytest.raises(AssertionError):
        starter["test_both_forms_visit_the_same_tiles"]("b200", [500])
    with pytest.raises(tilesim.Violation, match="never written"):
        starter["test_the_real_one_passes_the_checker"]("b200", [500])


@gluon.jit
def last_first(space, queue, shares, V: gl.constexpr):
    sent, num_work = 0, count_work(space, V)
    drawn = gl.atomic_add(shares.counters, 1, sem="relaxed")
    while drawn < num_work:
        sent = publish(queue, sent, work_at(space, num_work - 1 - drawn, V), V)
        acquire(queue, sent, V)
        drawn = gl.atomic_add(shares.counters, 1, sem="relaxed")
    close(queue, sent, V)


@pytest.mark.long
def test_a_scheduler_with_a_counter_and_its_plan():
    a, b = torch.randint(4, (256, 64)).half(), torch.randint(4, (64, 192)).half()
    with tilesim.simulated_gpu("b200", full_outputs=True, num_sms=2) as gpu:
        config = tilegemm.plan(a, b, scheduler=last_first, tile="128x64x64")
        assert torch.equal(tilegemm.matmul(a, b, config=config), a @ b)
    assert "last_first" in gpu.launches[0].scheduler
