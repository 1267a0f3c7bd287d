"""The tables of each client and of each class."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedfilter.report.answer import ARMS
from fedfilter.report.page import percent

Arms = Mapping[str, Mapping[str, Any]]
Table = list[list[str]]


def breakdowns(seeds: Sequence[Arms], *, sites: bool) -> dict[str, Table]:
    """By title. Each cell is the mean over seeds."""
    who = "site" if sites else "client"
    return {f"Each {who}": _table(seeds, "clients", who), "Each class": _table(seeds, "classes", "class")}


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _table(seeds: Sequence[Arms], part: str, heading: str) -> Table:
    """A column with nothing in it is left out."""
    arms = sorted(seeds[0], key=lambda arm: arm == "reference")

    def column(arm: str, figure: str, shown: Callable[[float | None], str]) -> list[str]:
        return [shown(mean(e[figure] for e in own)) for own in zip(*(seed[arm][part] for seed in seeds), strict=True)]

    columns = {heading: [entry["name"] for entry in seeds[0][arms[0]][part]]}
    columns |= {figure: column(arms[0], figure, _count) for figure in ("images", "junk")}
    if screened := next((arm for arm in ARMS if arm in arms), None):
        columns[f"{screened} trains on"] = column(screened, "trained_on", _count)
        columns["good kept"], columns["junk removed"] = (column(screened, key, percent) for key in ("kept", "removed"))
    if "relabel" in arms:
        columns["labels corrected"] = column("relabel", "corrected", _count)
    if set(tested := column(arms[0], "test_images", _count)) != {"0"}:
        columns["test images"] = tested
        columns |= {f"accuracy, {arm}": column(arm, "accuracy", percent) for arm in arms}
    filled = [[title, *cells] for title, cells in columns.items() if title == heading or set(cells) != {"-"}]
    return [list(row) for row in zip(*filled, strict=True)]


def _count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"
