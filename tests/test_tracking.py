"""A label belongs to a picture, whatever happens to its file."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import (
    cli,
    cli_error,
    drawing,
    fill,
    given_labels,
    photo,
    process,
    shared,
    without_root,
    write_labels,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageEnhance
from PIL.PngImagePlugin import PngInfo

import featx


def with_exif(tag, value):
    exif = Image.Exif()
    (exif if tag == ExifTags.Base.Orientation else exif.get_ifd(ExifTags.IFD.Exif))[tag] = value
    return {"exif": exif}


def captioned(image):
    ImageDraw.Draw(image).rectangle((300, 260, 420, 285), "white")
    return image


def comment(file):
    """New metadata, and the same pixels."""
    if file.suffix == ".png":
        text = PngInfo()
        text.add_text("Comment", str(file.stat().st_ctime_ns))
        Image.open(file).copy().save(file, pnginfo=text)
    else:
        content = file.read_bytes()
        file.write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])


def editing(change, **options):
    return lambda file: change(Image.open(file).copy()).save(file, **options)


turn = editing(lambda image: image.rotate(90, expand=True))
EDITS = {
    "comment": comment,
    "turn": turn,
    "turn by tag": editing(lambda image: image, **with_exif(ExifTags.Base.Orientation, 6)),
    "recompress": editing(lambda image: image, quality=50),
    "shrink": editing(lambda image: image.reduce(2)),
    "brighten": editing(lambda image: ImageEnhance.Brightness(image).enhance(1.25)),
    "brighten a little": editing(lambda image: ImageEnhance.Brightness(image).enhance(1.05)),
    "grey": editing(lambda image: image.convert("L")),
    "crop": editing(lambda image: image.crop((25, 10, 430, 285))),
    "straighten": editing(lambda image: image.rotate(2, Image.Resampling.BICUBIC)),
    "caption": editing(captioned),
}


@pytest.fixture
def album(tmp_path, extract):
    """Calling it extracts, and gives the labels."""
    folder = fill(tmp_path / "photos", ["loose.png"])
    (folder / "trip").mkdir()
    photo().save(folder / "trip/IMG_0.jpg")
    photo("coffee").save(folder / "trip/IMG_1.jpg")
    file = write_labels(tmp_path / "l.csv", {"trip/IMG_0.jpg": "cat", "trip/IMG_1.jpg": "cup"})
    store = extract(folder, labels=file)

    def extracted(**options):
        return given_labels(featx.extract(folder, store, **options))

    extracted.folder, extracted.store, extracted.file = folder, store.path, file
    extracted.cat = folder / "trip/IMG_0.jpg"
    return extracted


AT_HOME = {"trip/IMG_0.jpg": "cat", "trip/IMG_1.jpg": "cup"}
RENAMED = {"tour/IMG_0.jpg": "cat", "tour/IMG_1.jpg": "cup"}


@pytest.mark.parametrize("edit", EDITS)
def test_a_label_stays_with_an_edited_picture_and_not_with_its_backup(album, edit):
    shutil.copytree(album.folder / "trip", album.folder / "backup")
    EDITS[edit](album.cat)
    assert album() == AT_HOME


@pytest.mark.parametrize("edit", EDITS)
def test_a_label_follows_a_picture_that_is_moved_and_edited_at_once(album, edit):
    EDITS[edit](album.cat)
    (album.folder / "trip").rename(album.folder / "tour")
    assert album() == RENAMED


def test_a_label_waits_for_its_picture_and_not_for_its_name(album, tmp_path):
    album.cat.rename(tmp_path / "away.jpg")
    photo("astronaut").save(album.cat)
    assert "1 label whose picture is away" in cli("extract", album.folder, album.store).stderr
    for options in ({}, {"labels": album.file}, {"layer": "fc6", "replace": True}):
        assert album(**options) == {"trip/IMG_0.jpg?": "cat", "trip/IMG_1.jpg": "cup"}
    (album.folder / "found").mkdir()
    shutil.copy(tmp_path / "away.jpg", album.folder / "found/other.jpg")
    turn(album.folder / "found/other.jpg")
    assert album(labels=album.file) == {"found/other.jpg": "cat", "trip/IMG_1.jpg": "cup"}


def test_an_old_row_does_not_label_the_picture_that_took_its_name(album):
    album.cat.rename(album.folder / "moved.jpg")
    photo("astronaut").save(album.cat)
    write_labels(album.file, AT_HOME | {"loose.png": "ring"})
    expected = {"loose.png": "ring", "moved.jpg": "cat", "trip/IMG_1.jpg": "cup"}
    assert album(labels=album.file) == expected
    assert album(labels={"trip/IMG_0.jpg": "cat"}) == expected | AT_HOME


@pytest.mark.parametrize("options", [{}, {"replace_labels": True}])
def test_the_same_file_again_after_a_rename(album, options):
    (album.folder / "trip").rename(album.folder / "tour")
    assert album(labels=album.file, **options) == album(labels=album.file, **options) == RENAMED


@pytest.mark.parametrize("backup_is_new", [False, True])
@pytest.mark.parametrize("returns_as", ["trip", "tour"])
def test_labels_stay_with_or_return_to_the_originals(album, tmp_path, backup_is_new, returns_as):
    shutil.copytree(album.folder / "trip", album.folder / "safe")
    if not backup_is_new:
        album()
    (album.folder / "trip").rename(tmp_path / "away")
    away = album()
    if not backup_is_new:
        comment(album.folder / "safe/IMG_0.jpg")
        assert album() == away
        (album.folder / "safe").rename(album.folder / "safer")
        assert album() == away == {f"{path}?": label for path, label in AT_HOME.items()}
    (tmp_path / "away").rename(album.folder / returns_as)
    assert album() == {"trip": AT_HOME, "tour": RENAMED}[returns_as]


def test_a_renamed_file_keeps_its_label_from_a_copy_under_the_old_name(album):
    album.cat.rename(album.folder / "z.jpg")
    shutil.copy(album.folder / "z.jpg", album.folder / "IMG_0.jpg")
    album()
    shutil.copy(album.folder / "z.jpg", album.cat)
    assert album() == {"trip/IMG_1.jpg": "cup", "z.jpg": "cat"}


def test_swapped_names_swap_no_labels(album):
    album.cat.rename(album.folder / "swap")
    (album.folder / "trip/IMG_1.jpg").rename(album.cat)
    (album.folder / "swap").rename(album.folder / "trip/IMG_1.jpg")
    assert album() == {"trip/IMG_0.jpg": "cup", "trip/IMG_1.jpg": "cat"}


@pytest.mark.parametrize("kind", ["trap", "screen"])
def test_a_look_alike_from_one_camera_or_template_takes_no_label(tmp_path, extract, kind):
    first, *others, last = sorted(shared("data", "awkward", "not-copies").glob(f"{kind}*"))
    (folder := tmp_path / "frames").mkdir()
    for file in [first, *others]:
        shutil.copyfile(file, folder / file.name)
    extract(folder, labels={first.name: "fox"})
    shutil.copyfile(last, folder / first.name)
    assert given_labels(extract(folder)) == {f"{first.name}?": "fox"}


def test_a_label_that_went_to_a_look_alike_returns_with_its_file(album, tmp_path):
    album.cat.rename(tmp_path / "away.jpg")
    captioned(photo()).save(album.cat)
    assert album() == AT_HOME
    (tmp_path / "away.jpg").rename(album.folder / "back.jpg")
    assert album() == {"back.jpg": "cat", "trip/IMG_1.jpg": "cup"}


def test_a_frame_taken_at_another_time_is_another_picture(album):
    def frame(time, quality):
        photo().save(album.cat, quality=quality, **with_exif(ExifTags.Base.DateTimeOriginal, time))
        return album()

    assert frame("2026:05:01 10:00:00", 90) == frame("2026:05:01 11:00:00", 90) == AT_HOME
    assert "trip/IMG_0.jpg?" in frame("2026:05:01 11:00:05", 91)


def test_the_label_of_a_file_that_cannot_be_read_waits(album):
    (album.folder / "new.png").write_text("still downloading")
    assert album(labels={"new.png": "box"})["new.png?"] == "box"
    drawing(7).save(album.folder / "new.png")
    assert album()["new.png"] == "box"


@pytest.mark.parametrize("card", ["beside", "after ejecting", "in the same place"])
def test_another_card_with_the_same_names_is_refused(tmp_path, extract, card):
    names = [f"IMG_{number}.jpg" for number in range(8)]
    first = fill(tmp_path / "card", names)
    store = extract(first, labels=dict.fromkeys(names, "fox")).path
    if card != "beside":
        first.rename(tmp_path / "ejected")
    second = fill(first if card == "in the same place" else tmp_path / "other", names[:6], 300)
    assert "another folder" in cli_error("extract", second, store)
    assert given_labels(store) == dict.fromkeys(names, "fox")
    cli("extract", second, store, "--replace")
    assert given_labels(store) == {f"{name}?": "fox" for name in names}


def test_a_copy_of_the_folder_with_new_metadata_is_the_same_folder(album, tmp_path):
    copy = shutil.copytree(album.folder, tmp_path / "copy")
    for file in copy.rglob("*.*"):
        comment(file)
    assert given_labels(featx.extract(copy, album.store)) == AT_HOME


@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_a_folder_that_cannot_be_read_keeps_its_vectors(album, mode):
    (album.folder / "trip").chmod(mode)
    result = process("extract", album.folder, album.store, check=True, **without_root())
    (album.folder / "trip").chmod(0o755)
    assert "Permission denied" in result.stderr and "removed" not in result.stderr
    assert featx.info(album.store)["skipped"][0]["path"].startswith("trip")
    assert given_labels(album.store) == AT_HOME
    assert "extracted" not in cli("extract", album.folder, album.store).stderr
    assert featx.info(album.store)["skipped"] == []


@pytest.mark.parametrize("rewritten", [False, True])
def test_renaming_identical_files_takes_linear_work(tmp_path, extract, rewritten):
    def calls(count):
        folder = fill(tmp_path / str(count), ["0.png"])
        for number in range(1, count):
            shutil.copy(folder / "0.png", folder / f"{number}.png")
        labels = {f"{number}.png": f"class {number}" for number in range(count)}
        store = extract(folder, f"{count}.featx", labels=labels)
        for name in labels:
            renamed = (folder / name).rename(folder / f"x{name}")
            if rewritten:
                renamed.write_bytes(renamed.read_bytes() + b"\0")
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            featx.extract(folder, store)
        finally:
            sys.setprofile(None)
        assert given_labels(store) == {f"x{name}": label for name, label in labels.items()}
        return len(events)

    assert calls(800) < 4.5 * calls(200)


names = st.sampled_from(["a.png", "b.png", "c.png", "x/a.png", "x/d.png", "backup/a.png"])
kinds = ["label", "rename", "copy", "edit", "replace", "remove", "restore", "extract", "extract"]
steps = st.tuples(
    st.sampled_from(kinds), names, names, st.sampled_from(["comment", "turn", "brighten a little"])
)


@settings(max_examples=80)
@given(steps=st.lists(steps, min_size=6, max_size=20))
def test_no_history_loses_a_label_or_puts_it_on_another_picture(tiny, tmp_path, steps):
    work = Path(tempfile.mkdtemp(dir=tmp_path))
    shows = {name: seed for seed, name in enumerate(["kept.png", "a.png", "b.png", "x/a.png"])}
    folder = fill(work / "photos", shows)
    (folder / "backup").mkdir()
    store = featx.extract(folder, work / "store", weights=tiny)
    away, picture_of, copied = [], {}, set()

    def check():
        rows = featx.labels(featx.extract(folder, store)).query("origin != 'folder'")
        assert sorted(rows["label"]) == sorted(picture_of)
        for row in rows.itertuples():
            picture = picture_of[row.label]
            if row.missing:  # then its picture is away, though a copy may not be
                assert picture in copied or picture not in shows.values()
            else:
                assert shows[row.path] == picture
        return rows.query("not missing").set_index("path")["label"]

    first = [("label", name, name, None) for name in ("a.png", "x/a.png")]
    for number, (kind, name, other, edit) in enumerate(first + steps):
        if kind == "extract":
            check()
        elif kind == "replace":
            shows[name] = 100 + number
            drawing(shows[name]).save(folder / name)
        elif kind == "restore" and away:
            place, shows[name] = away.pop()
            place.replace(folder / name)
        elif name not in shows:
            continue
        elif kind == "label":
            picture_of.pop(check().get(name), None)
            picture_of[label := f"label {number}"] = shows[name]
            if number % 2:
                featx.labels(store, add={name: label})
            else:
                featx.extract(folder, store, labels=write_labels(work / "l.csv", {name: label}))
        elif kind == "edit":
            EDITS[edit](folder / name)
        elif kind == "remove":
            away.append(((folder / name).rename(work / f"{number}.png"), shows.pop(name)))
        elif kind == "rename" and name != other:
            (folder / name).replace(folder / other)
            shows[other] = shows.pop(name)
        elif kind == "copy" and name != other:
            shutil.copy(folder / name, folder / other)
            shows[other] = shows[name]
            copied.add(shows[name])
    check()
