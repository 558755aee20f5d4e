"""The first few sets of copies."""

from itertools import islice

from featx.analysis.copies import duplicate_table
from featx.report.content import Report, Section

FILES = ("duplicates.csv",)
_MOST_SETS, _MOST_COPIES = 12, 4


def build(report: Report) -> Section | None:
    if not report.snapshot:
        return None
    table = duplicate_table(report.snapshot)
    sets = table.groupby("group")["path"]
    copies = [(list(paths)[:_MOST_COPIES], len(paths)) for _, paths in islice(sets, _MOST_SETS)]
    return Section({"copies": copies, "total": sets.ngroups}, {"duplicates.csv": table})
