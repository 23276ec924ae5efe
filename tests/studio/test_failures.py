"""What the page says when the server, the browser or the connection fails."""

import asyncio
import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.browser import Tab
from support.serving import served
from support.studio import MARKUP, SAID, waiting_requests
from support.tools import voiced

import tonearm
from tonearm.errors import ModelError

pytestmark = pytest.mark.slow


def test_late_failures_are_in_the_servers_words_and_lose_nothing(tab, monkeypatch):
    def fail(*arguments, **options):
        raise ModelError(f"The device is out of memory. {MARKUP}")

    async def break_off(*arguments, **options):
        yield tonearm.Audio(voiced(1), 24_000)
        await asyncio.to_thread(is_playing.wait)
        fail()

    is_playing = threading.Event()
    monkeypatch.setattr(tonearm.Speaker, "astream", break_off)
    monkeypatch.setattr(tonearm.Composer, "compose_many", fail)
    monkeypatch.setattr(tonearm.Composer, "inspire", lambda *_, **__: tonearm.Plan("a polka"))
    tab.open("speak")
    tab.field("Text").fill(SAID)
    try:
        tab.button("Speak").click()
        expect(tab.view.get_by_role("article")).to_be_visible()
    finally:
        is_playing.set()
    expect(tab.view.get_by_role("alert")).to_contain_text("out of memory")
    expect(tab.view.get_by_role("article")).to_contain_text("Stopped early")

    tab.open("compose")
    tab.field("Caption").fill("something quick")
    tab.button("Write it for me").click()
    expect(tab.field("Caption")).to_have_value("a polka")
    tab.button("Undo").click()
    tab.button("Compose").click()
    expect(tab.view.locator(".job")).to_contain_text(f"out of memory. {MARKUP}")
    expect(tab.field("Caption")).to_have_value("something quick")
    tab.look("broken")
    tab.button("Dismiss").click()
    expect(tab.view.get_by_text("No takes yet")).to_be_visible()


@pytest.mark.parametrize("view, button", [("talk", "Start talking"), ("transcribe", "Record")])
def test_a_denied_microphone_says_what_to_do(tab, view, button):
    tab.context.clear_permissions()
    tab.context.grant_permissions([])
    tab.open(view)
    tab.button(button).click()
    expect(tab.view.get_by_role("alert")).to_contain_text("Allow it for this site")
    tab.look("denied")


def test_a_proxys_refusal_and_a_newer_studios_store_are_named(tab):
    tab.expect_refusals(413, 502)
    tab.open("models")
    tab.page.evaluate(
        "() => new Promise((done) => (indexedDB.open('tonearm', 2).onsuccess = done))"
    )
    tab.open("transcribe")
    tab.choose_file("long.wav", b"sound")
    next_request = waiting_requests(tab, "**/transcripts")
    for status, message in ((413, "with status 413"), (502, "cannot be reached")):
        tab.button("Transcribe").click()
        next_request().fulfill(status=status, body="<html>")
        expect(tab.view.get_by_role("alert")).to_contain_text(message)
    expect(tab.page.locator("#banner")).to_be_hidden()
    expect(tab.page.locator("#unsaved")).to_contain_text("Upgrade to see them")


def test_the_key_is_asked_for_and_a_lost_connection_comes_back(browser):
    with served(api_key="sésame") as server, closing(Tab(browser, server.url)) as tab:
        tab.expect_refusals(401)
        tab.expected.append("ERR_INTERNET_DISCONNECTED")
        tab.page.goto(f"{server.url}/#speak")
        dialog = tab.page.get_by_role("dialog")
        for key in ("wrong", "sésame"):
            tab.field("API key", dialog).fill(key)
            tab.page.keyboard.press("Enter")
            if key == "wrong":
                expect(dialog).to_contain_text("The API key is missing or wrong.")
                tab.look("key")
        expect(tab.button("Preview John")).to_be_visible()
        tab.field("Text").fill("Hello.")

        tab.context.set_offline(True)
        tab.button("Speak").click()
        expect(tab.view.get_by_role("alert")).to_contain_text("tonearm serve is still running")
        expect(tab.page.locator("#banner")).to_contain_text("reconnects")
        tab.look("lost")
        tab.context.set_offline(False)
        expect(tab.page.locator("#banner")).to_be_hidden()
        tab.button("Speak").click()
        expect(tab.button("Download")).to_be_visible()
        listings = tab.code()
        assert "sésame" not in "".join(listings) + tab.page.evaluate("JSON.stringify(localStorage)")
        assert all("TONEARM_API_KEY" in listing for listing in listings)
