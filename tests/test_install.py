"""The package as users get it, away from the checkout."""

import os
import shutil
import subprocess
import sys

import httpx
import pandas as pd
import pytest
from helpers import ROOT, serving

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "featx", tmp_path / "project/featx")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "project")
    return tmp_path / "project"


def install(requirement, folder):
    """The command, and the options that make it use this copy of featx."""
    subprocess.run([*PIP, "install", *ALONE, "--target", folder / "site", requirement], check=True)
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder / "site")}}
    where = [sys.executable, "-c", "import featx; print(featx.__file__)"]
    assert subprocess.check_output(where, text=True, **options).startswith(str(folder / "site"))
    return [sys.executable, str(folder / "site/bin/featx")], options


def test_the_wheel_runs_the_demo_and_serves_it(tmp_path, project):
    demo = project / "featx/pipeline/offline_demo.py"  # on fewer images, for CI's time
    demo.write_text(demo.read_text().replace("= 0, 200, 60", "= 0, 70, 30"))
    subprocess.run([*PIP, "wheel", *ALONE, "-w", tmp_path, project], check=True)
    command, options = install(next(tmp_path.glob("*.whl")), tmp_path)
    subprocess.run([*command, "demo"], check=True, **options)
    table = pd.read_csv(tmp_path / "featx-demo/accuracy.csv").query("shots == 5")
    best = table.groupby("features")["accuracy"].max()
    assert best["fc7"] > max(best["pixels"] + 0.3, best["untrained fc7"] + 0.2)
    assert "generated" in (tmp_path / "featx-demo/report.html").read_text()
    with serving("featx-demo/store.featx", command=command, **options) as (address, _):
        for route in ("", "app.js", "api/images"):
            assert httpx.get(address + route, timeout=60).is_success


@pytest.mark.slow
def test_a_git_url_installs_and_runs(tmp_path, project, photos, tiny):
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *step], check=True)
    command, options = install(f"git+{project.as_uri()}", tmp_path)
    subprocess.run([*command, "run", photos, "--weights", tiny], check=True, **options)
    assert "Confusion matrix" in (tmp_path / "featx-output/report.html").read_text()
