"""Labels files as Kaggle, Roboflow, Hugging Face and Label Studio publish them."""

import json

import pandas as pd
import pytest
from helpers import cli, cli_error, fill, labels_of, shared

import featx

IDS, LABELS = [1, 2, 3], ["crab", "NA", "crab"]
NAMES = [f"{number}.png" for number in IDS]
EXPECTED = dict(zip([*NAMES, "4.png"], [*LABELS, ""], strict=True))


@pytest.fixture
def store(tmp_path, extract):
    return extract(fill(tmp_path / "photos", EXPECTED)).path


def lines(header, row):
    return header + "".join(row.format(*pair) + "\n" for pair in zip(IDS, LABELS, strict=True))


def task(number, label):
    result = [{"from_name": "choice", "type": "choices", "value": {"choices": [label]}}]
    skipped = {"was_cancelled": True, "result": [{"value": {"choices": ["wrong"]}}]}
    image = f"/data/upload/7/0a1b2c3d-{number}.png"
    return {
        "id": 9,
        "data": {"image": image, "label": "imported"},
        "annotations": [{"result": result}, skipped],
    }


TEXTS = {
    "ids.csv": lines("id,species\n", "{},{}"),
    "remarks.csv": lines("id,species,Remarks\n", "{}.0,{},blurred"),
    "odd-names.csv": lines("specimen;kind\n", "{};{}"),
    "label-first.csv": lines("Category,Image\n", "{1},{0}.png"),
    "titled.csv": lines("Survey, May\n\nimage_id,species\n", "{},{}"),
    "indexed.csv": lines(",id,width,species\n", "0,{},96,{}"),
    "series.csv": lines(",species\n", "{}.png,{}"),
    "with-others.csv": lines("subject,classname,img\n", "p1,{1},{0}.png"),
    "predictions.csv": lines("file,species,score\n", "{0}.png,{1},0.{0}73"),
    "one-hot.csv": "filename, crab, NA\n1.png, 1, 0\n2.png, 0, 1\n3.png, 1, 0\n4.png, 0, 0\n",
    "isic.csv": "image,crab,NA,UNK\n1,1.0,0.0,0.0\n2,0.0,1.0,0.0\n3,1.0,0.0,0.0\n",
    "uploads.csv": lines(
        "annotation_id,annotator,choice,created_at,id,image,lead_time\n",
        "5,1,{1},2024-01-01,8,/data/upload/1/0a1b2c3d-{0}.png,2.5",
    ),
    "local-files.csv": lines("image,animal\n", "/data/local-files/?d=photos%2F{}.png,{}"),
    "urls.csv": lines("url,animal\n", "https://example.org/photos/{}.png?w=1,{}"),
    "no-header.txt": lines("", "{}.png {}"),
    "no-header-ids.txt": lines("", "{}  {}"),
    "no-header.csv": lines("", "{},{}"),
    "boxes.txt": lines("", "{}.png\t{}\t0\t32\t44\t62"),
    "spaced-header.txt": lines("file class\n", "{}.png {}"),
    "metadata.jsonl": lines("", '{{"file_name": "{}.png", "label": "{}"}}'),
    "lists.jsonl": lines("\n", '{{"id": {}, "labels": ["{}"], "box": [1, 2]}}'),
    "columns.json": pd.DataFrame({"file": NAMES, "kind": LABELS}).to_json(),
    "counted.csv": lines("id,image_number,label\n", "9{0},{0},{1}"),
    "mapping.json": json.dumps(dict(zip(NAMES, LABELS, strict=True)), indent=1),
    "project-1.json": json.dumps(list(map(task, IDS, LABELS))),
}


@pytest.mark.parametrize("name", TEXTS)
def test_each_text_format_needs_no_option(tmp_path, store, name):
    (tmp_path / name).write_text(TEXTS[name])
    assert "No image" not in cli("labels", store, "--add", tmp_path / name).stderr
    assert labels_of(store) == EXPECTED


def test_the_published_samples_all_say_the_same(extract):
    folder = shared("data", "awkward", "labels")
    files = [file for file in folder.iterdir() if file.suffix != ".jpg"]
    found = [labels_of(extract(folder, file.name, labels=file)) for file in files]
    assert len(found) == 6 and all(labels == found[0] for labels in found)
    assert all(found[0].values())


FRAMES = {
    "plain": pd.DataFrame({"path": NAMES, "label": LABELS}),
    "ids": pd.DataFrame({"ID": IDS, "Species": LABELS}),
    "indexed": pd.DataFrame({"species": LABELS}, pd.Index(NAMES, name="file")),
    "one-hot": pd.DataFrame({"image": NAMES, "crab": [True, False, True], "NA": [0, 1, 0]}),
}


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("form", ["xlsx", "parquet", "frame"])
def test_workbooks_parquet_and_data_frames(tmp_path, store, name, form):
    frame, file = FRAMES[name], tmp_path / f"labels.{form}"
    if form == "xlsx":
        with pd.ExcelWriter(file) as book:
            pd.DataFrame({"Notes": ["Taken in May"]}).to_excel(
                book, sheet_name="About", index=False
            )
            frame.to_excel(book, startrow=2, startcol=1)
    elif form == "parquet":
        frame.to_parquet(file)
    featx.labels(store, add=frame if form == "frame" else file)
    assert labels_of(store) == EXPECTED


def test_names_that_a_tool_has_changed(tmp_path, extract):
    folder = fill(tmp_path / "photos", ["a/my photo (1).png", "a/007.png", "a/b c.png"])
    (tmp_path / "l.csv").write_text("image,label\n/data/upload/1/0a1b2c3d-my_photo_1.png,x\n7,y\n")
    (tmp_path / "l.txt").write_text("b c.png red rose, wild\n")
    extract(folder, labels=tmp_path / "l.csv")
    labels = labels_of(extract(folder, labels=tmp_path / "l.txt"))
    assert list(labels.values()) == ["y", "red rose, wild", "x"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.csv", "id,species,colour\n1,crab,red\n2,crab,blue\n", "'species', 'colour'"),
        ("l.csv", "path,label\n1,0.173\n2,0.52\n3,0.9\n", "one class an image"),
        ("l.csv", "id;age\n1;1,173\n2;2,52\n3;3,9\n", "one class an image"),
        ("l.csv", "id,crab,ketch\n1,1,0\n2,1,1\n", "Row 3 of"),
        ("l.csv", 'image,choice\n1,"{""choices"": [""a"", ""b""]}"\n', "one class an image"),
        ("l.csv", "id,text\n" + "".join(f"{n},photo {n}\n" for n in range(30)), "another 'text'"),
        ("l.csv", "id,target,is_external\n1,1,0\n2,0,0\n3,0,0\n", "'target', 'is_external'"),
        ("l.csv", "id,name,label\n0,1,a\n1,2,b\n", "--path-column"),
        ("l.csv", ",label\n0,a\n1,b\n2,c\n", "--path-column"),
        ("l.json", '[{"data": {"image": "1.png", "source": "web"}}]', "without any choice"),
        ("l.csv", "a,b,c\nx,y,z\n", "--path-column"),
        ("l.txt", "1.png\n2.png\n", "two columns"),
        ("l.jsonl", '{"id": 1, "label": ["a", "b"]}', "one class an image"),
        ("l.jsonl", '{"id": 1, "label": "a"}\n{"id": 2,\n', "Line 2"),
        ("l.json", '{"images": [], "annotations": []}', "COCO"),
        ("l.json", "[1, 2]", "not an object"),
        ("l.xlsx", "path,label\n", "not a .xlsx"),
        ("l.parquet", "", "not a .parquet"),
    ],
)
def test_what_cannot_be_learned_or_told_is_explained(tmp_path, store, name, text, cause):
    (tmp_path / name).write_text(text)
    assert cause in cli_error("labels", store, "--add", tmp_path / name)
    assert not any(labels_of(store).values())


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("image,class,fold\n1,1,0\n2,0,1\n", ["1", "0"]),
        ("1,drawing\n2,photo\n", ["drawing", "photo"]),
        ("1 Boeing 707\n2 A300\n", ["Boeing 707", "A300"]),
    ],
)
def test_labels_that_look_like_something_else(tmp_path, store, text, labels):
    (tmp_path / "l.txt").write_text(text)
    assert featx.labels(store, add=tmp_path / "l.txt")["label"].tolist() == labels


def test_a_named_column_settles_it_and_repeated_grades_are_classes(tmp_path, store):
    (tmp_path / "l.csv").write_text("id,site,grade\n1,a,0.5\n2,a,1.5\n3,b,0.5\n4,b,2.5\n")
    cli("labels", store, "--add", tmp_path / "l.csv", "--label-column", "Grade")
    assert list(labels_of(store).values()) == ["0.5", "1.5", "0.5", "2.5"]


@pytest.mark.parametrize(
    ("name", "row", "split"),
    [
        ("train/metadata.csv", "1.png", "train"),
        ("test/metadata.csv", "1.png", "test"),
        ("test/labels.csv", "1", "test"),
        ("trainLabels.csv", "1", "train"),
        ("../labels.csv", "1.png", "train"),
        ("test_labels.csv", "1", "test"),
        ("testlabels.csv", "1", "test"),
        ("solution.csv", "1", "test"),
    ],
)
def test_a_name_in_both_splits_means_the_files_own(tmp_path, extract, name, row, split):
    folder = fill(tmp_path / "set", ["train/1.png", "test/1.png"])
    (folder / name).write_text(f"id,species\n{row},crab\n")
    labels = labels_of(extract(folder, labels=folder / name))
    assert [path for path in labels if labels[path]] == [f"{split}/1.png"]


def test_a_row_never_labels_its_namesake_in_another_split(tmp_path, extract):
    folder = fill(tmp_path / "set", ["train/1.png", "test/1.png", "test/2.png"])
    (folder / "train.csv").write_text("id,species\n1,crab\n2,ketch\n")
    assert list(labels_of(extract(folder, labels=folder / "train.csv")).values()) == [
        "",
        "",
        "crab",
    ]
    (folder / "all.csv").write_text("id,species,split\n1,crab,train\n1,lotus,test\n")
    assert labels_of(extract(folder, labels=folder / "all.csv"))["test/1.png"] == "lotus"
