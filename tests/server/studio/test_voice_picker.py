"""Choosing a voice, which Speak and Book share."""

import pytest
from playwright.sync_api import expect

from tonearm.catalog.published import DEFAULT_PIPER

pytestmark = pytest.mark.slow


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
    assert preview.value.ok and tab.sent("/speech")["voice"] == "ryan"
    tab.view.get_by_text("Ryan", exact=True).click()
    tab.field("Language").select_option("German")
    tab.view.get_by_role("slider", name="Speed").press("ArrowRight")
    tab.reload()
    expect(tab.view.get_by_role("radio", name="Ryan")).to_be_checked()
    tab.button("Speak").click()
    wanted = dict(model="tiny", voice="ryan", style="cheerful", language="de", speed=1.05)
    assert wanted.items() <= tab.sent("/speech").items()
    expect(tab.button("Download")).to_be_visible()
    expect(tab.view.get_by_role("article")).to_contain_text("cheerful · German · 1.05× · tiny")
    tab.look("voices")


def test_only_the_voices_languages_are_offered_and_a_lost_choice_is_announced(tab):
    tab.open("speak")
    tab.field("Model").select_option("tiny")
    tab.view.get_by_text("Ryan", exact=True).click()
    tab.field("Language").select_option("German")
    tab.field("Model").select_option(DEFAULT_PIPER)
    expect(tab.view.locator("fieldset .notices li")).to_contain_text(["“Ryan”", "not speak German"])
    expect(tab.field("Language").locator("option:enabled")).to_have_text(["Automatic", "English"])
    tab.look("changed")


def test_kokoro_voices_are_blended(tab):
    tab.open("speak")
    tab.field("Model").select_option("kokoro")
    tab.field("Text").fill("Hello there.")
    tab.field("Blend of Kokoro voices").fill(blend := "af_bella(2)+af_sky(1)")
    tab.reload()
    expect(tab.button("Preview Bella")).to_be_visible()
    expect(tab.field("Blend of Kokoro voices")).to_have_value(blend)
    tab.look("blend")
    assert f'"voice":"{blend}"' in tab.code()[0]
    tab.view.get_by_text("Bella", exact=True).click()
    expect(tab.field("Blend of Kokoro voices")).to_have_value("")
    assert '"voice":"af_bella"' in tab.code()[0]
