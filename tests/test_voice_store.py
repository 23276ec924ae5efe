"""Saving voices at the same moment, and listing many."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from support.tools import voiced

from tonearm import Audio, Error, Voice, voices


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


def test_listing_voices_decodes_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    voices.add("ann", Voice.from_clip(Audio(voiced(1.5), 24_000), "Hello."))
    shutil.copy(tmp_path / "voices/ann.json", tmp_path / "voices/bo.json")
    monkeypatch.setattr("tonearm.models.voice.read_audio", None)
    assert [(v.name, v.seconds, v.text) for v in voices.list()][1] == ("bo", 1.5, "Hello.")
