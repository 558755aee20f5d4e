"""Labels: how well they follow edited pictures, and what large changes cost."""

import shutil

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

import featx
from benchmarks.common import (
    FEATX,
    SHARED,
    caltech,
    caltech_pool5,
    fresh,
    pool5,
    require,
    run,
    table,
)
from benchmarks.draws import labels_file
from benchmarks.searching import real_store
from featx.arrays import unit_length


def cropped(share):
    def crop(image):
        x, y = int(image.width * share), int(image.height * share)
        return image.crop((x, y, image.width - x, image.height - y))

    return crop


def captioned(image):
    wide, tall = image.size
    ImageDraw.Draw(image).rectangle((0.7 * wide, 0.85 * tall, 0.95 * wide, 0.95 * tall), "white")
    return image


EDITS = {
    "Saved again": lambda image: image,
    "A quarter turn": lambda image: image.rotate(90, expand=True),
    "Half size": lambda image: image.reduce(2),
    "25% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "Grey": lambda image: image.convert("L"),
    "A caption": captioned,
    "Straightened by 3°": lambda image: image.rotate(3, Image.Resampling.BICUBIC),
    "5% cropped off each side": cropped(0.05),
    "10% cropped off each side": cropped(0.1),
}


PLACES = {"In place": "before/{}.jpg", "Moved too": "after/{}.jpg", "Renamed too": "after/x{}.jpg"}


def _outcome(originals, write, place):
    """How many labels lie on the file that took the original's place, and on any other."""
    (folder := fresh("edited") / "before").mkdir(parents=True)
    for number, file in enumerate(originals):
        shutil.copy(file, folder / f"{number}.jpg")
    labels = {f"{number}.jpg": number for number in range(len(originals))}
    store = pool5(folder.parent, fresh("edited.featx"), labels=labels)
    for number in range(len(originals)):
        (folder / f"{number}.jpg").unlink()
        (file := folder.parent / place.format(number)).parent.mkdir(exist_ok=True)
        write(number, file)
    rows = featx.labels(pool5(folder.parent, store, replace=True)).query("origin != 'folder'")
    require(len(rows) == len(originals), "the number of labels")
    rows = rows.query("not missing")
    right = rows["path"].str.extract(r"(\d+)")[0] == rows["label"]
    return right.sum(), (~right).sum()


def tracking():
    """The thresholds were set on caltech20, and on the first five photos drawn here."""
    store, seen = caltech_pool5(), {one.name for one in (SHARED / "data/caltech20").iterdir()}
    frame = store.to_frame()
    pool = frame[~frame["label"].isin(seen)]
    pool = pool.drop(pool.groupby("label").sample(5, random_state=0).index)
    chosen = pool.groupby("label").sample(5, random_state=1)
    originals = [caltech() / path for path in chosen["path"]]
    pixels = store.thumbnails(store.listing().vector_ids)[:].astype(np.float32)
    pixels = unit_length(pixels - pixels.mean(1, keepdims=True))
    likeness = pixels[chosen.index] @ pixels.T
    likeness[:, chosen.index] = -1
    others = [caltech() / frame["path"][at] for at in likeness.argmax(1)]

    def editing(edit):
        return lambda at, file: edit(Image.open(originals[at]).convert("RGB")).save(file)

    writers = {name: editing(edit) for name, edit in EDITS.items()}
    writers["Replaced by the set's most similar photo"] = lambda at, file: shutil.copy(
        others[at], file
    )
    rows = []
    for name, write in writers.items():
        right, stray = zip(
            *(_outcome(originals, write, one) for one in PLACES.values()), strict=True
        )
        rows.append([name, *(f"{count / len(originals):.1%}" for count in right), sum(stray)])
    header = [f"{len(originals)} photos", *PLACES, "On another file"]
    return header, rows


def speed():
    rows, photo = [], next((SHARED / "data/caltech20").glob("*/*"))
    for count in (4000, 16_000):
        names = [f"{number}.jpg" for number in range(count)]
        (folder := fresh("identical")).mkdir()
        for name in names:
            shutil.copy(photo, folder / name)
        store = pool5(folder, fresh("identical.featx"), labels=dict(zip(names, names, strict=True)))
        for name in names:
            (folder / name).rename(folder / f"x{name}")
        seconds = run(*FEATX, "extract", folder, store.path).seconds
        labels = featx.labels(store)
        require(labels["path"] == "x" + labels["label"], "the labels after renaming")
        rows.append([f"`extract` after renaming {count:,} identical labelled files", seconds])
    store = real_store("100000")
    file = labels_file(paths := store.listing().paths, [path.split("/")[1] for path in paths])
    commands = {
        "`labels --add`, 100,000 rows": ["--add", file],
        "`labels`, listing them": [],
        "`labels --undo` of them": ["--undo"],
    }
    for name, options in commands.items():
        rows.append([name, run(*FEATX, "labels", store.path, *options).seconds])
    return table(["Whole command", "Seconds"], [[name, f"{spent:.1f}"] for name, spent in rows])
