"""Pictures and commands that many tests need."""

import ctypes
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw
from skimage import data

import featx
from featx.cli import main

ROOT = Path(__file__).resolve().parents[1]
FEATX = [sys.executable, "-m", "featx"]
KINDS = ("ring", "square", "stripes")


def shared(*parts):
    path = (ROOT / os.environ.get("FEATX_SHARED", "../shared")).joinpath(*parts)
    if not path.exists():
        pytest.skip(f"needs {path}; FEATX_SHARED names that folder")
    return path.resolve()


def photo(name="chelsea"):
    return Image.fromarray(getattr(data, name)())


def drawing(seed, kind=None):
    """A coloured shape on blotches. Each seed gives another picture."""
    random = np.random.default_rng(seed)
    blotches = random.integers(60, 190, (6, 6, 3), np.uint8)
    image = Image.fromarray(blotches).resize((64, 64), Image.Resampling.BICUBIC)
    x, y = random.integers(4, 20, 2).tolist()
    draw, kind = ImageDraw.Draw(image), kind or KINDS[seed % 3]
    if kind == "ring":
        draw.ellipse((x, y, x + 40, y + 40), outline="red", width=9)
    elif kind == "square":
        draw.rectangle((x, y, x + 36, y + 36), "blue")
    else:
        for top in range(y, y + 40, 14):
            draw.rectangle((x, top, x + 40, top + 7), "yellow")
    return image


def fill(folder, names, first_seed=0):
    """A different drawing under each name, of the kind that the name mentions."""
    for seed, name in enumerate(names, first_seed):
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        kind = next((kind for kind in KINDS if kind in name), None)
        drawing(seed, kind).save(file, "JPEG" if name.endswith(".jpg") else "PNG")
    return folder


def by_class(count, prefix=""):
    return [f"{prefix}{kind}/{number}.png" for kind in KINDS for number in range(count)]


def contents(store):
    """What `export` gives: paths, labels and features."""
    file = Path(os.environ["FEATX_HOME"], f"export-{os.getpid()}.npz")
    with np.load(featx.export(store, file, overwrite=True)) as arrays:
        return arrays["paths"].tolist(), arrays["labels"].tolist(), arrays["features"]


def labels_of(store):
    return dict(zip(*contents(store)[:2], strict=True))


def assert_same_store(found, expected):
    (*names, features), (*expected_names, expected_features) = contents(found), contents(expected)
    assert names == expected_names
    np.testing.assert_allclose(features, expected_features, rtol=1e-3, atol=1e-5)
    assert featx.info(found)["skipped"] == featx.info(expected)["skipped"]
    assert featx.info(found)["complete"]


def imported(folder, features, labels=None, name="made"):
    arrays = {"features": features} | ({} if labels is None else {"labels": np.array(labels)})
    paths = [f"{row:06}" for row in range(len(features))]
    np.savez(folder / f"{name}.npz", paths=paths, **arrays)
    return featx.import_(folder / f"{name}.npz", folder / f"{name}.featx", overwrite=True)


def blobs(classes, each, dimensions=48, noise=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)
    centres = np.random.default_rng(0).normal(size=(classes, dimensions))
    points = centres[labels] + noise * random.normal(size=(len(labels), dimensions))
    return points.astype(np.float32), labels.astype(str)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def cosines(first, second):
    return (unit(first) * unit(second)).sum(-1)


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout)


def cli_error(*arguments):
    """The message of a command that must fail. A traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code != 0
    assert not result.stdout
    return result.stderr


def process(*arguments, **options):
    return subprocess.run([*FEATX, *map(str, arguments)], capture_output=True, text=True, **options)


@contextmanager
def serving(store, *options, command=FEATX, **keywords):
    """Yields the address that `featx serve` prints, and its process."""
    arguments = [*command, "serve", str(store), "--port", "0", *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **keywords) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline())[0], server
        finally:
            server.kill()


def without_root():
    """Options for `process`, under which file permissions hold for root too."""

    def drop():
        for capability in (1, 2):  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP

    return {"preexec_fn": drop} if os.geteuid() == 0 else {}


def given_labels(store):
    """Each label that is not a folder's name, by path. A missing one's path ends in `?`."""
    rows = featx.labels(store).query("origin != 'folder'").itertuples()
    return {row.path + "?" * row.missing: row.label for row in rows}


def write_labels(file, labels):
    file.write_text(
        "".join(f"{path},{label}\n" for path, label in [("path", "label"), *labels.items()])
    )
    return file
