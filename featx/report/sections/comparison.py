"""Accuracy against speed, and by layer, for `compare`."""

from featx.console import duration
from featx.report.content import Report, Section

FILES = ("comparison.csv", "comparison.png", "layers.png")
_FEWEST_LAYERS_TO_PLOT = 3


def build(report: Report) -> Section | None:
    comparison = report.comparison
    if comparison is None:
        return None
    from featx.report import comparison_plots

    table = comparison.table
    rows = table[table["shots"] == comparison.shots]
    plots = {"comparison.png": comparison_plots.speed_plot(rows)}
    deep = table[table.groupby("model")["layer"].transform("nunique") >= _FEWEST_LAYERS_TO_PLOT]
    if len(deep):
        plots["layers.png"] = comparison_plots.layer_plot(deep)
    values = {
        "comparison": comparison,
        "rows": rows.sort_values("accuracy", ascending=False).to_dict("records"),
        "sampled": len(report.snapshots[0]),
        "next_step": report.next_step,
        "duration": duration,
        "plots": plots,
    }
    return Section(values, {"comparison.csv": table, **plots})
