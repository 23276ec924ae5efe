"""Piper's queue, its cache of graphs, and the phonemes that it is given."""

import logging
import threading

import numpy as np
import pytest

import tonearm
from tonearm import notices
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest
from tonearm.files import cache_folder
from tonearm.models.piper import graph, loading
from tonearm.models.piper.synthesizer import Synthesizer
from tonearm.models.piper.workers import Workers
from tonearm.runtime.job import Job
from tonearm.text import ipa


def job(**kind):
    return Job(lambda: None, **kind)


def said(text="Hello.", voice=DEFAULT_PIPER):
    with tonearm.load(voice) as tts:
        return tts.speak(text, seed=1).samples


def phonemes(text):
    return Synthesizer(resolve(DEFAULT_PIPER), LoadOptions()).phonemes(SpeechRequest(), text)


def test_work_starts_by_rank_and_equals_in_turn():
    workers, gate, order = Workers(1), threading.Event(), []
    workers.submit(job(), gate.wait)
    jobs = {
        "book": job(),
        "book again": job(),
        "long text": job(size=600),
        "sentence": job(size=8),
        "four words": job(size=1),
        "stream": job(size=3, is_urgent=True),
    }
    for name, own in jobs.items():
        workers.submit(own, lambda name=name: order.append(name))
    gate.set()
    workers.close()
    assert order == ["four words", "stream", "sentence", "long text", "book", "book again"]
    with pytest.raises(tonearm.Error, match="closed"):
        workers.submit(job(), print)


def test_the_spare_thread_is_only_for_work_that_is_due():
    workers, gate = Workers(1, spare=1), threading.Event()
    workers.submit(job(), gate.wait)
    long = workers.submit(job(size=600), gate.is_set)
    assert workers.submit(job(size=1), gate.is_set).result() is False
    gate.set()
    assert long.result() is True
    workers.close()


@pytest.mark.slow
def test_damaged_weights_in_the_cache_are_made_again_and_sound_ones_are_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    expected = said()
    (head,) = cache_folder().glob("piper/*/*.head.onnx")
    with head.open("r+b") as file:
        file.seek(head.stat().st_size // 2)
        file.write(bytes(12_000))
    np.testing.assert_array_equal(said(), expected)
    assert len(list(cache_folder().glob("piper/*/*.onnx"))) == 2
    monkeypatch.delattr(graph, "rewrite")
    np.testing.assert_array_equal(said(), expected)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_voice_still_speaks(tmp_path, monkeypatch, caplog):
    def open_graph(model, threads, save_to=None, real=loading.open_graph, **options):
        if save_to:
            save_to.write_bytes(b"half")
            raise RuntimeError("INVALID_PROTOBUF : Protobuf serialization failed.")
        return real(model, threads, **options)

    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    monkeypatch.setattr(loading, "open_graph", open_graph)
    with caplog.at_level(logging.WARNING):
        assert said().any()
    assert f"The disk that holds {cache_folder()} is full" in caplog.text
    assert not list(cache_folder().glob("piper/*/*"))


@pytest.mark.slow
def test_a_closed_voice_leaves_no_threads():
    before = set(threading.enumerate())
    said()
    assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("tonearm")]


@pytest.mark.slow
def test_a_heading_is_not_babbled():
    headings = ["Chapter three.", "Section four.", "End of chapter three.", "Chapter one."]
    with tonearm.load("en_US-john-medium") as tts:
        takes = [take for seed in range(3) for take in tts.speak_many(headings, seed=seed)]
    assert max(take.duration for take in takes) < 2


@pytest.mark.parametrize(
    ("given", "word"),
    [("ˈwɪdʒɪt", "widget"), ("'wɪ.ʤɪt", "widget"), ("ɡoʊt", "goat"), ("ˈeɪprəl", "April")],
)
def test_ipa_from_a_dictionary_is_spelt_as_the_voice_learnt_it(given, word):
    assert phonemes(f"See the {ipa.tokens(given)}, Ann.") == phonemes(f"See the {word}, Ann.")


def test_a_sound_that_the_voice_lacks_is_refused():
    with pytest.raises(tonearm.Error, match=r"has no phoneme 'ж' \(U\+0436\), which /жa/ needs"):
        phonemes(ipa.tokens("жa"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "latin"),
    [
        ("Playing 東京 by Yuki.", "Playing DongJing by Yuki."),
        ("Привет means hello.", "Privet means hello."),
    ],
)
def test_the_default_voice_carries_on_through_a_name_in_another_script(text, latin, caplog):
    with tonearm.load(device="cpu") as tts, notices.collected() as told:
        np.testing.assert_array_equal(*(tts.speak(t, seed=1).samples for t in (text, latin)))
    assert len(told) == 1 and "reads only Latin letters" in told[0]
    assert "Latin" not in caplog.text
