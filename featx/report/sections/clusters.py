"""The largest clusters."""

from itertools import islice

from featx.analysis.clusters import cluster_table, spread
from featx.report.content import Report, Section

FILES = ("clusters.csv",)
_MOST_CLUSTERS = 12


def build(report: Report) -> Section | None:
    if not report.snapshot:
        return None
    table = cluster_table(report.snapshot)
    clusters = table.groupby("cluster")["path"]
    shown = [(spread(paths), len(paths)) for _, paths in islice(clusters, _MOST_CLUSTERS)]
    return Section({"clusters": shown, "total": clusters.ngroups}, {"clusters.csv": table})
