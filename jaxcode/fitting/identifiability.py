"""Which combinations of parameters the data leave open, in words.

Lengths are in fitting coordinates, where 1 is a typical change: a factor of e for a positive
parameter, and the prior's standard deviation for an unbounded one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

UNDETERMINED_SD = 10.0
POORLY_DETERMINED_SD = 1.0
TRADE_OFF_SD, TRADE_OFF_INFLATION = 0.25, 6.0


class Weakness(NamedTuple):
    """A direction in which the parameters can move with little change in the likelihood."""

    direction: Float[np.ndarray, " parameter"]
    undetermined: bool

    @property
    def involved(self) -> np.ndarray:
        order = np.argsort(-np.abs(self.direction), kind="stable")
        return order[np.abs(self.direction[order]) > 0.15 * np.abs(self.direction).max()]

    def describe(self, names: Sequence[str] | np.ndarray) -> str:
        verdict = "undetermined" if self.undetermined else "poorly determined"
        first, *others = self.involved
        if not others:
            return f"{names[first]} is {verdict} by these data."
        sign = np.sign(self.direction * self.direction[first])
        moves = [f"{names[i]} {'rises' if sign[i] > 0 else 'falls'}" for i in others[:4]]
        more = f" (and {len(others) - 4} more move)" if len(others) > 4 else ""
        return (
            f"A combination is {verdict}, because its parameters trade off: the fit is "
            f"{'' if self.undetermined else 'nearly '}as good when {names[first]} rises and "
            f"{', '.join(moves)}{more}."
        )


def group_information(
    information: Float[np.ndarray, "subject position position"],
    root: Float[np.ndarray, "subject position z"],
    group_row: Int[np.ndarray, "subject position"],
    size: int,
) -> Float[np.ndarray, "coefficient coefficient"]:
    """What subjects tell about the group, from which they deviate with covariance root·rootᵀ."""
    identity, total = np.eye(information.shape[1]), np.zeros((size, size))
    marginal = np.linalg.solve(identity + information @ root @ root.mT, information)
    np.add.at(total, (group_row[:, :, None], group_row[:, None]), marginal)
    return total


def null_space(information: Float[np.ndarray, "p p"]) -> Float[np.ndarray, "p direction"]:
    strength, directions = np.linalg.eigh(information)
    return directions[:, strength < max(UNDETERMINED_SD**-2, 1e-13 * strength.max(initial=0))]


def without_weak(
    information: Float[np.ndarray, "p p"], held: Int[np.ndarray, " held"]
) -> Float[np.ndarray, "p p"]:
    """The information, with the poorly determined among the `held` made undetermined.

    Their values say where the fit was stopped, and so do those of parameters that follow them.
    """
    identity = np.eye(len(information))
    for i in held:
        covariances = np.linalg.solve(information + 1e-9 * identity, identity[i])
        if covariances[i] > POORLY_DETERMINED_SD**2:
            involved = Weakness(covariances, True).involved
            direction = covariances * identity[involved].sum(0)
            across = identity - np.outer(direction, direction) / (direction @ direction)
            information = across @ information @ across
    return information


def find_weaknesses(information: Float[np.ndarray, "p p"]) -> list[Weakness]:
    strength, directions = np.linalg.eigh(information)
    count = null_space(information).shape[1]
    strength, rest = strength[count:], directions[:, count:]
    # How much longer a direction is than it would be if its parameters did not trade off.
    inflation = np.sqrt(np.diag(information) @ rest**2 / strength)
    trades = (strength < TRADE_OFF_SD**-2) & (inflation > TRADE_OFF_INFLATION)
    poor = rest[:, trades | (strength < POORLY_DETERMINED_SD**-2)]
    undetermined = [Weakness(each, True) for each in _sparse(directions[:, :count]).T]
    return undetermined + [Weakness(each, False) for each in poor.T]


def _sparse(basis: Float[np.ndarray, "p direction"]) -> Float[np.ndarray, "p direction"]:
    """The same space, spanned by directions that each move few parameters."""
    if basis.shape[1] < 2:
        return basis
    pivots = scipy.linalg.qr(basis.T, pivoting=True)[-1][: basis.shape[1]]
    return basis @ np.linalg.inv(basis[np.sort(pivots)])


def root_of_inverse(
    curvature: Float[np.ndarray, "p p"], null: Float[np.ndarray, "p direction"]
) -> Float[np.ndarray, "p root"]:
    """R with R·Rᵀ the inverse of the curvature, outside the undetermined directions."""
    rest = scipy.linalg.null_space(null.T) if null.size else np.eye(len(curvature))
    strength, directions = np.linalg.eigh(rest.T @ curvature @ rest)
    return rest @ directions / np.sqrt(np.maximum(np.abs(strength), 1e-12))


def standard_errors(
    slopes: Float[np.ndarray, "output p"],
    root: Float[np.ndarray, "p root"],
    null: Float[np.ndarray, "p direction"],
) -> Float[np.ndarray, " output"]:
    """By the delta method; NaN for an output that moves along an undetermined direction."""
    length = np.linalg.norm(slopes, axis=1)
    open_ended = np.linalg.norm(slopes @ null, axis=1) > 0.02 * length + 1e-9 * length.max(
        initial=0
    )
    return np.where(open_ended, np.nan, np.linalg.norm(slopes @ root, axis=1))


def standard_errors_of_estimates(
    slopes: Float[np.ndarray, "p p"],
    root: Float[np.ndarray, "p root"],
    null: Float[np.ndarray, "p direction"],
) -> Float[np.ndarray, " p"]:
    """The same for outputs that each have a unit of their own, and so are judged at one length."""
    length = np.linalg.norm(slopes, axis=1).clip(1e-300)
    return length * standard_errors(slopes / length[:, None], root, null)
