"""Chat completions and Realtime through the `openai` package, on a tiny LFM3-Audio."""

import base64
import json
from functools import partial
from itertools import groupby

import numpy as np
import openai
import pytest
from support.serving import as_file, as_pcm, audio_of, b64, from_pcm, loaded, refusal, served, until
from support.tools import eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.models.lfm3_audio.conversation import Conversation

SAID = as_file(tonearm.Audio(voiced(1.5), 24000))
SPOKEN = dict(model="gpt-audio", modalities=["text", "audio"], max_completion_tokens=14, seed=3)
TOOL = {"type": "function", "name": "weather", "function": {"name": "weather"}}


@pytest.fixture(scope="module")
def server(lfm):
    with served(models=[f"talker={lfm}"], weights="fp32") as client:
        yield client
        eventually(client.is_idle)


@pytest.fixture
def prompts(monkeypatch):
    """The conversation that made each reply, and the history that it was given."""
    seen, start = [], Conversation._start

    def watch(self, job, turns, turn):
        entries = [earlier.entries(self._writer) for earlier in turns]
        seen.append((self, np.concatenate([self._opening, *entries, turn.prompt])))
        return start(self, job, turns, turn)

    monkeypatch.setattr(Conversation, "_start", watch)
    return seen


def user(content):
    return {"role": "user", "content": content}


def test_a_spoken_reply_is_the_librarys_whole_or_streamed(server):
    heard = {"type": "input_audio", "input_audio": {"data": b64(SAID), "format": "wav"}}
    messages = [{"role": "system", "content": "Be brief."}, user([heard])]
    with loaded(server, "talker").chat("Be brief.", max_tokens=14, max_frames=14, seed=3) as chat:
        events = list(chat.send(SAID))
    text = "".join(event.text for event in events)
    pcm = b"".join(as_pcm(event.audio.samples) for event in events if event.audio)
    create = server.openai.chat.completions.create

    whole = create(messages=messages, audio={"voice": "alloy", "format": "wav"}, **SPOKEN)
    message, usage = whole.choices[0].message, whole.usage
    assert (message.content, message.audio.transcript) == (None, text)
    assert as_pcm(read_audio(base64.b64decode(message.audio.data), 10).samples) == pcm
    assert whole.choices[0].finish_reason == "length"
    assert whole.notices == ["The reply was cut off at its limit."]
    assert usage.completion_tokens_details.audio_tokens == 14 < usage.completion_tokens
    assert usage.prompt_tokens_details.audio_tokens == 19 < usage.prompt_tokens

    streaming = dict(stream=True, stream_options={"include_usage": True})
    *chunks, end, last = create(
        messages=messages, audio={"voice": "ash", "format": "pcm16"}, **streaming, **SPOKEN
    )
    *deltas, expiry = (chunk.choices[0].delta.to_dict()["audio"] for chunk in chunks)
    assert b"".join(base64.b64decode(delta.get("data", "")) for delta in deltas) == pcm
    assert "".join(delta.get("transcript", "") for delta in deltas) == text
    assert (list(expiry), end.choices[0].finish_reason, last.usage) == (
        ["expires_at"],
        "length",
        usage,
    )


@pytest.mark.parametrize("format", ["wav", "mp3", "pcm16"])
def test_the_message_that_the_client_gathers_from_a_stream_is_whole_and_can_be_sent_back(
    server, format
):
    wish = SPOKEN | {"audio": {"voice": {"id": "alloy"}, "format": format}}
    with server.openai.chat.completions.stream(messages=[user("Hello.")], **wish) as stream:
        audio = stream.until_done().current_completion_snapshot.choices[0].message.audio
    data = base64.b64decode(audio.data, validate=True)
    sound = from_pcm(data) if format == "pcm16" else read_audio(data, 10)
    assert sound.duration == pytest.approx(14 * 0.08, abs=0.1)
    messages = [user("Hello."), {"role": "assistant", "audio": {"id": audio.id}}, user("And?")]
    assert server.openai.chat.completions.create(messages=messages, **wish).choices[0].message.audio


def test_openais_other_fields_are_named_as_ignored_if_they_ask_nothing_of_the_reply(server):
    idle = dict(user="a", store=False, metadata={"a": "b"}, service_tier="auto", tool_choice="none")
    idle |= dict(response_format={"type": "text"}, frequency_penalty=0, logprobs=False, stop=[])
    create = server.openai.chat.completions.with_raw_response.create
    reply = create(messages=[user("Hi.")], **SPOKEN, **idle)
    assert set(reply.headers["x-ignored-fields"].split(", ")) == set(idle)


def test_a_field_that_is_named_as_ignored_changes_nothing_though_the_library_has_it(server):
    chat = {"messages": [user("Hi.")], "max_completion_tokens": 5, "seed": 3}
    upload = {"model": "talker", "file": b64(SAID)}
    for route, body, answer, others in [
        ("chat/completions", chat, "choices", dict(system="Shout.", speech=True, max_tokens=1)),
        ("audio/transcriptions", upload, "text", dict(translate=True, words=True, brief=True)),
    ]:
        plain, reply = (server.http.post(f"/v1/{route}", json=body | more) for more in ({}, others))
        assert set(reply.headers["x-ignored-fields"].split(", ")) == set(others)
        assert reply.json().get(answer) == plain.json()[answer]


def test_a_job_that_declines_translation_needs_no_model_that_translates(server):
    order = {"model": "talker", "file": b64(SAID), "translate": False}
    path = server.http.post("/v1/transcripts", json=order).headers["location"]
    eventually(lambda: server.http.get(path).json()["status"] in ("completed", "failed"))
    assert server.http.get(path).json()["error"] is None


def test_a_later_turn_is_given_the_earlier_reply_exactly(server, prompts):
    with loaded(server, "talker").chat(max_tokens=14, max_frames=14, seed=3) as chat:
        list(chat.send("Hello.")), list(chat.send("And then?"))
    create, messages = server.openai.chat.completions.create, [user("Hello.")]
    id = create(messages=messages, **SPOKEN).choices[0].message.audio.id
    create(
        messages=[*messages, {"role": "assistant", "audio": {"id": id}}, user("And then?")],
        **SPOKEN,
    )
    assert np.array_equal(prompts[3][1], prompts[1][1])


def test_a_reply_in_text_reads_a_history_in_text(server, prompts):
    messages = [user("Hello."), {"role": "assistant", "content": "Good day."}, user("Bye.")]
    reply = server.openai.chat.completions.create(model="talker", messages=messages, max_tokens=5)
    assert reply.choices[0].message.content and reply.choices[0].message.audio is None
    conversation, entries = prompts[0]
    assert "Good day." in conversation._writer.tokenizer.decode(entries[:, 0].tolist())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [TOOL]}, "cannot call tools"),
        ({"messages": []}, "last message"),
        ({"messages": [user("")]}, "nothing"),
        ({"messages": [user([{"type": "image_url"}])]}, "messages.0.content.0.type must be"),
        (
            {"messages": [user([{"type": "input_audio", "input_audio": {"data": "AAAA"}}])]},
            "not audio",
        ),
        ({"messages": [{"role": "assistant", "audio": {"id": "a"}}, user("Hi.")]}, "expired"),
        ({"audio": {"voice": "ryan", "format": "wav"}}, "own voice"),
        ({"n": 2}, "n must be 1"),
        ({"stop": ["."]}, "no stop setting"),
        ({"response_format": {"type": "json_object"}}, "no response_format setting"),
        ({"presence_penalty": 0.5}, "no presence_penalty setting"),
        ({"temperature": -1, "stream": True}, "temperature"),
    ],
)
def test_a_mistake_is_a_400(server, fields, words):
    with pytest.raises(openai.BadRequestError, match=words):
        server.openai.chat.completions.create(**{"messages": [user("Hi.")]} | SPOKEN | fields)


@pytest.fixture
def talk(server):
    with server.realtime() as connection:
        assert connection.recv().type == "session.created"
        update(connection, max_output_tokens=14, audio={"input": {"turn_detection": None}})
        yield connection


def update(connection, **session):
    connection.session.update(session={"type": "realtime", **session})
    return until(connection, "session.updated")[-1].session


def say(connection, text, id=None):
    content = [{"type": "input_text", "text": text}]
    connection.conversation.item.create(item={"type": "message", "id": id} | user(content))
    return until(connection, "conversation.item.done")[-1].item


def respond(connection, **response):
    connection.response.create(response=response)
    return until(connection, "response.done")


def frames_in(prompt):
    conversation, entries = prompt
    is_frame = entries[:, 0] == conversation._writer.markers.frame
    return int((is_frame & (entries != conversation._writer.end_of_audio).any(1)).sum())


def test_a_response_has_openais_events_in_order(talk):
    talk.input_audio_buffer.append(audio=b64(as_pcm(voiced(1.5))))
    talk.input_audio_buffer.commit()
    committed, added, done = until(talk, "conversation.item.done")
    assert committed.item_id == added.item.id == done.item.id
    events = respond(talk, metadata={"key": "value"})
    kinds = ("delta" if e.type.endswith(".delta") else e.type.partition(".")[2] for e in events)
    assert [kind for kind, _ in groupby(kinds)] == [
        *("created", "output_item.added", "item.added", "content_part.added", "delta"),
        *("output_audio.done", "output_audio_transcript.done", "content_part.done"),
        *("output_item.done", "item.done", "done"),
    ]
    created, response = events[0].response, events[-1].response
    assert created.metadata == response.metadata == {"key": "value"}
    assert (response.status, response.status_details.reason) == ("incomplete", "max_output_tokens")
    assert events[2].previous_item_id == committed.item_id
    assert from_pcm(audio_of(events)).duration == pytest.approx(14 * 0.08)
    words = "".join(e.delta for e in events if e.type.endswith("transcript.delta"))
    assert response.output[0].content[0].transcript == words != ""
    assert response.usage.input_token_details.audio_tokens == 19


def test_settings_keep_their_values_and_apply(talk):
    output = {"format": {"type": "audio/pcmu"}, "speed": 2, "voice": {"id": "ash"}}
    session = update(talk, instructions="Be brief.", audio={"output": output})
    assert (session.max_output_tokens, session.audio.input.turn_detection) == (14, None)
    say(talk, "Hello.")
    assert len(audio_of(respond(talk))) == pytest.approx(14 * 0.08 * 8000 / 2, abs=2)
    say(talk, "Again.")
    events = respond(talk, output_modalities=["text"])
    assert not audio_of(events) and events[-1].response.output[0].content[0].text


def test_every_setting_that_openai_offers_is_taken_and_those_that_apply_are_told_back(talk):
    turns = {"type": "server_vad", "idle_timeout_ms": 9000, "threshold": 0.6}
    hints = {"model": "gpt-live-transcribe", "delay": "low", "keywords": ["a"], "languages": ["en"]}
    heard = {"noise_reduction": {"type": "far_field"}, "turn_detection": turns}
    session = update(
        talk,
        audio={"input": heard | {"transcription": hints}},
        include=["item.input_audio_transcription.logprobs"],
        parallel_tool_calls=False,
        reasoning={"effort": "low"},
        tool_choice="auto",
        tools=[],
        tracing="auto",
        truncation="auto",
    )
    told = session.audio.input
    assert (told.turn_detection.threshold, told.transcription.keywords) == (0.6, ["a"])
    assert told.turn_detection.idle_timeout_ms is told.noise_reduction is session.tracing is None


def test_truncating_and_deleting_change_what_the_model_remembers(talk, prompts):
    assert say(talk, "Hello.", id="mine").id == "mine"
    first = respond(talk)[-1].response.output[0].id

    def remembered_after(act):
        act()
        say(talk, "And then?")
        respond(talk)
        return frames_in(prompts[-1])

    truncate = partial(talk.conversation.item.truncate, item_id=first, content_index=0)
    assert remembered_after(lambda: truncate(audio_end_ms=400)) == 5
    assert prompts[1][0] is prompts[0][0]  # What the model had read was kept.
    assert remembered_after(lambda: truncate(audio_end_ms=160)) == 2 + 14
    assert remembered_after(lambda: talk.conversation.item.delete(item_id=first)) == 14 + 14
    talk.conversation.item.retrieve(item_id="mine")
    assert talk.recv().item.content[0].text == "Hello."


def test_a_cancelled_response_stops_and_the_conversation_goes_on(talk):
    say(talk, "Hello.")
    talk.response.create(response={"max_output_tokens": 2000})
    talk.response.create()
    talk.response.cancel()
    events = until(talk, "response.done")
    (error,) = [event.error for event in events if event.type == "error"]
    assert error.code == "conversation_already_has_active_response"
    response = events[-1].response
    assert (response.status, response.status_details.reason) == ("cancelled", "client_cancelled")
    say(talk, "Again.")
    assert audio_of(respond(talk))


def test_an_agent_can_speak_first(talk):
    assert audio_of(respond(talk, instructions="Greet the caller."))


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"type": "response.cancel"}, "response_cancel_not_active"),
        ({"type": "input_audio_buffer.commit"}, "input_audio_buffer_commit_empty"),
        ({"type": "input_audio_buffer.append", "audio": "!"}, "base64"),
        ({"type": "input_audio_buffer.append", "audio": "AAAA"}, "whole 16-bit"),
        ({"type": "session.update", "session": {"tools": [TOOL]}}, "tools_not_supported"),
        ({"type": "response.create", "response": {"tools": [TOOL]}}, "tools_not_supported"),
        ({"type": "conversation.item.create", "item": {"type": "function_call_output"}}, "tools"),
        ({"type": "conversation.item.create", "item": 3}, "item must be an object"),
        ({"type": "conversation.item.delete", "item_id": "a"}, "item_not_found"),
        ({"type": "session.update", "session": {"audio": {"output": {"speed": 9}}}}, "speed"),
        ({"type": "session.update", "session": {"model": "/etc"}}, "model_not_found"),
        ({"type": ["a"]}, "Unknown event"),
    ],
)
def test_a_mistake_is_an_error_event_and_the_socket_stays_open(talk, event, expected):
    talk.send_raw(json.dumps(event | {"event_id": "mine"}))
    error = talk.recv().error
    assert (error.type, error.event_id) == ("invalid_request_error", "mine")
    assert expected in f"{error.code} {error.message}"
    talk.input_audio_buffer.clear()
    until(talk, "input_audio_buffer.cleared")


def test_a_chat_has_at_most_2000_messages(server):
    def ask(count):
        messages = [{"role": "system", "content": ""}] * (count - 1)
        body = {"messages": [*messages, {"role": "user", "content": "Hi"}], "max_tokens": 1}
        return server.http.post("/v1/chat/completions", json=body)

    assert ask(2000).status_code == 200
    assert "2,000 messages" in refusal(ask(2001), 413)
