"""What the checker and the two engines make of a protocol, whose `declare(kernel)` gives its roles."""

import tilesim
from helpers import NO_OUTPUT, protocol, run_protocol


def checked(declare, grid=1, **parameters):
    """The kind of the finding, or "pass", over every choice of the adversary."""
    pinned = {"gpu": "b200", "cluster": "1x1", "pair_mma": False, **NO_OUTPUT, **parameters}
    result = tilesim.check(scheduler=protocol(declare, grid), exhaustive=True, max_clusters=grid, **pinned)
    return result.kind or result.verdict


def timed(declare, grid=1, **parameters):
    """The engine that ran when the core was asked for, and the cycles; or a violation's text. SimPy must agree."""

    def run(engine):
        try:
            result = run_protocol(declare, grid, engine=engine, roles=True, **parameters)
        except tilesim.Violation as violation:
            return str(violation), None
        return (result.engine, result.cycles), result.timeline

    (found, timeline), (expected, reference) = run("core"), run("simpy")
    assert (found, timeline) == (expected if isinstance(found, str) else (found[0], expected[1]), reference)
    return found


def script(ops):
    """One role in each CTA, which runs `ops(cta)`."""

    def role(cta):
        for op in ops(cta):
            _ = yield op

    return [role]
