"""Labels files as people save and type them."""

import csv
import io
from unicodedata import normalize

import pytest
from helpers import cli, cli_error, cli_json, fill, labels_of
from hypothesis import given, settings
from hypothesis import strategies as st

import featx

NAMES = ["a/1.png", "a/é 2.png", "b/1.png", "b/3.png"]
CLEAN = "path,label\na/1.png,cat\na/é 2.png,dög\n"
EXPECTED = dict(zip(NAMES, ["cat", "dög", "", ""], strict=True))


@pytest.fixture
def relabel(tmp_path, extract):
    folder = fill(tmp_path / "photos", NAMES)
    store = extract(folder).path

    def command(text):
        text = text.replace("SOURCE", str(folder)).encode() if isinstance(text, str) else text
        (tmp_path / "labels.csv").write_bytes(text)
        return "extract", folder, store, "--labels", tmp_path / "labels.csv"

    command.store, command.folder = store, folder
    return command


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", "Path,LABEL"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        "My labels, May\n\n" + CLEAN,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("a/", "./a/"),
        CLEAN.replace("a/", "SOURCE/a/"),
        CLEAN.replace("a/", "C:\\Users\\me\\photos\\a\\"),
        CLEAN.replace(".png", ".PNG"),
        CLEAN.replace("a/é 2.png", "é 2"),
        normalize("NFD", CLEAN),
        CLEAN + "a/1.png,cat\nb/3.png,\n",
        "label,site,path\ncat,x,a/1.png\ndög,y,a/é 2.png",
    ],
)
def test_each_spelling_gives_the_clean_result(relabel, text):
    cli(*relabel(text))
    assert labels_of(relabel.store) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "a/1.png,dog\n", "row 4"),
        ("path,label\n1.png,cat\n", "fits a/1.png, b/1.png"),
        ("file,kind,site\na/1.png,cat,x\n", "--label-column"),
        ("path,label\nnone.png,cat\n", "none.png"),
        ("path,label\na/1.png,cat, tabby\n", "Row 2"),
        ('path,label\na/1.png,"cat\nb/3.png,dog\n', "quotes"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        ("", "no header"),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_changes_nothing(relabel, text, cause):
    assert cause in cli_error(*relabel(text))
    assert list(labels_of(relabel.store).values()) == ["a", "a", "b", "b"]


def test_a_row_without_an_image_is_reported(relabel):
    assert "row 4: 'c/9.png'" in cli(*relabel(CLEAN + "c/9.png,cat\n")).stderr


@pytest.mark.parametrize(
    "labels", [["NA", "None", "007", "7"], ["=1+1", "<script>", "@x", "-a"], ["1", "2", "10", "1"]]
)
def test_labels_are_names(relabel, tmp_path, labels):
    cli(*relabel("path,label\n" + "".join(map("{},{}\n".format, NAMES, labels))))
    cli("fit", relabel.store, tmp_path / "model")
    assert [
        row["label"] for row in cli_json("predict", tmp_path / "model", relabel.folder)
    ] == labels
    printed = cli("predict", tmp_path / "model", relabel.store, "--format", "csv").stdout
    assert not any(cell[0] in "=@-+" for row in csv.reader(io.StringIO(printed)) for cell in row)
    cli(*relabel(printed))
    assert list(labels_of(relabel.store).values()) == labels


@settings(max_examples=40)
@given(
    label=st.text("aZ09 ,;|\"'é猫-=", min_size=1, max_size=8).filter(
        lambda text: text == text.strip() and text[0] != "'"
    ),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_whatever_a_csv_writer_saves_comes_back(relabel, label, delimiter, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([["path", "label"], ["b/3.png", label]])
    cli(*relabel(text.getvalue()))
    assert labels_of(relabel.store)["b/3.png"] == label


def test_saved_labels_outlast_extractions_and_follow_renames(relabel):
    cli(*relabel(CLEAN))
    (relabel.folder / "a/1.png").rename(relabel.folder / "b/moved.png")
    fill(relabel.folder, ["a/new.png"], 50)
    labels = labels_of(featx.extract(relabel.folder, relabel.store))
    assert (labels["b/moved.png"], labels["a/new.png"], labels["a/é 2.png"]) == ("cat", "", "dög")


def test_labels_given_to_fit_hold_for_that_call(relabel):
    assert featx.fit(relabel.store, labels=relabel(CLEAN)[-1]).classes == ["cat", "dög"]
    assert featx.fit(relabel.store).classes == ["a", "b"]
