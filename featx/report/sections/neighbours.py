"""Nearest neighbours by features, beside those by pixels."""

from featx.analysis.neighbours import neighbour_table
from featx.report.content import Report, Section

FILES = ("neighbours.csv",)


def build(report: Report) -> Section | None:
    if not report.snapshot:
        return None
    table = neighbour_table(report.snapshot)
    rows = [
        (query, *(found["path"][found["by"] == by].tolist() for by in ("features", "pixels")))
        for query, found in table.groupby("query", sort=False)
    ]
    values = {"rows": rows, "has_pixels": report.snapshot.thumbnails is not None}
    return Section(values, {"neighbours.csv": table})
