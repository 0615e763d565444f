"""Conditions as a reader expects them: in numeric order, and each option under its own level."""

import pandas as pd

from jaxcode.analysis.conditions import option_conditions
from jaxcode.data.table import reading_order
from jaxcode.results.result import Result


def in_reading_order(table: pd.DataFrame) -> pd.DataFrame:
    """Each parameter's conditions are sorted, and all else stays where it is."""
    keys = [column for column in ("level", "subject", "name") if column in table]
    first = table.groupby(keys, sort=False).ngroup()
    rank = pd.Index(reading_order(table["condition"])).get_indexer(table["condition"])
    return table.iloc[
        pd.DataFrame({"a": first.to_numpy(), "b": rank}).sort_values(["a", "b"]).index
    ]


def by_own_level(curves: pd.DataFrame, result: Result) -> pd.DataFrame:
    """An option's curves are the same whatever the other option's level, so are drawn once."""
    if not (renamed := result.model and option_conditions(result)):
        return curves

    def own(label: str) -> str:
        old = max((x for x in renamed if f"{label},".startswith(f"{x},")), key=len, default="")
        return renamed[old] + label[len(old) :] if old else label

    labels = {label: own(label) for label in curves["condition"].unique()}
    curves = curves.assign(condition=curves["condition"].map(labels))
    return curves.drop_duplicates(
        [x for x in ("curve", "subject", "condition", "x") if x in curves]
    )
