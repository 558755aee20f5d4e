"""The map, coloured by label or else by cluster."""

import pandas as pd

from featx.analysis.clusters import cluster_table
from featx.analysis.maps import map_table
from featx.report.content import Report, Section

FILES = ("map.csv", "map.png")


def build(report: Report) -> Section | None:
    from featx.report.plots import map_plot

    if not (snapshot := report.snapshot):
        return None
    table, names = map_table(snapshot), pd.Series(snapshot.images.labels)
    if not (by_label := names[names != ""].nunique() > 1):
        names = table["path"].map(cluster_table(snapshot).set_index("path")["cluster"]).astype(str)
    plot = map_plot(table, names)
    values = {"plot": plot, "by_label": by_label, "has_unlabelled": names.eq("").any()}
    return Section(values, {"map.csv": table, "map.png": plot})
