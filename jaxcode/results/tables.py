"""The tables that fits and posteriors share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcode.parameters import parameters_of
from jaxcode.tasks.task import AbstractTask, curve_label

CURVE_COLUMNS = ["curve", "subject", "condition", "x", "value", "lower", "upper"]


def with_fixed(free: pd.DataFrame, task: AbstractTask) -> pd.DataFrame:
    blank = {"subject": "", "condition": "", "term": "", "fixed": True}
    fixed = {
        label: {"name": label, "estimate": value} | blank
        for p in parameters_of(task)
        for label, value, held in zip(
            p.labels, np.ravel(p.value), np.ravel(p.used & ~p.free), strict=True
        )
        if held
    }
    return pd.DataFrame([*free.to_dict("records"), *fixed.values()], columns=free.columns)


def curve_table(curves: Sequence[tuple]) -> pd.DataFrame:
    """One long table from tuples of three labels and four arrays."""
    if not curves:
        return pd.DataFrame(columns=CURVE_COLUMNS)
    columns = list(zip(*curves, strict=True))
    columns[0], columns[2] = zip(*map(curve_label, columns[0], columns[2]), strict=True)
    labels = [np.repeat(np.array(c, object), [len(x) for x in columns[3]]) for c in columns[:3]]
    values = [*labels, *map(np.concatenate, columns[3:])]
    return pd.DataFrame(dict(zip(CURVE_COLUMNS, values, strict=True)))
