"""What a report is given, and what each of its sections makes of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from featx.analysis.snapshot import Snapshot
from featx.store import Store

if TYPE_CHECKING:
    from featx.analysis.accuracy import Results
    from featx.analysis.comparison import Comparison


@dataclass(frozen=True)
class Report:
    title: str | None
    snapshots: Sequence[Snapshot] = ()
    results: "Results | None" = None
    why_no_results: str = ""
    weights: Sequence[Path] = ()
    """Files from `featx train` to show, beside those behind the snapshots."""
    findings: pd.DataFrame | None = None
    """An audit's. The report is then about these alone."""
    comparison: "Comparison | None" = None
    next_step: str = ""
    """The command that takes up the comparison's advice."""

    @property
    def snapshot(self) -> Snapshot | None:
        """The one whose images and labels are shown."""
        return self.snapshots[0] if self.snapshots else None


@dataclass(frozen=True)
class Section:
    values: dict[str, Any]
    """For the section's template."""
    files: dict[str, pd.DataFrame | bytes] = field(default_factory=dict)
    """Saved beside the page. The section's `FILES` lists every name that it may use."""
    store: Store | None = None
    """Where its pictures are, if not in the report's own."""
