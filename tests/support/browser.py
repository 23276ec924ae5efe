"""Headless Chromium and Firefox on the studio's page, with a microphone that plays a file."""

import base64
import copy
import os
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from support.tools import eventually, require

PATIENCE = 180_000  # milliseconds; it only ends a test that would otherwise hang
SIZES = {"phone": {"width": 375, "height": 760}, "desktop": {"width": 1280, "height": 860}}
FIREFOX_SECONDS = 210  # Twice its longest test. One that is still running has stalled.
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
_WATCH_REQUESTS = """
window.sent = {};
const { fetch } = window;
window.fetch = (url, options) => {
  if (typeof options?.body === "string") sent[url] = JSON.parse(options.body);
  return fetch(url, options);
};
"""
_UNLABELLED = """() => [...document.querySelectorAll("button, input, select, textarea, progress")]
  .filter((e) => e.checkVisibility() && !e.ariaLabel && !e.labels?.length)
  .filter((e) => !(e.matches("button") && e.textContent))
  .map((e) => e.outerHTML)"""

# Words that run over two lines. One that is wider than any line could be has to.
_BROKEN_WORDS = """() => {
  const [broken, range] = [[], new Range()];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    if (!text.parentElement.checkVisibility() || text.parentElement.closest("pre")) continue;
    const words = /(?<![^ \\n])\\p{L}{2,12}(?=[.,]?(?![^ \\n]))/gu;  // A line may end on each side.
    for (const { 0: word, index } of text.data.matchAll(words)) {
      range.setStart(text, index);
      range.setEnd(text, index + word.length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(word);
    }
  }
  return broken;
}"""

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
    "media.devices.unfocused.enabled": True,  # A second tab may have taken the focus.
    "media.autoplay.default": 0,
    "network.proxy.type": 0,
    "gfx.canvas.accelerated": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",  # So that it asks nobody.
}


@contextmanager
def chromium(microphone=None):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "needs chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    flags = [*FLAGS, *([f"--use-file-for-fake-audio-capture={microphone}"] if microphone else [])]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags, timeout=PATIENCE)
        browser.scripts = []
        yield browser
        browser.close()


@contextmanager
def firefox(microphone):
    """The system's own build, over WebDriver BiDi."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    require(path, "needs firefox on the PATH")
    expect.set_options(timeout=PATIENCE)
    with TemporaryDirectory() as home, _speakers(home) as env, sync_playwright() as playwright:
        browser = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=path,
            env=env | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # It allows another settings server.
            downloads_path=(downloads := Path(home, "downloads")),
            firefox_user_prefs=PREFERENCES,
            timeout=PATIENCE,
        )
        browser.downloads = downloads
        sound = base64.b64encode(microphone.read_bytes()).decode()
        browser.scripts = [_PLAY_TO_MICROPHONE % sound]
        watchdog = threading.Timer(FIREFOX_SECONDS, _kill_firefox)
        watchdog.start()
        try:
            yield browser
            browser.close()
        finally:
            watchdog.cancel()


def _kill_firefox():
    """Some of the driver's calls have no time limit, and fail only once the browser has gone."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.name().startswith("firefox"):
                child.kill()


@contextmanager
def _speakers(home):
    """Gives the environment of a silent sound server, as Firefox's audio clock needs a device."""
    require(shutil.which("pulseaudio"), "needs pulseaudio on the PATH")
    socket = Path(home, "sound")
    env = os.environ | dict(HOME=home, XDG_RUNTIME_DIR=home, PULSE_SERVER=f"unix:{socket}")
    protocol = f"module-native-protocol-unix auth-anonymous=1 socket={socket}"
    # Without norewinds, a new stream waits up to two seconds for the sink.
    modules = ["-L", "module-null-sink norewinds=1", "-L", protocol]
    words = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", "--realtime=no"]
    with subprocess.Popen([*words, *modules], env=env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(socket.exists)
            yield env
        finally:
            process.terminate()


BROWSERS = {"chromium": chromium, "firefox": firefox}
# Playwright's driver for a stock Firefox is experimental, and about one run in thirty stalls.
EACH_BROWSER = ["chromium", pytest.param("firefox", marks=pytest.mark.flaky(reruns=3))]


def _take_download(folder):
    """An empty file holds the name, until a .part file is moved onto it."""

    def is_whole():
        with suppress(FileNotFoundError):
            paths = list(folder.iterdir())
            return len(paths) == 1 and paths[0].suffix != ".part" and paths[0].stat().st_size

    eventually(is_whole)
    (path,) = folder.iterdir()
    data = path.read_bytes()
    path.unlink()
    return path.name, data


class Tab:
    """A fresh profile. Finding things goes by their labels, within the view that is open."""

    def __init__(self, browser, url):
        self.url, self.complaints, self.expected, self.asked = url, [], [], []
        self.is_firefox = browser.browser_type.name == "firefox"
        permissions = None if self.is_firefox else ["microphone"]
        self.context = browser.new_context(viewport=SIZES["desktop"], permissions=permissions)
        self.context.set_default_timeout(PATIENCE)
        for script in (WATCH_AUDIO, _WATCH_REQUESTS, *browser.scripts):
            self.context.add_init_script(f"{{{script}}}")
        self._open_page()

    def another(self):
        """A second tab of the same profile, which closes with this one."""
        other = copy.copy(self)
        other._open_page()
        return other

    def _open_page(self):
        self.page = page = self.context.new_page()
        self._devtools = None if self.is_firefox else self.context.new_cdp_session(page)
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

    def sent(self, path):
        """Waits for a JSON request to a path with this ending, and takes its body."""
        find = "(path) => Object.keys(sent).find((url) => url.endsWith(path))"
        eventually(lambda: self.page.evaluate(find, path))
        url = self.page.evaluate(find, path)
        return self.page.evaluate("(url) => [sent[url], delete sent[url]][0]", url)

    def download(self, button):
        if self.is_firefox:  # It saves the file, but Playwright is not told.
            button.click()
            return _take_download(self.context.browser.downloads)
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
        """Checks that all is labelled and fits a phone, and in Chromium also with 200% text.
        With TONEARM_SCREENSHOTS naming a folder, it saves this state at each size, and dark.
        """
        page, folder = self.page, os.environ.get("TONEARM_SCREENSHOTS")
        assert page.evaluate(_UNLABELLED) == []
        assert page.locator("main img, main b").count() == 0  # Tests type these as markup.
        name = f"{re.sub(r'.*#', '', page.url)}-{state}{'-firefox' * self.is_firefox}"
        for scale, size in product((1,) if self.is_firefox else (2, 1), SIZES):
            self._scale_text(scale)
            page.set_viewport_size(SIZES[size])
            if folder:
                self._save_picture(Path(folder, f"{name}-{size}-{100 * scale}.png"))
            fits = page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            broken = page.evaluate(_BROKEN_WORDS)
            assert fits and not broken, (size, scale, broken)
        if folder and not self.is_firefox:
            page.emulate_media(color_scheme="dark")
            self._save_picture(Path(folder, f"{name}-dark.png"))
            page.emulate_media(color_scheme="light")

    def _scale_text(self, scale):
        """As the browser's own setting does."""
        if self._devtools:
            self._devtools.send("Page.setFontSizes", {"fontSizes": {"standard": 16 * scale}})

    def _save_picture(self, path):
        """In a window as tall as the page, since `full_page` would undo the text's scale."""
        page, size = self.page, self.page.viewport_size
        height = page.evaluate("document.documentElement.scrollHeight")
        page.set_viewport_size(size | {"height": min(height, 8000)})
        page.wait_for_timeout(300)  # Waveforms are drawn again after a resize.
        page.screenshot(path=path, caret="initial")
        page.set_viewport_size(size)
