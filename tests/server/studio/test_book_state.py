"""The Book view through stops, second presses, other tabs and failures, with a stand-in voice."""

import errno
import io
import os
import re
from contextlib import closing

import av
import numpy as np
import pytest
from playwright.sync_api import expect
from support import narration as fixtures
from support.books import epub_members, zipped
from support.browser import Tab
from support.narration import KEY, PLAIN_BOOK, held_voice
from support.serving import served
from support.tools import eventually

from tonearm import Audio
from tonearm.server.state import book_store

pytestmark = pytest.mark.slow
model = fixtures.model


@pytest.fixture
def tab(browser, model):
    with served(device="cpu") as server, closing(Tab(browser, server.url)) as tab:
        tab.server = server
        tab.open("book")
        yield tab


def shows(tab, state):
    expect(tab.view.locator("article header .tag")).to_have_text(state)


def finish(tab, book=PLAIN_BOOK):
    tab.choose_file("Salt.txt", book)
    tab.button("Narrate").click()
    shows(tab, "Finished")


def test_notices_and_left_out_text_are_shown(tab):
    tab.choose_file("café.txt", "Zoë’s café was très calme, with crème brûlée.".encode("cp1252"))
    expect(tab.view.locator("article .notices")).to_contain_text("Windows-1252")
    expect(tab.view.get_by_text("Not read out")).to_be_hidden()
    notes = "".join(f'<aside epub:type="footnote"><p>Note {n}.</p></aside>' for n in range(230))
    members = epub_members()
    members["OPS/text/one.xhtml"] += f"<p>So it ended.</p>{notes}"
    tab.choose_file("book.epub", zipped(members))
    reason = tab.view.locator(".reasons > li").first
    expect(reason.locator("summary")).to_have_text(re.compile(r"Note23\d"))
    reason.locator("summary").click()
    expect(reason.locator("li")).to_have_count(200)
    expect(reason.locator("li").nth(1)).to_have_text(
        re.compile("Chapter 1 · after .*ended.*Note 0")
    )
    tab.button("Show more").click()
    expect(reason).to_contain_text("Note 229.")
    expect(tab.button("Show more")).to_have_count(0)
    tab.look("left-out")


def test_the_earlier_file_stays_labelled_when_a_second_narration_is_stopped(tab, model):
    finish(tab)
    first = tab.download(tab.button("Download"))
    tab.view.get_by_text("More settings").click()
    tab.field("Seed").fill("2")
    tab.view.get_by_role("slider", name="Speed").fill("1.5")
    tab.field("Format").select_option("flac")
    with held_voice(model):
        tab.button("Narrate with these settings").click()
        expect(tab.view).to_contain_text("0 of 4 pieces")
        tab.button("Stop").click()
        shows(tab, "Stopped")
    files = tab.view.locator(".editions li")
    expect(files).to_have_text([re.compile(r"earlier M4B.*M4B · Default voice · \d+ s")])
    assert tab.download(tab.button("Download the earlier M4B")) == first
    tab.look("earlier")
    tab.button("Resume").click()
    expect(files).to_contain_text(["FLAC · Default voice · 1.5×", "Download the earlier M4B"])
    assert tab.download(tab.button("Download"))[0] == "Salt.flac"


def test_a_redo_is_done_once_keeps_the_focus_and_outlasts_a_stop(tab, model):
    finish(tab, f"{KEY}\n\nThen it rained.\n\n{KEY}".encode())
    tab.view.locator(".chapters summary").click()
    pieces, said = tab.view.locator(".pieces li"), len(model.said)
    with held_voice(model):
        tab.button("Redo piece 3").dblclick()
        expect(tab.view).to_contain_text("Narrating:")
        expect(tab.button("Redo piece 3")).to_be_focused()
        tab.button("Stop").click()
        expect(tab.view).to_contain_text("1 piece still to redo")
    expect(pieces.last).to_contain_text("To be redone")
    tab.button("Resume").dblclick()
    expect(pieces.last).to_contain_text("2 takes")
    shows(tab, "Finished")
    expect(pieces.first).not_to_contain_text("takes")
    assert model.said[said:] == [KEY]


def test_unused_pieces_can_be_cleared(tab):
    finish(tab)
    tab.view.get_by_text("More settings").click()
    tab.field("Seed").fill("2")
    tab.button("Narrate with these settings").click()
    tab.button("Clear them").click()
    tab.confirm()
    expect(tab.button("Clear them")).to_have_count(0)
    assert len(list(book_store.stored_books()[0].folder.glob("*/*.wav"))) == 4


def test_tabs_follow_each_other_and_a_deletion_can_be_undone(tab):
    other = tab.another()
    other.open("book")
    tab.page.bring_to_front()
    finish(tab)
    shows(other, "Finished")
    tab.button("Delete the book").dblclick()
    tab.confirm()
    expect(tab.view).to_contain_text("No book yet")
    tab.undo()
    assert tab.download(tab.button("Download"))[0] == "Salt.m4b"
    tab.button("Delete the book").click(delay=500)  # A quicker removal is a second press.
    tab.confirm()
    tab.decline_undo()
    expect(other.view).to_contain_text("No book yet")
    eventually(lambda: not book_store.stored_books())


def test_a_full_disk_is_named_and_its_error_goes_with_the_next_try(tab, model, monkeypatch):
    def sync(_):
        if model.said:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    tab.choose_file("Salt.txt", PLAIN_BOOK)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        tab.button("Narrate").click()
        expect(tab.view).to_contain_text("cannot write to its disk: No space left on device.")
    tab.look("full")
    tab.button("Try again").click()
    shows(tab, "Finished")
    expect(tab.view).not_to_contain_text("No space")


def test_a_restart_is_explained_and_the_book_resumes(browser, model):
    with held_voice(model), served(device="cpu") as server:
        tab = Tab(browser, server.url)
        tab.expected += ["ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "status of 503"]
        tab.open("book")
        tab.choose_file("Salt.txt", PLAIN_BOOK)
        tab.button("Narrate").click()
        expect(tab.view).to_contain_text("Narrating:")
    with served(device="cpu", port=server.port), closing(tab):
        expect(tab.view).to_contain_text("The server stopped before the book was finished.")
        tab.button("Resume").click()
        shows(tab, "Finished")
        expect(tab.view).not_to_contain_text("The server stopped")


def test_a_novel_is_stopped_resumed_and_downloaded_whole(tab, model):
    def say(take):
        """Briefly, or the pieces would fill a gigabyte."""
        model.said.append(take.piece.text)
        take.emit(Audio(0.2 * np.sin(np.arange(800, dtype="f4")), model.rate))
        take.finish()

    def chapter(number):
        rest = "the boats lay still in the harbour while the men walked home along the wall"
        sentences = (f"On day {number} of year {n} {rest}, and {KEY.lower()}" for n in range(29))
        return f"# Chapter {number}\n\n{' '.join(sentences)}\n\n"

    model._say = say
    tab.choose_file("Novel.md", (novel := "".join(map(chapter, range(1, 121)))).encode())
    chapters = tab.view.locator(".chapters summary")
    expect(chapters).to_have_count(120)
    tab.view.get_by_text("More settings").click()
    tab.field("Check each piece against its text").uncheck()
    tab.button("Narrate").click()
    expect(tab.view).to_contain_text(re.compile(r"[1-9][\d,]+ of 3,600 pieces"))
    tab.button("Stop").click()
    shows(tab, "Stopped")
    tab.reload()
    tab.button("Resume").click()
    shows(tab, "Finished")
    chapters.last.click()
    expect(tab.view.locator(".pieces li").last).to_contain_text("On day 120 of year 28")
    with av.open(io.BytesIO(tab.download(tab.button("Download"))[1])) as book:
        titles = [chapter["metadata"]["title"] for chapter in book.chapters()]
    assert titles == [f"Chapter {number}" for number in range(1, 121)]
    assert len(novel) > 500_000 and len(set(model.said)) == 3600 and len(model.said) < 3650
