"""The Compose view."""

import re
import threading

import numpy as np
import pytest
from playwright.sync_api import expect
from support.serving import as_file
from support.studio import MARKUP
from support.tools import voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.server.state import loaded_models

pytestmark = pytest.mark.slow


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

    takes = tab.view.locator(".take")
    tab.field("Takes").fill("2")
    tab.button("Compose").click()
    plan = tab.sent("/songs")["plan"]
    assert len(plan["codes"]) == 50
    expect(takes).to_contain_text([f"{plan['bpm']} BPM · {plan['key']}"] * 2)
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


def fill_in(tab):
    tab.open("compose")
    tab.field("Caption").fill("slow waltz")
    tab.field("Seconds").fill("10")


def test_a_double_press_and_a_second_tab_make_one_song_and_remove_one(tab, held):
    tab.expect_refusals(404)  # The slower tab may ask for a job that the other has collected.
    fill_in(tab)
    (other := tab.another()).open("compose")
    expect(other.field("Caption")).to_have_value("slow waltz")
    tab.button("Compose").dblclick(delay=150)
    expect(other.button("Cancel")).to_have_count(1)
    other.button("Compose").click()
    expect(other.view.locator(".job")).to_contain_text("already under way")
    held.set()
    for each in (tab, other):
        expect(each.view.locator(".job")).to_have_count(0)
        expect(each.view.locator(".take")).to_have_count(1)
    assert sum(url.endswith("/v1/songs") for url in tab.asked) == 1

    tab.choose_file("hum.wav", as_file(tonearm.Audio(voiced(1), 24_000)))
    expect(other.view.locator(".take h3")).to_have_text(["hum", "slow waltz"])
    tab.field("What it should be like", tab.view.locator(".take").first).fill("jazz trio")
    tab.button("Remove").first.dblclick(delay=150)
    expect(other.view.locator(".take h3")).to_have_text(["slow waltz"])
    tab.undo()
    expect(tab.field("What it should be like").first).to_have_value("jazz trio")
    other.reload()
    expect(other.view.locator(".take h3")).to_have_text(["hum", "slow waltz"])


def test_words_typed_while_a_plan_is_made_stay_until_it_is_asked_for(tab, held):
    fill_in(tab)
    tab.button("Plan first").click()
    expect(tab.button("Cancel")).to_be_visible()
    tab.field("Lyrics").fill("My own words")
    held.set()
    expect(tab.view.locator(".job")).to_have_count(0)
    expect(tab.field("Lyrics")).to_have_value("My own words")
    tab.reload()
    tab.look("offered")
    tab.button("Use the plan").click()
    expect(tab.view.get_by_text("Melody sketched")).to_be_visible()
    tab.button("Undo").click()
    expect(tab.field("Lyrics")).to_have_value("My own words")


def test_a_song_that_waits_for_its_model_can_be_cancelled_and_outlasts_a_reload(
    tab, server, monkeypatch
):
    def slowly(*arguments, **options):
        may_load.wait()
        return load(*arguments, **options)

    may_load, load = threading.Event(), loaded_models.load
    assert server.http.post("/v1/models/music/unload").is_success
    monkeypatch.setattr(loaded_models, "load", slowly)
    try:
        fill_in(tab)
        tab.button("Compose").click()
        tab.button("Cancel").click()
        expect(tab.view.locator(".job")).to_have_count(0)
        tab.field("BPM").fill("90")
        tab.button("Compose").click()
        expect(tab.view.locator(".job")).to_contain_text("Loading music")
        tab.reload()
    finally:
        may_load.set()
    expect(tab.view.locator(".take")).to_contain_text("90 BPM")


def test_an_error_names_a_field_as_the_page_does_and_a_folded_setting_shows(tab):
    tab.expect_refusals(400)
    tab.open("compose")
    tab.view.get_by_text("More settings").click()
    tab.field("Seed").fill("7")
    tab.reload()
    expect(tab.view.locator(".more summary")).to_contain_text("Seed: 7")

    tab.choose_file("hum.wav", as_file(tonearm.Audio(voiced(4), 24_000)))
    take = tab.view.locator(".take")
    tab.field("What it should be like").fill("jazz trio")
    for mode, label, value, message in [
        ("Repaint", "From second", "1", "“To second” must be after “From second”."),
        ("Extend", "Seconds after", "-1", "“Seconds after” must be a number from 0"),
    ]:
        take.locator(".tabs").get_by_text(mode).click()
        tab.field(label).fill(value)
        tab.button(mode, take).click()
        expect(take.get_by_role("alert").last).to_contain_text(message)
