"""Which designs the closed form and extrapolation know: a built-in pipeline, and a scheduler that describes itself."""

from tilesim.designs.build import Recipe
from tilesim.designs.catalogue import built_in_name, overrides
from tilesim.designs.kernel import Kernel
from tilesim.designs.parts import Scheduler, scheduler_of
from tilesim.designs.sharing import WorkSharing
from tilesim.machine.sites import defined_at, design_error


def why_unknown(recipe: Recipe) -> str:
    """What keeps the design from being known, or "" if nothing does."""
    scheduler, name = recipe.scheduler, recipe.scheduler_name
    if not isinstance(scheduler, type):
        return f"{name} is a whole design"
    if not built_in_name(recipe.pipeline):
        return f"{recipe.pipeline_name} differs from the built-in pipelines"
    described = next(cls for cls in scheduler.__mro__ if "work_sharing" in vars(cls))
    if described is Scheduler:
        return f"{name} has no work_sharing method"
    if changed := ", ".join(overrides(scheduler, described)):
        return f"{name} overrides {changed} of {described.__name__} and has no work_sharing method of its own"
    return ""


def why_no_estimate(recipe: Recipe) -> str:
    return why_unknown(recipe) or "SMs are held for only a part of the run" * recipe.options.holds_for_a_while


def sharing_of(kernel: Kernel) -> WorkSharing:
    """The description of a design that is known."""
    describe = scheduler_of(kernel).work_sharing
    try:
        sharing = describe()
        if not isinstance(sharing, WorkSharing):
            raise TypeError(f"work_sharing must return a WorkSharing, not {sharing!r}")
        if kernel.tiles.num_work and (kernel.grid or 0) < sharing.splits:
            raise ValueError(f"a grid of {kernel.grid} clusters cannot run a tile in {sharing.splits} splits")
    except Exception as error:
        raise design_error(error, defined_at(describe)) from error
    return sharing
