"""Data on standard output, as a table, CSV or JSON."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from featx.console import duration, printable
from featx.tables import write_rows

if TYPE_CHECKING:
    import pandas as pd


def print_frame(table: "pd.DataFrame", form: str) -> None:
    if form == "table" and "recall" in table:
        print_frame(table.drop(columns="recall"), form)
        scored = table.dropna(subset="recall")
        names = (scored["features"] + " " + scored["method"]).tolist()
        recalls = scored["recall"].tolist()
        print()
        rows = [[label, *(recall[label] for recall in recalls)] for label in recalls[0]]
        print_rows(["recall of", *names], rows, form)
    else:
        print_rows(list(table.columns), table.to_dict("split")["data"], form)


def readable_times(table: "pd.DataFrame") -> "pd.DataFrame":
    """`compare`'s rows, for people."""
    return table.assign(
        images_per_second=table["images_per_second"].map("{:,.1f}".format, "ignore"),
        folder_seconds=table["folder_seconds"].map(duration, "ignore"),
        recommended=table["recommended"].map({True: "yes", False: ""}),
    ).rename(columns={"folder_seconds": "whole folder"})


def print_rows(columns: list[str], rows: Sequence[Sequence[Any]], form: str) -> None:
    rows = [[None if cell != cell else cell for cell in row] for row in rows]
    if form == "json":
        _print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif form == "csv":
        write_rows(sys.stdout, [columns, *rows])
    elif columns:
        texts = [columns, *([_text(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        pads = [str.ljust if isinstance(cell, str) else str.rjust for cell in (rows or texts)[0]]
        for row in texts:
            cells = zip(pads, row, widths, strict=True)
            print("  ".join(pad(text, width) for pad, text, width in cells).rstrip())


def print_object(fields: dict[str, Any], form: str) -> None:
    if form == "json":
        _print_json(fields)
    elif form == "csv":
        print_rows(list(fields), [list(fields.values())], form)
    else:
        for key, value in fields.items():
            print(f"{key:<15}", _text(len(value) if isinstance(value, list) else value) or "none")
            for item in value if isinstance(value, list) else []:
                print(
                    "   ",
                    ": ".join(map(_text, item.values() if isinstance(item, dict) else [item])),
                )


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False))


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(item)}" for key, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(str(value))
