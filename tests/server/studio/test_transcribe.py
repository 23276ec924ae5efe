"""The Transcribe view."""

import io
import json
import re
import wave

import av
import pytest
from playwright.sync_api import expect
from support.serving import as_file
from support.studio import (
    SAID,
    record,
    run,
    words,
)

import tonearm
from tonearm.server.settings import MAX_CLIP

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


def transcribe(tab, name, file):
    tab.choose_file(name, file)
    tab.button("Transcribe").click()
    expect(tab.view.locator(".reader h3")).to_have_text(name)


def edit(tab, line, text):
    tab.view.locator(".segment").nth(line).get_by_role("button", name="Correct the text").click()
    tab.field("Corrected text").fill(text)


def correct(tab, line, text):
    edit(tab, line, text)
    tab.button("Save").click()
    expect(tab.field("Corrected text")).to_have_count(0)


def exported(tab):
    return json.loads(tab.download(tab.button("Export JSON"))[1])["segments"]


@pytest.fixture
def two_lines(monkeypatch):
    """Whisper hears the same in any recording."""

    def line(start, text):
        timed = [
            tonearm.Word(start + n / 2, start + n / 2 + 0.25, w) for n, w in enumerate(text.split())
        ]
        return tonearm.Segment(start, timed[-1].end, text, timed)

    transcript = tonearm.Transcript([line(0, "I am indoubt."), line(2, "Bring the boat.")], "en", 4)
    monkeypatch.setattr(tonearm.Transcriber, "transcribe", lambda *_, **__: transcript)


def test_a_correction_reaches_every_export_and_a_retyped_line_keeps_its_times(
    tab, server, said, two_lines
):
    tab.open("transcribe")
    transcribe(tab, "My talk v1.2.wav", as_file(said))
    before = exported(tab)
    correct(tab, 0, "I am in doubt.")
    expect(tab.view.locator(".segment .prose").first).to_have_text("I am in doubt.")
    name, subtitles = tab.download(tab.button("Export SRT"))
    assert name == "My talk v1.2.srt" and b"I am in doubt." in subtitles

    correct(tab, 1, "")
    tab.reload()
    edit(tab, 1, "Bring the boat.")  # An export saves it.
    assert exported(tab)[1]["words"] == before[1]["words"]
    job = next(url for url in tab.asked if "/v1/transcripts/" in url)
    assert server.http.get(job).status_code == 404  # The server keeps no copy of its text.


def test_two_tabs_share_corrections_and_a_deletion_that_can_be_undone(tab, said, two_lines):
    tab.open("transcribe")
    transcribe(tab, "talk.wav", as_file(said))
    (other := tab.another()).open("transcribe")
    edit(other, 1, "Bring the oars.")
    correct(tab, 0, "I am sure.")
    other.button("Save").click()
    for each in (tab, other):
        expect(each.view.locator(".segment .prose")).to_have_text(["I am sure.", "Bring the oars."])

    edit(other, 0, "I am unsure.")
    tab.view.get_by_role("button", name="Correct the text").first.click()
    tab.field("Corrected text").fill("I am certain.")
    tab.button("Save").click()
    expect(other.view.locator(".editing")).to_contain_text("saved as “I am certain.”")
    expect(other.field("Corrected text")).to_have_value("I am unsure.")

    tab.button("Delete the transcript").dblclick()
    expect(other.view.get_by_text("No transcript yet")).to_be_visible()
    tab.look("deleted")
    tab.undo()
    expect(other.view.locator(".segment .prose")).to_have_text(["I am certain.", "Bring the oars."])
    expect(other.button("Play the recording")).to_be_visible()


def test_a_typed_correction_outlasts_another_transcript_and_a_reload(tab, said, two_lines):
    tab.open("transcribe")
    for name in ("first.wav", "second.wav"):
        transcribe(tab, name, as_file(said))
    edit(tab, 1, "Half a thought")
    for name in ("first.wav", "second.wav"):
        tab.field("Your transcripts").select_option(label=name)
        expect(tab.view.locator(".reader h3")).to_have_text(name)
    expect(tab.field("Corrected text")).to_have_value("Half a thought")
    tab.reload()
    expect(tab.field("Corrected text")).to_have_value("Half a thought")


def test_a_recording_is_not_replaced_unasked(tab):
    tab.open("transcribe")
    record(tab, 1)
    tab.choose_file("scan.pdf", b"%PDF-1.7")
    tab.look("replacing")
    tab.confirm("Keep it")
    tab.button("Record").click()
    tab.confirm("Keep it")
    tab.reload()
    expect(tab.view.locator(".drop")).to_contain_text("Recording 20")


def in_container(format, codec, *tracks):
    with av.open(file := io.BytesIO(), "w", format) as container:
        streams = [container.add_stream(codec, 48_000, layout="mono") for _ in tracks]
        for stream, audio in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(audio.samples[None], "flt", "mono")
            frame.rate, frame.pts = audio.rate, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


@pytest.mark.parametrize(
    "name, format, codec",
    [("a.mkv", "matroska", "ac3"), ("a.aiff", "aiff", "pcm_s16be"), ("a.wav", "avi", "ac3")],
)
def test_a_file_that_the_browser_cannot_play_is_read_along(
    tab, said, two_lines, name, format, codec
):
    tab.expected += ["could not be decoded", "Cannot play media"]  # Firefox logs these itself.
    tab.open("transcribe")
    transcribe(tab, name, in_container(format, codec, said))
    expect(tab.view.locator(".player")).to_contain_text(re.compile(r"0:00 / 0:0[2-5]"))
    tab.view.locator(".segment span").get_by_text("Bring").click()
    expect(tab.view.locator(".now")).to_have_text("boat.")


def test_a_track_that_was_left_out_is_named(tab, said):
    tab.open("transcribe")
    transcribe(tab, "call.mkv", in_container("matroska", "flac", said, said))
    expect(tab.view.locator(".reader .notices")).to_contain_text(
        re.compile("track 2.*More settings")
    )


def test_all_tracks_are_transcribed_and_a_corrected_line_keeps_its_own(tab, said):
    tab.open("transcribe")
    tab.view.get_by_text("More settings").click()
    tab.field("Sound track").select_option("All tracks")
    transcribe(tab, "call.mkv", in_container("matroska", "flac", said, said))
    expect(tab.view.locator(".segment .tag")).to_contain_text(["Track 1", "Track 2"])
    tracks = [line["track"] for line in exported(tab)]
    correct(tab, 1, "I am sure.")
    assert [line["track"] for line in exported(tab)] == tracks
    tab.look("tracks")


def test_an_upload_over_256_megabytes_is_transcribed_and_heard(tab, two_lines, tmp_path):
    with wave.open(str(path := tmp_path / "studio.wav"), "wb") as file:
        file.setparams((8, 4, 192_000, 0, "NONE", ""))
        for _ in range(45):
            file.writeframes(bytes(8 * 4 * 192_000))
    assert path.stat().st_size > MAX_CLIP
    tab.open("transcribe")
    tab.view.locator("input[type=file]").set_input_files(path)
    tab.button("Transcribe").click()
    expect(tab.view.locator(".reader")).to_contain_text("Bring the boat.")
    expect(tab.button("Play the recording")).to_be_visible()
    path.unlink()
