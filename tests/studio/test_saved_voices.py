"""The Voices view."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from support.serving import as_file
from support.studio import MARKUP, SAID, record, waiting_requests
from support.tools import eventually

import tonearm
from tonearm.audio.decode import read_audio

pytestmark = pytest.mark.slow


def test_a_voice_is_recorded_or_described_then_tried_saved_and_deleted(tab, said):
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
