import os
import pkgutil
import shutil
import subprocess
import sys

import colour_network
import pytest
from filelock import FileLock
from helpers import by_class, fill, shared
from hypothesis import HealthCheck, settings

import featx
from featx import isolation

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One cache for the whole run, apart from the user's."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATX_HOME", str(folder))
        patch.setenv("TORCH_HOME", str(folder / "torch"))
        patch.delenv("FEATX_QUIET", raising=False)
        yield folder


@pytest.fixture(scope="session")
def once(home):
    """Make a file once for all test processes."""

    def made(name, make):
        with FileLock(home / f"{name}.lock"):
            if not (home / name).exists():
                make(home / name)
        return home / name

    return made


@pytest.fixture(scope="session")
def drawings(once):
    return once("drawings", lambda folder: fill(folder, by_class(24), first_seed=1000))


@pytest.fixture(scope="session")
def tiny(once, drawings):
    """Weights for a small network that runs quickly and tells the drawings apart."""
    return once("tiny.safetensors", lambda file: colour_network.write(drawings, file))


@pytest.fixture(scope="session")
def siglip(once):
    """A folder with a tiny SigLIP."""
    import tiny_siglip

    return once("siglip", tiny_siglip.write)


@pytest.fixture(scope="session")
def convolutions():
    return shared("weights", "alexnet-conv.safetensors")


@pytest.fixture(scope="session")
def standin(once):
    script = shared("tools", "alexnet_standin.py")
    return once(
        "standin.pth", lambda file: subprocess.run([sys.executable, script, file], check=True)
    )


@pytest.fixture(scope="session")
def caltech(once, convolutions):
    source = shared("data", "caltech20")
    return once(
        "caltech.featx",
        lambda store: featx.extract(source, store, weights=convolutions, layer="pool5"),
    )


@pytest.fixture(autouse=True)
def in_this_process(request, monkeypatch):
    """torch's work runs here, which has it loaded and sees what a test patches.

    A child takes five seconds to start. Tests marked `isolated` get one, as do real commands.
    """
    if not request.node.get_closest_marker("isolated"):
        monkeypatch.setattr(
            isolation, "call", lambda job, *given: pkgutil.resolve_name(job)(*given)
        )


@pytest.fixture
def photos(tmp_path):
    return fill(tmp_path / "photos", by_class(6))


@pytest.fixture
def extract(tmp_path, tiny):
    def extracted(source, name="store.featx", **options):
        return featx.extract(source, tmp_path / name, weights=tiny, **options)

    return extracted


@pytest.fixture
def store(photos, extract):
    return extract(photos).path


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if firefox := os.environ.get("FEATX_FIREFOX"):
        with sync_playwright() as playwright:  # this channel drives an unpatched Firefox
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=shutil.which(firefox)
            )
        return
    names = [os.environ.get("FEATX_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        pytest.skip("needs Chromium on the PATH or in FEATX_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
