"""`audit`."""

from pathlib import Path
from typing import Any

import pandas as pd

from featx.analysis.findings import COLUMNS, ISSUES, finding_table
from featx.analysis.maps import prefetch_map
from featx.analysis.snapshot import Snapshot
from featx.arguments import checked
from featx.console import counted, note
from featx.errors import FeatxError, command, option, some
from featx.files import PathLike, check_output
from featx.images.sorting import Destination
from featx.labelling.tables import Labels, label_table
from featx.report.content import Report
from featx.report.page import check_report
from featx.stages.reporting import write_report
from featx.stages.snapshots import open_snapshot
from featx.store import Store
from featx.store.originals import is_intact
from featx.tables import save_csv

_CORRECTIONS, _LABELS = "corrections.csv", "labels.csv"


@checked
def audit(
    store: Store | PathLike,
    *,
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    out: PathLike | None = None,
    clean_to: PathLike | None = None,
    links: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Find wrong labels, outliers, copies, leaks between splits, and poor images.

    Parameters
    ----------
    store
        A store or its path. Neither it nor its images are changed.
    labels
        For this call alone, labels in place of the store's, as for `fit`.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    out
        A folder for `report.html`, the rows, and `corrections.csv` for `featx.labels(add=...)`.
    clean_to
        A new folder for copies of all the images that have no row.
    links
        Put symbolic links there, not copies.
    overwrite
        Replace files that featx did not write.

    Returns
    -------
    pandas.DataFrame
        Columns `path`, `issue`, `score` and `detail`. `issue` is "wrong_label", "outlier", "copy",
        "leak", "blurry", "dark" or "blank". Within each, a higher score is surer and comes first.

    Examples
    --------
    >>> list(featx.audit(store, out="audit/").columns)
    ['path', 'issue', 'score', 'detail']
    """
    if links and clean_to is None:
        raise FeatxError(f"{option('links', True)} goes with {option('clean_to')}.")
    destination = Destination.chosen(*((None, clean_to) if links else (clean_to, None)))
    folder = None if out is None else Path(out).expanduser()
    if folder:
        check_report(folder, overwrite)
        check_output(folder / _CORRECTIONS, overwrite)
    with open_snapshot(store, label_table(labels, path_column, label_column)) as snapshot:
        if destination:
            destination.check(_files(snapshot), [snapshot.store.source])
            _require_intact(snapshot)
        if folder:
            prefetch_map(snapshot)
        findings = finding_table(snapshot)
        _note_counts(snapshot, findings)
        if destination:
            _write_clean(
                snapshot.only(~pd.Index(snapshot.images.paths).isin(findings["path"])), destination
            )
        if folder:
            write_report(Report(None, [snapshot], findings=findings), folder, overwrite)
            _write_corrections(findings, folder / _CORRECTIONS, overwrite)
    return findings[COLUMNS]


def _note_counts(snapshot: Snapshot, findings: pd.DataFrame) -> None:
    counts = findings["issue"].value_counts()
    found = ", ".join(f"{issue} {counts[issue]:,}" for issue in ISSUES if issue in counts)
    flagged = f"{findings['path'].nunique():,} of {counted(len(snapshot), 'image')}"
    note(f"Flagged {flagged}{found and ': '}{found}.")
    if not snapshot.thumbnails:
        note("Imported vectors have no pixels, so blur, darkness and edits are not checked.")


def _files(snapshot: Snapshot) -> list[Any]:
    if not snapshot.store.source:
        raise FeatxError(f"{option('clean_to')} needs image files, and imported vectors have none.")
    return [original.file for original in snapshot.store.originals(snapshot.images.paths)]


def _require_intact(snapshot: Snapshot) -> None:
    """Or a picture's only sound file could be left out, as a copy of one that has changed."""
    paths = snapshot.images.paths
    if len(changed := paths[[not is_intact(one) for one in snapshot.store.originals(paths)]]):
        raise FeatxError(
            f"These images have changed since they were extracted: {some(changed)}. "
            f"Run {command('extract')} again first."
        )


def _write_clean(kept: Snapshot, destination: Destination) -> None:
    """With a labels file, if the folders alone would lose a label, a split or a group."""
    assert kept.store.source
    destination.mirror(_files(kept), kept.store.source)
    paths, labels = kept.images.paths, kept.images.labels
    if any(kept.columns.values()) or labels.tolist() != list(map(kept.layout.label, paths)):
        table = pd.DataFrame({"path": paths, "label": labels})
        cells = pd.DataFrame([kept.columns.get(path, {}) for path in paths])
        table = table.join(cells.drop(columns=list(table), errors="ignore"))
        save_csv(table, destination.folder / _LABELS, overwrite=False)
        note(f"Their labels are in {destination.folder / _LABELS}.")


def _write_corrections(findings: pd.DataFrame, file: Path, overwrite: bool) -> None:
    doubted = findings[findings["issue"] == "wrong_label"]
    save_csv(
        pd.DataFrame({"path": doubted["path"], "label": doubted["correction"]}), file, overwrite
    )
    if len(doubted):
        adding = command("labels", "STORE", option("add", "FILE"))
        note(f"Check {file} against the report, fill in any blanks, and give it to {adding}.")
