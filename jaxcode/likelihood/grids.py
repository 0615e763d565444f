"""The one rule for grids: double until doubling again changes nothing that matters."""

from collections.abc import Callable

from jaxcode.errors import InputError

MOST_REFINEMENTS = 4
COARSE_GRID = "The log-likelihood still moves when the finest allowed grid is doubled."


def refine[Gridded](
    start: Gridded,
    finer: Callable[[Gridded], Gridded | None],
    agree: Callable[[Gridded, Gridded], bool],
    move: Callable[[Gridded], Gridded] = lambda finer: finer,
    done: int = 0,
) -> tuple[Gridded, bool]:
    """The first grid that agrees with the next, or else the finest allowed, and which it is.

    `finer` gives None where there is no grid. `move` settles in on a finer one, as by refitting.
    `done` counts earlier doublings.
    """
    while (following := finer(start)) is not None and not agree(start, following):
        if (done := done + 1) > MOST_REFINEMENTS:
            return start, False
        start = move(following)
    return start, True


def require_settled[Gridded](
    start: Gridded,
    finer: Callable[[Gridded], Gridded | None],
    agree: Callable[[Gridded, Gridded], bool],
) -> Gridded:
    """For values that are not fitted, and so cannot be flagged as not converged."""
    grid, settled = refine(start, finer, agree)
    if not settled:
        raise InputError("The model's values still move when the finest allowed grid is doubled.")
    return grid
