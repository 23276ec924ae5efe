"""The Compose view."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from support.serving import as_file
from support.studio import MARKUP
from support.tools import voiced

import tonearm
from tonearm.audio.decode import read_audio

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
    with tab.page.expect_request("**/v1/songs") as sent:
        tab.button("Compose").click()
    plan = sent.value.post_data_json["plan"]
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
