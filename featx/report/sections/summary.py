"""The counts and the models."""

from featx.report.content import Report, Section

FILES = ()


def build(report: Report) -> Section | None:
    models = [(one.store.spec, one.store.dimensions) for one in report.snapshots]
    return Section({"models": models, "why_no_results": report.why_no_results}) if models else None
