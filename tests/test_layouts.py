"""Data sets in the folders that they are published in."""

import json
import shutil

import pytest
from helpers import KINDS, by_class, cli, cli_error, cli_json, fill, labels_of, write_labels
from hypothesis import given, settings
from hypothesis import strategies as st

import featx

# Each folder that holds images, with the label and the split that they should get.
LAYOUTS = {
    "flat splits": {"train_images": ":train", "test_images": ":test"},
    "numbered test": {"train": ":train", "test1": ":test"},
    "doubled flat": {"train/train": ":train", "test1/test1": ":test"},
    "coco": {"train2017": ":train", "val2017": ":val"},
    "yolo": {"images/train": ":train", "images/val": ":val"},
    "roboflow": {"train/images": ":train", "valid/images": ":val", "test/images": ":test"},
    "lone train": {"train_images": ":train"},
    "lone test": {"cat": "cat:", "dog": "dog:", "test_images": ":test"},
    "wrapper": {"w/train/cat": "cat:train", "w/train/dog": "dog:train", "w/test/cat": "cat:test"},
    "wrapper and strays": {"": ":", "w/x/Training/cat": "cat:train", "w/x/Test/cat": "cat:test"},
    "wrapper alone": {"PetImages/cat": "cat:", "PetImages/dog": "dog:"},
    "intel": {
        "seg_train/seg_train/sea": "sea:train",
        "seg_train/seg_train/street": "street:train",
        "seg_test/seg_test/sea": "sea:test",
        "seg_pred/seg_pred": ":",
    },
    "sets": {
        "training_set/cats": "cats:train",
        "TestSet/cats": "cats:test",
        "single_prediction": ":",
    },
    "twice": {
        "x/train/a": "a:train",
        "x/test/a": "a:test",
        "x/x/train/b": "b:train",
        "x/x/test/b": "b:test",
    },
    "tiny imagenet": {
        "train/n01/images": "n01:train",
        "train/n02/images": "n02:train",
        "val/images": ":val",
    },
    "keras": {"train/a": "a:train", "train/b": "b:train", "test/unknown": ":test"},
    "splits in classes": {"a/train": "a:train", "a/test": "a:test", "b/train": "b:train"},
    "mvtec": {
        "nut/train/good": "good:train",
        "nut/test/cut": "cut:test",
        "pill/train/good": "good:train",
        "pill/test/good": "good:test",
    },
    "unlabelled": {"a": "a:", "b": "b:", "unlabelled": ":", "Unsorted": ":", "_to sort": ":"},
    "labelled": {"labeled/a": "a:", "labeled/b": "b:", "unlabeled_images": ":"},
    "like splits": {name: f"{name}:" for name in ("car", "train", "testudo", "training_shoes")},
    "more like splits": {
        name: f"{name}:" for name in ("bullet_train", "test_tube", "valid", "invalid", "unknown")
    },
    "scraped": {name: f"{name}:" for name in ("train_images", "car_images")},
    "train in train": {
        "train/train": "train:train",
        "train/car": "car:train",
        "test/train": "train:test",
    },
    "train of images": {"train/images": "train:", "car/images": "car:"},
    "photos are a class": {"photos": "photos:", "drawings": "drawings:"},
    "apart": {"n/n/train/a": "a:train", "n/n/valid/a": "a:val", "test/test": ":test"},
    "two archives": {"zip 1/train/a": "a:train", "zip 2/test/a": "a:test"},
    "qualified": {"train_aug/a": "a:train", "PublicTest/a": "a:test", "test_stg2": ":test"},
    "gtsrb": {
        "Final_Training/GTSRB/Images/00": "00:train",
        "Final_Training/GTSRB/Images/01": "01:train",
        "Final_Test/GTSRB/Images": ":test",
    },
    "extras": {"Train/0": "0:train", "Train/1": "1:train", "Test": ":test", "Meta": ":", "1": "1:"},
    "a cover": {"": ":", "pets": ":", "pets/a": "a:", "pets/b": "b:", "pets/c": "c:"},
    "a card": {"DCIM/100CANON": ":", "DCIM/101CANON": ":"},
    "a year": {"2024/may": ":", "2024/june": ":"},
    "one class": {"cat": "cat:"},
}


def understood(store):
    rows = featx.Store(store).to_frame().itertuples()
    return {row.path.rpartition("/")[0]: f"{row.label}:{row.split}" for row in rows}


def built(tmp_path, folders):
    return fill(tmp_path / "set", [f"{folder}/1.png".lstrip("/") for folder in folders])


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_published_layout_needs_no_option(tmp_path, extract, name):
    folder = built(tmp_path, LAYOUTS[name])
    (folder / "LICENSE").write_text("no image")
    assert understood(extract(folder)) == LAYOUTS[name]


@pytest.mark.parametrize("name", ["wrapper", "intel", "tiny imagenet", "splits in classes"])
@pytest.mark.parametrize("depth", [1, -1])
def test_a_depth_never_makes_a_split_a_class(tmp_path, extract, name, depth):
    assert understood(extract(built(tmp_path, LAYOUTS[name]), label_depth=depth)) == LAYOUTS[name]


@settings(max_examples=25)
@given(
    wrappers=st.lists(st.sampled_from(["archive", "data", "Flowers v2", "images"]), max_size=3),
    spelling=st.sampled_from(["{}", "{}_set", "{} Images", "seg_{}", "{}2019", "{0}/{0}", "{}ing"]),
    inner=st.sampled_from(["", "/images"]),
)
def test_packaging_changes_no_label_and_no_split(tmp_path_factory, tiny, wrappers, spelling, inner):
    expected = {
        "/".join([*wrappers, spelling.format(split), name]) + inner: f"{name}:{split}"
        for split in ("train", "test")
        for name in ("car", "train", "testudo")
    }
    folder = tmp_path_factory.mktemp("packaged")
    assert (
        understood(featx.extract(built(folder, expected), folder / "s", weights=tiny)) == expected
    )


def test_a_wrapped_test_folder_is_not_learned_from(tmp_path, tiny):
    names = [*by_class(4, "zip/train/"), *by_class(2, "zip/test/"), "zip/test/novel/1.png"]
    folder = fill(tmp_path / "set", [*names, "zip/unsorted/1.png"])
    said = cli("extract", folder, tmp_path / "s", "--weights", tiny).stderr
    assert "4 classes (novel, ring, square, stripes); splits train 12, test 7; 1 unlabelled" in said
    assert featx.fit(tmp_path / "s").classes == list(KINDS)
    assert "Found" not in cli("extract", folder, tmp_path / "s").stderr


def test_roles_follow_the_folders(tmp_path, extract):
    store = extract(built(tmp_path, ["car", "train"]))
    shutil.move(tmp_path / "set/car", tmp_path / "set/test")
    assert understood(extract(tmp_path / "set")) == {"train": ":train", "test": ":test"}
    assert featx.labels(store, history=True).empty


def test_folders_that_stop_being_classes_are_announced(tmp_path, extract):
    store = extract(built(tmp_path, ["north/may", "north/june"])).path
    said = cli("extract", built(tmp_path, ["north/may", "north/june", "south/may"]), store).stderr
    assert "folders of 2 images no longer look like classes" in said


def test_a_split_column_counts_like_a_folder(tmp_path, extract):
    names = [f"{kind}{number}.png" for kind in KINDS for number in range(3)]
    rows = (f"{name},{name[:-5]},{'Test' if 'stripes' in name else 'train'}\n" for name in names)
    (tmp_path / "l.csv").write_text("".join(["path,label,split\n", *rows]))
    store = extract(fill(tmp_path / "set", names))
    assert featx.fit(store, labels=tmp_path / "l.csv").classes == ["ring", "square"]
    said = cli("extract", tmp_path / "set", store.path, "--labels", tmp_path / "l.csv").stderr
    assert "splits train 6, test 3" in said
    assert featx.fit(store).classes == ["ring", "square"]


def test_each_split_is_read_as_far_as_it_has_labels(tmp_path, extract):
    names = ["train/000/1.png", "train/001/2.png", "val/3.png", "test/4.png", "test/5.png"]
    folder = fill(tmp_path / "set", names)
    hugging_face(folder / "train", {"000/1.png": "ring", "001/2.png": "ring", "4.png": "gone"})
    hugging_face(folder / "val", {"3.png": -1})
    (folder / "test/metadata.csv").write_text("file_name\n4.png\n")
    assert list(labels_of(extract(folder)).values()) == ["", "", "ring", "ring", ""]


def test_the_note_names_a_labels_file_beside_the_splits(tmp_path, tiny):
    folder = built(tmp_path, LAYOUTS["flat splits"])
    for name in ("sample_submission.csv", "test.csv", "train.csv"):
        (folder / name).write_text("id_code,diagnosis\n1,mild\n")
    said = cli("extract", folder, tmp_path / "s", "--weights", tiny).stderr
    assert f"--labels {folder / 'train.csv'}" in said and "submission" not in said
    cli("extract", folder, tmp_path / "s", "--labels", folder / "train.csv")
    assert understood(tmp_path / "s") == {"train_images": "mild:train", "test_images": ":test"}


@pytest.mark.parametrize("bin_", ["#recycle", "#snapshot", "@Recycle", "RECYCLER", "lost+found"])
def test_bins_are_ignored(photos, extract, bin_):
    fill(photos, [f"{bin_}/1.png", f"ring/{bin_}/2.png"], 100)
    assert len(extract(photos)) == 18


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        (["masks"], ["masks/1.png", "ring/Masks/1.png"]),
        (["masks/"], ["masks/1.png", "ring/Masks/1.png"]),
        (["**/masks/**"], ["masks/1.png", "ring/Masks/1.png"]),
        (["/masks"], ["masks/1.png"]),
        (["ring\\masks\\*"], ["ring/Masks/1.png"]),
        (["*_mask.png", "thumb?.png"], ["ring/1_mask.png", "thumb1.png"]),
        (["mask", "rin/**/masks"], []),
        (["/*.png", "set/masks"], ["thumb1.png", "masks/1.png"]),
    ],
)
def test_exclude(tmp_path, extract, patterns, left_out):
    names = {"ring/1.png", "ring/1_mask.png", "masks/1.png", "ring/Masks/1.png", "thumb1.png"}
    store = extract(fill(tmp_path / "set", names), exclude=patterns)
    assert names - labels_of(store).keys() == set(left_out)


def test_exclude_is_kept_in_the_store_and_costs_no_label(photos, store):
    featx.labels(store, add={"ring/1.png": "hoop"})
    said = cli("extract", photos, store, "--exclude", "1.png", "--exclude", "typo").stderr
    assert "3 files for '1.png', 0 files for 'typo'" in said
    fill(photos, ["new/1.png"], 100)
    assert len(featx.extract(photos, store)) == 15
    assert cli_json("info", store)["exclude"] == ["1.png", "typo"]
    assert "    typo\n" in cli("info", store).stdout
    assert "leaves no image" in cli_error("extract", photos, store, "--exclude", "*")
    assert len(featx.Store(store)) == 15
    cli("extract", photos, store, "--exclude", "")
    assert len(labels_of(store)) == 19 and labels_of(store)["ring/1.png"] == "hoop"


def test_a_pipeline_that_loses_its_exclude_takes_the_files_in(tmp_path, photos, tiny):
    plan = f"[extract]\nsource = 'photos'\nweights = '{tiny}'\n"
    for line, count in (("exclude = ['ring']", 12), ("exclude = '0.png'", 15), ("", 18)):
        (tmp_path / "plan.toml").write_text(plan + line)
        featx.run(tmp_path / "plan.toml", tmp_path / "out")
        assert len(featx.Store(tmp_path / "out/store.featx")) == count


def hugging_face(folder, labels):
    lines = (json.dumps({"file_name": name, "label": label}) for name, label in labels.items())
    (folder / "metadata.jsonl").write_text("\n".join(lines))


def roboflow(folder, labels):
    rows = [["filename", "Unlabeled", *KINDS]]
    rows += [[name, 0, *(int(kind == labels[name]) for kind in KINDS)] for name in labels]
    (folder / "_classes.csv").write_text("\n".join(", ".join(map(str, row)) for row in rows))


@pytest.mark.parametrize("describe", [hugging_face, roboflow])
def test_a_data_sets_own_labels_need_no_option(tmp_path, extract, describe):
    folder = fill(tmp_path / "set", ["w/train/1.png", "w/train/2.png", "w/test/1.png"])
    describe(folder / "w/train", {"1.png": "ring", "2.png": "square"})
    describe(folder / "w/test", {"1.png": "stripes"})
    store = extract(folder)
    assert list(labels_of(store).values()) == ["stripes", "ring", "square"]

    featx.labels(store, add={"w/train/1.png": "corrected"})
    fill(folder, ["w/train/3.png"], 100)
    describe(folder / "w/train", {"1.png": "ring", "2.png": "stripes", "3.png": "ring"})
    assert list(labels_of(extract(folder)).values()) == ["stripes", "corrected", "stripes", "ring"]

    mine = write_labels(tmp_path / "mine.csv", {"w/train/2.png": "mine"})
    extract(folder, labels=mine, replace_labels=True)
    fill(folder, ["w/train/4.png"], 101)
    assert list(labels_of(extract(folder)).values()) == ["", "", "mine", "", ""]


def test_a_pipeline_takes_a_data_sets_own_labels(tmp_path, tiny):
    folder = fill(tmp_path / "set", ["1.png", "2.png"])
    (tmp_path / "plan.toml").write_text(f"[extract]\nsource = 'set'\nweights = '{tiny}'\n")
    hugging_face(folder, {"1.png": "ring", "2.png": "square"})
    for expected in (["ring", "square"], ["ring", "square"], ["", ""]):
        if not any(expected):
            (folder / "metadata.jsonl").unlink()
        featx.run(tmp_path / "plan.toml", tmp_path / "out")
        assert list(labels_of(tmp_path / "out/store.featx").values()) == expected


def test_captions_and_class_folders_are_left_as_they_are(tmp_path, photos, extract):
    (photos / "metadata.csv").write_text("file_name,label\nring/0.png,0\nsquare/0.png,1\n")
    assert set(labels_of(extract(photos)).values()) == set(KINDS)
    (photos / "ring/metadata.csv").write_text("file_name,text\n0.png,a ring\n1.png,a hoop\n")
    assert set(labels_of(extract(photos / "ring", "captioned")).values()) == {""}
