"""Steps that the tests of several of the studio's views share."""

import os
import re
import subprocess
import sys

from playwright.sync_api import expect

from support.tools import eventually

SAID = "The kitchen window is open. Please bring the yellow boat."
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
WATCH_MICROPHONE = """if (navigator.mediaDevices) {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (wanted) => (window.heard = await open(wanted));
}"""


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def heard(server, file):
    return words(server.http.post("/v1/audio/transcriptions", files={"file": file}).json()["text"])


def run(listings, folder, output):
    """What each listing writes."""
    results = []
    for program, listing in zip(("sh", sys.executable), listings, strict=True):
        options = dict(cwd=folder, env=os.environ | {"no_proxy": "127.0.0.1"})
        subprocess.run([program, "-c", listing], check=True, capture_output=True, **options)
        if (folder / output).exists():
            results.append((folder / output).read_bytes())
            (folder / output).unlink()
    return results


def fix_seed(tab):
    """So that what Whisper hears is the same on every run."""
    tab.view.get_by_text("More settings").click()
    tab.field("Seed").fill("1")


def record(tab, seconds):
    tab.button("Record").click()
    expect(tab.view.locator("meter + .time")).to_have_text(
        re.compile(rf":(0[{seconds}-9]|[1-5]\d)")
    )
    tab.look("recording")
    tab.button("Stop recording").click()


def waiting_requests(tab, pattern):
    """Each goes to the server only when the test lets it."""
    routes = []
    tab.page.route(pattern, lambda route: routes.append(route))

    def next_one(method="POST"):
        while True:
            eventually(lambda: tab.page.title() and routes)
            if (route := routes.pop(0)).request.method == method:
                return route
            route.continue_()

    return next_one
