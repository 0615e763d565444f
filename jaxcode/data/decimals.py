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
THREE_DIGITS_EACH = r"[1-9]\d\d(,[1-9]\d\d)+"


class Doubts(NamedTuple):
    """Columns that read in two ways, and are refused if they are used."""

    thousands: frozenset[str] = frozenset()
    """Those whose 1.200 may be 1200."""
    lists: frozenset[str] = frozenset()
    """Those whose 31,55 or 100,200 may be two items."""


def standardised(
    cells: pd.DataFrame, separator: str, declared: Decimal | None
) -> tuple[pd.DataFrame, Doubts]:
    """The cells with decimal points and no thousands marks, if the file shows its format.

    A cell that only one format can read, such as 0,51, settles those that both can.
    """
    commas = {name: text[text.str.contains(",", regex=False)] for name, text in cells.items()}
    commas = {name: text for name, text in commas.items() if text.size}
    if not commas and separator == "," and declared != "comma":
        return cells, Doubts()
    kinds = {name: _kinds(cells[name], name in commas) for name in cells}
    shown = {mark for own in kinds.values() for mark in own if mark in ("point", "comma")}
    dotted = {name for name, own in kinds.items() if "either" in own and name not in commas}
    decimal = declared or (min(shown) if len(shown) == 1 else None)
    if decimal is None:
        # Whoever separates cells with commas writes 1.200 for a little over one.
        unproven = {name for name in dotted if separator != "," and "point" not in kinds[name]}
        return cells, Doubts(thousands=frozenset(unproven))

    if decimal == "point":
        grouped = [name for name in commas if kinds[name] <= {"point", "either"}]
        changed = {name: _rewritten(cells[name], _number(r"\.", ","), ",") for name in grouped}
        lists = (name for name in grouped if commas[name].str.fullmatch(THREE_DIGITS_EACH).all())
        return cells.assign(**changed), Doubts(lists=frozenset(lists))
    numeric = {name for name, own in kinds.items() if own and own <= {"comma", "either"}}
    weak = not declared and all(_may_be_pairs(commas[x], separator) for x in numeric - dotted)
    doubts = Doubts(
        thousands=frozenset(dotted if weak or (separator == "," and not declared) else ()),
        lists=frozenset(numeric - dotted if weak else ()),
    )
    changed = {x: _rewritten(cells[x], WITH_COMMA, ".") for x in numeric - doubts.thousands}
    return cells.assign(**changed), doubts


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


def _may_be_pairs(cells: pd.Series, separator: str) -> bool:
    """Semicolons speak for decimal commas, so there the two halves must also look alike."""
    if not cells.str.fullmatch(TWO_WHOLE_NUMBERS).all():
        return False
    first, second = cells.str.split(",", expand=True).astype(float).abs().max()
    return first > 0 and (second / 2 <= first <= 2 * second or separator != ";")
