import json

import pytest
from hypothesis import given

import tilesim
from helpers import SCENARIOS
from tilesim.designs import TryCancel
from tilesim.designs.schedulers.static import Static
from tilesim.strategies import cases

pytestmark = pytest.mark.slow


@given(cases(scheduler="atomic"))
def test_a_design_in_five_lines(case):
    case.check()


class SkipsTheThirdRound(Static):
    def tiles(self, cta, worker):
        space = self.kernel.tiles
        for idx in range(cta.cluster_idx, space.num_work, self.grid())[:2]:
            yield from worker.run(space.work(idx))


def test_a_users_property_test_fails_with_the_report():
    @given(cases(scheduler=SkipsTheThirdRound))
    def holds(case):
        case.check()

    with pytest.raises(tilesim.Violation, match=r"lost-tile(.|\n)*Smallest case found"):
        holds()


@given(
    cases(gpu="b200", scheduler="clc", cluster="2x1", stages=5, k=200, groups="100,0", dtype="fp8", clc_throttle=False)
)
def test_pinned_parameters_stay_pinned(case):
    used = case.recipe.parameters(case.recipe.build()[0])
    pinned = {"gpu": "b200", "cluster": "2x1", "stages": 5, "k": 200, "groups": [100, 0], "dtype": "fp8"}
    assert used | pinned == used
    assert used["clc_throttle"] is False


def test_a_full_size_scenario_is_checked_through_small_cases():
    result = tilesim.check(SCENARIOS / "padded-grid.toml", scheduler="clc-drain", cases=30)
    assert result
    assert result.shrunk == ("capacity", "groups", "k", "n")
    assert result.assumptions == ("ids are launched and granted in order",)
    assert result.coverage.cluster_sizes == {2}
    assert result.coverage.max_tiles < 60


@pytest.mark.parametrize("exhaustive", [False, True])
def test_failures_shrink_to_the_smallest_case(exhaustive):
    finding = tilesim.check(scheduler=SkipsTheThirdRound, exhaustive=exhaustive).finding
    assert (finding.num_ids, finding.seats, finding.parameters["cluster"]) == (3, 1, "1x1")


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_budget_that_runs_out_is_no_pass(exhaustive):
    result = tilesim.check(scheduler="clc", cases=10**6, exhaustive=exhaustive, max_tiles=8, seconds=0.3)
    assert result.verdict == "incomplete"
    assert not result


@pytest.mark.parametrize(
    ("sizes", "shrunk"),
    [
        ({"shape": "384x256x128"}, ()),
        ({"shape": "512x512x128"}, ("m", "n")),
        ({"groups": [100, 0], "capacity": 256, "n": 8}, ()),
        ({"groups": [300, 0, 100], "capacity": 1536, "padding": "per-group"}, ("capacity", "groups")),
        ({"groups": [70, 0], "group_axis": "k"}, ()),
    ],
)
def test_an_exhaustive_check_keeps_the_sizes_that_are_within_its_bounds(sizes, shrunk):
    result = tilesim.check(scheduler="clc", cluster="1x1", exhaustive=True, max_tiles=3, **sizes)
    assert (result.verdict, result.shrunk) == ("pass", shrunk)
    assert 2 <= result.coverage.max_tiles <= 3


def loses_its_last_tile_if(condition, accepts=lambda kernel: True):
    class Faulty(Static):
        def __init__(self, kernel):
            super().__init__(kernel)
            if not accepts(kernel):
                raise tilesim.NotApplicable("not for this one")

        def tiles(self, cta, worker):
            space = self.kernel.tiles
            for idx in range(cta.cluster_idx, space.num_work - bool(condition(self.kernel)), self.grid()):
                yield from worker.run(space.work(idx))

    return Faulty


@pytest.mark.parametrize(
    "condition",
    [
        lambda kernel: kernel.used["stages"] > 4,
        lambda kernel: kernel.used.get("acc_stages") == 4,
        lambda kernel: kernel.tiles.rows[0] == 9,
        lambda kernel: kernel.tiles.columns == 17,
    ],
)
def test_cases_reach_a_runs_own_depths_and_a_second_strip(condition):
    assert tilesim.check(scheduler=loses_its_last_tile_if(condition)).kind == "lost-tile"


def test_a_choosy_design_keeps_every_architecture_that_it_accepts():
    def accepts(kernel):
        return str(kernel.cluster) == "2x2" and not kernel.pair_mma

    result = tilesim.check(scheduler=loses_its_last_tile_if(lambda _: False, accepts), cases=40)
    assert result.coverage.targets == {"b200 tmem", "h100 cooperative", "h100 ping-pong"}


def test_the_sizes_given_are_also_timed_once():
    faulty = loses_its_last_tile_if(lambda kernel: kernel.tiles.num_work > 200)
    assert tilesim.check(scheduler=faulty, shape="2048x2048x64", cases=5).timed
    result = tilesim.check(scheduler=faulty, shape="4096x4096x64", cases=5)
    assert (result.kind, result.finding.num_ids) == ("lost-tile", 512)


def test_the_same_seed_gives_the_same_result():
    first, again, other = (tilesim.check(scheduler="clc", cases=20, seed=seed).to_dict() for seed in (5, 5, 6))
    assert first == again != other


def no_cluster_steals_twice(history):
    thieves = [thief for thief, _ in history.steals]
    assert len(thieves) == len(set(thieves)), f"thieves {thieves}"


def one_request_for_each_grant_and_exit(history):
    requests = sum(isinstance(step.op, TryCancel) for step in history.ops)
    return requests == len(history.steals) + len(history.launched)


def test_invariants_of_ones_own(tmp_path):
    assert tilesim.check(scheduler="clc", cases=30, invariants=[one_request_for_each_grant_and_exit])
    result = tilesim.check(scheduler="clc", invariants=[no_cluster_steals_twice])
    assert (result.kind, result.finding.num_ids) == ("invariant", 3)
    assert result.finding.violation.steps[0].site.code.startswith("assert len(thieves)")


def test_a_design_can_carry_its_invariant():
    class OneCluster(Static):
        def __init__(self, kernel):
            super().__init__(kernel)
            kernel.invariant(lambda history: set(history.stored_by.values()) <= {0})

    assert tilesim.check(scheduler=OneCluster).kind == "invariant"


def test_a_replay_of_format_1_opens(tmp_path):
    parameters = {"gpu": "b200", "scheduler": "clc-drain", "groups": [64], "capacity": 128, "n": 64, "k": 64}
    saved = {"format": 1, "kind": "lost-tile", "seats": 1, "choices": [1, 0], "dropped": ["in-order"], "invariants": []}
    (tmp_path / "r.json").write_text(json.dumps(saved | {"parameters": parameters | {"tile": [64, 64, 64]}}))
    finding = tilesim.replay(tmp_path / "r.json").finding
    assert (finding.violation.kind, finding.choices[0]) == ("lost-tile", "cluster 1 launches")
