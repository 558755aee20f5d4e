"""Accuracy against labels per class, the confusion matrix and the worst mistakes."""

from featx.fewshot.baselines import BASELINES
from featx.report.content import Report, Section

FILES = ("accuracy.csv", "accuracy.png", "recall.csv", "confusion.csv", "mistakes.csv")
_MOST_CLASSES_IN_TABLE, _MOST_MISTAKES = 30, 18


def build(report: Report) -> Section | None:
    results = report.results
    if results is None:
        return None
    from featx.report import plots

    confusion, mistakes, (name, method, shots) = (
        results.confusion(),
        results.mistakes(),
        results.setting,
    )
    table = results.table.sort_values("features", key=lambda names: names != name, kind="stable")
    # Each kind of features at its better method, so that the headline spares no baseline.
    inductive = table[(table["shots"] == shots) & ~table["method"].str.contains("transductive")]
    best = inductive.groupby("features")["accuracy"].max()
    pairs = results.answers.query("label != predicted").groupby(["label", "predicted"])
    lines = table.groupby(["features", "method"], sort=False)
    is_large = len(confusion) > _MOST_CLASSES_IN_TABLE
    values = {
        "is_brief": bool(report.comparison),
        "headline": inductive[
            (inductive["features"] == name) & (inductive["method"] == method)
        ].iloc[0],
        "baselines": best[best.index.isin(BASELINES)].to_dict(),
        "notes": results.notes,
        "shots": plots.shots_of(table),
        "lines": [rows.to_dict("records") for _, rows in lines],
        "accuracy_plot": plots.accuracy_plot(table),
        "narrow_plot": plots.accuracy_plot(table, narrow=True),
        "confusion": confusion,
        "confusion_plot": plots.confusion_plot(confusion) if is_large else None,
        "confused": list(pairs.size().nlargest(10).items()),
        "mistakes": mistakes.head(_MOST_MISTAKES).to_dict("records"),
    }
    files = {
        "accuracy.csv": results.table.drop(columns="recall", errors="ignore"),
        "accuracy.png": values["accuracy_plot"],
        "recall.csv": results.recall(),
        "confusion.csv": confusion.reset_index(names="label", allow_duplicates=True),
        "mistakes.csv": mistakes,
    }
    if report.comparison:  # its own table has the figures, and its confidences are not calibrated
        files = {"accuracy.png": files["accuracy.png"]}
    return Section(values, files, results.tested_store)
