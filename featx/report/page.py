"""The report: one self-contained HTML file, with its tables and plots beside it."""

import base64
import io
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from featx import __version__
from featx.files import check_output, discard_output, output
from featx.report.content import Report, Section
from featx.report.pictures import pictures
from featx.store import Store
from featx.tables import save_csv

# In the page's order. Each is a module in sections/, with a template of the same name.
_NAMES = (
    "summary",
    "comparison",
    "accuracy",
    "audit",
    "neighbours",
    "duplicates",
    "clusters",
    "map",
    "training",
    "skipped",
)
_OF_AN_AUDIT = ("summary", "audit", "map", "skipped")
_OF_A_COMPARISON = ("comparison", "accuracy", "training", "skipped")
_SECTIONS = {name: import_module(f"featx.report.sections.{name}") for name in _NAMES}
FILE_NAMES = ("report.html", *(file for module in _SECTIONS.values() for file in module.FILES))
_PICTURE_SIDE = 144


def check_report(folder: Path, overwrite: bool) -> None:
    for name in FILE_NAMES:
        check_output(folder / name, overwrite)


def save_report(report: Report, folder: Path, overwrite: bool) -> None:
    usual = _OF_A_COMPARISON if report.comparison else _NAMES
    names = usual if report.findings is None else _OF_AN_AUDIT
    built = {name: _SECTIONS[name].build(report) for name in names}
    sections: dict[str, Section] = {name: section for name, section in built.items() if section}
    files = {name: file for section in sections.values() for name, file in section.files.items()}
    files["report.html"] = _page(report, sections).encode("utf-8", "backslashreplace")
    # The page goes first and comes back last, so it never stands beside older tables.
    for name in FILE_NAMES:
        discard_output(folder / name)
    for name, content in files.items():
        if isinstance(content, pd.DataFrame):
            save_csv(content, folder / name, overwrite)
        else:
            with output(folder / name, overwrite) as partial:
                partial.write_bytes(content)


def _page(report: Report, sections: dict[str, Section]) -> str:
    import jinja2

    loader = jinja2.PackageLoader("featx.report", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters |= {"png": _data_url, "percent": "{:.1%}".format, "count": "{:,}".format}
    title, own, labels = report.title or "Training", None, {}
    if snapshot := report.snapshot:
        own, images = snapshot.store, snapshot.images
        title = report.title or own.source_name or own.path.stem
        labels = images.labels_by_path()
    urls: dict[Store | None, dict[str, str]] = defaultdict(dict)

    # Imported macros see only globals, so `picture` must look up the section that is being drawn.
    showing = [urls[own]]
    templates.globals |= {"labels": labels, "picture": lambda path: showing[0].setdefault(path, "")}

    def render(name: str, section: Section) -> str:
        showing[0] = urls[own if section.store is None else section.store]
        return templates.get_template(f"sections/{name}.html").render(section.values)

    # A first pass shows which pictures the templates want, so that all cores can draw them.
    for name, section in sections.items():
        render(name, section)
    for store, wanted in urls.items():
        if store is not None:
            made = pictures(store, list(wanted), _PICTURE_SIDE)
            wanted.update(zip(list(wanted), map(_jpeg_url, made), strict=True))
    parts = [render(name, section) for name, section in sections.items()]
    page = templates.get_template("templates/report.html")
    return page.render(title=title, sections=parts, version=__version__)


def _data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _jpeg_url(image: Any) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return _data_url(file.getvalue(), "jpeg")
