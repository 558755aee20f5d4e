"""The files that could not be read."""

from featx.report.content import Report, Section

FILES = ()


def build(report: Report) -> Section | None:
    skipped = [] if report.snapshot is None else report.snapshot.store.skipped()
    return Section({"skipped": skipped}) if skipped else None
