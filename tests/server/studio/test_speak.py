"""The Speak view."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from support.speaking import let_piper_slip
from support.studio import MARKUP, SAID, fix_seed, heard, run, words

from tonearm.audio.decode import read_audio

pytestmark = pytest.mark.slow
WATCH_MARKS = """
window.marks = [];
new MutationObserver((changes) => {
  for (const { target } of changes)
    if (target.matches(".now") && marks.at(-1) !== target.textContent)
      marks.push(target.textContent);
}).observe(document, { subtree: true, attributeFilter: ["class"] });
"""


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


def speak(tab, text):
    """And wait until its take has been heard."""
    count = tab.button("Remove").count()
    tab.field("Text").fill(text)
    tab.button("Speak").click()
    expect(tab.button("Remove")).to_have_count(count + 1)


def test_the_word_that_is_playing_is_marked_live_and_after_a_reload(tab):
    text = "Please bring $25 and the yellow boat. Thanks again."
    tab.context.add_init_script(WATCH_MARKS)
    tab.open("speak")
    expect(tab.field("Mark each word as it is spoken")).to_be_checked()
    speak(tab, text)
    assert_marked_in_order(tab, text)
    tab.reload()
    tab.button("Play the take").click()
    expect(tab.view.locator(".read-along")).to_have_text(text)
    tab.look("marked")
    expect(tab.button("Play the take")).to_be_visible()
    assert_marked_in_order(tab, text)
    expect(tab.view.locator(".now")).to_have_count(0)

    tab.field("Mark each word as it is spoken").uncheck()
    tab.reload()
    speak(tab, "No marks.")
    assert tab.page.evaluate("marks") == []


def assert_marked_in_order(tab, text):
    """A busy machine may pass over a short word."""
    marks = tab.page.evaluate("marks")
    assert len(marks) > 3 and marks == [word for word in text.split() if word in marks]


def test_a_double_click_removes_one_take_which_comes_back_in_every_tab(tab):
    tab.open("speak")
    speak(tab, "One.")
    speak(tab, "Two.")
    other = tab.another()
    other.open("speak")
    tab.button("Remove").first.dblclick()
    for each in (tab, other):
        expect(each.view.locator("article .prose")).to_have_text(["One."])
    tab.undo()
    for each in (tab, other):
        expect(each.view.locator("article .prose")).to_have_text(["Two.", "One."])


def test_reusing_a_take_shows_its_seed_and_typed_text_can_be_had_back(tab):
    tab.open("speak")
    speak(tab, "One.")
    tab.field("Text").fill("A draft.")
    tab.button("Use its text and settings").click()
    expect(tab.field("Text")).to_have_value("One.")
    tab.undo()
    expect(tab.field("Text")).to_have_value("A draft.")
    expect(tab.field("Seed")).to_have_value("")
    tab.button("Use its text and settings").click()
    tab.reload()
    expect(tab.view.locator("summary")).to_contain_text(re.compile(r"Seed: \d+"))


def test_a_checked_take_keeps_its_doubt(tab, monkeypatch):
    let_piper_slip(monkeypatch, ["You must touch the red wire."] * 4)
    tab.open("speak")
    fix_seed(tab)
    tab.field("Check for lost words before playing").check()
    speak(tab, "You must never touch the red wire.")
    tab.reload()
    expect(tab.view.get_by_role("article")).to_contain_text("loses or adds a negation at 0.0 s")
