"""What the page says when the server, the browser or the connection fails."""

import asyncio
import errno
import re
import signal
import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.browser import Tab
from support.serving import as_file, command, served
from support.studio import MARKUP, SAID, WATCH_MICROPHONE, waiting_requests
from support.tools import voiced

import tonearm
from tonearm.errors import ModelError
from tonearm.server.state import downloads, loaded_models
from tonearm.server.state.job_queue import JobQueue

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
    if tab.is_firefox:
        pytest.skip("Firefox's driver cannot deny a permission")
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
        tab.button("Code").click()
        expect(dialog).to_contain_text("First set the environment variable TONEARM_API_KEY")


def test_a_job_that_the_server_forgot_is_explained_and_tried_again(tab, server, said, held):
    tab.expect_refusals(404)
    tab.open("transcribe")
    tab.choose_file("talk.wav", as_file(said))
    with tab.page.expect_response("**/v1/transcripts") as started:
        tab.button("Transcribe").click()
    assert server.http.delete(started.value.headers["location"]).is_success
    expect(tab.view.locator(".job")).to_contain_text("It has restarted")
    tab.reload()
    tab.look("forgotten")
    held.set()
    tab.button("Try again").click()
    expect(tab.button("Export SRT")).to_be_visible()
    expect(tab.view.locator(".job")).to_have_count(0)


def test_a_frozen_or_stopped_server_is_named_and_the_error_goes_when_it_is_back(
    browser, lfm, tmp_path
):
    models = ["-m", f"talker={lfm}", "-m", "whisper-tiny", "--weights", "fp32", "--device", "cpu"]
    with command(tmp_path / "log", *models) as server, closing(Tab(browser, server.url)) as tab:
        tab.expected += ["ERR_CONNECTION", "capture.js", "/v1/realtime"]  # The browsers log these.
        tab.page.add_init_script(WATCH_MICROPHONE)
        tab.open("transcribe")
        tab.open("talk")
        tab.button("Start talking").click()
        expect(tab.view.get_by_text(re.compile("Listening|Hearing you"))).to_be_visible()
        server.process.send_signal(signal.SIGSTOP)
        try:
            expect(tab.view.get_by_role("alert")).to_contain_text("cannot be reached")
            expect(tab.page.locator("#banner")).to_contain_text("not answering")
            assert not tab.page.evaluate("heard.active")
            tab.look("frozen")
        finally:
            server.process.send_signal(signal.SIGCONT)
        expect(tab.view.get_by_role("alert")).to_contain_text("The server is back")
        tab.button("Try again").click()
        expect(tab.view.get_by_text(re.compile("Listening|Hearing you"))).to_be_visible()
        expect(tab.view.get_by_role("alert")).to_have_count(0)

        server.process.kill()
        expect(tab.view.get_by_role("alert")).to_contain_text("cannot be reached")
        tab.open("transcribe")
        tab.button("Record").click()
        expect(tab.view.get_by_role("alert")).to_contain_text("cannot be reached")


def test_a_large_download_is_asked_about_with_its_size(tab, said, monkeypatch):
    def offline(*arguments, **options):
        loads.append(arguments)
        raise ModelError("The hub cannot be reached.")

    loads = []
    monkeypatch.setattr(downloads, "missing_bytes", lambda checkpoint: 3_100_000_000)
    monkeypatch.setattr(loaded_models, "load", offline)
    tab.expect_refusals(400)
    tab.open("transcribe")
    tab.choose_file("talk.wav", as_file(said))
    tab.field("Model").select_option("whisper-medium")
    tab.button("Transcribe").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text(re.compile("3.1 GB.*whisper-medium"))
    tab.look("download")
    tab.confirm("Not now")
    expect(tab.view.locator("form.busy, .job")).to_have_count(0)
    assert not loads
    tab.button("Transcribe").click()
    tab.confirm("Download")
    expect(tab.view.locator(".job")).to_contain_text("The hub cannot be reached.")


def test_a_full_disk_on_the_server_is_named_and_the_work_can_be_tried_again(tab, said, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    tab.open("transcribe")
    tab.choose_file("talk.wav", as_file(said))
    with monkeypatch.context() as patch:
        patch.setattr(JobQueue, "write", full)
        tab.button("Transcribe").click()
        expect(tab.view.locator(".job.failed")).to_contain_text("disk")
    tab.button("Try again").click()
    expect(tab.button("Export SRT")).to_be_visible()
    expect(tab.view.locator(".job")).to_have_count(0)
