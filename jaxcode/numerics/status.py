"""Numerical failure is a status inside compiled code and a message outside it."""

import enum

import numpy as np
from jaxtyping import ArrayLike

from jaxcode.errors import InputError


class Status(enum.IntEnum):
    SOLVED = 0
    OUT_OF_STEPS = 1
    SINGULAR = 2
    CLOCK_FALLS = 3
    CLOCK_STOPS = 4

    @property
    def message(self) -> str:
        return {
            Status.SOLVED: "solved",
            Status.OUT_OF_STEPS: "the solver could not reach its tolerance within its step budget; "
            "raise max_steps, or use a smaller beta or a larger tau",
            Status.SINGULAR: "the printed equation is singular, because beta·dV/dκ reaches 1; "
            "use the lagged form or a smaller beta",
            Status.CLOCK_FALLS: "the clock's law falls, and a clock needs a precision that rises",
            Status.CLOCK_STOPS: "the clock's law stops rising, so some trials would never end; "
            "give --deadline, or --bound collapsing",
        }[self]


def require_solved(status: ArrayLike) -> None:
    if worst := int(np.max(status)):
        raise InputError(f"The model cannot be solved at these values: {Status(worst).message}.")
