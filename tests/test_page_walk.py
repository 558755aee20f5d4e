"""A seeded random walk over two tabs, with reloads and a killed server."""

import json
import os
import random
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from helpers import KINDS, fill, labels_of, serving
from pages import expect, tabs

import featx

STEPS = int(os.environ.get("FEATX_TEST_STEPS", 80))
CLASSES = ("tulips", "daisy", "lupin")
PATHS = [f"{kind}{number}.png" for kind in KINDS for number in range(3)]
_SHOWN = """() => Object.fromEntries([...document.querySelectorAll("#grid li")].map((tile) =>
    [tile.querySelector("img").alt, tile.querySelector(".label")?.textContent ?? ""]))"""


class Walker:
    """One tab, with its own account of what it may undo and redo."""

    def __init__(self, tab, store, chance):
        self.tab, self.store, self.chance = tab, store, chance
        self.undos, self.redos, self.outcomes = [], [], []

    def label(self):
        tab, chance, name = self.tab, self.chance, self.chance.choice(CLASSES)
        tab.press("Escape", "Escape")
        if chance.random() < 0.5:
            tab.tick(*chance.choices(PATHS, k=3))  # a second tick unticks
        else:
            tab.press(*chance.choices(["ArrowRight", "ArrowLeft"], k=3))
        chosen, shown, before = tab.selected(), tab.evaluate(_SHOWN), labels_of(self.store)
        chips = {text[1:]: text[0] for text in tab.locator("#chips button").all_text_contents()}
        tab.keyboard.type(chips[name] if name in chips and chance.random() < 0.5 else f"{name}\n")
        is_stale = any(shown[path] != before[path] for path in chosen)
        after = self._outcome(before, before | dict.fromkeys(chosen, name), must_fail=is_stale)
        if changed := {
            path: (before[path], name) for path in chosen if after[path] != before[path]
        }:
            self.undos, self.redos = [*self.undos, changed], []

    def undo(self):
        self._take_back("Control+z", self.undos, self.redos)

    def redo(self):
        self._take_back("Control+y", self.redos, self.undos)

    def reload(self):
        self.tab.reload()
        self.tab.loaded()
        self.tab.freeze()

    def _take_back(self, key, steps, others):
        before, step = labels_of(self.store), steps[-1] if steps else {}
        self.tab.press("Escape", "Escape", key)
        wanted = before | {path: was for path, (was, _) in step.items()}
        is_stale = any(before[path] != now for path, (_, now) in step.items())
        after = self._outcome(before, wanted, must_fail=is_stale)
        if step and self.outcomes[-1] != "offline":
            steps.pop()
            others += [{path: pair[::-1] for path, pair in step.items()}] * (after != before)

    def _outcome(self, before, wanted, must_fail):
        """The store has changed as the page says, and in no other way."""
        tab = self.tab
        tab.settled()
        problems, after = tab.locator("#problems p", has_text="Close"), labels_of(self.store)
        if not problems.count():
            assert after == wanted and not must_fail
            assert wanted == before or tab.evaluate(_SHOWN) == after
            self.outcomes.append("saved")
            return after
        assert after == before
        self.outcomes.append("offline" if "not answer" in problems.inner_text() else "refused")
        if self.outcomes[-1] == "refused":
            tab.wait_for_function(f"now => JSON.stringify(({_SHOWN})()) === now", arg=_json(after))
        problems.get_by_role("button", name="Skip this step").or_(
            problems.get_by_role("button", name="Close")
        ).first.click()
        expect(problems).to_have_count(0)
        return after


def _json(labels):
    return json.dumps(labels, separators=(",", ":"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FEATX_TEST_WALKS", 1))))
def test_the_store_always_equals_what_the_page_has_shown_as_saved(browser, tmp_path, extract, seed):
    store, chance = extract(fill(tmp_path / "photos", PATHS)).path, random.Random(seed)
    with ExitStack() as stack:
        address, server = stack.enter_context(serving(store))
        new_tab = stack.enter_context(tabs(browser, address))
        walkers = [Walker(new_tab(), store, chance) for _ in range(2)]
        for walker in walkers:
            walker.tab.freeze()
        for step in range(STEPS):
            is_down = 0 <= step - STEPS // 2 < 6
            if step == STEPS // 2:
                server.kill()
                server.wait()
            elif step == STEPS // 2 + 6:
                stack.enter_context(serving(store, "--port", str(urlsplit(address).port)))
            if chance.random() < 0.3:
                walkers.reverse()
                walkers[0].tab.bring_to_front()
            moves = ["label"] * 5 + ["undo"] * 3 + ["redo"] + ["reload"] * (not is_down)
            getattr(walkers[0], chance.choice(moves))()
    assert {"saved", "refused", "offline"} == {one for each in walkers for one in each.outcomes}
    assert len(featx.labels(store, history=True)) > STEPS / 5
