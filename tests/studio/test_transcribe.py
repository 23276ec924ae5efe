"""The Transcribe view."""

import json
import re

import pytest
from playwright.sync_api import expect
from support.serving import as_file
from support.studio import SAID, run, words

pytestmark = pytest.mark.slow


def test_a_transcript_is_read_along_corrected_and_exported(tab, said, held, tmp_path):
    tab.expect_refusals(400)
    tab.open("transcribe")
    tab.look("empty")
    tab.choose_file("notes.mp3", b"These are only words.")
    tab.button("Transcribe").click()
    expect(tab.error_beside("Drop or choose audio or video")).to_contain_text("audio")
    tab.look("failed")
    (tmp_path / (name := "it's <b>here.mp3")).write_bytes(file := as_file(said, "mp3"))
    tab.choose_file(name, file)
    tab.button("Transcribe").click()
    expect(tab.button("Cancel")).to_be_visible()
    tab.reload()
    expect(tab.view.get_by_text(re.compile(r"Transcribing: \d+%"))).to_be_visible()
    tab.look("busy")
    held.set()
    expect(tab.button("Export SRT")).to_be_visible()
    spans = tab.view.locator(".segment span")
    assert words(" ".join(spans.all_text_contents())) == words(SAID)

    before = json.loads(tab.download(tab.button("Export JSON"))[1])
    times = {word["text"]: word["start"] for s in before["segments"] for word in s["words"]}
    tab.page.evaluate(
        """() => new MutationObserver(() => (window.lit ??= []).push(
          document.querySelector(".now")?.textContent,
        )).observe(document.querySelector(".reader ol"), { subtree: true, attributes: true })"""
    )
    spans.get_by_text("bring").click()
    expect(tab.view.locator(".now")).to_contain_text("boat")
    assert tab.page.evaluate("lit")[0] == "bring"

    tab.view.get_by_role("button", name="Correct the text").last.click()
    box = tab.field("Corrected text")
    box.fill(box.input_value().replace("yellow", "<b>bright red</b>"))
    tab.look("editing")
    box.press("Enter")
    expect(spans.get_by_text("<b>bright")).to_be_visible()
    tab.reload()
    tab.look("done")
    after = json.loads(tab.download(tab.button("Export JSON"))[1])
    retimed = {word["text"]: word["start"] for s in after["segments"] for word in s["words"]}
    assert (retimed["<b>bright"], retimed["bring"]) == (times["yellow"], times["bring"])
    saved_as, subtitles = tab.download(tab.button("Export VTT"))
    assert saved_as == "it's b here.vtt" and b"&lt;b&gt;bright" in subtitles
    (by_python,) = run(tab.code(), tmp_path, "transcript.json")
    assert json.loads(by_python)["text"] == before["text"]


def test_a_new_transcript_spares_an_edit_and_a_deleted_one_takes_its_recording(tab, said, held):
    tab.open("transcribe")
    tab.choose_file("first.wav", as_file(said))
    held.set()
    tab.button("Transcribe").click()
    expect(tab.button("Export SRT")).to_be_visible()
    held.clear()
    tab.button("Transcribe").click()
    tab.view.get_by_role("button", name="Correct the text").first.click()
    tab.field("Corrected text").fill("Half a thought")
    held.set()
    expect(tab.field("Your transcripts").locator("option")).to_have_count(2)
    expect(tab.view.locator(".job")).to_have_count(0)
    assert tab.page.locator(".editing textarea").evaluate_all(
        "(all) => all.map((e) => e.value)"
    ) == ["Half a thought"]
    tab.button("Delete the transcript").click()
    expect(tab.field("Your transcripts")).to_be_hidden()
    tab.reload()
    assert "first.wav" not in tab.view.locator(".drop").text_content()


def test_leaving_the_page_while_it_records_is_asked_about(tab):
    tab.open("transcribe")
    tab.button("Record").click()
    expect(tab.button("Stop recording")).to_be_visible()
    with tab.page.expect_event("dialog") as asked:
        tab.page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.accept()
