"""The page, in a real browser."""

import io
import re
import shutil

import httpx
import pandas as pd
import pillow_heif
import pytest
from helpers import KINDS, blobs, drawing, fill, given_labels, imported, labels_of
from pages import Server, expect, tabs

import featx

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = [f"{kind}{number:02}.png" for kind in KINDS for number in range(35)]


@pytest.fixture
def store(tmp_path, extract):
    folder = fill(tmp_path / "photos", NAMES)
    shutil.copy(folder / "ring00.png", folder / f"z{MARKUP}.png")
    return extract(folder).path


@pytest.fixture
def server(store):
    (running := Server()).start(store)
    yield running
    running.stop()


@pytest.fixture
def new_tab(browser, server):
    with tabs(browser, server.address) as opener:
        yield opener


@pytest.fixture
def tab(new_tab):
    return new_tab()


def kind_of(path):
    return next((kind for kind in KINDS if kind in path), "ring")


def label_some(store, each=2):
    featx.labels(store, add={name: kind_of(name) for name in NAMES if int(name[-6:-4]) < each})


def png(seed, kind):
    drawing(seed, kind).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


# Labels that must not be lost or wrong


def test_typing_goes_to_the_label_box_and_no_letter_is_a_command(tab, store):
    label_some(store)
    tab.open("/?view=review")
    first, second, third = tab.paths()[:3]
    tab.give("tulips", first)
    tab.give("dandelion 2", second, third)
    tab.keyboard.type("aus")
    given = {path: label for path, label in given_labels(store).items() if label not in KINDS}
    assert given == {first: "tulips", second: "dandelion 2", third: "dandelion 2"}
    assert tab.input_value("#label") == "aus" and tab.evaluate("scrollY") == 0


def test_a_stale_tab_overwrites_nothing_and_shows_what_is_there(new_tab, store):
    label_some(store)
    first, second = new_tab(), new_tab()
    first.give("mine", "ring05.png")
    second.shows("ring05.png", "mine")
    second.give("theirs", "ring05.png")
    first.press("Control+z")
    first.says("#problems", "Could not undo")
    first.shows("ring05.png", "theirs")

    first.open("/?view=review")
    first.freeze()
    featx.labels(store, add={(guessed := first.paths()[0]): "checked"})
    first.press("ArrowRight", "Enter")
    first.says("#problems", f"{guessed} now has “checked”")
    first.shows(guessed, "checked")
    assert (labels_of(store)["ring05.png"], labels_of(store)[guessed]) == ("theirs", "checked")


def test_a_refused_undo_stays_and_an_undo_shows_itself_and_can_be_redone(tab, store):
    tab.give("older", "ring01.png")
    tab.give("newer", "ring02.png")
    featx.labels(store, add={"ring02.png": "elsewhere"})
    tab.reload()
    tab.loaded()
    tab.press("Control+z", "Control+z")
    tab.says("#problems", "Could not undo “newer”")
    tab.settled()
    assert labels_of(store)["ring01.png"] == "older"
    tab.push("Skip this step")
    tab.push("Undo")
    tab.says("#status", "Undid “older” for 1 imagenow no label")
    assert tab.selected() == ["ring01.png"]
    tab.push("Redo")
    tab.shows("ring01.png", "older")
    assert given_labels(store) == {"ring01.png": "older", "ring02.png": "elsewhere"}


def test_nothing_passes_to_another_store_on_the_same_port(tab, server, store, tmp_path):
    tab.give("mine", "ring01.png")
    server.stop()
    other = shutil.copytree(store, tmp_path / "other.featx")  # with the same change 1
    server.start(other)
    tab.press("Control+z")
    tab.says("#problems", "Could not undo “mine” for 1 image. The server now has another store")
    tab.push("Reload")
    tab.shows("ring01.png", "mine")
    expect(tab.locator("#undo")).to_be_disabled()
    assert given_labels(other) == given_labels(store) == {"ring01.png": "mine"}


def test_a_key_labels_what_is_shown_as_selected(tab, store):
    tab.give("one", "stripes00.png")
    tab.give("two", "stripes01.png")
    tab.says("#chips", "2two")
    tab.tick("ring03.png", "ring03.png")
    tab.press("1")
    tab.says("#status", "Select images first")
    tab.press("ArrowRight", "ArrowRight", "Tab")
    assert tab.selected() == ["ring04.png"] and not tab.locator("#grid li :focus").count()
    tab.locator("#grid").focus()
    tab.press("1", "Control+z")
    tab.says("#status", "Undid")
    assert tab.selected() == ["ring04.png"]
    tab.press("2", "1", "2")
    tab.shows("ring06.png", "two")
    rings = {path: label for path, label in given_labels(store).items() if "ring" in path}
    assert rings == {"ring04.png": "two", "ring05.png": "one", "ring06.png": "two"}


def test_a_class_named_by_digits_is_not_taken_for_keys(tab, store):
    featx.labels(store, add={"stripes00.png": "cat", "stripes01.png": "3"})
    expect(tab.locator("#chips button")).to_have_text(["1cat", "33"])
    featx.labels(store, add={"stripes02.png": "13"})
    tab.says("#label-filters", "13")
    tab.press("ArrowRight")
    tab.keyboard.type("13\n")
    tab.shows("ring00.png", "13")
    assert len(given_labels(store)) == 4


def test_a_failed_save_keeps_the_selection_the_text_and_its_error(tab, server, store):
    server.stop()
    tab.tick("ring01.png", "ring02.png")
    tab.keyboard.type("lost\n")
    tab.says("#problems", "Not saved: “lost” for 2 images")
    assert (tab.selected(), tab.input_value("#label")) == (["ring01.png", "ring02.png"], "lost")
    tab.shows("ring01.png", "")
    server.start(store)
    tab.press("Escape", "Escape")
    tab.give("later", "ring03.png")
    tab.says("#problems", "Not saved")
    tab.push("Try again")
    tab.shows("ring02.png", "lost")
    expect(tab.locator("#problems")).to_be_empty()


# Claims


def test_the_card_has_a_figure_only_from_a_current_spot_check(tab, store):
    label_some(store)
    tab.says("#accuracy", "3 classes")
    assert "%" not in tab.inner_text(".card")
    tab.follow("Spot check")
    drawn = tab.paths()
    tab.reload()
    tab.loaded()
    assert tab.paths() == drawn and len(drawn) == 30
    tab.press("ArrowRight", *(str(KINDS.index(kind_of(path)) + 1) for path in drawn))
    tab.says("#basis", "30 of 30 right")
    tab.says("#accuracy", "84 to 100% right")
    rest = [path for path, label in labels_of(store).items() if not label]
    featx.labels(store, add={path: kind_of(path) for path in rest[:20]})
    tab.says("#basis", "too much has been labelled since")


def test_next_skips_no_image_of_a_list_that_shrinks(tab, store):
    label_some(store, 1)
    tab.open("/?view=review")
    first = tab.paths()
    sureness = [int(text[:-1]) for text in tab.locator("#grid .score").all_inner_texts()]
    assert sureness == sorted(sureness)
    tab.press("Control+a")
    tab.tick(*first[:2])
    tab.press("Enter")
    tab.push("Next")
    expect(tab.locator("#grid li")).to_have_count(7)
    assert not set(first) & set(tab.paths())
    tab.press("Control+a", "Enter")
    tab.push("Next")
    tab.says("#state", "2 images that you passed over")
    tab.follow("Go through those")
    assert set(tab.paths()) == set(first[:2])

    featx.labels(store, add=dict.fromkeys(NAMES, "old"))
    tab.open("/?label=old")
    tab.press("Control+a")
    tab.keyboard.type("new\n")
    tab.follow("Next")
    assert tab.paths() == NAMES[96:]


def test_the_page_follows_an_extraction(tab, store, tmp_path):
    def large_picture():
        tab.open("/?view=search&path=ring01.png")
        return tab.locator("#query img").get_attribute("src")

    before, photos = large_picture(), tmp_path / "photos"
    tab.get_by_text("Copies", exact=True).click()
    tab.says("#group-filters", "All copies2")
    drawing(700, "square").save(photos / "ring01.png")
    shutil.copy(photos / "ring02.png", photos / "twin.png")
    featx.extract(photos, store, labels={"twin.png": "fresh"})
    for part, text in {"#store": "107", "#label-filters": "fresh", "#group-filters": "es4"}.items():
        tab.says(part, text)
    expect(tab.locator("#outdated")).to_be_visible()
    assert large_picture() != before


def test_a_stand_in_is_not_kept_once_the_photo_is_back(tab, tmp_path):
    def picture():
        return tab.evaluate(
            "async () => (await (await fetch('api/thumbnail?path=stripes33.png&v=1')).blob()).size"
        )

    file = tmp_path / "photos/stripes33.png"
    away = file.rename(tmp_path / "away.png")
    blurred = picture()
    away.rename(file)
    assert picture() != blurred


# Rough edges


def test_the_place_survives_reload_back_and_forward(tab):
    def stays_at(height):
        tab.wait_for_function("height => Math.abs(scrollY - height) < 2", arg=height)

    tab.evaluate("scrollTo(0, 700)")
    tab.get_by_alt_text("square05.png").dispatch_event("click")  # `click` may scroll
    tab.says("#title", "Similar to square05.png")
    expect(tab.locator("#grid .caption").first).to_have_text("square05.png1.000")
    tab.evaluate("scrollTo(0, 300)")
    tab.wait_for_function("() => history.state?.scroll === 300")
    tab.evaluate("history.back()")
    stays_at(700)
    tab.evaluate("history.forward()")
    stays_at(300)
    tab.reload()
    stays_at(300)
    tab.open("/?page=99")
    assert len(tab.paths()) == 10
    tab.goto("/?cluster=x")
    tab.says("#state", "does not understand")


def test_search_by_upload_drop_and_paste(tab, tmp_path):
    pillow_heif.from_pillow(drawing(500, "square")).save(file := tmp_path / "mine.heic")
    tab.locator("#file").set_input_files(file)
    expect(tab.locator("#grid .caption").first).to_contain_text("square")
    tab.wait_for_function("() => document.querySelector('#query img')?.naturalWidth")
    for way, kind in (("drop", "ring"), ("paste", "stripes")):
        tab.send_file(way, png(501, kind))
        expect(tab.locator("#grid .caption").first).to_contain_text(kind)
    tab.send_file("drop", b"no picture")
    tab.says("#state.error", "not an image in a format that featx reads")
    tab.send_file("drop", None, "holiday")
    tab.says("#problems", "holiday is a folder")
    tab.send_file("dragover", b"x")
    tab.wait_for_selector("#drop", state="hidden")


def test_filters_names_of_copies_and_a_middling_window(tab):
    tab.give("mine", "ring05.png")
    tab.follow("mine")
    assert tab.paths() == ["ring05.png"]
    tab.get_by_text("Copies", exact=True).click()
    tab.follow("Group 1")
    expect(tab.locator("#grid .more b")).to_have_text(["ring00.png", f"z{MARKUP}.png"])
    tab.get_by_text("Clusters").click()
    tab.follow("Cluster 1")
    assert len(set(map(kind_of, tab.paths()))) == 1
    tab.set_viewport_size({"width": 820, "height": 700})
    expect(tab.locator("#chips button")).to_be_in_viewport(ratio=1)


def test_every_group_of_copies_can_be_listed(new_tab, server, tmp_path):
    server.start(imported(tmp_path, blobs(210, 1)[0].repeat(2, 0)))
    (tab := new_tab()).get_by_text("Copies", exact=True).click()
    tab.get_by_role("button", name="Show more").click()
    tab.follow("Group 210")
    assert len(tab.paths()) == 2


def test_a_missing_token_is_asked_for(tab, server, store):
    server.start(store, token="secret-token")
    tab.reload()
    tab.get_by_label("Token").fill("secret-token")
    tab.press("Enter")
    tab.loaded()


def test_the_report_fits_a_phone(browser, tmp_path, photos, extract):
    featx.evaluate(extract(photos, "classes"), shots=1, out=tmp_path)
    with browser.new_context(viewport={"width": 380, "height": 800}) as context:
        (page := context.new_page()).goto((tmp_path / "report.html").as_uri())
        assert page.locator("picture img").bounding_box()["height"] > 400
        assert page.locator(".neighbours").bounding_box()["width"] < 380


# Classes, search, the audit, the map and the detail view


def test_downloads_hold_the_labels_as_text(tab, store, tmp_path):
    tab.follow("Review")
    tab.says("#state", "at least two classes")
    tab.open()
    tab.give(MARKUP, "ring01.png", "ring02.png")
    tab.give("=box", "square01.png", "square02.png")
    files = {}
    for name in ("labels", "predictions", "classifier"):
        with tab.expect_download() as download:
            tab.get_by_role("link", name=name, exact=True).click()
        files[name] = tmp_path / download.value.suggested_filename
        files[name].write_bytes(httpx.get(download.value.url).content)  # Firefox hides its copy
    assert featx.fit(store, labels=files["labels"]).classes == [MARKUP, "=box"]
    predictions = pd.read_csv(files["predictions"]).set_index("path")["label"]
    assert (len(predictions), predictions["square20.png"]) == (102, "'=box")
    assert featx.predict(files["classifier"], drawing(600, "square"))["label"][0] == "=box"
    tab.open("/?view=label")
    assert tab.paths() == featx.suggest(store, 24)["path"].tolist()


def test_classes_are_renamed_and_merged_and_keep_their_keys(tab, store):
    def rename(old, new, advice=""):
        tab.open(f"/?label={old}")
        tab.push("Rename or merge")
        tab.keyboard.type(new)
        tab.says("#ask .advice", advice)
        tab.press("Enter")
        tab.says("#title", new)

    label_some(store)
    rename("stripes", "Square", "only in case")
    rename("ring", "square", "will be merged")
    expect(tab.locator("#chips button")).to_have_text(["2square", "3Square", "Renumber"])
    tab.press("Control+z")
    expect(tab.locator("#chips button")).to_have_text(["1ring", "2square", "3Square"])

    tab.open("/?label=")
    tab.push("Select all")
    tab.says("#selection", "100 selected, 4 not shown")
    tab.keyboard.type("RING\n")
    tab.push("Use “ring”")
    tab.says("#status", "Saved")
    counts = featx.labels(store)["label"].value_counts().to_dict()
    assert counts == {"ring": 102, "square": 2, "Square": 2}


def test_words_examples_and_class_names(new_tab, server, tmp_path, siglip):
    store = featx.extract(tmp_path / "photos", tmp_path / "words", weights=siglip)
    server.start(store)
    (tab := new_tab()).press("/")
    tab.keyboard.type("blue\n")
    tab.says("#title", "blue")
    tab.loaded()
    assert kind_of(tab.paths()[0]) == "square"
    examples = []
    for position, name in ((0, "More like this"), (-1, "Less like this")):
        examples.append(tab.paths()[position])
        tab.tick(examples[-1])
        tab.push(name)
        expect(tab.locator("#query").get_by_alt_text(examples[-1])).to_be_visible()
    vectors = dict(zip(store.to_frame()["path"], store.features(), strict=True))
    liked, unliked = map(vectors.get, examples)
    expected = featx.query(store, liked, 48, text="blue", not_=unliked, combine=True)
    assert tab.paths() == expected["path"].tolist()

    tab.push("Name classes")
    tab.keyboard.type("ring, square, stripes\n")
    tab.says("#title", "Taken for ring")
    tab.loaded()
    assert set(map(kind_of, tab.paths())) == {"ring"} and not given_labels(store)


def test_a_page_of_sure_guesses_takes_one_key(tab, store):
    label_some(store, 8)
    tab.open("/?view=review&predicted=square")
    doubted, *sure = tab.selected()
    tab.tick(doubted)
    tab.press("Enter")
    tab.says("#state", "passed over")
    accepted = featx.labels(store).query("origin == 'page'")
    assert set(accepted["path"]) == set(sure) and set(accepted["label"]) == {"square"}
    assert len(sure) > 10


def test_findings_are_accepted_or_dismissed_with_one_key(tab, server, store):
    label_some(store, 35)
    featx.labels(store, add={"ring07.png": "square", "stripes09.png": "ring"})
    tab.follow("Audit")
    accepted, dismissed = tab.paths()
    tab.press("Enter", "Delete")
    expect(tab.locator("#grid .score")).to_have_text(["accepted", "dismissed"])
    tab.press("Control+a", "Enter")
    tab.says("#status", "These have a verdict")
    assert [labels_of(store)[one] == kind_of(one) for one in (accepted, dismissed)] == [True, False]
    server.start(store)
    tab.reload()
    tab.says("#state", "Nothing is left")
    assert "wrong_label" not in set(featx.audit(store)["issue"])
    tab.press("Control+z")
    tab.says("#issue-filters", "Wrong labels1")
    tab.follow("Copies")
    expect(tab.get_by_alt_text("Keep ring00.png")).to_be_visible()
    tab.press("Enter")
    tab.says("#status", "1 accepted finding")
    listed = tab.evaluate("async () => (await fetch('api/download/audit.csv')).text()")
    assert re.search(r"onerror.*,copy,.*,accepted", listed)


def test_a_region_of_the_map_is_selected_and_labelled(tab, store):
    tab.open("/?view=map")
    box = tab.locator("canvas").bounding_box()
    tab.push("Select a region")
    tab.mouse.move(box["x"] + 12, box["y"] + 8)
    tab.mouse.down()
    for across, down in ((0.5, 0.01), (0.5, 0.99), (0.01, 0.99)):
        tab.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    tab.mouse.up()
    expect(tab.locator("#grid li").first).to_be_visible()
    tab.keyboard.type("west\n")
    tab.says("#legend", "west")
    places = pd.DataFrame(tab.evaluate("async () => (await fetch('api/map')).json()"))
    west = set(given_labels(store))
    assert set(places.query("x < 0.49")["path"]) <= west <= set(places.query("x < 0.51")["path"])

    with tab.expect_response(re.compile(r"thumbnail\?path=[^&]*$")):
        tab.push("Zoom in")


def test_the_detail_view_follows_the_selection(tab, store):
    label_some(store, 8)
    tab.tick("square20.png")
    tab.press(" ")
    tab.says("#detail-path", "square20.png")
    expect(tab.locator("#likeliest button").first).to_contain_text("square")
    tab.says("#familiar", "amiliar")
    tab.wait_for_function("() => document.querySelector('#detail img').naturalWidth > 600")
    tab.locator("#likeliest button").first.click()
    tab.says("#detail-path", "square21.png")
    tab.press("Escape")
    tab.shows("square20.png", "square")
