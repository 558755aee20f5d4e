"""How often the page's interval holds the true accuracy, as a simulated user labels."""

import io
import shutil

import numpy as np
import pandas as pd
from fastapi.testclient import TestClient

import featx
from benchmarks.common import SUBSETS, WORK, fresh, pool5
from featx.console import silenced
from featx.web.api import make_app
from featx.web.workbench import Workbench

_SETS, _RUNS, _ROUNDS = ("caltech-3030", "eurosat-3000", "cifar10-1000"), 8, 4


def _readings(original, seed):
    """Each is the truth, and the card's estimate or None."""
    store = featx.Store(shutil.copytree(original.path, fresh("simulated")))
    truth, random = store.to_frame().set_index("path")["label"], np.random.default_rng(seed)
    api = TestClient(make_app(Workbench(store), None), "http://localhost/api/")

    def give(labels):
        api.put("labels", json={"labels": labels}).raise_for_status()

    def work_through(route, keep=lambda row: True, **options):
        rows = api.post(route, params=options, json={"passed": []}).json()["images"]
        give({row["path"]: truth[row["path"]] for row in rows if keep(row)})

    def read():
        text = api.get("download/predictions.csv").text
        predicted = pd.read_csv(io.StringIO(text), dtype=str).set_index("path")["label"]
        return (predicted == truth[predicted.index]).mean(), api.get("accuracy").json()["estimate"]

    give(dict.fromkeys(truth.index, "") | truth.sample(10, random_state=random).to_dict())
    for _ in range(_ROUNDS):
        work_through("suggestions")
        work_through("predictions", n=48)
        name = random.choice([row["predicted"] for row in api.get("predicted").json()])
        work_through(
            "predictions", lambda row: row["predicted"] == truth[row["path"]], predicted=name, n=24
        )
        work_through("check")
        yield read()
        work_through("predictions", n=24)
        yield read()


def coverage():
    rows = []
    for name in _SETS:
        store = pool5(SUBSETS / name, WORK / name)
        with silenced():
            readings = [one for seed in range(_RUNS) for one in _readings(store, seed)]
        shown = pd.DataFrame([{"truth": truth} | card for truth, card in readings if card])
        figures = (
            shown["truth"].between(shown["low"], shown["high"]).mean(),
            (shown["high"] - shown["low"]).mean(),
            shown["truth"].mean(),
            shown["accuracy"].mean(),
        )
        rows.append(
            [name, f"{len(shown)} of {len(readings)}", *(f"{100 * one:.0f}" for one in figures)]
        )
    return [
        "Set",
        "Readings with an interval",
        "It holds the truth",
        "Width",
        "Truth",
        "Estimate",
    ], rows
