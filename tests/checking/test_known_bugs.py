"""benchmarks/assurance.py repeats these over 20 seeds."""

import difflib

import pytest

import tilesim
from helpers import SCENARIOS

pytestmark = pytest.mark.slow

BUGS = {
    "release-before-read": ("race", "deadlock"),
    "unarmed-peer": ("deadlock", None),
    "early-exit": ("undefined", None),
    "missing-fence": ("proxy-fence", None),
    "blind-drain": ("undefined", None),
    "store-index-restart": ("race", "wrong-tile"),
    "lead-warp-release": ("deadlock", None),
    "missed-flip": ("deadlock", None),
    "empty-split": ("deadlock", None),
    "named-barrier-overrun": ("barrier", None),
    "partial-count": ("race", "wrong-tile"),
    "padding-mismatch": ("lost-tile", None),
    "early-dealloc": ("race", None),
}
STORY = SCENARIOS / "padded-story"


def test_every_pair_is_listed():
    files = {path.stem for path in (SCENARIOS / "bugs").glob("*.toml")}
    assert files == {f"{name}-{form}" for name in BUGS for form in ("broken", "fixed")}


@pytest.mark.parametrize("name", BUGS)
def test_the_broken_form_is_caught_in_a_small_case(name):
    result = tilesim.check(SCENARIOS / f"bugs/{name}-broken.toml")
    kind, witness = BUGS[name]
    assert (result.verdict, result.kind) == ("violation", kind)
    assert witness is None or result.finding.harm.kind == witness
    assert result.finding.num_ids <= 4
    assert all(step.site for step in result.finding.violation.steps)


@pytest.mark.parametrize("name", BUGS)
def test_the_fixed_form_passes(name):
    assert tilesim.check(SCENARIOS / f"bugs/{name}-fixed.toml", cases=100).verdict == "pass"


def test_the_story_checked():
    kinds = [tilesim.check(path, cases=100).kind for path in sorted(STORY.glob("*.toml"))]
    assert kinds[:2] + kinds[3:] == [None, "deadlock", None]
    assert kinds[2] in ("lost-tile", "repeated-tile")


def test_the_story_timed():
    assert tilesim.simulate(STORY / "1-slow.toml").time_us > 1.1 * tilesim.simulate(STORY / "4-right.toml").time_us
    for name in ("2-deadlock", "3-wrong-tiles"):
        with pytest.raises(tilesim.Violation):
            tilesim.simulate(STORY / f"{name}.toml", k=512)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_each_step_changes_a_few_lines(step):
    old, new = ((STORY / f"step{n}.py").read_text().splitlines()[1:] for n in (step - 1, step))
    assert 0 < sum(line[0] in "+-" for line in difflib.ndiff(old, new)) <= 5
