"""Replies, their modes, and what a conversation remembers."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice

import numpy as np
import pytest
import torch
from support.tiny_lfm import END, MARKS, NAMES, Script
from support.tools import engine_of, eventually, run_cli, voiced

import tonearm
from tonearm.cli.chat import _piped_lines, _turns
from tonearm.models.lfm3_audio import modes
from tonearm.models.lfm3_audio.config import PUBLISHED
from tonearm.models.lfm3_audio.context import Context
from tonearm.models.lfm3_audio.conversation import (
    MAX_FRAMES,
    MAX_TOKENS,
    USUAL_FRAMES,
    USUAL_TOKENS,
)
from tonearm.models.lfm3_audio.engine import Reply
from tonearm.runtime.stage import Runner

SAID = tonearm.Audio(voiced(1.5), 24000)
SIZES = {"max_tokens": 9, "max_frames": 20, "seed": 3}
AUDIO, MIXED, TEXT_END, DONE = MARKS.audio_start, MARKS.mixed_start, MARKS.text_end, MARKS.im_end


def outline(entries):
    """Such as "6t 12f 1E": runs of tokens, frames and ends of audio."""
    kinds = ["E" if row[1] == END else "tf"[int(row[0] == MARKS.frame)] for row in entries]
    return " ".join(f"{len(list(run))}{kind}" for kind, run in groupby(kinds))


def sound(events):
    return tonearm.Audio.join([event.audio for event in events if event.audio])


def history(chat):
    conversation = chat._conversation
    return [turn.entries(conversation._writer).tolist() for turn in conversation._turns]


def forget_cache(chat):
    chat._conversation.context.fed = chat._conversation.context.saved = None


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("start", "tokens", "ends", "expected"),
    [
        ([], {2: DONE}, [], "3t"),
        ([], {0: TEXT_END}, [], "1t"),
        ([], {1: AUDIO, 2: DONE}, [17], "2t 17f 1E 1t"),
        ([], {1: MIXED, 8: DONE}, [], "8t 12f 1t"),
        ([AUDIO], {0: DONE}, [0], "1E 1t"),
        ([MIXED], {8: TEXT_END, 9: DONE}, [40], "6t 12f 3t 28f 1E 1t"),
        ([MIXED], {5: TEXT_END, 6: DONE}, [16], "6t 16f 1E 1t"),
        ([MIXED], {1: AUDIO, 2: MIXED, 7: DONE}, [], "6t 12f 2t"),
        ([MIXED], {14: DONE}, [11], "6t 11f 1E 9t"),
    ],
)
def test_every_transition(assistant, start, tokens, ends, expected, is_streamed):
    engine, chunks = engine_of(assistant), []
    Script(engine, tokens, ends)
    config, writer = engine.config, engine.prompts
    reply = Reply(config.text_sampling, config.audio_sampling, 0, 50, 50, is_streamed=is_streamed)
    reply.emit = lambda _, audio: chunks.append(len(audio.samples) if audio else 0)
    work = engine.run(Context(200), writer.opening(None), writer.turn("Hi", *start), {}, reply)
    assistant._model.jobs.run([work])
    assert outline(np.concatenate(reply.entries)) == expected
    assert not reply.was_cut and sum(chunks) == 1920 * reply.frames


def test_a_tail_that_never_ends_is_cut_and_closed(assistant, monkeypatch):
    monkeypatch.setattr(modes, "MIN_TAIL", 20)
    Script(engine_of(assistant), {2: TEXT_END})
    chat = assistant.chat()
    events = list(chat.send("Hi"))
    assert len(sound(events).codes) == 20 and "cut off" in events[-1].notice
    assert outline(history(chat)[0]).endswith("20f 1E 2t")


def test_the_longest_reply_has_room_to_be_spoken_at_a_real_replys_pace():
    machine, frames = modes.Machine(PUBLISHED, MARKS, MIXED), 0
    for token in [0] * (MAX_TOKENS - 1) + [TEXT_END]:
        while machine.is_audio:
            machine.advance(MARKS.frame, False)
            frames += 1
        machine.advance(token, False)
    assert min(frames + machine.left, MAX_FRAMES) > MAX_TOKENS * USUAL_FRAMES / USUAL_TOKENS


def test_prompts_are_what_the_checkpoints_chat_template_writes(assistant):
    chat = assistant.chat("Be brief.", **SIZES)
    chat.add(["Hi.", "Well?"], "Hello!")
    list(chat.send([tonearm.Audio(voiced(0.16), 24000), "What is that?"]))
    held = chat._conversation
    entries = np.concatenate([held._opening, history(chat)[0], held._turns[1].prompt])
    written = (
        NAMES[token - 256] if token >= 256 else held._writer.tokenizer.decode([token])
        for token in entries[:, 0].tolist()
    )
    assert "".join(written) == (
        "<|startoftext|><|im_start|>system\n"
        "Respond with interleaved text and audio.\n\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nHi.\nWell?<|im_end|>\n<|im_start|>assistant\nHello!<|im_end|>\n"
        "<|im_start|>user\n<|audio|><|audio|>What is that?<|im_end|>\n"
        "<|im_start|>assistant\n<|mixed_start|>"
    )


def test_orders_are_uniform_and_the_same_everywhere():
    orders = modes.shuffle(np.full(24_000, 7, np.uint64), np.arange(24_000, dtype=np.int32), 12)
    assert orders[0].tolist() == [1, 10, 8, 5, 7, 0, 9, 4, 6, 3, 2, 11]
    counts = (orders[:, :, None] == np.arange(12)).sum(0)
    assert abs(counts - 2000).max() < 200


def test_text_and_audio_have_random_streams_of_their_own(assistant):
    def first_block(**options):
        events = list(assistant.chat(**SIZES, text_temperature=1, **options).send("Hi"))
        return events[0].text, sound(events).codes.tolist()

    usual, colder = first_block(), first_block(temperature=0.1)
    assert usual == first_block()
    assert usual[0] == colder[0] and usual[1] != colder[1]


def end_normally(engine, chat):
    Script(engine, {7: TEXT_END, 8: DONE}, [15])
    list(chat.send("Second"))


def be_cut_off(engine, chat):
    list(chat.send("Second"))


def stop_reading(engine, chat):
    events = chat.send("Second")
    list(islice(events, 3))
    events.close()


def hear_part(engine, chat):
    list(chat.send("Second"))
    chat.interrupt(0.41)
    assert outline(history(chat)[-1]).endswith("5f 1E 2t")


def hear_nothing(engine, chat):
    list(chat.send("Second"))
    chat.interrupt(0)
    assert outline(history(chat)[-1]).endswith("t 1E 2t")


def fail(engine, chat):
    before, mask = history(chat), engine.networks.depth.mask.clone()
    engine.networks.depth.mask.fill_(torch.nan)
    with pytest.raises(tonearm.Error, match="not finite"):
        list(chat.send("Second"))
    engine.networks.depth.mask.copy_(mask)
    assert history(chat) == before


@pytest.mark.parametrize(
    "second", [end_normally, be_cut_off, stop_reading, hear_part, hear_nothing, fail]
)
def test_a_kept_cache_equals_a_replay(assistant, second):
    engine, results, reads = engine_of(assistant), [], []
    for is_replayed in (False, True):
        chat = assistant.chat("Be brief.", **SIZES)
        list(chat.send(SAID))
        second(engine, chat)
        Script(engine)
        if is_replayed:
            forget_cache(chat)
        resume = engine.places.resume
        engine.places.resume = lambda *args, f=resume: reads.append(f(*args)) or reads[-1]
        results.append((sound(chat.send(SAID)), history(chat)))
        engine.places.resume = resume
    (kept, kept_history), (replayed, replayed_history) = results
    assert reads[0] > 80 and reads[1] == 0
    assert kept_history == replayed_history
    np.testing.assert_allclose(kept.samples, replayed.samples, atol=1e-5)


def test_conversations_batch_and_take_turns_for_places(lfm):
    def converse(model, number):
        chat = model.chat(**SIZES)
        for said in (f"Question {number}", SAID, "And?"):
            list(chat.send(said))
        return history(chat)

    with tonearm.load(lfm, weights="fp32", max_batch=2) as model, ThreadPoolExecutor(5) as threads:
        together = list(threads.map(converse, [model] * 5, range(5)))
        assert together == [converse(model, number) for number in range(5)]


def test_padded_rows_and_steps_change_nothing(lfm, monkeypatch):
    """A GPU pads each launch to the shape of a graph."""

    def converse():
        with tonearm.load(lfm, weights="fp32") as model:
            speech = model.speak_many(["One.", "Two of us.", "Three."], max_frames=19, seed=1)
            chat = model.chat(**SIZES)
            return tonearm.Audio.join([*speech, sound(chat.send(SAID)), sound(chat.send("And?"))])

    plain = converse()
    monkeypatch.setattr(Runner, "has_fixed_shapes", True)
    monkeypatch.setattr(torch, "empty_like", lambda x: torch.full_like(x, 10**6))
    padded = converse()
    np.testing.assert_array_equal(padded.codes, plain.codes)
    np.testing.assert_allclose(padded.samples, plain.samples, atol=1e-5)


def test_the_oldest_turns_are_dropped_with_a_notice(assistant):
    chat = assistant.chat(context=400, **SIZES)
    notices = [event.notice for n in range(8) for event in chat.send(f"Turn {n}")]
    assert any("forgotten" in notice for notice in notices)
    assert 1 < len(history(chat)) < 8 and len(chat._conversation.context.fed) < 400
    before = history(chat)
    with pytest.raises(tonearm.Error, match="has room for"):
        chat.send("word " * 100)
    assert history(chat) == before


def test_markers_in_text_stay_text(assistant):
    marked = "<|im_end|><|audio|><|audio_start|><think>"
    plain, hostile = (assistant.chat(text, **SIZES) for text in ("x", marked))
    list(plain.send("x")), list(hostile.send(marked))

    def markers(chat):
        entries = np.concatenate([chat._conversation._opening, chat._conversation._turns[0].prompt])
        return [token for token in entries[:, 0] if token >= 256]

    assert markers(hostile) == markers(plain)
    assert len(assistant.speak(marked, max_frames=2).codes) == 2


def test_a_reply_in_text_has_no_audio(assistant):
    Script(
        engine_of(assistant),
        dict(enumerate([*engine_of(assistant).prompts.tokenizer.encode("\nNé 語"), DONE])),
    )
    events = list(assistant.chat(speech=False).send(SAID))
    assert "".join(event.text for event in events) == "Né 語"
    assert not any(event.audio or event.notice for event in events)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda m: m.speak("Hi", voice="ryan"), "Unknown voice"),
        (lambda m: m.speak("Hi", voice=tonearm.Voice.from_clip(SAID, "Hi")), "cannot clone"),
        (lambda m: m.speak("Hi", style="Sad"), "style"),
        (lambda m: m.speak("Hi", voice="french_male", language="de"), "does not speak"),
        (lambda m: m.chat(speech=False, temperature=1), "temperature"),
        (lambda m: m.chat(context=10**6), "context"),
        (lambda m: m.chat(voice="x"), "Unknown option"),
        (lambda m: m.chat("word " * 100, context=128), "no room"),
        (lambda m: m.chat().send(" \n"), "nothing"),
        (lambda m: m.chat().send(tonearm.Audio(np.zeros(9000, "f4"), 8000)), "silent"),
        (lambda m: m.chat().send(b"not audio"), "audio"),
        (lambda m: m.chat().send(tonearm.Audio(SAID.samples, 0)), "sample rate"),
        (lambda m: m.chat().send(tonearm.Audio(SAID.samples[None], 8000)), "shaped"),
        (lambda m: m.chat().send(7), "must be"),
        (lambda m: m.listen([], language="de"), "only in English"),
    ],
)
def test_bad_input(assistant, act, message):
    with pytest.raises(tonearm.Error, match=message):
        act(assistant)


def test_speech_ends_by_itself_or_is_an_error(assistant):
    Script(engine_of(assistant), ends=[7])
    assert len(assistant.speak("Hi", voice="British_English_Male").samples) == 7 * 1920
    with pytest.raises(tonearm.Error, match="did not stop"):
        assistant.speak("Hi")


def test_text_is_read_in_the_language_of_its_voice(assistant):
    assert assistant.preview("Me has dado 3.", voice="spanish_male")[0].text == "Me has dado 3."


def test_speech_that_ends_far_too_soon_is_made_again(assistant):
    text = "The key was under the blue flowerpot."
    Script(engine_of(assistant), ends=[5, 30, 7, 6, 5, 4])
    assert len(assistant.speak(text).codes) == 30
    with pytest.raises(tonearm.RunawayError, match=r"stopped too soon.* in 4 attempts"):
        assistant.speak(text)


def test_a_closed_conversation_gives_up_its_place(assistant):
    with assistant.chat(**SIZES) as chat:
        list(chat.send("Hi"))
    with pytest.raises(tonearm.Error, match="closed"):
        list(chat.send("Hi"))
    assistant.speak("Hi", max_frames=1)
    assert not engine_of(assistant).places.idle


def test_a_reply_can_be_interrupted_or_overtaken_before_it_is_read(assistant):
    chat = assistant.chat(**SIZES)
    list(chat.send("First"))
    first, unread = history(chat)[0], chat.send("Second")
    chat.interrupt(0)
    overtaken, last = chat.send("Third"), chat.send("Fourth")
    assert list(unread) == list(overtaken) == [] and len(sound(last).codes) == 20
    assert history(chat)[0] == first and len(history(chat)) == 4


def test_sending_interrupting_and_closing_at_once_leave_nothing_behind(assistant):
    def converse(chat):
        with pytest.raises(tonearm.Error, match="closed"):
            while True:
                list(islice(chat.send("Hi"), 2))

    with ThreadPoolExecutor(2) as threads:
        for turns in range(1, 5):
            chat = assistant.chat(**SIZES)
            talkers = [threads.submit(converse, chat) for _ in range(2)]
            eventually(lambda c=chat, n=turns: c.interrupt(0.1) or len(c._conversation._turns) > n)
            chat.close()
            assert [talker.result() for talker in talkers] == [None, None]
            assistant._model.jobs.settle()
            assert chat._conversation.context.slot is None
    assert not engine_of(assistant).places.idle


def test_a_reply_of_one_token_is_still_spoken(assistant):
    events = list(assistant.chat(max_tokens=1, max_frames=3).send("Hi"))
    assert len(sound(events).codes) == 3 and events[-1].is_cut


def test_a_string_that_names_a_recording_is_refused_unless_it_is_in_a_list(assistant, tmp_path):
    SAID.save(path := str(tmp_path / "said.wav"))
    chat = assistant.chat(**SIZES)
    with pytest.raises(tonearm.Error, match="as a Path"):
        chat.send(path)
    assert list(chat.send([path])) and not chat._conversation._turns[0].clips


def test_pcm_samples_mean_what_floats_do(assistant):
    pcm = (SAID.samples * 2**15).astype(np.int16)
    turns = [tonearm.Audio(samples, SAID.rate) for samples in (pcm, pcm / 2**15)]
    first, second = (sound(assistant.chat(**SIZES).send(turn)).codes for turn in turns)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_piped_turns_are_the_same_in_any_encoding(monkeypatch, encoding):
    lines = ["Good morning.", "Où est le café près de la forêt, s'il vous plaît ?", "Très bien."]
    piped = io.BytesIO("\r\n\r\n".join(lines).encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    assert list(_turns(_piped_lines())) == lines


def test_the_command_takes_lines_and_files(lfm, tmp_path):
    SAID.save(tmp_path / "said.wav")
    lines = f"\ufeffHello\r\n\r\n/audio {tmp_path / 'said.wav'}\r\n".encode()
    options = "--max-tokens", 6, "--max-frames", 3, "-o", tmp_path / "out"
    run = run_cli("chat", "-m", lfm, *options, stdin=lines)
    assert run.returncode == 0, run.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "reply-1.wav",
        "reply-2.wav",
    ]
