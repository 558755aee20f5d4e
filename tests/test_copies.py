"""`duplicates`: what is a copy, what only looks like one, and which to keep."""

import shutil

import numpy as np
from helpers import blobs, by_class, cli_json, drawing, fill, imported, photo, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import featx
from featx.report.sheets import font_file


def groups(store, **options):
    table = featx.duplicates(store, **options)
    return {frozenset(paths) for _, paths in table.groupby("group")["path"]}


def saved(folder, images, **options):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, **options)
    return folder


def invoice(total, size=(620, 877)):
    page = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(page), ImageFont.truetype(font_file("DejaVuSans.ttf"), 14)
    draw.rectangle((0, 0, size[0], 90), "navy")
    for line in range(12):
        draw.text((60, 140 + 30 * line), f"Item {line}, one box of screws   12.50", "black", font)
    draw.text((60, 560), f"Total {total}", "black", font)
    return page


def test_resized_and_recompressed_copies_are_found(tmp_path, convolutions):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number, file in enumerate(sorted(shared("data", "caltech20").glob("*/*"))[::8]):
        shutil.copy(file, folder / f"{number}.jpg")
        if number % 2:
            image = Image.open(file)
            small = image.resize((image.width * 2 // 3, image.height * 2 // 3))
            small.save(folder / f"{number}.small.jpg", quality=70)
    shutil.copy(folder / "0.jpg", folder / "0.exact.jpg")
    store = featx.extract(folder, tmp_path / "s", weights=convolutions, layer="pool5")
    table = featx.duplicates(store, sheet=tmp_path / "sheet.png")
    originals = table["path"].str.split(".").str[0].groupby(table["group"])
    assert (originals.nunique() == 1).all()
    assert originals.ngroups >= 49
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.height > 49 * 144


def test_frames_from_a_fixed_camera_do_not_chain(tmp_path, extract):
    folder = tmp_path / "frames"
    folder.mkdir()
    for frame in range(80):
        ImageEnhance.Brightness(photo().reduce(3)).enhance(0.6 + frame / 200).save(
            folder / f"{frame}.jpg"
        )
    for frame in range(10):
        image = photo("coffee")
        image.paste(drawing(frame), (50 * frame, 200))
        image.save(folder / f"visitor{frame}.jpg")
    table = featx.duplicates(extract(folder))
    assert table.groupby("group").size().max() <= 20
    assert not table["path"].str.contains("visitor").any()


def test_copies_are_found_in_a_store_too_large_for_brute_force(tmp_path):
    """Above 30,000 images, neighbours come from inverted lists."""
    features = blobs(310, 100, dimensions=40, noise=0.5)[0]
    originals = np.arange(0, 31_000, 155)
    copies = features[originals] + np.random.default_rng(1).normal(0, 0.005, (200, 40))
    table = featx.duplicates(imported(tmp_path, np.vstack([features, copies])))
    found = set(table["path"].astype(int).groupby(table["group"]).agg(frozenset))
    planted = set(map(frozenset, zip(originals, range(31_000, 31_200), strict=True)))
    assert found <= planted and len(found) >= 198


def test_phone_photos_and_colour_spaces_are_copies_and_screens_and_frames_are_not(
    tmp_path, extract
):
    for name in ("copies", "not-copies"):
        shutil.copytree(shared("data", "awkward", name), tmp_path / "photos", dirs_exist_ok=True)
    store = extract(tmp_path / "photos")
    expected = {
        frozenset(["accordion-1600.jpg", "accordion-phone.jpg"]),
        frozenset(["chair-1600.jpg", "chair-phone.jpg"]),
        frozenset(["gamut-p3.jpg", "gamut-srgb.jpg"]),
    }
    assert groups(store) == groups(store, near=True) == expected
    kept = featx.duplicates(store).query("keep")
    assert {"accordion-phone.jpg", "chair-phone.jpg"} < set(kept["path"])


def test_invoices_that_differ_in_one_digit_are_not_copies(tmp_path, extract):
    pages = {
        f"{kind}/{n}.png": invoice(f"{at}3{n}.50") for n in range(6) for at, kind in enumerate("ab")
    }
    stamped = invoice("030.50")
    ImageDraw.Draw(stamped).ellipse((400, 600, 470, 670), outline="red", width=4)
    red = invoice("131.50")
    ImageDraw.Draw(red).rectangle((0, 0, 620, 90), "darkred")
    folder = saved(tmp_path / "pages", pages | {"a/stamped.png": stamped, "b/red.png": red})
    for n in range(2, 6):
        pages[f"b/{n}.png"].resize((310, 438), Image.Resampling.LANCZOS).save(folder / f"b/{n}.jpg")
    store = extract(folder)
    assert groups(store, near=True) == {
        frozenset([f"b/{n}.png", f"b/{n}.jpg"]) for n in range(2, 6)
    }
    assert len(featx.suggest(store, 20, labels={"a/0.png": "a"})) == 13
    assert len(featx.evaluate(store, shots=3, repeats=1, method="svm"))


def test_a_picture_too_small_to_tell_two_invoices_apart_does_not_join_them(tmp_path, extract):
    pages = {"1.png": invoice("138.50"), "2.png": invoice("133.50")}
    folder = saved(tmp_path / "pages", pages | {"0.png": pages["1.png"].reduce(8)})
    (found,) = groups(extract(folder), near=True)
    assert "0.png" in found and len(found) == 2


def test_two_shots_of_an_empty_scene_are_not_copies(tmp_path, extract):
    (folder := tmp_path / "trap").mkdir()
    for name, time, quality in [("a", "00:01", 90), ("b", "00:02", 91), ("c", "00:02", 70)]:
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:05:01 10:{time}"
        photo().save(folder / f"{name}.jpg", quality=quality, exif=exif)
    assert groups(extract(folder)) == {frozenset(["b.jpg", "c.jpg"])}


def test_many_copies_of_one_picture_are_one_group_led_by_the_largest(tmp_path, extract):
    sizes = {f"{side}.jpg": photo().resize((side, side * 2 // 3)) for side in range(90, 300, 7)}
    table = featx.duplicates(extract(saved(tmp_path / "sizes", sizes)))
    assert list(table["group"]) == [1] * 30 and list(table["keep"]) == [True] + [False] * 29
    assert list(table.iloc[0][["path", "detail"]]) == ["293.jpg", "best: it has the most pixels"]


def test_the_copy_to_keep_is_named_with_the_reason(tmp_path, extract):
    folder = saved(
        tmp_path / "photos", {"a.jpg": photo(), "cup (1).png": photo("coffee")}, quality=50
    )
    saved(folder, {"fine.jpg": photo(), "cup.png": photo("coffee")}, quality=95)
    rows = cli_json("duplicates", extract(folder).path)
    assert [(row["path"], row["keep"], row["detail"]) for row in rows] == [
        ("cup.png", True, "best: the files are identical"),
        ("cup (1).png", False, "identical"),
        ("fine.jpg", True, "best: it is the least compressed"),
        ("a.jpg", False, "resized or recompressed"),
    ]


EDITS = {
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90, expand=True),
    "tilted": lambda image: image.rotate(8, Image.Resampling.BICUBIC),
    "cropped": lambda image: image.crop((40, 10, image.width - 20, image.height - 35)),
    "brightened or darkened": lambda image: ImageEnhance.Brightness(image).enhance(1.35),
    "greyed": lambda image: image.convert("L"),
}


def test_edited_copies_are_found_with_near_and_only_then(tmp_path, convolutions):
    files = sorted(shared("data", "caltech20").glob("*/*"))[3::20]
    images = {f"{number}.png": Image.open(file).convert("RGB") for number, file in enumerate(files)}
    folder, expected = saved(tmp_path / "photos", images, compress_level=1), {}
    for number, (name, edit) in enumerate(list(EDITS.items()) * 3):
        edit(images[f"{number}.png"]).save(folder / f"{number}.{name}.jpg", quality=85)
        expected[f"{number}.{name}.jpg"] = name
    store = featx.extract(folder, tmp_path / "s", weights=convolutions, layer="pool5")
    assert len(groups(store)) <= 1  # one photo may be grey already
    table = featx.duplicates(store, near=True)
    assert (table["path"].str.split(".").str[0].groupby(table["group"]).nunique() == 1).all()
    found = dict(zip(table["path"][~table["keep"]], table["detail"][~table["keep"]], strict=True))
    assert len(found.items() & expected.items()) >= 16


def test_an_enlarged_crop_is_not_the_one_to_keep(tmp_path, extract):
    part = photo().crop((30, 20, 420, 280)).resize((780, 520), Image.Resampling.BICUBIC)
    store = extract(saved(tmp_path / "photos", {"a.png": part, "whole.png": photo()}))
    table = featx.duplicates(store, near=True)
    assert table[["path", "detail"]].values.tolist() == [
        ["whole.png", "best: it shows the most"],
        ["a.png", "cropped"],
    ]


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from(Image.Transpose), st.integers(70, 95))
def test_any_quarter_turn_or_mirror_image_is_an_edited_copy(
    tmp_path_factory, tiny, seed, turn, quality
):
    folder, image = tmp_path_factory.mktemp("turns"), drawing(seed).resize((96, 72))
    images = {"a.png": image, "b.jpg": image.transpose(turn), "c.png": drawing(seed + 3)}
    store = featx.extract(
        saved(folder / "photos", images, quality=quality), folder / "s", weights=tiny
    )
    assert groups(store, near=True) == {frozenset(["a.png", "b.jpg"])}


def test_evaluate_leaves_out_a_training_image_whose_mirror_image_is_tested(
    tmp_path, extract, capsys
):
    folder = fill(tmp_path / "photos", by_class(6, "train/") + by_class(8, "test/"))
    ImageOps.mirror(Image.open(folder / "test/ring/0.png")).save(folder / "train/ring/leak.png")
    featx.evaluate(extract(folder), shots=1, repeats=1, method="svm")
    assert "among the test images: train/ring/leak.png." in capsys.readouterr().err


def test_without_its_file_a_copy_is_unconfirmed_and_kept(tmp_path, extract):
    image = photo("rocket")
    folder = saved(tmp_path / "photos", {"a.png": image, "b.png": image.reduce(2)})
    store = extract(folder)
    photo("coffee").save(folder / "b.png")
    table = featx.duplicates(store, near=True)
    assert table["keep"].all() and "unconfirmed" in set(table["detail"])
    image.reduce(2).save(folder / "b.png")
    assert list(featx.duplicates(store)["keep"]) == [True, False]
    (folder / "a.png").unlink()  # the remembered verdict must not condemn the last file
    assert featx.duplicates(store)["keep"].all()


def test_a_link_is_not_kept_in_place_of_its_file(tmp_path, extract):
    folder = saved(tmp_path / "photos", {"real.png": drawing(1)})
    (folder / "l.png").symlink_to("real.png")
    assert list(featx.duplicates(extract(folder)).query("keep")["path"]) == ["real.png"]


def test_large_screens_that_differ_in_small_print_are_not_copies(tmp_path, extract):
    screens = {f"{total}.png": invoice(total, (3840, 2160)) for total in (1280, 1260)}
    assert not groups(extract(saved(tmp_path / "screens", screens, compress_level=1)))
