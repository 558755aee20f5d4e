"""The plots of `compare`'s rows."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from featx.console import counted
from featx.report.plots import BASELINE_COLOURS, COLOURS, png, tidy

_LINE_HEIGHT = 0.052  # of a name, as a share of the axes


def speed_plot(rows: pd.DataFrame) -> bytes:
    """For one number of labels. The baselines, which have no speed, are lines across."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    models = rows[rows["layer"] != ""].sort_values("accuracy", ascending=False)
    rates = models["images_per_second"]
    low, high = (
        max(0, rows["accuracy"].min() - 0.08),
        min(1.02, (rows["accuracy"] + rows["ci95"]).max() + 0.05),
    )
    left, right = rates.min() / 1.6, rates.max() * max(3, (rates.max() / rates.min()) ** 0.55)
    axes.set(xscale="log", xlim=(left, right), ylim=(low, high))
    placed: list[tuple[float, float]] = []
    for row in models.to_dict("records"):
        rate, accuracy = row["images_per_second"], row["accuracy"]
        colour = COLOURS[0] if row["recommended"] else "#5c6675"
        axes.errorbar(rate, accuracy, row["ci95"], fmt="o", color=colour, capsize=3)
        # A name goes below those of its neighbours, so that none covers another.
        across = np.log(rate / left) / np.log(right / left)
        taken = [y - _LINE_HEIGHT * (high - low) for x, y in placed if abs(x - across) < 0.3]
        placed.append((across, min([accuracy, *taken])))
        axes.annotate(
            f"{row['model']} {row['layer']}"[-32:],
            (rate, accuracy),
            (across + 0.05, placed[-1][1]),
            textcoords=("axes fraction", "data"),
            arrowprops={"arrowstyle": "-", "color": "#cfd4db", "relpos": (0, 0.5), "shrinkB": 5},
            va="center",
            color=colour,
            weight="bold" if row["recommended"] else None,
            parse_math=False,
        )
    for row in rows[rows["layer"] == ""].to_dict("records"):
        name = row["model"]
        axes.axhline(row["accuracy"], color=BASELINE_COLOURS[name], ls=":", label=name)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="Images a second", ylabel="Mean per-class accuracy")
    tidy(axes, percent=True)
    return png(figure)


def layer_plot(table: pd.DataFrame) -> bytes:
    """A panel for each network, with its layers in the order in which they were given."""
    networks = table.groupby("model", sort=False)
    figure = Figure(figsize=(8, 3.6 * len(networks)), layout="constrained")
    panels = figure.subplots(len(networks), squeeze=False)[:, 0]
    for axes, (model, rows) in zip(panels, networks, strict=True):
        for colour, (shots, line) in zip(COLOURS, rows.groupby("shots", sort=False), strict=False):
            name = "all labels" if shots == "all" else counted(shots, "label")
            values = (line[column].tolist() for column in ("layer", "accuracy", "ci95"))
            axes.errorbar(*values, fmt="o-", color=colour, markersize=4, capsize=3, label=name)
        axes.set_title(str(model), parse_math=False)
        axes.set(ylim=(0, 1.02), xlabel="Layer", ylabel="Mean per-class accuracy")
        axes.legend(title="Per class", frameon=False, reverse=True, loc=(1.02, 0.35))
        tidy(axes, percent=True)
    return png(figure)
