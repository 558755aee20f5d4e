"""An audit's counts with the worst cases: a row of each kind, or many in an audit's own report."""

from featx.analysis.findings import COLUMNS, ISSUES, finding_table
from featx.images.remote import Remote
from featx.report.content import Report, Section

FILES = ("audit.csv",)
_FEW, _MANY = 4, 60
_KINDS = {
    "wrong_label": ("Wrong labels", "The other labels point to another class."),
    "outlier": ("Outliers", "Unlike their class or, without one, unlike all the rest."),
    "copy": ("Copies", "Each stands beside the one to keep."),
    "leak": ("Leaks", "Each stands beside its copy in another split, which is kept."),
    "blurry": ("Blurry", "Even their sharpest edge is soft."),
    "dark": ("Dark", "Even their brightest parts are dim."),
    "blank": ("Blank", "Nearly one colour."),
}


def build(report: Report) -> Section | None:
    if not report.snapshot:
        return None
    is_brief = report.findings is None
    # Only an audit that was asked for downloads a whole bucket.
    spares_files = is_brief and isinstance(report.snapshot.store.source, Remote)
    if (table := report.findings) is None:
        table = finding_table(report.snapshot, reads_every_file=not spares_files)
    kinds = []
    for issue in ISSUES:
        rows = table[table["issue"] == issue]
        most = (_FEW if is_brief else _MANY) * (1 if issue in ("copy", "leak") else 2)
        kinds.append((issue, *_KINDS[issue], len(rows), list(rows[:most].itertuples())))
    values = {"kinds": kinds, "is_brief": is_brief, "has_pixels": bool(report.snapshot.thumbnails)}
    return Section(values | {"spares_files": spares_files}, {"audit.csv": table[COLUMNS]})
