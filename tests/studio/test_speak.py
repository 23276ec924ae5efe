"""The Speak view."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from support.studio import MARKUP, SAID, fix_seed, heard, run, words

from tonearm.audio.decode import read_audio

pytestmark = pytest.mark.slow


def test_speech_streams_into_a_take_that_outlasts_a_reload(tab, server, tmp_path):
    tab.open("speak")
    tab.look("empty")
    tab.field("Text").fill(SAID)
    fix_seed(tab)
    tab.field("Text").press("Control+Enter")
    take = tab.view.get_by_role("article")
    name, file = tab.download(tab.button("Download", take))
    assert name == "The kitchen window is open. Please bring the yellow boat.wav"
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
