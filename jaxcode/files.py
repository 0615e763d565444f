"""Writing files whole or not at all."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path

import pandas as pd


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` only if the block finishes."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: _inert(texts[name]) for name in texts})
    with replacing(path) as draft:
        safe.set_axis(_inert(table.columns.to_series()), axis="columns").to_csv(draft, index=False)


def _inert(cells: pd.Series) -> pd.Series:
    text = cells.astype(str)
    number = text.str.fullmatch(r"[+-]?(\d*[.,]?\d*([eE][+-]?\d+)?|inf)", na=False)
    return cells.mask(text.str.match(r"[=+\-@\t\r]", na=False) & ~number, "'" + text)
