"""The manual's examples run, and its generated and linked parts are current."""

import doctest
import inspect
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT, by_class, cli, drawing, fill

import featx

PUBLIC = runpy.run_path(ROOT / "docs/api_reference.py")["public"]()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def newcomer(tmp_path, monkeypatch, home, standin):
    """A working folder with the files that the examples assume."""
    published = home / "torch/hub/checkpoints/alexnet-owt-7be5be79.pth"
    if not published.exists():
        published.parent.mkdir(parents=True)
        published.symlink_to(standin)
    monkeypatch.chdir(tmp_path)
    fill(tmp_path / "photos", by_class(7))
    for name in ("cat.jpg", "new.jpg"):
        drawing(99).save(name)
    rows = [f"{path},{path.split('/')[0]}" for path in by_class(6)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))


@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("name", ["tutorial", "audit", "choosing", "models", "pipelines", "python"])
def test_the_examples_run(tmp_path, newcomer, name):
    text, names = (ROOT / f"docs/{name}.md").read_text(), {}
    examples = re.findall(r"```(sh|python|toml)\n(.*?)```", text, re.DOTALL)
    assert examples
    for language, code in examples:
        if language == "toml":
            (tmp_path / "pipeline.toml").write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                cli(*shlex.split(line.removeprefix("featx").partition(">")[0]))


@pytest.mark.xdist_group("docs")
def test_the_docstrings_examples_run(newcomer):
    store = featx.extract("photos", "photos.featx")
    names = {"featx": featx, "store": store, "classifier": featx.fit(store)}
    runner = doctest.DocTestRunner()
    for name, item in PUBLIC.items():
        runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(item), names, name, name, 0))
    assert runner.tries > len(PUBLIC) and not runner.failures


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_is_documented(name):
    item, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    assert "Examples\n--------\n>>> " in text
    if name not in ("FeatxError", "Classifier"):  # which users do not call
        signature = inspect.signature(item)
        section = re.search(r"Parameters\n-+\n(.*?)\n\n", text, re.DOTALL)
        listed = (
            re.findall(r"\w+", " ".join(re.findall(r"(?m)^\S.*", section[1]))) if section else []
        )
        assert listed == [one for one in signature.parameters if one != "self"]
        assert ("Returns\n" in text) == (signature.return_annotation is not None)


@pytest.mark.parametrize("name", ["cli", "api"])
def test_the_references_are_current(name):
    script = [sys.executable, ROOT / f"docs/{name}_reference.py"]
    printed = subprocess.check_output(script, text=True)
    assert printed == (ROOT / f"docs/{name}.md").read_text(), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
