"""Accuracy against speed for several kinds of features, and which of them to go on with."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from featx.console import counted, duration
from featx.fewshot.baselines import BASELINES
from featx.models.candidates import Candidate

if TYPE_CHECKING:
    from featx.analysis.accuracy import Results


class Entrant(NamedTuple):
    candidate: Candidate
    images_per_second: float
    dimensions: int


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    """The rows that `compare` returns."""
    shots: int | str
    """The labels per class at which the choice was made."""
    recommended: Candidate
    reason: str
    folder_images: int


def weigh(entrants: Sequence[Entrant], results: "Results", folder_images: int) -> Comparison:
    shots, measured = results.setting[2], results.table
    by_shots = {
        value: rows.set_index("features").to_dict("index")
        for value, rows in measured.groupby("shots", sort=False)
    }
    scores = by_shots[shots]
    # One rare class widens the interval until anything passes. The most labels leave it out.
    most = max((value for value in by_shots if not isinstance(value, str)), default=shots)  # type: ignore[type-var]

    def score(entrant: Entrant, labels: Hashable = shots) -> dict[Any, float]:
        return by_shots[labels][entrant.candidate.title]

    def is_within_noise(entrant: Entrant) -> bool:
        return all(
            top["accuracy"] - own["accuracy"] <= math.hypot(top["ci95"], own["ci95"])
            for top, own in ((score(best, one), score(entrant, one)) for one in (shots, most))
        )

    def summary(entrant: Entrant) -> str:
        time = duration(folder_images / entrant.images_per_second)
        return f"{score(entrant)['accuracy']:.1%}; {time} for the folder"

    def cost(entrant: Entrant) -> tuple[float, ...]:
        """The layers of one network share its speed, and a narrower one makes a smaller store."""
        return -entrant.images_per_second, entrant.dimensions, -score(entrant)["accuracy"]

    best = max(entrants, key=lambda entrant: score(entrant)["accuracy"])
    chosen = min(filter(is_within_noise, entrants), key=cost)
    fastest = max(entrants, key=lambda one: (one.images_per_second, score(one)["accuracy"]))
    labels = "all labels" if isinstance(shots, str) else f"{counted(shots, 'label')} per class"
    reason = f"With {labels}, {chosen.candidate.title} ({summary(chosen)}) is "
    if score(chosen)["accuracy"] >= score(best)["accuracy"]:
        reason += "the most accurate."
    else:
        gain = "faster" if chosen.images_per_second > best.images_per_second else "smaller"
        reason += (
            f"{gain} than {best.candidate.title} ({summary(best)}), and within the noise of it."
        )
    if fastest.images_per_second > chosen.images_per_second:
        reason += f" The fastest is {fastest.candidate.title} ({summary(fastest)})."
    for name in BASELINES:
        if name in scores and scores[name]["accuracy"] >= score(best)["accuracy"]:
            reason += f" None beats the {name} baseline ({scores[name]['accuracy']:.1%})."
    table = _table(entrants, measured, chosen, folder_images)
    return Comparison(table, shots, chosen.candidate, reason, folder_images)


def _table(
    entrants: Sequence[Entrant], measured: pd.DataFrame, chosen: Entrant, folder_images: int
) -> pd.DataFrame:
    by_title, rows = {entrant.candidate.title: entrant for entrant in entrants}, []
    for row in measured.to_dict("records"):
        entrant = by_title.get(row["features"])
        rate = entrant.images_per_second if entrant else math.nan
        rows.append(
            {
                "model": entrant.candidate.name if entrant else row["features"],
                "layer": entrant.candidate.layer if entrant else "",
                **{key: row[key] for key in ("shots", "accuracy", "ci95")},
                "images_per_second": rate,
                "folder_seconds": folder_images / rate,
                "recommended": entrant is chosen,
            }
        )
    return pd.DataFrame(rows)
