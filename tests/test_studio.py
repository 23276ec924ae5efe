"""Every view in Chromium, on real Piper and Whisper and on tiny checkpoints of the rest."""

import asyncio
import io
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
import pytest
from playwright.sync_api import expect
from support.books import epub_members, zipped
from support.browser import Tab, chromium
from support.serving import as_file, from_pcm, served
from support.tools import eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.errors import Error, ModelError
from tonearm.models.catalog import DEFAULT_PIPER
from tonearm.server import residents
from tonearm.server.threads import Brake
from tonearm.weights import hub

pytestmark = pytest.mark.slow
SAID = "The kitchen window is open. Please bring the yellow boat."
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ONE_WORD = re.compile(r"\w")


@pytest.fixture(scope="module")
def server(checkpoint, ace, lfm, tmp_path_factory):
    kinds = {"tiny": "CustomVoice", "clones": "Base", "designs": "VoiceDesign"}
    tiny = [f"{name}={checkpoint(f'1.7B-{kind}')}" for name, kind in kinds.items()]
    models = [DEFAULT_PIPER, "whisper-tiny", *tiny, f"music={ace}", f"talker={lfm}"]

    def limited(method):
        """A tiny model never stops by itself."""

        def call(self, text, **options):
            is_tiny = self._checkpoint.family == "qwen3_tts"
            return method(self, text, **{"max_frames": 15} | options if is_tiny else options)

        return call

    tonearm.load(lfm, weights="fp32").close()  # Kernels may compile for longer than `served` waits.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TONEARM_HOME", str(tmp_path_factory.mktemp("studio")))
        for name in ("astream", "speak"):
            patch.setattr(tonearm.Speaker, name, limited(getattr(tonearm.Speaker, name)))
        with served(models=models, weights="fp32", device="cpu") as client:
            yield client


@pytest.fixture(scope="module")
def said(server):
    return from_pcm(server.speech(input=SAID, seed=1).content)


@pytest.fixture(scope="module")
def browser(said, tmp_path_factory):
    """Its microphone says the same over and over, with pauses."""
    path = tmp_path_factory.mktemp("microphone") / "said.wav"
    tonearm.Audio(np.pad(said.samples, (said.rate // 2, 2 * said.rate)), said.rate).save(path)
    with chromium(path) as browser:
        yield browser


@pytest.fixture
def tab(browser, server):
    with closing(Tab(browser, server.url)) as tab:
        yield tab


@pytest.fixture
def held(monkeypatch):
    """Jobs wait at their first step of real work, until this is set."""
    release, tell = threading.Event(), Brake.__call__

    def wait(self, *told):
        tell(self, *told)
        is_working = len(told) == 2 and told[0] != "loading"
        while is_working and not release.wait(0.01):
            tell(self, *told)

    monkeypatch.setattr(Brake, "__call__", wait)
    yield release
    release.set()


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


def test_speech_streams_into_a_take_that_outlasts_a_reload(tab, server, tmp_path):
    tab.open("speak")
    tab.look("empty")
    tab.field("Text").fill(SAID)
    fix_seed(tab)
    tab.field("Text").press("Control+Enter")
    take = tab.view.get_by_role("article")
    name, file = tab.download(tab.button("Download", take))
    assert name == "The kitchen window is open Please bring the yellow boat.wav"
    assert heard(server, file) == words(SAID)

    # Every sample is played, and each block follows the last unless it came too late for that.
    blocks = tab.page.evaluate("blocks")
    assert sum(block["samples"] for block in blocks) == len(read_audio(file, 60).samples)
    for last, block in pairwise(blocks):
        end = last["when"] + last["samples"] / 24_000
        assert block["when"] == pytest.approx(end, abs=1e-6) or block["now"] >= end - 0.02

    tab.field("Text").fill(draft := f'It\'s "$HOME" \\ `id` {MARKUP}')
    tab.reload()
    expect(tab.field("Text")).to_have_value(draft)
    tab.button("Play the take").click()
    expect(take.get_by_role("slider")).to_have_attribute("aria-valuenow", re.compile("[1-9]"))
    tab.button("Use its text and settings").click()
    expect(tab.field("Text")).to_have_value(SAID)
    tab.field("Text").fill(draft)
    by_curl, by_python = run(tab.code(), tmp_path, "speech.wav")
    seed = int(tab.field("Seed").input_value())
    assert (
        by_curl == by_python == server.speech(input=draft, seed=seed, response_format="wav").content
    )

    tab.button("Speak").click()
    expect(take.first).to_contain_text(MARKUP)
    tab.look("busy")
    tab.page.get_by_role("link", name="Book").click()  # Leaving stops the sound.
    tab.page.go_back()
    expect(tab.button("Remove")).to_have_count(2)
    tab.look("done")
    tab.button("Remove").first.click()
    expect(take).to_have_count(1)


def test_a_voice_is_chosen_by_ear_and_an_error_stays_by_its_field(tab):
    tab.expect_refusals(400)
    tab.open("speak")
    tab.field("Text").fill("Hello there.")
    tab.view.get_by_text("Ljspeech", exact=True).click()
    tab.field("Style").fill("cheerful")
    tab.button("Speak").click()
    expect(tab.error_beside("Style")).to_contain_text("has no style setting")
    expect(tab.field("Text")).to_have_value("Hello there.")
    tab.look("failed")

    tab.field("Model").select_option("tiny")
    with tab.page.expect_response("**/audio/speech") as preview:
        tab.button("Preview Ryan").click()
    assert preview.value.ok and preview.value.request.post_data_json["voice"] == "ryan"
    tab.view.get_by_text("Ryan", exact=True).click()
    tab.field("Language").select_option("German")
    tab.view.get_by_role("slider", name="Speed").press("ArrowRight")
    tab.reload()
    expect(tab.view.get_by_role("radio", name="Ryan")).to_be_checked()
    with tab.page.expect_request("**/audio/speech") as sent:
        tab.button("Speak").click()
    wanted = dict(model="tiny", voice="ryan", style="cheerful", language="de", speed=1.05)
    assert wanted.items() <= sent.value.post_data_json.items()
    expect(tab.button("Download")).to_be_visible()
    expect(tab.view.get_by_role("article")).to_contain_text("cheerful · German · 1.05× · tiny")
    tab.look("voices")


def test_a_voice_is_recorded_or_described_then_tried_saved_and_deleted(tab, said):
    tab.expect_refusals(400)
    tab.open("voices")
    tab.look("empty")
    record(tab, 5)
    transcript = tab.field("What is said in it")
    expect(transcript).to_have_value(re.compile("window|yellow"))
    tab.choose_file(f"{MARKUP}.wav", as_file(said))
    expect(tab.view.locator(".drop")).to_contain_text("onerror")
    expect(transcript).to_have_value(re.compile("kitchen"))
    transcript.fill(corrected := SAID.replace("yellow", "Yellow"))
    tab.reload()
    tab.button("Try it").click()
    expect(tab.view.get_by_role("slider", name="Position in the trial")).to_be_visible()
    tab.field("Name").fill(MARKUP)
    tab.button("Save voice").click()
    expect(tab.error_beside("Name")).to_contain_text(f"'{MARKUP}' cannot name a voice")
    tab.look("failed")
    tab.field("Name").fill("Kitchen")
    tab.button("Save voice").click()
    expect(tab.button("Preview kitchen")).to_be_visible()
    assert tonearm.voices.get("kitchen").text == corrected

    tab.view.get_by_text("From a description", exact=True).click()
    tab.field("Description").fill(f"An old sailor {MARKUP}")
    with tab.page.expect_response("**/audio/speech") as trial:
        tab.button("Try it").click()
    expect(tab.view.get_by_role("slider", name="Position in the trial")).to_be_visible()
    again = tab.context.request.post(trial.value.url, data=trial.value.request.post_data_json)
    tab.field("Name").fill("sailor")
    tab.button("Save voice").click()
    expect(tab.view.get_by_role("article").last).to_contain_text(MARKUP)
    tried, saved = read_audio(again.body(), 60).samples, tonearm.voices.get("sailor").audio.samples
    assert np.corrcoef(tried, saved)[0, 1] > 0.99
    tab.look("done")

    tab.open("speak")
    expect(tab.button("Preview Sailor")).to_be_visible()
    tab.open("voices")
    for name in ("kitchen", "sailor"):
        tab.button(f"Delete {name}").click()
        tab.confirm()
        expect(tab.button(f"Delete {name}")).to_have_count(0)
    assert tonearm.voices.names() == []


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
    name, file = tab.download(tab.button("Download"))
    with av.open(io.BytesIO(file)) as book:
        assert [c["metadata"]["title"] for c in book.chapters()] == ["Chapter 1", "Chapter 2"]
    assert name == "Salt and Rope.m4b" and {"still", "chapter"} <= set(heard(server, file))

    tab.choose_file("book.epub", zipped(epub_members()))
    expect(chapters).to_contain_text(["The Harbour", "The Sea", "Home"])
    for left in (tab.view.get_by_text("Finished", exact=True), tab.view.get_by_text("No book yet")):
        tab.button("Delete the book").click()
        tab.confirm()
        expect(left).to_be_visible()
    assert server.http.get("/v1/books").json()["data"] == []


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
    assert saved_as == "it s b here.vtt" and b"&lt;b&gt;bright" in subtitles
    (by_python,) = run(tab.code(), tmp_path, "transcript.json")
    assert json.loads(by_python)["text"] == before["text"]


def drag(tab, element, start, end):
    element.scroll_into_view_if_needed()
    box, mouse = element.bounding_box(), tab.page.mouse
    mouse.move(box["x"] + start * box["width"], y := box["y"] + box["height"] / 2)
    mouse.down()
    mouse.move(box["x"] + end * box["width"], y, steps=5)
    mouse.up()


def test_a_song_is_planned_made_repainted_extended_and_covered(tab, server, held):
    def samples(take):
        file = tab.download(tab.button("Download", take))[1]
        return read_audio(file, 60, is_stereo=True).samples

    tab.expect_refusals(400)
    tab.open("compose")
    tab.look("empty")
    tab.field("Caption").fill("slow waltz <b>")
    tab.field("Lyrics").fill(f"[Verse]\n{MARKUP}")
    tab.field("Seconds").fill("10")
    tab.field("BPM").fill("1")
    tab.button("Plan first").click()
    expect(tab.error_beside("BPM")).to_contain_text("from 30 to 300")
    tab.look("failed")
    tab.field("BPM").fill("")
    tab.button("Plan first").click()
    expect(tab.view.get_by_text(re.compile(r"Planning: \d+%"))).to_be_visible()
    tab.reload()
    expect(tab.button("Cancel")).to_be_visible()
    tab.look("busy")
    held.set()
    expect(tab.view.get_by_text("Melody sketched, 0:10")).to_be_visible()
    expect(tab.field("Key")).to_have_value(re.compile("major|minor"))
    (plan,) = (job["outputs"][0]["plan"] for job in server.http.get("/v1/plans").json()["data"])

    takes = tab.view.locator(".take")
    tab.field("Takes").fill("2")
    tab.button("Compose").click()
    expect(takes).to_have_count(2)
    job = server.http.get("/v1/songs").json()["data"][0]
    assert [output["plan"] for output in job["outputs"]] == [plan, plan]
    tab.field("BPM").fill("99")
    expect(tab.view.get_by_text("Melody sketched")).to_have_count(0)
    tab.field("Takes").fill("")

    original = samples(takes.first)
    expect(takes.first).to_contain_text("0:00 / 0:10")
    drag(tab, takes.first.locator(".wave"), 0.4, 0.6)
    span = [
        float(tab.field(f"{edge} second", takes.first).input_value()) for edge in ("From", "To")
    ]
    assert span == pytest.approx([4, 6], abs=0.3)
    tab.look("done")
    tab.button("Repaint", takes.first).click()
    expect(takes).to_have_count(3)
    changed = np.flatnonzero(np.abs(samples(takes.first) - original).max(1) > 1e-4) / 48_000
    assert [changed[0], changed[-1]] == pytest.approx(span, abs=0.1)

    drag(tab, takes.first.locator(".tail"), 0.03, 0.12)
    added = float(tab.field("Seconds after", takes.first).input_value())
    tab.look("extending")
    tab.button("Extend", takes.first).click()
    expect(takes).to_have_count(4)
    assert added > 0 and len(samples(takes.first)) == 48_000 * (10 + added)

    tab.choose_file("hum.wav", as_file(tonearm.Audio(voiced(4, 48_000), 48_000)))
    expect(takes).to_have_count(5)
    tab.field("What it should be like", takes.first).fill("jazz trio")
    tab.button("Cover", takes.first).click()
    expect(takes).to_have_count(6)
    tab.reload()
    expect(takes.first).to_contain_text("jazz trioCover")
    assert len(samples(takes.first)) == 4 * 48_000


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


def test_speaking_over_a_reply_stops_it(tab, server):
    events = []

    def watch(socket):
        socket.on("framereceived", lambda frame: events.append(json.loads(frame)["type"]))

    own = tab.view.locator(".turn.user", has_text=re.compile("window|yellow"))
    tab.page.on("websocket", watch)
    tab.open("talk")
    tab.look("empty")
    tab.button("Start talking").click()
    expect(own.first).to_be_visible()
    expect(tab.view.locator(".turn.cut", has_text=ONE_WORD).first).to_be_visible()
    eventually(lambda: tab.page.evaluate("blocks.some((block) => block.isStopped)"))
    eventually(lambda: tab.page.title() and "conversation.item.truncated" in events)
    tab.look("busy")
    tab.button("End the conversation").click()
    assert "error" not in events
    eventually(lambda: not server.metric("tonearm_active", kind="sockets"))
    tab.reload()
    expect(own.first).to_be_visible()
    tab.look("done")


@pytest.mark.parametrize("view, button", [("talk", "Start talking"), ("transcribe", "Record")])
def test_a_denied_microphone_says_what_to_do(tab, view, button):
    tab.context.clear_permissions()
    tab.context.grant_permissions([])
    tab.open(view)
    tab.button(button).click()
    expect(tab.view.get_by_role("alert")).to_contain_text("Allow it for this site")
    tab.look("denied")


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


def test_a_book_begun_through_the_api_goes_on_with_its_own_settings(tab, server):
    path = server.http.post("/v1/books", files={"file": ("a.txt", SAID)}).headers["location"]
    settings = {"voice": "alloy", "pronunciations": {"boat": "ship"}, "check": False}
    assert server.http.post(f"{path}/narrate", json=settings).is_success
    eventually(lambda: server.http.get(path).json()["status"] == "completed")
    tab.open("book")
    expect(tab.view.get_by_role("radio", name="Alloy")).to_be_checked()
    with tab.page.expect_response("**/narrate") as sent:
        tab.button("Narrate with these settings").click()
    assert sent.value.request.post_data_json == settings | {"response_format": "m4b"}
    tab.page.close()
    assert server.http.delete(path).is_success


def test_saving_a_design_keeps_its_trial_and_spares_the_other_tabs_recording(tab, said):
    tab.open("voices")
    tab.choose_file("me.wav", as_file(said))
    expect(tab.field("What is said in it")).to_have_value(re.compile("kitchen"))
    tabs = [
        tab.view.get_by_text(f"From a {kind}", exact=True) for kind in ("description", "recording")
    ]
    tabs[0].click()
    tab.field("Description").fill("An old sailor")
    tab.field("Name").fill("sailor")
    trials = []
    for kind in tabs:
        kind.click()
        with tab.page.expect_request("**/audio/speech") as trial:
            tab.button("Try it").click()
        expect(tab.view.get_by_role("slider", name="Position in the trial")).to_be_visible()
        trials.append(trial.value)
    tabs[0].click()
    next_request = waiting_requests(tab, "**/audio/voices")
    tab.button("Save voice").click()
    saving = next_request()
    assert saving.request.post_data_json["seed"] == trials[0].post_data_json["seed"]
    tabs[1].click()
    saving.fulfill(json={})
    expect(tab.field("Name")).to_have_value("")
    expect(tab.view.locator(".drop")).to_contain_text("me.wav")
    expect(tab.field("What is said in it")).to_have_value(re.compile("kitchen"))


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
    tab.confirm()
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


def test_leaving_talk_closes_the_microphone_and_overwrites_no_other_tabs_text(tab):
    tab.page.add_init_script(
        """const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async (wanted) => (window.heard = await open(wanted));
        """
    )
    tab.open("talk")
    turns = json.dumps([["user", "Said in another tab."]])
    tab.page.evaluate("(turns) => localStorage.setItem('tonearm.1.talk', turns)", turns)
    next_request = waiting_requests(tab, "**/load")
    tab.button("Start talking").click()
    next_request()
    tab.open("speak")
    eventually(lambda: not tab.page.evaluate("heard.active"))
    tab.open("talk")
    tab.reload()
    expect(tab.view.get_by_role("log")).to_have_text("Said in another tab.")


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
