"""Headless Chromium on the studio's page, with a microphone that plays a file."""

import os
import re
import shutil
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from support.tools import require

PATIENCE = 180_000  # milliseconds; it only ends a test that would otherwise hang
SIZES = {"phone": {"width": 375, "height": 760}, "desktop": {"width": 1280, "height": 860}}
FLAGS = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
    --disable-component-update --no-proxy-server --use-fake-device-for-media-stream
""".split()  # noqa: SIM905

# Notes when each block of streamed audio is to sound, on the clocks of the device and the page.
WATCH_AUDIO = """
window.blocks = [];
const { start, stop } = AudioBufferSourceNode.prototype;
AudioBufferSourceNode.prototype.start = function (when) {
  const { context, buffer } = this;
  const wait = when - context.currentTime + context.baseLatency + context.outputLatency;
  const at = performance.now() + 1000 * wait;
  blocks.push((this.note = { when, at, samples: buffer.length, now: context.currentTime }));
  start.call(this, when);
};
AudioBufferSourceNode.prototype.stop = function () {
  this.note.isStopped = true;
  stop.call(this);
};
"""
_UNLABELLED = """() => [...document.querySelectorAll("button, input, select, textarea, progress")]
  .filter((e) => e.checkVisibility() && !e.ariaLabel && !e.labels?.length)
  .filter((e) => !(e.matches("button") && e.textContent))
  .map((e) => e.outerHTML)"""


@contextmanager
def chromium(microphone=None):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "needs chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    flags = [*FLAGS, *([f"--use-file-for-fake-audio-capture={microphone}"] if microphone else [])]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags, timeout=PATIENCE)
        yield browser
        browser.close()


class Tab:
    """A fresh profile. Finding things goes by their labels, within the view that is open."""

    def __init__(self, browser, url):
        self.url, self.complaints, self.expected, self.asked = url, [], [], []
        self.context = browser.new_context(viewport=SIZES["desktop"], permissions=["microphone"])
        self.context.set_default_timeout(PATIENCE)
        self.page = page = self.context.new_page()
        self.view = page.locator(".view:not([hidden])")
        page.add_init_script(WATCH_AUDIO)
        page.on("request", lambda request: self.asked.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("console", lambda message: self.complaints.append(message.text))

    def close(self):
        """Chromium itself logs every refused request, so a test names those that it expects."""
        self.context.close()
        assert [c for c in self.complaints if not any(e in c for e in self.expected)] == []
        assert all(url.removeprefix("blob:").startswith(self.url) for url in self.asked)

    def expect_refusals(self, *statuses):
        self.expected += [f"the server responded with a status of {status}" for status in statuses]

    def open(self, view):
        self.page.goto(f"{self.url}/#{view}")
        expect(
            self.page.locator(f"#view-{view}").get_by_role("button", name="Code")
        ).to_be_visible()

    def reload(self):
        self.page.reload()
        expect(self.button("Code")).to_be_visible()

    def button(self, name, within=None):
        return (within or self.view).get_by_role("button", name=name, exact=True)

    def field(self, label, within=None):
        return (within or self.view).get_by_label(label, exact=True)

    def error_beside(self, label):
        return self.field(label).locator("xpath=ancestor::*[@data-params][1]").get_by_role("alert")

    def choose_file(self, name, data):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
        self.view.locator("input[type=file]").set_input_files(file)

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    def confirm(self):
        self.button("Delete", self.page.get_by_role("dialog")).click()

    def code(self):
        """The view's request as curl, and as Python."""
        self.button("Code").click()
        listings = self.page.locator("dialog pre").all_text_contents()
        self.look("code")
        self.page.keyboard.press("Escape")
        return listings

    def look(self, state):
        """Checks that all is labelled and fits a phone. With TONEARM_SCREENSHOTS naming a folder,
        it also saves this state at both widths, light and dark.
        """
        page, folder = self.page, os.environ.get("TONEARM_SCREENSHOTS")
        assert page.evaluate(_UNLABELLED) == []
        assert page.locator("main img, main b").count() == 0  # Tests type these as markup.
        for size, scheme in product(SIZES, ("dark", "light") if folder else ("light",)):
            page.set_viewport_size(SIZES[size])
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), size
            if folder:
                view = re.sub(r".*#", "", page.url)
                page.emulate_media(color_scheme=scheme)
                page.wait_for_timeout(300)  # Waveforms are drawn again after a resize.
                path = Path(folder, f"{view}-{state}-{size}-{scheme}.png")
                page.screenshot(path=path, full_page=True, caret="initial")
