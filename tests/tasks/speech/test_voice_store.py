"""Keeping voices safe: added at the same moment, damaged, or in an output's place."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.tools import voiced

from tonearm import Audio, Error, Voice, narrate, voices


def test_of_several_who_add_one_name_at_once_all_but_one_are_refused(tmp_path, monkeypatch):
    def add(text):
        voice = Voice.from_clip(Audio(voiced(1), 24_000), text)
        try:
            voices.add("ann", voice)
        except Error as error:
            assert "already a voice" in str(error)
            return None
        return text

    def encode_together(audio):
        flac = encode(audio)
        barrier.wait()  # All have found the name free.
        return flac

    barrier, encode = threading.Barrier(8), voices.base64_flac
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    monkeypatch.setattr(voices, "base64_flac", encode_together)
    with ThreadPoolExecutor(8) as threads:
        added = [text for text in threads.map(add, "abcdefgh") if text]
    assert added == [voices.get("ann").text]


def test_a_voice_with_damaged_audio_is_named_and_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    voices.add("ann", Voice.from_clip(Audio(voiced(3), 24_000), "Hello."))
    values = json.loads((path := tmp_path / "voices/ann.json").read_bytes())
    values["flac"] = values["flac"][:-4000] + "A" * 1000 + values["flac"][-3000:]
    path.write_text(json.dumps(values, indent=1))
    with pytest.raises(Error, match=r"ann\.json is damaged"):
        voices.get("ann")


def test_the_library_does_not_write_over_a_cloned_recording(load, tmp_path):
    Audio(voiced(1), 24_000).save(clip := tmp_path / "me.wav")
    before, voice, tts = clip.read_bytes(), Voice.from_clip(clip), load("1.7B-Base")
    for options in ({"voice": voice}, {"cast": {"Ann": voice}}):
        with pytest.raises(Error, match="overwrite the input"):
            tts.speak_to(clip, "Ann: Hello.", **options)
    with pytest.raises(Error, match="overwrite the input"):
        narrate(b"Hello.", clip, model=tts, voice=voice, check=False)
    assert clip.read_bytes() == before


def test_listing_voices_decodes_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    voices.add("ann", Voice.from_clip(Audio(voiced(1.5), 24_000), "Hello."))
    shutil.copy(tmp_path / "voices/ann.json", tmp_path / "voices/bo.json")
    monkeypatch.setattr("tonearm.contracts.voice.read_audio", None)
    assert [(v.name, v.seconds, v.text) for v in voices.list()][1] == ("bo", 1.5, "Hello.")
