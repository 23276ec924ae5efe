"""The Talk view."""

import json
import re

import pytest
from playwright.sync_api import expect
from support.studio import WATCH_MICROPHONE, waiting_requests
from support.tools import eventually

pytestmark = pytest.mark.slow
ONE_WORD = re.compile(r"\w")
WATCH_EVENTS = """
window.events = [];
window.WebSocket = class extends WebSocket {
  constructor(...parts) {
    super(...parts);
    this.addEventListener("message", ({ data }) => events.push(JSON.parse(data).type));
  }
};
"""


def test_speaking_over_a_reply_stops_it(tab, server):
    own = tab.view.locator(".turn.user", has_text=re.compile("window|yellow"))
    tab.page.add_init_script(WATCH_EVENTS)
    tab.open("talk")
    tab.look("empty")
    tab.button("Start talking").click()
    expect(own.first).to_be_visible()
    expect(tab.view.locator(".turn.cut", has_text=ONE_WORD).first).to_be_visible()
    eventually(lambda: tab.page.evaluate("blocks.some((block) => block.isStopped)"))
    eventually(lambda: "conversation.item.truncated" in tab.page.evaluate("events"))
    tab.look("busy")
    tab.button("End the conversation").click()
    eventually(lambda: not server.metric("tonearm_active", kind="sockets"))
    assert "error" not in tab.page.evaluate("events")
    tab.reload()
    expect(own.first).to_be_visible()
    expect(tab.view.locator(".turn.cut").first).to_be_visible()
    tab.look("done")


def test_getting_ready_is_stopped_by_a_press_or_by_leaving_and_frees_the_microphone(tab):
    tab.page.add_init_script(WATCH_MICROPHONE)
    tab.open("talk")
    next_request = waiting_requests(tab, "**/load")
    for stop in (tab.button("End the conversation").click, lambda: tab.open("speak")):
        tab.button("Start talking").click()
        next_request()
        assert tab.page.evaluate("heard.active")
        stop()
        eventually(lambda: not tab.page.evaluate("heard.active"))


def test_the_last_words_are_kept_and_join_those_of_other_tabs_and_releases(tab, server):
    tab.open("voices")
    turns = json.dumps([["user", "Said long ago."]])
    tab.page.evaluate("(turns) => localStorage.setItem('tonearm.1.talk', turns)", turns)
    tab.open("talk")
    (other := tab.another()).open("talk")
    tab.page.bring_to_front()  # Firefox gives the microphone only to the tab in front.
    tab.button("Start talking").click()
    expect(tab.view.get_by_text(re.compile("Hearing you|Thinking"))).to_be_visible()
    tab.page.wait_for_timeout(1500)  # A few words, of a microphone that plays in real time.
    tab.button("End the conversation").click()
    eventually(lambda: not server.metric("tonearm_active", kind="sockets"))
    said = ["Said long ago.", re.compile("kitchen|window|bring|yellow|boat")]
    expect(other.view.locator(".turn.user")).to_contain_text(said)

    other.button("Clear").click()
    expect(tab.view.get_by_text("Nothing said yet")).to_be_visible()
    other.undo()
    expect(tab.view.locator(".turn.user")).to_contain_text(said)
    tab.reload()
    expect(tab.view.locator(".turn.user")).to_contain_text(said)
