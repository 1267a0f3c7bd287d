"""`report.html` of a sweep."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedfilter.images.named import short_names
from fedfilter.report import plots
from fedfilter.report.answer import ONE_SEED, interval, sentences
from fedfilter.report.breakdown import Arms, breakdowns, mean
from fedfilter.report.page import percent, write_page
from fedfilter.simulation.gain import ANSWERS, gains

SHARES = {
    "accuracy": "accuracy",
    "kept": "good kept",
    "removed": "junk removed",
    "auroc": "AUROC",
    "fpr95": "FPR at 95%",
}


def sweep_table(rows: Sequence[plots.Row], keys: Sequence[str]) -> list[list[str]]:
    """A header, then the mean over seeds for each point and arm."""
    rows, figures = _shortened(rows, keys), _present(rows)
    gained = {point: gains(seeds) for point, seeds in _points(rows, keys).items()}
    compared = any(gained.values())
    table = [[*keys, "arm", *(SHARES[figure] for figure in figures), *["gain over none, points"] * compared]]
    for group in plots.series(rows, [*keys, "arm"]).values():
        means = [percent(mean(row.get(figure) for row in group)) for figure in figures]
        gain = [interval(gained[_point(group[0], keys)].get(group[0]["arm"]))] if compared else []
        table.append([*(str(group[0][key]) for key in [*keys, "arm"]), *means, *gain])
    return table


def sweep_answer(rows: Sequence[plots.Row], keys: Sequence[str]) -> list[str]:
    points = _points(_shortened(rows, keys), keys)
    return [line for point, seeds in points.items() for line in sentences(gains(seeds), point and f"With {point}, ")]


def write_sweep_page(path: Path, rows: Sequence[plots.Row], keys: Sequence[str], settings: Any) -> None:
    answer, table = sweep_answer(rows, keys), sweep_table(rows, keys)
    rows, figures = _shortened(rows, keys), {}
    if any(row.get("curve") for row in rows):
        figures["Junk removed against good images dropped (ROC); dots mark the filter's own threshold"] = (
            plots.trade_offs(rows, keys)
        )
        figures["By fixed threshold, first seed"] = plots.by_threshold(rows, keys)
    x, *others = keys or ["seed"]
    for figure in _present(rows):
        title = f"{SHARES[figure]}: mean, and range over seeds" if keys else f"{SHARES[figure]} by seed"
        figures[title] = plots.bands(rows, x, ["arm", *others], figure)
    sites = bool(settings["config"]["data"]["sites"]) or "data.sites" in keys
    write_page(
        path,
        "sweep.html",
        answer=answer,
        caveat=ONE_SEED if len({row["seed"] for row in rows}) == 1 else "",
        table=table,
        tables={
            f"{title}, with {point}" if point else title: cells
            for point, seeds in _points(rows, keys).items()
            for title, cells in breakdowns(seeds, sites=sites).items()
        },
        figures={title: plots.embedded(axes) for title, axes in figures.items()},
        config=json.dumps(settings, indent=2, ensure_ascii=False),
    )


def _present(rows: Sequence[plots.Row]) -> list[str]:
    return [figure for figure in SHARES if any(row.get(figure) is not None for row in rows)]


def _point(row: plots.Row, keys: Sequence[str]) -> str:
    return " and ".join(f"{key} = {row[key]}" for key in keys)


def _points(rows: Sequence[plots.Row], keys: Sequence[str]) -> dict[str, list[Arms]]:
    """For each point that was trained, each seed's arms."""
    points: dict[str, dict[int, dict[str, plots.Row]]] = {}
    for row in (row for row in rows if ANSWERS in row):
        points.setdefault(_point(row, keys), {}).setdefault(row["seed"], {})[row["arm"]] = row
    return {point: list(seeds.values()) for point, seeds in points.items()}


def _shortened(rows: Sequence[plots.Row], keys: Sequence[str]) -> list[plots.Row]:
    """The swept paths, alone or in lists, without the folders that they do not need."""

    def paths(value: Any) -> list[str]:
        listed = json.loads(value) if isinstance(value, str) and value.startswith('["') else [value]
        return [path for path in listed if isinstance(path, str)]

    found = sorted({path for row in rows for key in keys for path in paths(row[key])})
    short = dict(zip(found, short_names(found), strict=True))
    return [
        {**row, **{key: " + ".join(map(short.__getitem__, paths(row[key]))) or row[key] for key in keys}}
        for row in rows
    ]
