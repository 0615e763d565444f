"""A report: findings in plain words, then figures and tables, in one file that needs no network."""

import base64
import dataclasses
import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from jaxcode.files import replacing, write_csv
from jaxcode.progress import working
from jaxcode.report.drawing import styled

MOST_ROWS, MOST_OPEN = 60, 25
SECONDARY = ("priors", "left_out", "subjects")
WITH_ERRORS = ("estimate", "difference", "se", "lower", "upper", "observed", "predicted")
SIMULATED = "These data are simulated. They are not evidence about people."


@dataclasses.dataclass(frozen=True)
class Section:
    """Its figure and its tables are saved under `name`. `data` is saved but not shown."""

    name: str
    title: str
    text: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None
    data: pd.DataFrame | None = None


@dataclasses.dataclass(frozen=True)
class Page:
    """`alarms` say why a result must not be used, and `cautions` what to distrust in it.

    `source` says what was read, and how. The page opens with the figure of its `lead` section,
    by default the first that has one.
    """

    title: str
    findings: Sequence[str]
    sections: Sequence[Section]
    cautions: Sequence[str] = ()
    alarms: Sequence[str] = ()
    footer: str = ""
    source: str = ""
    lead: str | None = None

    def __getitem__(self, name: str) -> Section:
        return {section.name: section for section in self.sections}[name]

    @working("Drawing the report")
    def write(self, folder: str | os.PathLike) -> Path:
        """Write `report.html`, each figure as SVG and PDF, and each table as CSV."""
        folder, shown = Path(folder), []
        folder.mkdir(parents=True, exist_ok=True)
        for section in self.sections:
            table, image = section.table, None
            if (saved := table if section.data is None else section.data) is not None:
                write_csv(saved, folder / f"{section.name}.csv")
            if section.figure is not None:
                image = base64.b64encode(
                    _save(section.figure, folder / "figures", section.name)
                ).decode()
            shown.append(
                {
                    "section": section,
                    "image": image,
                    "rows": None if table is None else _cells(table),
                    "folded": table is not None and _is_secondary(section, table),
                }
            )
        drawn = [item for item in shown if item["image"]]
        lead = next((x for x in drawn if self.lead in (None, x["section"].name)), None)
        loader = jinja2.PackageLoader("jaxcode.report", ".")
        template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
        with replacing(folder / "report.html") as draft:
            draft.write_text(
                template.render(page=self, sections=shown, lead=lead, most=MOST_ROWS),
                encoding="utf-8",
            )
        return folder / "report.html"


@styled
def _save(figure: Figure, folder: Path, name: str) -> bytes:
    folder.mkdir(exist_ok=True)
    images = {}
    # With a layout engine, each saving would draw the figure twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    for kind in ("svg", "pdf"):
        with replacing(folder / f"{name}.{kind}") as draft:
            figure.savefig(buffer := io.BytesIO(), format=kind)
            draft.write_bytes(images.setdefault(kind, buffer.getvalue()))
    return images["svg"]


def _is_secondary(section: Section, table: pd.DataFrame) -> bool:
    return len(table) > MOST_OPEN or section.name in SECONDARY or section.figure is not None


def _cells(table: pd.DataFrame) -> list[list[str]]:
    table = table.loc[:, (table.notna() & (table != "")).any()].head(MOST_ROWS)
    header = [str(column).replace("_", " ") for column in table.columns]
    return [header, *(_row(row) for row in table.to_dict("records"))]


def _row(row: dict[str, Any]) -> list[str]:
    """A value that has an error is given to that error's second digit."""
    error = row.get("se", (row.get("upper", math.nan) - row.get("lower", math.nan)) / 4)
    known = isinstance(error, float) and 1e-6 < error < 1e6
    decimals = max(0, 1 - math.floor(math.log10(error))) if known else None
    return [_text(x, decimals if name in WITH_ERRORS else None) for name, x in row.items()]


def _text(value: Any, decimals: int | None) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if decimals is not None and abs(value) < 1e9:
        return f"{value:z,.{decimals}f}"
    if 100 <= abs(value) < 1e9:
        return f"{value:,.1f}".removesuffix(".0")
    # R-hat is judged in its third decimal.
    return f"{value:.4g}" if 0.99 < value < 1.1 else f"{value:.3g}"
