"""Voice detection, against Silero's own TorchScript model and its rules for spans."""

import numpy as np
import pytest
import torch
from support.tools import shared, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.vad.detector import Detector
from tonearm.vad.silero import RATE, Scorer


def speech_spans(chunks, **settings):
    detector = Detector(**settings)
    edges = [edge.at for chunk in chunks for edge in detector.add(chunk)]
    edges += [edge.at for edge in detector.add(np.zeros(0, "f4"), is_last=True)]
    return list(zip(edges[::2], edges[1::2], strict=True))


@pytest.fixture(scope="module")
def oracle():
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)
    return silero_vad, silero_vad.load_silero_vad()


def recording(name):
    return read_audio(shared(f"audio/speech/{name}"), 600).resample(RATE).samples


def cut(samples, size):
    return [samples[n : n + size] for n in range(0, len(samples), size)]


@pytest.mark.parametrize("size", [333, 1_000_000])
def test_scores_equal_the_oracles_however_the_audio_arrives(oracle, size):
    samples, scorer = voiced(9.01, RATE), Scorer()
    scores = [*map(scorer.add, cut(samples, size)), scorer.add(samples[:0], is_last=True)]
    expected = oracle[1].audio_forward(torch.from_numpy(samples)[None], RATE)[0]
    np.testing.assert_allclose(np.concatenate(scores), expected, atol=1e-5)


@pytest.mark.parametrize("threshold, silence, padding", [(0.5, 100, 30), (0.7, 600, 200)])
def test_spans_in_a_real_room_equal_the_oracles(oracle, threshold, silence, padding):
    samples = recording("meeting-dev00.flac")[:-7000]
    expected = oracle[0].get_speech_timestamps(
        torch.from_numpy(samples),
        oracle[1],
        threshold=threshold,
        min_silence_duration_ms=silence,
        speech_pad_ms=padding,
    )
    assert len(expected) > 3
    for size in (800, len(samples)):
        settings = dict(threshold=threshold, silence=silence / 1000, padding=padding / 1000)
        spans = speech_spans(cut(samples, size), **settings)
        assert spans == [(span["start"], span["end"]) for span in expected]


def test_live_edges_come_promptly_and_never_precede_what_was_settled():
    samples = np.pad(recording("ls-1688-142285-0002.flac"), (RATE, 2 * RATE))
    detector, late = Detector(silence=0.5, padding=0.1), []
    for index, chunk in enumerate(cut(samples, 320), 1):
        settled = detector.settled
        for edge in detector.add(chunk):
            assert edge.at >= settled and edge.is_start == detector.is_speaking
            late.append((index * 320 - edge.at) / RATE)
    assert late == pytest.approx([0.37, 0.45], abs=0.03)


def test_silence_has_no_spans_and_bad_settings_are_refused():
    assert speech_spans([np.zeros(RATE, "f4")]) == speech_spans([]) == []
    with pytest.raises(tonearm.Error, match="threshold"):
        Detector(threshold=2)
    with pytest.raises(tonearm.Error, match="silence"):
        Detector(silence=-1)
