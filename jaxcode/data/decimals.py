"""One number format for a whole file: 1.200,5 or 1,200.5 becomes 1200.5."""

from typing import Literal, NamedTuple

import pandas as pd

Decimal = Literal["point", "comma"]


def _number(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"[-+−]?({whole}({mark}\d+)?|{mark}\d+)([eE][-+]?\d+)?"


def _or_list(number: str) -> str:
    return rf"{number}|(c?\(|\[)?\s*{number}([;|\s]+{number})+[;\s]*[\])]?"


WITH_POINT, WITH_COMMA = _or_list(_number(r"\.", ",")), _or_list(_number(",", r"\."))
TWO_WHOLE_NUMBERS = r"-?\d+,(0|[1-9]\d*)"


class Doubts(NamedTuple):
    """Columns that read in two ways, and are refused if they are used."""

    thousands: frozenset[str] = frozenset()
    """Those whose 1.200 may be 1200."""
    pairs: frozenset[str] = frozenset()
    """Those whose 31,55 or 100,200 may be two items, unless other columns have such numbers."""


def standardised(
    cells: pd.DataFrame, separator: str, declared: Decimal | None
) -> tuple[pd.DataFrame, Doubts]:
    """The cells with decimal points and no thousands marks, if the file shows its format.

    A cell that only one format can read, such as 0,51, settles those that both can.
    """
    has_comma = [name for name in cells if cells[name].str.contains(",", regex=False).any()]
    if not has_comma and separator == "," and declared != "comma":
        return cells, Doubts()
    kinds = {name: _kinds(cells[name], name in has_comma) for name in cells}
    shown = {mark for own in kinds.values() for mark in own if mark in ("point", "comma")}
    dotted = {name for name, own in kinds.items() if "either" in own and name not in has_comma}
    # Whoever separates cells with commas writes 1.200 for a little over one, unless they also
    # write 0,51 and nothing like 0.51.
    plain = separator == "," and shown != {"comma"}
    settled = len(shown) == 1 and (plain or separator != "," or not dotted)
    decimal = declared or (min(shown) if settled else None)
    if decimal is None:
        unproven = {name for name in dotted if not plain and "point" not in kinds[name]}
        return cells, Doubts(thousands=frozenset(unproven))

    if decimal == "point":
        grouped = [name for name in has_comma if kinds[name] <= {"point", "either"}]
        changed = {name: _rewritten(cells[name], _number(r"\.", ","), ",") for name in grouped}
        return cells.assign(**changed), Doubts(pairs=frozenset(() if declared else grouped))
    numeric = [name for name, own in kinds.items() if own and own <= {"comma", "either"}]
    changed = {name: _rewritten(cells[name], WITH_COMMA, ".") for name in numeric}
    commas = [name for name in numeric if name in has_comma]
    proven = declared or separator == ";" or not all(_may_be_pairs(cells[x]) for x in commas)
    return cells.assign(**changed), Doubts(pairs=frozenset(() if proven else commas))


def _kinds(column: pd.Series, has_comma: bool) -> set[str]:
    """Which formats a column's marked cells need. Its commas may also be 'text'."""
    text = pd.Series(column.unique(), dtype=column.dtype)
    text = text[text.str.contains(r"[.,]")]
    point, comma = text.str.fullmatch(WITH_POINT), text.str.fullmatch(WITH_COMMA)
    if has_comma and (other := text[~point & ~comma & text.str.contains(",")]).size:
        # A comma between a list's items is no decimal mark elsewhere in the file.
        return {"text", "point"} if other.str.fullmatch(r"[-\d.]+(,[-\d.]+)+").any() else {"text"}
    found = {"point": point & ~comma, "comma": comma & ~point, "either": point & comma}
    return {kind for kind, rows in found.items() if rows.any()}


def _rewritten(column: pd.Series, pattern: str, group: str) -> pd.Series:
    plain = column.str.replace(group, "", regex=False).str.replace(",", ".", regex=False)
    return plain.where(column.str.fullmatch(pattern), column)


def _may_be_pairs(column: pd.Series) -> bool:
    return bool(
        column[column.str.contains(",", regex=False)].str.fullmatch(TWO_WHOLE_NUMBERS).all()
    )
