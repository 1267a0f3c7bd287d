"""`report.html` of a sweep."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedfilter.report import plots
from fedfilter.report.page import percent, write_page

SHARES = {
    "accuracy": "accuracy",
    "kept": "good kept",
    "removed": "junk removed",
    "auroc": "AUROC",
    "fpr95": "FPR at 95%",
}


def sweep_table(rows: Sequence[plots.Row], keys: Sequence[str]) -> list[list[str]]:
    """A header, then the mean over seeds for each point and arm."""
    figures = _present(rows)
    table = [[*keys, "arm", *(SHARES[figure] for figure in figures)]]
    for group in plots.series(rows, [*keys, "arm"]).values():
        values = [[row[figure] for row in group if row.get(figure) is not None] for figure in figures]
        means = [percent(float(np.mean(own)) if own else None) for own in values]
        table.append([*(str(group[0][key]) for key in [*keys, "arm"]), *means])
    return table


def write_sweep_page(path: Path, rows: Sequence[plots.Row], keys: Sequence[str], settings: Any) -> None:
    figures = {}
    if any(row.get("curve") for row in rows):
        figures["Junk removed against good images dropped (ROC); dots mark the filter's own threshold"] = (
            plots.trade_offs(rows, keys)
        )
        figures["By fixed threshold, first seed"] = plots.by_threshold(rows, keys)
    x, *others = keys or ["seed"]
    for figure in _present(rows):
        figures[f"{SHARES[figure]}: mean, and range over seeds"] = plots.bands(rows, x, ["arm", *others], figure)
    pictures = {title: plots.embedded(axes) for title, axes in figures.items()}
    config = json.dumps(settings, indent=2, ensure_ascii=False)
    write_page(path, "sweep.html", table=sweep_table(rows, keys), figures=pictures, config=config)


def _present(rows: Sequence[plots.Row]) -> list[str]:
    return [figure for figure in SHARES if any(row.get(figure) is not None for row in rows)]
