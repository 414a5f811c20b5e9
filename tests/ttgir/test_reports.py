"""Warnings, time budgets, and what a report on a compiled kernel says."""

import json
import traceback

import pytest
import torch

import tilesim
from ttgir.gemms import finding, line_of, places
from ttgir.kernels import hazards, small
from ttgir.kernels.dialect import describe


def counter():
    return torch.zeros(1, dtype=torch.int32)


def two_faults():
    hazards.two_faults[(2,)](counter(), torch.zeros(2), torch.empty(128))


def test_each_allowed_kind_uncovers_the_next():
    assert finding(two_faults).kind == "undefined"
    assert finding(two_faults, allow="undefined").kind == "uninitialized"
    assert finding(two_faults, allow=["undefined", "uninitialized"]).kind == "race"
    kinds = ["undefined", "uninitialized", "race"]
    with tilesim.simulated_gpu(check=True, allow=",".join(kinds)) as gpu:
        two_faults()
    assert gpu.verdict == "pass"
    assert [warning["kind"] for warning in gpu.launches[0].to_dict()["warnings"][:3]] == kinds
    assert places(gpu.warnings[2]) == {line_of(hazards, "first fault")}


def test_an_unknown_kind_is_refused():
    with pytest.raises(tilesim.InputError, match=r"races.*race"), tilesim.simulated_gpu(allow=["races"]):
        pass


@pytest.mark.parametrize(("how", "marker"), [("load", "prefetches"), ("store", "stores last"), ("init", "inits again")])
def test_what_tutorials_do_is_only_a_warning(how, marker):
    with tilesim.simulated_gpu(check=True) as gpu:
        hazards.leave_early[(1,)](describe(torch.ones(64, 64).half(), 64, 64), how)
    [warning] = gpu.warnings
    assert (gpu.verdict, warning.kind, places(warning)) == ("pass", "undefined", {line_of(hazards, marker)})


@pytest.mark.parametrize(("which", "name"), list(enumerate(["ready", "freed", "spare", "landed", "a_slot", "ring.2"])))
def test_a_barrier_goes_by_the_variable_at_its_caller(which, name):
    assert f"waits on {name}[0] for parity 0" in str(finding(lambda: hazards.wait_for_nothing[(1,)](which)))


def test_a_spin_shows_the_last_write_and_blames_residency_only_if_that_is_the_cause():
    def spin(wanted):
        return str(finding(lambda: hazards.wait_for_count[(20,)](counter(), wanted), busy_sms=131))

    for report in (crowded := spin(20), wrong := spin(21)):
        assert "The last write to count[0]:" in report
        assert "changes it from 15 to 16" in report
        assert "counts itself" in report
    assert "cannot launch until" in crowded
    assert "cannot launch until" not in wrong


def test_the_choices_that_decide_a_failure_are_shown_however_early_they_come():
    found = finding(lambda: small.take_tickets[(200,)](counter(), torch.zeros(200, dtype=torch.int32)))
    assert 1 <= sum("(unusual)" in note for note in found.notes) <= 2
    assert len(found.notes) < 20


def test_a_traceback_has_only_the_users_frames():
    frames = traceback.extract_tb(finding(two_faults).__traceback__)
    assert [frame.name for frame in frames] == ["finding", "two_faults"]


def test_a_check_that_runs_out_of_time_is_incomplete_and_leaves_the_results():
    out, told = torch.zeros(128 * 600), []
    with tilesim.simulated_gpu(check=True, progress=told.append) as gpu:
        hazards.fill[(600,)](out, len(out), 1.0)
    assert (gpu.verdict, "of 600 clusters" in told[0]) == ("pass", True)
    with pytest.warns(match="is not a pass"), tilesim.simulated_gpu(check=True, seconds=1e-6) as gpu:
        hazards.fill[(600,)](out, len(out), 2.0)
    assert (gpu.verdict, out.unique().tolist()) == ("incomplete", [2])


def test_exec_takes_the_same_settings(cli, tmp_path):
    script = tmp_path / "fill.py"
    script.write_text(
        "import torch\nfrom ttgir.kernels.hazards import fill\nfill[(600,)](torch.empty(99999), 99999, 1.0)"
    )
    assert cli("exec --full-outputs", script)[0] == 1
    assert cli("exec --check --seconds 1e-6", script)[0] == 3
    status, out, _ = cli("exec --full-outputs --allow lost-tile --json", script)
    [launch] = json.loads(out)
    assert (status, launch["verdict"], launch["warnings"][0]["kind"]) == (0, "pass", "lost-tile")
