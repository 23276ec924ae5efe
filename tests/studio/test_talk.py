"""The Talk view."""

import json
import re

import pytest
from playwright.sync_api import expect
from support.studio import waiting_requests
from support.tools import eventually

pytestmark = pytest.mark.slow
ONE_WORD = re.compile(r"\w")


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
