"""Hands-free chat, in a simulated room whose clock the test advances."""

import os
import sys
from array import array
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import miniaudio
import numpy as np
import pytest
from support.tools import eventually, shared

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.audio.play import play
from tonearm.cli import cli
from tonearm.tasks.conversation.talk import Talk

RATE, STEP = 16_000, 800


class Device:
    running = True

    def __init__(self, room, kind, rate):
        self.room, self.kind, self.sample_rate = room, kind, rate

    def start(self, generator):
        self.room.devices[self.kind] = generator

    def close(self):
        self.running = False


class Room:
    def __init__(self, monkeypatch):
        self.devices = {}
        for kind in ("PlaybackDevice", "CaptureDevice"):
            monkeypatch.setattr(miniaudio, kind, lambda *a, k=kind, **_: Device(self, k, a[2]))

    def played(self):
        source = self.devices.get("PlaybackDevice")
        block = np.frombuffer(source.send(STEP) if source else b"", "f4")
        return np.pad(block, (0, STEP - len(block)))

    def run(self, talk, voice, echo=0.0):
        """The microphone hears `voice`, some noise, and the loudspeaker 200 ms late."""
        travelling, random = deque([np.zeros(STEP, "f4")] * 4), np.random.default_rng(0)
        for own in np.pad(voice, (0, -len(voice) % STEP)).reshape(-1, STEP):
            travelling.append(self.played())
            noise = random.normal(0, 3e-4, STEP).astype("f4")
            talk.hear(own + np.float32(echo) * travelling.popleft() + noise)
            eventually(lambda: not talk.is_replying or talk._loudspeaker.pending > 0)
            if not talk._is_wanted.is_set():
                eventually(lambda: not talk.is_replying)


class Parrot:
    """A chat whose every reply is one real recording."""

    def __init__(self, reply):
        self.reply, self.turns, self.heard = reply, [], []

    def send(self, said):
        self.turns.append(said)
        starts = range(0, len(self.reply), RATE)
        return (tonearm.Event(audio=tonearm.Audio(self.reply[n : n + RATE], RATE)) for n in starts)

    def interrupt(self, heard=None):
        self.heard += [] if heard is None else [heard]


@pytest.fixture
def room(monkeypatch):
    return Room(monkeypatch)


def speech(name):
    samples = read_audio(shared(f"audio/speech/{name}.flac"), 60).resample(RATE).samples
    return samples * np.float32(0.1 / samples.std())


def silence(seconds):
    return np.zeros(int(seconds * RATE), "f4")


@pytest.mark.parametrize("echo", [0, 0.3, 1.5])
def test_a_pause_ends_a_turn_and_the_reply_does_not_interrupt_itself(room, echo):
    question, chat = speech("ls-1688-142285-0002"), Parrot(speech("lj-LJ001-0001"))
    with Talk(chat) as talk:
        room.run(talk, np.concatenate([silence(2), question, silence(12)]), echo)
        assert not talk.is_replying and len(talk._held) < RATE
    (turn,) = chat.turns
    assert turn.duration == pytest.approx(2.4, abs=0.3) and not chat.heard
    assert np.square(np.diff(turn.samples)).sum() > 0.99 * np.square(np.diff(question)).sum()


@pytest.mark.parametrize("echo", [0, 0.2])
def test_speaking_stops_the_reply_and_becomes_the_next_turn(room, echo):
    question, chat = speech("ls-1688-142285-0002"), Parrot(speech("lj-LJ001-0001"))
    with Talk(chat) as talk:
        talk.say("Tell me about printing.")
        eventually(lambda: talk._loudspeaker.pending)
        room.run(talk, np.concatenate([silence(3), question, silence(1)]), echo)
        (heard,) = chat.heard
    assert 3.4 < heard < 3.9  # The question starts 0.2 s into its clip.
    assert chat.turns[1].duration == pytest.approx(2.4, abs=0.3)


def test_without_barge_in_the_microphone_is_ignored_during_a_reply(room):
    chat = Parrot(speech("lj-LJ001-0001"))
    with Talk(chat, barge_in=False) as talk:
        talk.say("Go on.")
        eventually(lambda: talk._loudspeaker.pending)
        room.run(talk, np.concatenate([silence(3), speech("ls-1688-142285-0002"), silence(5)]))
    assert chat.turns == ["Go on."] and not chat.heard


def test_the_model_forgets_what_was_not_heard_and_survives_a_bad_turn(room, assistant):
    chat, events = assistant.chat(max_tokens=20, max_frames=40), []
    with Talk(chat, events.append) as talk:
        reply = talk.say("Hi")
        for _ in range(12):  # 0.4 s at the model's rate
            eventually(lambda: talk._loudspeaker.pending > 0.05)
            room.played()
        talk.interrupt()
        reply.result()
        frames = chat.last_reply[:, 0] == chat._conversation._writer.markers.frame
        assert frames.sum() == 5 and events[-1] == tonearm.Event(is_cut=True)
        talk.report(talk.say(b"not audio"))
    assert "not audio" in events[-1].notice


def test_play_returns_once_all_is_heard(room):
    samples, heard = np.linspace(0.1, 1, 5 * STEP, dtype="f4"), []
    with ThreadPoolExecutor(1) as thread:
        playing = thread.submit(play, [tonearm.Audio(samples, RATE)])
        eventually(lambda: heard.append(room.played()) or playing.done())
    np.testing.assert_array_equal(np.trim_zeros(np.concatenate(heard)), samples)


@pytest.fixture
def keyboard(monkeypatch):
    keys, terminal = os.openpty()
    with os.fdopen(keys, "wb", 0) as typed, os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield typed


def test_the_prompt_takes_spoken_and_typed_turns(room, keyboard, lfm, tmp_path):
    question = np.concatenate([speech("ls-1688-142285-0002"), silence(1)])
    arguments = ["chat", "-m", str(lfm), "--max-frames=3", "--max-tokens=6", f"-o{tmp_path}"]
    with ThreadPoolExecutor(1) as thread:
        command = thread.submit(cli.main, arguments, standalone_mode=False)
        try:
            eventually(lambda: command.done() or room.devices)
            for start in range(0, len(question), STEP):
                room.devices["CaptureDevice"].send(array("f", question[start : start + STEP]))
            eventually((tmp_path / "reply-1.wav").exists)
            keyboard.write(b"And then?\n")
            eventually((tmp_path / "reply-2.wav").exists)
        finally:
            keyboard.write(b"\x04")
        command.result()


def test_without_a_microphone_the_prompt_says_so(monkeypatch, keyboard, lfm, capsys):
    def no_device(*_, **__):
        raise miniaudio.MiniaudioError("failed to init device")

    monkeypatch.setattr(miniaudio, "CaptureDevice", no_device)
    arguments = ["chat", "-m", str(lfm), "--no-speech"]
    keyboard.write(b"\x04")
    cli.main(arguments, standalone_mode=False)
    assert "There is no microphone" in capsys.readouterr().err
    with pytest.raises(tonearm.Error, match="no microphone"):
        cli.main([*arguments, "--listen"], standalone_mode=False)
    with pytest.raises(tonearm.Error, match="for the microphone"):
        cli.main([*arguments, "Hello", "--pause", "1"], standalone_mode=False)
