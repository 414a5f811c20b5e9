"""Which designs get estimates and extrapolation."""

import dataclasses

import pytest

import tilesim
from helpers import SCHEDULERS, toy
from tilesim.designs import Compute, CooperativeConsumer, Scheduler, Work, WorkSharing, catalogue
from tilesim.designs.pipelines.hopper import Cooperative
from tilesim.designs.schedulers.clc import Clc
from tilesim.designs.schedulers.static import Static
from tilesim.run.starter import write_starter

MANY_WAVES = {"gpu": toy(), "shape": "12800x768x512"}
PADDED = {"gpu": "gb300", "groups": [4096, 0, 900], "capacity": 200_000, "n": 4096, "k": 1024}


def same(parent):
    return type("Same", (parent,), {"__doc__": "Overrides nothing.", "label": "mine"})


def nameless(result):
    return dataclasses.replace(result, scheduler="", config=result.config | {"scheduler": "", "pipeline": ""})


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize("case", [PADDED | {"detail": "estimate"}, MANY_WAVES | {"extrapolate": True}])
def test_a_trivial_subclass_of_a_scheduler_gets_its_parents_result(name, case):
    case = case | {"split_order": "by-tile"} if name == "split-k" and "extrapolate" in case else case
    parent, child = (tilesim.simulate(**case, scheduler=each) for each in (name, same(catalogue.SCHEDULERS[name])))
    assert child.extrapolated or child.detail == "estimate"
    assert nameless(child) == nameless(parent)


@pytest.mark.parametrize(("gpu", "name"), [("h100", "cooperative"), ("h100", "ping-pong"), ("b200", "tmem")])
@pytest.mark.parametrize("case", [{"detail": "estimate"}, {"extrapolate": True}])
def test_a_trivial_subclass_of_a_pipeline_gets_its_parents_result(gpu, name, case):
    case = case | {"gpu": tilesim.load_gpu(gpu).replace(gpc_sms=(4,)), "shape": "12800x768x256", "swizzle": 1}
    parent, child = (tilesim.simulate(**case, pipeline=each) for each in (name, same(catalogue.PIPELINES[name])))
    assert child.extrapolated or child.detail == "estimate"
    assert nameless(child) == nameless(parent)


def test_a_trivial_subclass_gets_the_same_pick_from_predict():
    rows = [{"gpu": "h100", "m": 16, "n": 256, "k": 16384}]
    parent, child = (tilesim.predict(rows, scheduler=each, jobs=1)[0] for each in ("static", same(Static)))
    assert parent.picked["k_slices"] > 1
    assert child.picked | {"scheduler": "static"} == parent.picked
    assert child.result.time_us == parent.result.time_us


def test_a_trivial_subclass_gets_the_same_caveats():
    case = {"gpu": "b200", "shape": "1024x1024x1024"}
    rivals = ("atomic", same(catalogue.SCHEDULERS["atomic"]))
    parent, child = (tilesim.compare(**case, scheduler=["static", each])[0].caveats for each in rivals)
    assert any("rests on" in caveat for caveat in parent)
    assert child == tuple(caveat.replace(" atomic ", " Same ").replace(" atomic:", " Same:") for caveat in parent)


def test_a_trivial_subclass_gets_the_same_perf_model():
    arguments = {"M": 4096, "N": 4096, "K": 512, "BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64, "num_stages": 4}
    parent, child = (tilesim.perf_model(gpu="b200", scheduler=each)(**arguments) for each in ("clc", same(Clc)))
    assert child == parent < 1


def test_a_trivial_subclass_is_estimated_in_a_sweep(tmp_path):
    (tmp_path / "same.py").write_text("from tilesim.designs.schedulers.clc import Clc\nclass Same(Clc): pass\n")
    schedulers = ["clc", f"{tmp_path}/same.py:Same"]
    parent, child = tilesim.sweep(gpu="b200", shape="4096x4096x512", scheduler=schedulers, detail="estimate", jobs=1)
    assert child["time_us"] == parent["time_us"] > 0


class Pauses(Static):
    def tiles(self, cta, worker):
        yield Compute(5000)
        yield from super().tiles(cta, worker)


class HalfTheGrid(Static):
    def grid(self):
        return super().grid() // 2


class SlowFinish(Scheduler):
    def finish(self, cta, work, result):
        yield Compute(5000)
        yield from result.store()


class MixedInLast(Static, SlowFinish):
    pass


class LessRoom(Static):
    def __init__(self, kernel):
        super().__init__(kernel)
        kernel.buffer("scratch", 64)


class StealsLate(Clc):
    def steal(self, cta):
        yield Compute(5000)
        yield from super().steal(cta)


@pytest.mark.parametrize(
    ("scheduler", "reason"),
    [
        (Pauses, "Pauses overrides tiles of Static"),
        (same(Pauses), "Same overrides tiles of Static"),
        (HalfTheGrid, "HalfTheGrid overrides grid of Static"),
        (MixedInLast, "MixedInLast overrides finish of Static"),
        (LessRoom, "LessRoom overrides __init__ of Static"),
        (StealsLate, "StealsLate overrides steal of Clc"),
    ],
)
def test_a_changed_scheduler_does_not_inherit_the_description(scheduler, reason):
    with pytest.raises(tilesim.NotApplicable, match=reason):
        tilesim.simulate(**MANY_WAVES, scheduler=scheduler, detail="estimate")
    result = tilesim.simulate(**MANY_WAVES, scheduler=scheduler, extrapolate=True)
    assert not result.extrapolated
    assert result.notes[-1].startswith(f"It ran in full, since {reason}")


def test_a_changed_pipeline_is_not_estimated():
    class OwnConsumer(Cooperative):
        def consumer(self, cta):
            return CooperativeConsumer(self, cta)

    case = {"shape": "256x256x256", "pipeline": OwnConsumer}
    with pytest.raises(tilesim.NotApplicable, match="OwnConsumer differs from the built-in pipelines"):
        tilesim.simulate(**case, detail="estimate")
    assert "since OwnConsumer differs" in tilesim.simulate(**case, extrapolate=True).notes[-1]


@pytest.mark.parametrize("built_in", [None, *SCHEDULERS])
def test_a_starter_has_no_description_to_go_stale(tmp_path, built_in):
    scheduler = write_starter(tmp_path / "mine.py", built_in, overwrite=False)
    assert "WorkSharing" not in (tmp_path / "mine.py").read_text()
    with pytest.raises(tilesim.NotApplicable, match=r"mine\.py:MyScheduler .*has no work_sharing method"):
        tilesim.simulate(**MANY_WAVES, scheduler=scheduler, detail="estimate")


class PlansOnTheHost(Scheduler):
    """Lists its tiles in the constructor."""

    def __init__(self, kernel):
        super().__init__(kernel)
        self.listed = [kernel.tiles.work(idx) for idx in range(kernel.tiles.num_work)]

    def grid(self):
        return self.kernel.max_workers

    def tiles(self, cta, worker):
        for work in self.listed[cta.cluster_idx :: self.grid()]:
            yield from worker.run(work)

    def work_sharing(self):
        return WorkSharing("stride")


@pytest.mark.parametrize("case", [{"detail": "estimate"}, {"extrapolate": True}])
def test_a_scheduler_that_describes_itself_gets_both(case):
    own, static = (tilesim.simulate(**MANY_WAVES, **case, scheduler=each) for each in (PlansOnTheHost, "static"))
    assert own.extrapolated or own.detail == "estimate"
    assert own.time_us == static.time_us


def test_a_subclass_may_restate_the_description():
    class Restated(HalfTheGrid):
        work_sharing = Static.work_sharing

    full = tilesim.simulate(**MANY_WAVES, scheduler=Restated).time_us
    assert tilesim.simulate(**MANY_WAVES, scheduler=Restated, detail="estimate").time_us == pytest.approx(full, 0.02)


class CountsRowsAndColumns(Static):
    work_sharing = Static.work_sharing

    def tiles(self, cta, worker):
        space = self.kernel.tiles
        for idx in range(cta.cluster_idx, space.rows[0] * space.columns, self.grid()):
            yield from worker.run(Work(0, *divmod(idx, space.columns), 0, space.k_steps[0], space.k_steps[0]))


class GridFollowsSize(Static):
    work_sharing = Static.work_sharing

    def grid(self):
        return 4 if self.kernel.tiles.num_work > 200 else 2


@pytest.mark.parametrize("scheduler", [CountsRowsAndColumns, GridFollowsSize])
def test_a_scheduler_that_cannot_be_cut_short_runs_in_full(scheduler):
    full, asked = (tilesim.simulate(**MANY_WAVES, scheduler=scheduler, extrapolate=each) for each in (False, True))
    assert (asked.time_us, asked.extrapolated) == (full.time_us, False)
    assert "does not run the first tiles alone" in asked.notes[-1]


def test_a_lost_tile_is_still_found_with_extrapolation():
    class LosesOne(PlansOnTheHost):
        work_sharing = PlansOnTheHost.work_sharing

        def __init__(self, kernel):
            super().__init__(kernel)
            del self.listed[0]

    with pytest.raises(tilesim.Violation, match="1 of 300 tiles missing"):
        tilesim.simulate(**MANY_WAVES, scheduler=LosesOne, extrapolate=True)


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda self: "stride", "must return a WorkSharing"),
        (lambda self: WorkSharing("static"), "one of stride, atomic, launch, steal"),
        (lambda self: WorkSharing("stride", splits=0), "at least 1"),
        (lambda self: WorkSharing("stride", splits=9), "4 clusters cannot run a tile in 9 splits"),
        (lambda self: WorkSharing("steal", splits=2), "only where next_tile is stride"),
        (lambda self: WorkSharing("launch", on_empty="drain"), "only where next_tile is steal"),
    ],
)
def test_a_description_that_makes_no_sense_is_the_designs_error(describe, message):
    scheduler = type("Mine", (Static,), {"work_sharing": describe})
    with pytest.raises(tilesim.DesignError, match=rf"test_work_sharing\.py:\d+: .*{message}"):
        tilesim.simulate(**MANY_WAVES, scheduler=scheduler, detail="estimate")
