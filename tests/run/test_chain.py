from pathlib import Path

import pytest

import tilesim
from helpers import SCENARIOS

FIRST, SECOND = {"shape": "2048x1024x256"}, {"shape": "2048x256x1024", "tile": "64x64x64"}


def test_one_kernel_is_a_plain_run():
    assert tilesim.chain([FIRST]).time_us == tilesim.simulate(**FIRST).time_us


def test_an_output_is_still_in_l2_for_the_next_kernel():
    chained, alone = tilesim.chain([FIRST, SECOND]), tilesim.simulate(**SECOND)
    assert chained.time_us == pytest.approx(sum(kernel.time_us for kernel in chained.kernels))
    assert alone.dram_bytes - chained.kernels[1].dram_bytes == pytest.approx(2 * 2048 * 1024, rel=0.02)
    assert chained.kernels[1].time_us < alone.time_us


def test_an_output_far_larger_than_l2_is_not():
    first, second = {"shape": "32768x8192x64"}, {"shape": "32768x64x8192"}
    chained = tilesim.chain([first, second], detail="estimate")
    assert chained.kernels[1].time_us == pytest.approx(tilesim.simulate(**second, detail="estimate").time_us)


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_dependent_launch_saves_no_more_than_launch_and_set_up(gpu):
    plain, early = (tilesim.chain([FIRST, SECOND], gpu=gpu, pdl=pdl) for pdl in (False, True))
    assert 0 < plain.time_us - early.time_us < plain.kernels[1].idle_us["launch"] + 0.5
    assert sum(early.idle_us.values()) + early.tensor_busy_us == pytest.approx(early.time_us)
    assert tilesim.chain([FIRST, SECOND], gpu=gpu, pdl=True, engine="simpy").time_us == early.time_us


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [([], "one or more"), ([FIRST, SECOND | {"gpu": "b200"}], "one GPU"), ([FIRST, {"m": 3}], "kernel 2")],
)
def test_bad_sequences(kernels, cause):
    with pytest.raises(tilesim.InputError, match=cause):
        tilesim.chain(kernels)


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["static", "atomic", "stream-k", "clc", "clc-drain"])
def test_built_in_designs_wait_for_the_kernel_before(scheduler):
    assert tilesim.check(gpu="b200", scheduler=scheduler, pdl=True, cases=10).verdict == "pass"


def test_a_scheduler_role_that_decodes_before_its_wait_is_a_race(cli):
    """As in Dao-AILab/quack#206."""
    cli("new mine.py --from clc-exit")
    source = Path("mine.py").read_text()
    assert "grid_wait()" in source
    Path("mine.py").write_text("".join(line for line in source.splitlines(True) if "grid_wait()" not in line))
    assert cli("check --scheduler mine.py:MyScheduler --gpu b200 --cases 10").status == 0
    found = cli("check --scheduler mine.py:MyScheduler --gpu b200 --pdl")
    assert found.status == 1
    assert "reads the groups' sizes with no wait for the kernel before" in found.out


def test_a_scenario_of_kernels(cli):
    shown = cli("compare", SCENARIOS / "fused-ffn.toml")
    assert shown.status == 0
    assert "gate + up" in cli("run", SCENARIOS / "fused-ffn.toml").out
    assert "sequence" in cli("sweep", SCENARIOS / "fused-ffn.toml").err
