"""Headless Chromium and Firefox on the studio's page, with a microphone that plays a file."""

import base64
import copy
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


# Firefox's stand-in microphone only hums, so this plays a file into the page's stream.
_PLAY_TO_MICROPHONE = """
const open = navigator.mediaDevices?.getUserMedia.bind(navigator.mediaDevices);
if (open) navigator.mediaDevices.getUserMedia = async (wanted) => {
  (await open(wanted)).getTracks()[0].stop();
  const context = new AudioContext();
  const bytes = Uint8Array.from(atob("%s"), (letter) => letter.charCodeAt());
  const source = new AudioBufferSourceNode(context, { loop: true });
  source.buffer = await context.decodeAudioData(bytes.buffer);
  const { stream } = source.connect(context.createMediaStreamDestination());
  source.start();
  return stream;
};
"""
PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "media.autoplay.default": 0,
    "network.proxy.type": 0,
}


@contextmanager
def chromium(microphone=None):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "needs chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    flags = [*FLAGS, *([f"--use-file-for-fake-audio-capture={microphone}"] if microphone else [])]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags, timeout=PATIENCE)
        browser.scripts = [WATCH_AUDIO]
        yield browser
        browser.close()


@contextmanager
def firefox(microphone):
    """The system's own build, over WebDriver BiDi."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    require(path, "needs firefox on the PATH")
    expect.set_options(timeout=PATIENCE)
    options = dict(channel="moz-firefox", firefox_user_prefs=PREFERENCES, timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(executable_path=path, **options)
        sound = base64.b64encode(microphone.read_bytes()).decode()
        browser.scripts = [WATCH_AUDIO, _PLAY_TO_MICROPHONE % sound]
        yield browser
        browser.close()


BROWSERS = {"chromium": chromium, "firefox": firefox}


class Tab:
    """A fresh profile. Finding things goes by their labels, within the view that is open."""

    def __init__(self, browser, url):
        self.url, self.complaints, self.expected, self.asked = url, [], [], []
        self.is_firefox = browser.browser_type.name == "firefox"
        permissions = None if self.is_firefox else ["microphone"]
        self.context = browser.new_context(viewport=SIZES["desktop"], permissions=permissions)
        self.context.set_default_timeout(PATIENCE)
        for script in browser.scripts:
            self.context.add_init_script(f"{{{script}}}")
        self._open_page()

    def another(self):
        """A second tab of the same profile, which closes with this one."""
        other = copy.copy(self)
        other._open_page()
        return other

    def _open_page(self):
        self.page = page = self.context.new_page()
        self.view = page.locator(".view:not([hidden])")
        page.on("request", lambda request: self.asked.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("console", lambda message: self.complaints.append(message.text))

    def close(self):
        """Chromium itself logs every refused request, so a test names those that it expects."""
        self.context.close()
        unexpected = [c for c in self.complaints if not any(e in c for e in self.expected)]
        assert not unexpected, unexpected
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

    def confirm(self, answer="Delete"):
        self.button(answer, self.page.get_by_role("dialog")).click()

    def undo(self):
        self.button("Undo", self.page.locator("#undo")).click()

    def decline_undo(self):
        self.button("Dismiss", self.page.locator("#undo")).click()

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
