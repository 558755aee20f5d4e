"""The page in Chromium, and its API."""

import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import httpx
import numpy as np
from playwright.sync_api import sync_playwright

import featx
from benchmarks.common import FEATX, SHARED, caltech_pool5, fresh, median_seconds, table, timed
from benchmarks.searching import caltech_fc7, real_store

_WINDOW = {"width": 1440, "height": 900}
_VISIBLE_PICTURES_LOADED = """() => {
    const images = [...document.querySelectorAll("#grid img")];
    const visible = images.filter((image) => image.getBoundingClientRect().top < innerHeight);
    return visible.length && visible.every((image) => image.naturalWidth);
}"""


@contextmanager
def serving(store):
    with subprocess.Popen(
        [*FEATX, "serve", store, "--port", "0"], stdout=subprocess.PIPE
    ) as server:
        try:
            address = re.search(r"http\S+", server.stdout.readline().decode())[0]
            time.sleep(8)  # it warms up while a person opens the link
            with httpx.Client(base_url=address, timeout=600) as client:
                client.event_hooks["response"] = [httpx.Response.raise_for_status]
                yield client
        finally:
            server.kill()


def first_page(browser, address):
    with browser.new_context(viewport=_WINDOW) as context:
        page = context.new_page()
        started = time.perf_counter()
        page.goto(address, wait_until="commit")
        page.wait_for_function(_VISIBLE_PICTURES_LOADED, polling=20)
        return time.perf_counter() - started


def measure(browser, store, refit):
    listing = store.listing()
    order = np.random.default_rng(0).permutation(len(listing.paths))
    paths, uploads = iter(listing.paths[order]), (SHARED / "data/caltech20").glob("*/*")
    last_pages = range(len(order) // 96, 0, -1)[:7]
    served = shutil.copytree(store.path, fresh("served")) if refit else store.path
    with serving(served) as api:
        seconds = [
            first_page(browser, str(api.base_url)),
            np.median([first_page(browser, f"{api.base_url}?page={page}") for page in last_pages]),
            median_seconds(
                lambda: api.get("api/search", params={"path": next(paths), "k": 48}), 30
            ),
            median_seconds(
                lambda: api.post("api/search?k=48", content=next(uploads).read_bytes()), 30
            ),
        ]
        if refit:
            api.put("api/labels", json={"labels": dict.fromkeys(listing.paths, "")})

            def review():
                return api.post("api/predictions", json={"passed": []})

            def teach(chosen, ask):
                labels = dict(zip(listing.paths[chosen], listing.labels[chosen], strict=True))
                api.put("api/labels", json={"labels": labels})
                return timed(ask)[0]

            teach(order[:495], review)
            fit = partial(api.get, "api/classifier")
            seconds.append(np.median([teach(order[n : n + 1], fit) for n in range(495, 500)]))
            seconds.append(teach(order[500:501], review))
    return [f"{1000 * value:,.0f}" for value in seconds] + [""] * (6 - len(seconds))


def page():
    featx.index(real_store("100000"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        columns = {
            "Milliseconds": [
                "First page, with its visible pictures",
                "The last full pages, median of 7",
                "48 neighbours of a stored image",
                "48 neighbours of an upload",
                "Refit at 500 labels",
                "Refit, and predict every image",
            ],
            "Caltech-101, `fc7`": measure(browser, caltech_fc7(), refit=True),
            "Caltech-101, `pool5`": measure(browser, caltech_pool5(), refit=True),
            "100,000 images, `fc7`": measure(browser, real_store("100000"), refit=False),
        }
    return table(list(columns), zip(*columns.values(), strict=True))


_ZOOM_IN_AND_OUT = """async () => {
    const canvas = document.querySelector("canvas"), box = canvas.getBoundingClientRect();
    const spot = {clientX: box.x + box.width * 0.45, clientY: box.y + box.height * 0.45};
    const gaps = [];
    let last = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < 360; frame++) {
        canvas.dispatchEvent(new WheelEvent("wheel", {...spot, deltaY: frame < 180 ? -8 : 8}));
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def _map_times(browser, store):
    with serving(store.path) as api, browser.new_context(viewport=_WINDOW) as context:
        page = context.new_page()
        page.set_default_timeout(600_000)

        def open_map():
            page.goto(f"{api.base_url}?view=map")
            page.wait_for_selector("#legend span")

        first, again = timed(open_map)[0], timed(open_map)[0]
        gaps = page.evaluate(_ZOOM_IN_AND_OUT)
        box = page.locator("canvas").bounding_box()
        page.click("#lasso")
        page.mouse.move(box["x"] + 5, box["y"] + 5)
        page.mouse.down()
        for across, down in ((0.5, 0.02), (0.5, 0.98), (0.02, 0.98)):
            page.mouse.move(
                box["x"] + across * box["width"], box["y"] + down * box["height"], steps=20
            )
        selecting = timed(lambda: (page.mouse.up(), page.wait_for_selector("#grid li")))[0]
    frames = ", ".join(f"{value:.0f}" for value in np.percentile(gaps, [50, 95, 100]))
    return [f"{first:.1f}", f"{again:.1f}", frames, f"{selecting:.2f}"]


def the_map():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        stores = {"Caltech-101": caltech_fc7(), "100,000": real_store("100000")}
        rows = [[name, *_map_times(browser, store)] for name, store in stores.items()]
    header = ["Images", "First layout, s", "Opening it again, s"]
    return table([*header, "Frames: median, 95th percentile, worst, ms", "Selecting half, s"], rows)
