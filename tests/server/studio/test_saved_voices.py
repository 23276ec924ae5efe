"""The Voices view."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect
from support.serving import as_file
from support.studio import MARKUP, SAID, record, waiting_requests
from support.tools import eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.files import data_folder
from tonearm.server.routes.voices import MAX_SAVED

pytestmark = pytest.mark.slow


def test_a_voice_is_recorded_or_described_then_tried_saved_and_deleted(tab, server, said):
    tab.expect_refusals(400)
    tab.open("voices")
    tab.look("empty")
    record(tab, 5)
    transcript = tab.field("What is said in it")
    expect(transcript).to_have_value(re.compile("window|yellow"))
    tab.choose_file(f"{MARKUP}.wav", as_file(said))
    tab.confirm("Replace")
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
    expect(tab.button("Preview Kitchen")).to_be_visible()
    assert tonearm.voices.get("kitchen").text == corrected

    tab.view.get_by_text("From a description", exact=True).click()
    tab.field("Description").fill(f"An old sailor {MARKUP}")
    tab.button("Try it").click()
    expect(tab.view.get_by_role("slider", name="Position in the trial")).to_be_visible()
    again = server.speech(**tab.sent("/speech"))
    tab.field("Name").fill("sailor")
    tab.button("Save voice").click()
    expect(tab.view.get_by_role("article").last).to_contain_text(MARKUP)
    tried, saved = read_audio(again.content, 60).samples, tonearm.voices.get("sailor").audio.samples
    assert np.corrcoef(tried, saved)[0, 1] > 0.99
    tab.look("done")

    tab.open("speak")
    expect(tab.button("Preview sailor")).to_be_visible()
    tab.open("voices")
    for name in ("Kitchen", "sailor"):
        tab.button(f"Delete {name}").click()
        expect(tab.button(f"Delete {name}")).to_have_count(0)
        tab.decline_undo()
    eventually(lambda: tonearm.voices.names() == [])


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
    for kind in tabs:
        kind.click()
        tab.button("Try it").click()
        expect(tab.view.get_by_role("slider", name="Position in the trial")).to_be_visible()
    tabs[0].click()
    next_request = waiting_requests(tab, "**/audio/voices")
    tab.button("Save voice").click()
    saving = next_request()
    assert tab.sent("/voices")["seed"] == tab.sent("/speech")["seed"]
    tabs[1].click()
    saving.fulfill(json={})
    expect(tab.field("Name")).to_have_value("")
    expect(tab.view.locator(".drop")).to_contain_text("me.wav")
    expect(tab.field("What is said in it")).to_have_value(re.compile("kitchen"))


@pytest.fixture
def store():
    yield tonearm.voices
    for name in tonearm.voices.names():
        tonearm.voices.remove(name)


def choose_clip(tab, said):
    tab.choose_file("me.wav", as_file(said))
    expect(tab.field("What is said in it")).to_have_value(re.compile("kitchen"))


def test_a_file_that_is_refused_or_undone_leaves_the_clip_and_its_words(tab, said):
    tab.expect_refusals(400)
    tab.open("voices")
    choose_clip(tab, said)
    tab.field("What is said in it").fill("My own words.")
    tab.choose_file("scan.pdf", b"%PDF-1.7")
    expect(tab.error_beside("Drop or choose a recording")).to_contain_text("“scan.pdf” is not")
    expect(tab.field("What is said in it")).to_have_value("My own words.")

    tab.choose_file("other.wav", as_file(said))
    expect(tab.field("What is said in it")).to_have_value(re.compile("kitchen"))
    tab.undo()
    expect(tab.view.locator(".drop")).to_contain_text("me.wav")
    expect(tab.field("What is said in it")).to_have_value("My own words.")


def test_words_that_were_not_heard_are_kept_or_dropped_as_the_person_says(tab, said, store):
    tab.expect_refusals(400)
    tab.open("voices")
    own = f"{SAID} Then we shall row across the harbour before dinner."
    for name, answer in (("mine", "Keep my words"), ("heard", "Use these words")):
        choose_clip(tab, said)
        tab.field("What is said in it").fill(own)
        tab.field("Name").fill(name)
        tab.button("Save voice").click()
        expect(tab.page.get_by_role("dialog")).to_contain_text("yellow boat")
        tab.look("differing")
        tab.confirm(answer)
        expect(tab.button(f"Preview {name}")).to_be_visible()
    expect(tab.view.locator("article .prose")).to_have_text([SAID, own])
    assert (store.get("mine").text, store.get("heard").text) == (own, SAID)


def test_names_stay_as_typed_and_a_deletion_can_be_undone(tab, said, store):
    tab.expect_refusals(400)
    store.add("hf_test", tonearm.Voice.from_clip(said, SAID))
    (speak := tab.another()).open("speak")
    tab.open("voices")
    choose_clip(tab, said)
    tab.field("Name").fill("Default")
    tab.button("Save voice").click()
    expect(tab.error_beside("Name")).to_contain_text("choose another name")
    tab.field("Name").fill("Linda McDonald")
    tab.button("Save voice").click()
    expect(tab.view.locator("article h3")).to_have_text(["hf_test", "Linda McDonald"])
    expect(speak.button("Preview hf_test")).to_be_visible()
    speak.view.get_by_text("Linda McDonald", exact=True).click()

    tab.button("Delete hf_test").dblclick(delay=150)
    expect(tab.view.locator("article h3")).to_have_text(["Linda McDonald"])
    tab.undo()
    expect(tab.view.locator("article h3")).to_have_count(2)
    tab.button("Delete Linda McDonald").click()
    expect(tab.view.locator("article h3")).to_have_count(1)
    tab.reload()  # Leaving the page ends the offer.
    eventually(lambda: store.names() == ["hf_test"])
    speak.reload()
    expect(speak.view.locator("fieldset .notices")).to_contain_text("so Default is chosen")


def test_a_thousand_voices_are_listed_and_searched_and_one_more_is_refused(tab, said, store):
    tab.expect_refusals(413)
    store.add("v0", tonearm.Voice.from_clip(tonearm.Audio(voiced(0.5, 8000), 8000), "Hm."))
    first = data_folder() / "voices" / "v0.json"
    for number in range(1, MAX_SAVED):
        shutil.copy(first, first.with_stem(f"v{number}"))
    tab.open("voices")
    expect(tab.view.locator("article")).to_have_count(MAX_SAVED)
    choose_clip(tab, said)
    tab.view.locator("[name=name]").fill("another")
    tab.view.locator("[name=name]").press("Enter")
    expect(tab.view.locator("form > .error")).to_contain_text("limit of 1,000")
    tab.page.goto(f"{tab.url}/#speak")
    tab.view.locator("[type=search]").fill("V987")
    expect(tab.view.locator(".voice:not([hidden]) strong")).to_have_text(["v987"])
