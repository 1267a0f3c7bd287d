"""The plots of runs and sweeps."""

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedfilter.arrays import Floats
from fedfilter.report.page import data_uri

Row = Mapping[str, Any]
BLUE, RED, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#888888"
ARM_COLOURS = {"filter": BLUE, "none": RED, "oracle": GREEN, "reference": GREY, "random": "#cc79a7"}
ARM_COLOURS |= {
    "relabel": "#56b4e9",
    "gce": "#e69f00",
    "sce": "#8c564b",
    "small-loss": "#7b3294",
    "cleanlab": "#000000",
}
NAMED_CLIENTS = 12


def new_axes(xlabel: str, ylabel: str, *, shares: bool = True) -> Axes:
    figure = Figure(figsize=(5.6, 3.4), dpi=110)
    figure.subplots_adjust(0.16, 0.15, 0.97, 0.96)
    axes = figure.add_subplot()
    axes.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    axes.spines[["top", "right"]].set_visible(False)
    if shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def literal(text: Any) -> str:
    """Matplotlib would read $…$ as a formula, and hide a label that starts with an underscore."""
    return str(text).replace("$", r"\$").replace("_", "\u200b_", 1)


def png(axes: Axes) -> bytes:
    _end_at_whole(axes)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=8)
    axes.figure.savefig(file := io.BytesIO(), format="png")  # type: ignore[union-attr]
    return file.getvalue()


def _end_at_whole(axes: Axes) -> None:
    """Matplotlib's margins would take an axis of shares past 100%, or below 0."""
    for axis, limit in ((axes.xaxis, axes.set_xlim), (axes.yaxis, axes.set_ylim)):
        if isinstance(axis.get_major_formatter(), PercentFormatter):
            low, high = axis.get_view_interval()
            limit(max(low, 0), min(high, 1))
    for line in axes.lines:
        line.set_clip_on(False)


def embedded(axes: Axes) -> str:
    return data_uri(png(axes), "png")


def per_round(arms: Mapping[str, Row], figure: str, ylabel: str) -> Axes:
    axes = new_axes("round", ylabel)
    for name, arm in arms.items():
        rounds = arm["rounds"]
        style = {"color": ARM_COLOURS.get(name), "linestyle": "--" if name == "oracle" else "-"}
        axes.plot([r["round"] for r in rounds], [r[figure] for r in rounds], marker=".", label=name, **style)  # type: ignore[arg-type]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def per_client(clients: Sequence[Row]) -> Axes:
    axes, edges, base = (
        new_axes("client", "images", shares=False),
        np.arange(len(clients) + 1) - 0.5,
        np.zeros(len(clients)),
    )
    if clients[0]["good"] is None:
        images, used = (np.array([client[name] for client in clients]) for name in ("images", "trained_on"))
        parts = [("kept", used, BLUE), ("dropped", images - used, "#dddddd")]
    else:
        good, junk = (np.array([client[kind] for client in clients]) for kind in ("good", "junk"))
        kept, removed = (np.array([client[name] or 0 for client in clients]) for name in ("kept", "removed"))
        parts = [
            ("good, kept", good * kept, BLUE),
            ("junk, kept", junk * (1 - removed), RED),
            ("good, dropped", good * (1 - kept), "#000000"),
            ("junk, dropped", junk * removed, "#dddddd"),
        ]
    for label, heights, colour in parts:
        axes.stairs(base + heights, edges, baseline=base, fill=True, color=colour, label=label)
        base = base + heights
    axes.vlines(edges[1:-1], 0, base.max(), color="white", linewidth=min(6, 30 / len(clients)))
    axes.set_ylim(0, 1.4 * base.max())
    if len(clients) <= NAMED_CLIENTS:
        letters = 60 // len(clients)
        axes.set_xticks(range(len(clients)), [literal(client["name"][:letters]) for client in clients], fontsize=8)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def histograms(scores: Mapping[str, Floats]) -> Axes:
    axes = new_axes("score (higher is more suspect)", "images", shares=False)
    for name, values in scores.items():
        if len(values):
            axes.hist(values, bins=40, range=(0, 1), histtype="stepfilled", alpha=0.55, log=True, label=literal(name))
    return axes


def series(rows: Iterable[Row], keys: Sequence[str]) -> dict[str, list[Row]]:
    """The rows that agree on `keys`, under a label made of those values."""
    groups = defaultdict(list)
    for row in rows:
        groups[", ".join(str(row[key]) for key in keys)].append(row)
    return groups


def bands(rows: Sequence[Row], x: str, others: Sequence[str], figure: str) -> Axes:
    """The mean over seeds against the key `x`, in a band from the lowest seed to the highest."""
    axes, values = new_axes(x, figure), list(dict.fromkeys(row[x] for row in rows))
    numeric = all(type(value) in (int, float) for value in values)
    place = {value: value if numeric else number for number, value in enumerate(values)}
    for label, group in series((row for row in rows if row.get(figure) is not None), others).items():
        at = sorted({place[row[x]] for row in group})
        seeds = [[row[figure] for row in group if place[row[x]] == where] for where in at]
        [line] = axes.plot(
            at, [np.mean(own) for own in seeds], marker="o", color=ARM_COLOURS.get(label), label=literal(label)
        )
        axes.fill_between(
            at, [min(own) for own in seeds], [max(own) for own in seeds], color=line.get_color(), alpha=0.2
        )
    if numeric and min(values) > 0 and max(values) > 20 * min(values):
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(list(place.values()), [literal(value) for value in values])
    return axes


def trade_offs(rows: Sequence[Row], keys: Sequence[str]) -> Axes:
    """The ROC curve of each seed, with a dot where the filter's own rule lands."""
    axes = new_axes("good images dropped", "junk removed")
    for number, (label, group) in enumerate(series((row for row in rows if row["curve"]), keys).items()):
        for row in group:
            _, kept, removed = np.array(row["curve"]).T
            axes.plot(
                1 - kept, removed, color=f"C{number}", linewidth=1, label=literal(label) if row is group[0] else None
            )
            axes.plot(1 - row["kept"], row["removed"], "o", color=f"C{number}")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes


def by_threshold(rows: Sequence[Row], keys: Sequence[str]) -> Axes:
    axes = new_axes("fixed threshold", "good kept (solid), junk removed (dashed)")
    for number, (label, group) in enumerate(series((row for row in rows if row["curve"]), keys).items()):
        threshold, kept, removed = np.array(group[0]["curve"]).T
        axes.plot(threshold, kept, color=f"C{number}", label=literal(label))
        axes.plot(threshold, removed, "--", color=f"C{number}")
    return axes
