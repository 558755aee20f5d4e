"""Write a report for `audit`, `evaluate`, `run` or `train`."""

from pathlib import Path

from featx.console import note, show_activity
from featx.files import PathLike
from featx.report.content import Report
from featx.report.page import save_report
from featx.stages.inspection import note_if_moved


def write_report(report: Report, folder: PathLike, overwrite: bool) -> None:
    if report.snapshot is not None:
        note_if_moved(report.snapshot.store)
    with show_activity("Writing the report"):
        save_report(report, Path(folder), overwrite)
    note(f"The report is {Path(folder, 'report.html')}")
