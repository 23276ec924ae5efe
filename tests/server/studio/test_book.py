"""The Book view."""

import io
import re
from contextlib import closing
from dataclasses import replace

import av
import pytest
from playwright.sync_api import expect
from support import kokoro
from support.books import epub_members, zipped
from support.browser import Tab
from support.serving import served
from support.studio import MARKUP, SAID, fix_seed, heard
from support.tools import eventually

import tonearm

pytestmark = pytest.mark.slow


def test_a_book_is_narrated_and_its_doubtful_piece_redone(tab, server, held, monkeypatch):
    is_deaf, listen = True, tonearm.Transcriber.transcribe_each

    def mishear(self, audios, **options):
        for result in listen(self, audios, **options):
            yield replace(result, segments=[]) if is_deaf and "still" in result.text else result

    monkeypatch.setattr(tonearm.Transcriber, "transcribe_each", mishear)
    tab.expect_refusals(400)
    tab.open("book")
    tab.look("empty")
    tab.choose_file("scan.epub", b"%PDF-1.7")
    expect(tab.error_beside("Drop or choose a book")).to_contain_text("scan.epub is a PDF")
    tab.look("failed")
    text = f"Chapter 1\n\nThe boats lay still in the water.\n\nChapter 2\n\nHome. {MARKUP[-11:]}"
    tab.choose_file("Salt and Rope.txt", text.encode("utf-16"))
    chapters = tab.view.locator(".chapters summary")
    expect(chapters).to_contain_text(["Chapter 1", "Chapter 2"])
    chapters.last.click()
    expect(tab.view.locator(".chapters")).to_contain_text("Home. <b>bold</b>")
    tab.look("new")

    fix_seed(tab)
    tab.button("Narrate").click()
    expect(tab.view.get_by_text(re.compile(r"Narrating: \d+%"))).to_be_visible()
    tab.reload()
    expect(tab.view.get_by_text(re.compile(r"Narrating: \d+%"))).to_be_visible()
    tab.look("busy")
    tab.button("Stop").click()
    tab.button("Resume").click()
    held.set()
    expect(tab.view.get_by_text("Finished", exact=True)).to_be_visible()
    doubts = tab.view.locator(".doubts")
    expect(doubts).to_contain_text("The boats lay still in the water.")
    tab.look("done")
    with tab.page.expect_response("**/pieces/2/content") as piece:
        tab.button("Play piece 2", doubts).click()
    is_deaf = False
    assert "still" in heard(server, server.http.get(piece.value.url).content)

    tab.button("Redo piece 2", doubts).click()
    expect(tab.button("Redo piece 2", doubts)).to_have_count(0)
    expect(tab.view.get_by_role("heading", name="Salt and Rope")).to_be_focused()
    name, file = tab.download(tab.button("Download"))
    with av.open(io.BytesIO(file)) as book:
        assert [c["metadata"]["title"] for c in book.chapters()] == ["Chapter 1", "Chapter 2"]
    assert name == "Salt and Rope.m4b" and {"still", "chapter"} <= set(heard(server, file))

    tab.choose_file("book.epub", zipped(epub_members()))
    expect(chapters).to_contain_text(["The Harbour", "The Sea", "Home"])
    for left in (tab.view.get_by_text("Finished", exact=True), tab.view.get_by_text("No book yet")):
        tab.button("Delete the book").click(delay=500)  # A quicker removal is a second press.
        tab.confirm()
        expect(left).to_be_visible()
    tab.decline_undo()
    eventually(lambda: server.http.get("/v1/books").json()["data"] == [])


def test_a_book_begun_through_the_api_goes_on_with_its_own_settings(tab, server):
    path = server.http.post("/v1/books", files={"file": ("a.txt", SAID)}).headers["location"]
    settings = {"voice": "alloy", "pronunciations": {"boat": "ship"}, "check": False}
    assert server.http.post(f"{path}/narrate", json=settings).is_success
    eventually(lambda: server.http.get(path).json()["status"] == "completed")
    tab.open("book")
    expect(tab.view.get_by_role("radio", name="Alloy")).to_be_checked()
    with tab.page.expect_response("**/narrate"):
        tab.button("Narrate with these settings").click()
    assert tab.sent("/narrate") == settings | {"response_format": "m4b"}
    tab.page.close()
    assert server.http.delete(path).is_success


def test_a_kokoro_book_is_previewed_narrated_and_heard(browser, monkeypatch, tmp_path):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    models = [f"kokoro={kokoro.folder()}", "whisper-tiny"]
    with served(models=models, device="cpu") as server, closing(Tab(browser, server.url)) as tab:
        tab.open("book")
        tab.choose_file("boat.md", f"# Morning\n\n{SAID}\n\n# Evening\n\nIt cost $2.".encode())
        tab.view.get_by_text("George", exact=True).click()
        tab.view.locator(".chapters summary").last.click()
        tab.button("With phonemes").click()
        script = tab.page.get_by_role("dialog")
        expect(script).to_contain_text(re.compile(r"It cost two dollars\./.*kˈɒst.*/"))
        tab.look("script")
        tab.confirm("Close")

        tab.button("Narrate").click()
        expect(tab.view).to_contain_text("5 of 5 pieces made · none is doubtful")
        expect(tab.view.locator(".editions")).to_contain_text("M4B · Voice: bm_george")
        expect(tab.view.locator(".pieces").last).to_contain_text("Said as: It cost two dollars.")
        expect(tab.button("Play piece 5")).to_be_enabled()
        expect(tab.button("Redo piece 5")).to_have_count(0)  # It would only come out the same.
        file = tab.download(tab.button("Download"))[1]
        assert {"morning", "kitchen", "yellow", "evening"} <= set(heard(server, file))
