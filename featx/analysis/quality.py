"""Blank, dark and blurry images, judged against the others of their set and their class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from featx.analysis.quality_measures import measure_quality
from featx.analysis.snapshot import Snapshot
from featx.console import counted, note
from featx.errors import command
from featx.store.originals import remembered

_MEASURES = "contrast", "brightness", "sharpness"
# An image gets the first that holds: its measure is below this share of the usual one.
_FAULTS = {"blank": 0.15, "dark": 0.4, "blurry": 0.6}
_FEWEST_IN_CLASS = 8
_SOLID = 0.5


def poor_images(snapshot: Snapshot) -> Iterator[tuple[int, str, float, str]]:
    """Each one's position, fault, score and detail."""
    measures = _measures(snapshot)
    labels = pd.Series(snapshot.images.labels)
    # The lower quartile, so that night frames or sea tiles are no fault where they are common.
    is_solid = (measures["contrast"] <= _SOLID).to_numpy()
    usual = measures[~is_solid].quantile(0.25).to_numpy()
    in_class = measures.groupby(labels).transform("median").to_numpy()
    has_class = labels.ne("") & (labels.map(labels.value_counts()) >= _FEWEST_IN_CLASS)
    usual = np.where(has_class.to_numpy()[:, None], np.fmin(usual, in_class), usual)
    shares = measures.to_numpy() / np.maximum(usual, 1e-6)
    is_low = (shares < list(_FAULTS.values())) & (usual > 1e-6)
    # A dark photo has little contrast too, but no less than its brightness allows.
    is_low[:, 0] &= (measures["contrast"] <= 4 + 0.1 * measures["brightness"]).to_numpy()
    is_low[is_solid, 0], shares[is_solid, 0] = True, 0
    for image in np.flatnonzero(is_low.any(1)).tolist():
        fault = int(is_low[image].argmax())
        share = max(0.0, shares[image, fault])
        detail = f"{share:.0%} of the usual {_MEASURES[fault]}"
        yield image, list(_FAULTS)[fault], 1 - share, detail


def _measures(snapshot: Snapshot) -> pd.DataFrame:
    """NaN where a file cannot be read."""
    distinct, of_image = snapshot.distinct
    cases = [[original] for original in snapshot.store.originals(distinct.images.paths)]
    found = remembered("Measuring sharpness", cases, measure_quality, is_picklable=True)
    rows = np.array([one or [np.nan] * len(_MEASURES) for one in found])[of_image]
    if unread := int(np.isnan(rows[:, 0]).sum()):
        note(
            f"The files of {counted(unread, 'image')} are gone, changed or out of reach, so they "
            f"are not checked for blur, darkness or edited copies. {command('extract')} brings "
            "the store up to date."
        )
    return pd.DataFrame(rows, columns=list(_MEASURES))
