"""The report's plots, as PNG bytes."""

import io
import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from featx.arrays import Floats, sample
from featx.console import printable
from featx.fewshot.baselines import BASELINES
from featx.fewshot.class_texts import NAMES, WITH_NAMES
from featx.images.formats import own_mark

COLOURS = (
    "#0b66c3",
    "#d9730d",
    "#1a8a5a",
    "#8a4fc7",
    "#c2366b",
    "#00a0b0",
    "#a38b00",
    "#8c564b",
    "#e377c2",
    "#78b7f5",
)
BASELINE_COLOURS = dict(zip(BASELINES, ("#30353c", "#8d96a3"), strict=True))
_MOST_NAMES = 40
_TITLES = {"svm": "SVM", "logreg": "Logistic regression", NAMES: "Class names alone"}
_LINES = {"": "-", " transductive": "--", WITH_NAMES: "-.", f" transductive{WITH_NAMES}": ":"}


def shots_of(table: pd.DataFrame) -> list[int | str]:
    return sorted(dict.fromkeys(table["shots"]), key=lambda shots: shots != 0)


def accuracy_plot(table: pd.DataFrame, *, narrow: bool = False) -> bytes:
    """One panel for each method, with a line and its interval for each kind of features."""
    methods = [method for method in _TITLES if method in set(table["method"])]
    methods = [method for method in methods if method != NAMES] or methods
    shots = shots_of(table)
    learned = [name for name in table["features"].unique() if name not in BASELINES]
    colours = {name: COLOURS[at % len(COLOURS)] for at, name in enumerate(learned)}
    colours |= BASELINE_COLOURS
    size = (4, 3 * len(methods) + 1.2) if narrow else (10, 3.9)
    figure, shape = Figure(figsize=size, layout="constrained"), (1, len(methods))
    panels = figure.subplots(
        *(shape[::-1] if narrow else shape), sharey=True, squeeze=False
    ).ravel()
    for axes, method in zip(panels, methods, strict=True):
        # The names alone start the line of the names with labels.
        alone = {f"{NAMES}{how}": f"{method}{how}{WITH_NAMES}" for how in ("", " transductive")}
        rows = table.replace({"method": alone})
        rows = rows[rows["method"].str.startswith(method)]
        for (name, variant), line in rows.groupby(["features", "method"], sort=False):
            extra = variant.removeprefix(method)
            axes.errorbar(
                [shots.index(value) for value in line["shots"]],
                line["accuracy"],
                line["ci95"],
                fmt=("D" if WITH_NAMES in extra else "o") + _LINES[extra],
                color=colours[name],
                markersize=4,
                capsize=3,
                label=f"{name}{extra}".replace("$", r"\$").lstrip("_"),
            )
        chance = rows.groupby("shots", sort=False)["chance"].first().loc[shots]
        axes.plot(range(len(shots)), chance, ":_", color="#8d96a3", label="chance")
        axes.set_xticks(range(len(shots)), map(str, shots))
        axes.set(title=_TITLES[method], ylim=(0, 1.02))
        axes.set(xlabel="Labels per class", xlim=(-0.25, len(shots) - 0.75))
        tidy(axes, percent=True)
    panels[0].set_ylabel("Mean per-class accuracy")
    handles, names = panels[0].get_legend_handles_labels()
    place: dict[str, Any] = {"loc": "outside right center"}
    if narrow:
        place = {"loc": "outside lower center", "ncols": 1 + (max(map(len, names)) < 20)}
    figure.legend(handles[1:] + handles[:1], names[1:] + names[:1], frameon=False, **place)
    return png(figure)


def confusion_plot(counts: pd.DataFrame) -> bytes:
    """For more classes than a table can show."""
    figure = Figure(figsize=(7.5, 6.5), layout="constrained")
    axes = figure.subplots()
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0) ** 0.5  # shows small errors
    bar = figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.6)
    ticks = np.array([0, 0.05, 0.25, 0.5, 1])
    bar.set_ticks((ticks**0.5).tolist(), labels=[f"{tick:.0%}" for tick in ticks])
    axes.set(xlabel="Predicted class, in order of name", ylabel="True class, in order of name")
    return png(figure)


def training_plot(history: pd.DataFrame) -> bytes:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = {
        "Loss": {"loss": "training", "val_loss": "validation"},
        "Accuracy": {
            "top1": "training top-1",
            "val_top1": "validation top-1",
            "val_top5": "validation top-5",
        },
    }
    for axes, (title, lines) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for colour, (column, name) in zip(COLOURS, lines.items(), strict=False):
            axes.plot(history["epoch"], history[column], ".-", color=colour, label=name)
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)
        tidy(axes, percent=title == "Accuracy")
    return png(figure)


def map_plot(places: pd.DataFrame, names: pd.Series) -> bytes:
    """The commonest names are written on their densest spot, where there is room."""
    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = figure.subplots()
    axes.set_axis_off()
    points, counts = places[["x", "y"]].to_numpy(), names[names != ""].value_counts()
    palette = [
        colormaps[name](at) for name in ("tab10", "tab20b") for at in range(colormaps[name].N)
    ]
    del palette[7]  # grey means no name
    colours = {name: palette[at % len(palette)] for at, name in enumerate(counts.index)}
    size = float(np.clip(40_000 / len(points), 1, 50))
    x, y = points.T
    axes.scatter(x[names == ""], y[names == ""], s=size, c="#cfd4db", linewidths=0)
    # Mixed, or the last class would cover the others.
    named = np.random.default_rng(0).permutation(np.flatnonzero(names != ""))
    tints = np.array([colours[name] for name in names.iloc[named]])
    size *= 3 if len(named) < len(points) / 2 else 1
    axes.scatter(x[named], y[named], s=size, c=tints, linewidths=0)
    taken = np.empty((0, 2))
    for name in counts.index[:_MOST_NAMES]:
        own = points[names == name]
        own = own[sample(len(own), 300)]
        crowding = (np.abs(own[:, None] - own).max(2) < 0.04).sum(1)
        free = (np.abs(own[:, None] - taken) > (0.11, 0.03)).any(2).all(1)
        if (best := crowding * free).max() * 2 > crowding.max():
            taken = np.vstack([taken, own[best.argmax()]])
            axes.annotate(
                printable(name)[:24],
                taken[-1],
                xytext=(0, 10),
                textcoords="offset points",
                ha="center",
                size=9,
                parse_math=False,
                bbox={"boxstyle": "round,pad=0.2", "fc": "#ffffffcc", "ec": colours[name]},
            )
    return png(figure)


def filter_grid(filters: Floats) -> bytes:
    """(filters, channels, side, side) weights as small pictures, each at full contrast."""
    count, _, side, _ = filters.shape
    zoom, columns = max(1, 44 // side), min(count, 16)
    step = side * zoom + 4
    grid = Image.new("RGB", (columns * step - 4, -(-count // columns) * step - 4), "white")
    for number, weights in enumerate(filters):
        values = 127.5 + 127.5 * weights.transpose(1, 2, 0) / (np.abs(weights).max() or 1)
        tile = np.broadcast_to(values, (side, side, 3)).repeat(zoom, 0).repeat(zoom, 1)
        row, column = divmod(number, columns)
        grid.paste(Image.fromarray(tile.astype(np.uint8)), (column * step, row * step))
    file = io.BytesIO()
    grid.save(file, "PNG", exif=own_mark())
    return file.getvalue()


def tidy(axes: Any, *, percent: bool) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e8eb")
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="png", dpi=130, pil_kwargs={"exif": own_mark()})
    return file.getvalue()
