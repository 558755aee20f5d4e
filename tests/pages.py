"""A server in a thread, and a tab with the moves that a person makes."""

import base64
import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect

import featx
from featx.web.api import make_app
from featx.web.workbench import Workbench

expect.set_options(timeout=30_000)


class Server:
    """It starts at once, as this process has featx loaded, and keeps its port over restarts."""

    port, _running = 0, None

    def start(self, store, token=None):
        self.stop()
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}/"
        app = make_app(Workbench(featx.Store.of(store)), token)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        self._running = server, threading.Thread(target=server.run, args=[[listener]])
        self._running[1].start()

    def stop(self):
        if self._running:
            self._running[0].should_exit = True
            self._running[1].join()
            self._running = None


class Tab:
    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def open(self, address="/"):
        self.page.goto(address)
        self.loaded()

    def loaded(self):
        expect(
            self.page.locator("#grid li, #state.empty:visible, #legend span").first
        ).to_be_visible()

    def tile(self, path):
        return self.page.locator("#grid li").filter(has=self.page.get_by_alt_text(path, exact=True))

    def tick(self, *paths):
        for path in paths:
            self.tile(path).locator("input").click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def push(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()
        self.loaded()

    def give(self, name, *paths):
        self.tick(*paths)
        self.page.keyboard.type(f"{name}\n")
        self.shows(paths[-1], name)

    def shows(self, path, label):
        expect(self.tile(path).locator(".label:not(.guess)")).to_have_text([label] * bool(label))

    def says(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def settled(self):
        expect(self.page.locator("#status")).not_to_contain_text("Saving")

    def paths(self, which=""):
        pictures = self.page.locator(f"#grid li{which} img:first-child")
        return pictures.evaluate_all("images => images.map(image => image.alt)")

    def selected(self):
        return self.paths("[aria-selected=true]")

    def freeze(self):
        """As a tab in the background, which learns nothing new."""
        self.page.evaluate(
            "Object.defineProperty(document, 'hidden', {value: true, configurable: true})"
        )
        self.page.wait_for_timeout(300)

    def send_file(self, way, content, name="a"):
        self.page.evaluate(
            """([way, data, name]) => {
                const bytes = Uint8Array.from(atob(data ?? ""), c => c.charCodeAt());
                const file = new File([bytes], name);
                if (data === null) file.arrayBuffer = () => Promise.reject();  // as a folder does
                const files = {files: [file], types: ["Files"]};
                const event = new Event(way, {cancelable: true});
                Object.assign(event, {dataTransfer: files, clipboardData: files});
                document.dispatchEvent(event);
            }""",
            [way, content and base64.b64encode(content).decode(), name],
        )


@contextmanager
def tabs(browser, address):
    """Yields a way to open one. No tab may meet a script error, an alert or another site."""
    faults = []

    def is_own(request):
        return address[:-1] in request.url or request.url.startswith("data:")

    def new_tab():
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: is_own(request) or faults.append(request))
        (tab := Tab(page)).open()
        return tab

    with browser.new_context(base_url=address, viewport={"width": 1280, "height": 800}) as context:
        yield new_tab
    assert not faults
