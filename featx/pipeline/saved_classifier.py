"""Have a run's evaluation say how good the classifier is that the run saved."""

from pathlib import Path

from featx import tensorfile
from featx.fewshot.class_texts import NAMES, WITH_NAMES
from featx.pipeline.plan import Options, Plan


def evaluation_options(plan: Plan) -> Options:
    """The plan's own, and whatever adds the row that matches its `fit`."""
    options, fitting = dict(plan.evaluate or {}), plan.fit
    if fitting and "names" in fitting:
        options = {"names": fitting["names"]} | options
    if fitting is None or not _are_comparable(plan):
        return options
    if (shots := fitting.get("shots")) is not None:
        # Imported here, as a run with nothing to do should not load scikit-learn.
        from featx.analysis.accuracy import USUAL_SHOTS
        from featx.stages.evaluation import parse_shots

        options["shots"] = [*(parse_shots(options.get("shots")) or USUAL_SHOTS), shots]
    return {
        "all_labels": shots is None,
        "transductive": fitting.get("transductive", False),
    } | options


def accuracy_note(plan: Plan, rows: list[Options], file: Path) -> str | None:
    if plan.fit is None or not _are_comparable(plan):
        return None
    saved = tensorfile.read_metadata(file, "classifier") or {}
    method = saved["method"] + " transductive" * plan.fit.get("transductive", False)
    wanted: tuple[str, int | str] = method, 0
    if saved["method"] != NAMES:
        wanted = (
            method + WITH_NAMES * bool(saved.get("name_shares")),
            plan.fit.get("shots") or "all",
        )
    # The first such row is the first store's, which the classifier is fitted on.
    row = next((row for row in rows if (row["method"], row["shots"]) == wanted), None)
    if row is None:
        return None
    classes = len(saved["classes"])
    scored = len(row["recall"]) if row["shots"] == "all" else round(1 / row["chance"])
    if scored < classes and not all(saved["label_counts"]):
        return None  # the classes without a label did not compete
    over = "its classes" if scored >= classes else f"{scored:,} of its {classes:,} classes"
    return (
        f"{file.name} gets about {row['accuracy']:.1%} ± {100 * row['ci95']:.1f} right, as a mean "
        f"over {over} on labels that were held out."
    )


def _are_comparable(plan: Plan) -> bool:
    fitting, evaluating = plan.fit or {}, plan.evaluate or {}
    same_names = evaluating.get("names", fitting.get("names")) == fitting.get("names")
    same_labels = fitting.get("labels") == evaluating.get("labels")
    return same_names and same_labels and not evaluating.get("ways")
