"""The Models view."""

import re
import threading

import pytest
from playwright.sync_api import expect
from support.tools import eventually

from tonearm.errors import Error
from tonearm.server import residents
from tonearm.weights import hub

pytestmark = pytest.mark.slow


def test_models_show_their_state_download_and_speed(tab, server, monkeypatch, tmp_path):
    def refused(*arguments, **options):
        (blobs := tmp_path / "models--openai--whisper-medium" / "blobs").mkdir(parents=True)
        with (blobs / "part.incomplete").open("wb") as file:
            file.truncate(900_000_000)
        while not fail.wait(1):
            (blobs / "part.incomplete").touch()
        raise Error(f"Cannot download config.json: {hub._reason(ConnectionError())}.")

    tab.expect_refusals(503)
    tab.open("models")
    row = tab.view.get_by_role("listitem").filter
    whisper = row(has=tab.page.get_by_role("heading", name="whisper-tiny", exact=True))
    expect(whisper).to_contain_text(re.compile("Loaded.*Licence: Apache-2.0.*154 MB"))
    expect(tab.view.locator(".tile").first).to_contain_text(re.compile(r"Memory[\d.]+ [MG]B"))
    speed = tab.view.locator(".tile", has_text="Speaking")
    eventually(lambda: server.speech().is_success and "real time" in speed.text_content())
    tab.look("done")
    tab.button("Unload tiny").click()
    tab.button("Load tiny").click()
    expect(tab.button("Unload tiny")).to_be_visible()
    assert server.is_loaded("tiny")

    fail = threading.Event()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(residents, "load", refused)
    try:
        tab.button("Download whisper-medium").click()
        expect(tab.view.get_by_text("Downloading whisper-medium: 900 MB of 3.1 GB")).to_be_visible()
        tab.look("busy")
    finally:
        fail.set()
    expect(tab.view.get_by_role("alert")).to_contain_text(re.compile("be reached.*choose a model"))
    tab.look("failed")
