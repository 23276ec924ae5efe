"""Choosing a voice, which Speak and Book share."""

import pytest
from playwright.sync_api import expect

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
