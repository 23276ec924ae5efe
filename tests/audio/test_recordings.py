"""Recordings as people have them: several tracks, late starts, joined streams, reversed wires."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from support.recordings import RATE, movie, tone

from tonearm import Audio, Error, notices
from tonearm.audio.clip import to_pcm
from tonearm.audio.decode import each_track, read_audio
from tonearm.audio.encode import FORMATS, Encoder
from tonearm.audio.mixing import to_mono
from tonearm.audio.packing import unpack
from tonearm.audio.sources import Track


def read(source):
    with notices.collected() as told:
        return read_audio(source, 600), told


def pitch_of(samples, rate):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples), -1)


def encoded(samples, extension):
    with Encoder(file := io.BytesIO(), FORMATS[extension]) as encoder:
        encoder.write(samples, RATE)
    return file.getvalue()


def ogg(samples, codec, rate, layout):
    with av.open(file := io.BytesIO(), "w", "ogg") as media:
        stream = media.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
        media.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize("balance", [-1, -0.7])
def test_channels_in_opposite_phase_keep_their_sound(balance):
    stereo = np.stack([tone(440), balance * tone(440)], 1)
    pcm = unpack(to_pcm(stereo), "pcm", RATE, channels=2)
    for mono in (read(encoded(stereo, "flac"))[0], pcm):
        assert mono.samples.std() > 0.45 * tone(440).std()
        assert np.corrcoef(mono.samples, tone(440))[0, 1] > 0.99


def test_a_voice_in_opposite_phase_is_kept_under_a_louder_hum():
    voice, hum = tone(440) / 2, tone(50)
    assert to_mono(np.stack([hum + voice, hum - voice], 1), RATE) @ voice > 0.45 * voice @ voice


def test_other_channels_are_simply_averaged():
    for other in (tone(440), tone(700), 0 * tone(440)):
        stereo = np.stack([tone(440), other], 1)
        np.testing.assert_allclose(to_mono(stereo, RATE), stereo.mean(1), atol=1e-7)


@pytest.mark.parametrize("format", ["matroska", "mp4"])
def test_the_default_track_is_taken_and_the_others_are_named(format):
    data = movie([tone(300), tone(500), tone(700)], format, default=1)
    audio, (notice,) = read(data)
    assert pitch_of(audio.samples, audio.rate) == 500
    assert "Only track 2 (fra) was used, not track 1 (eng), track 3 (deu)." in notice
    audio, told = read(Track(data, 3))
    assert (pitch_of(audio.samples, audio.rate), told) == (700, [])
    assert [pitch_of(read(t)[0].samples, RATE) for t, _ in each_track(data)] == [300, 500, 700]
    with pytest.raises(Error, match=r"no sound track 4, only track 1 \(eng\), track 2"):
        read(Track(data, 4))


@pytest.mark.parametrize("format", ["matroska", "mp4", "mpegts"])
def test_sound_that_starts_late_keeps_its_time_and_is_not_called_damaged(format):
    audio, told = read(Track(movie([tone(300), tone(500)], format, starts=[0, 95]), 2))
    start = np.argmax(np.abs(audio.samples) > 0.1) / audio.rate
    assert start == pytest.approx(95, abs=0.15) and not told


def test_joined_ogg_recordings_are_all_read_whatever_their_rates_channels_and_codecs():
    kinds = [
        ("libopus", 48000, "mono"),
        ("libopus", 48000, "stereo"),
        ("libopus", 48000, "stereo"),
        ("flac", 8000, "mono"),
        ("libopus", 48000, "mono"),
        ("flac", 22050, "stereo"),
    ]
    pitches = [300, 400, 500, 600, 700, 800]
    audio, told = read(b"".join(ogg(tone(p), *k) for p, k in zip(pitches, kinds, strict=True)))
    assert audio.duration == pytest.approx(12, abs=0.1) and not told
    assert [pitch_of(part, audio.rate) for part in np.array_split(audio.samples, 6)] == pitches


def test_an_ogg_file_that_is_cut_is_reported():
    data = ogg(tone(440, seconds=6), "libopus", 48000, "mono")
    assert not read(data)[1]
    audio, told = read(data[: len(data) * 7 // 12])
    assert 2 < audio.duration < 4 and "damaged or cut short" in told[0]


def test_a_film_that_is_cut_is_reported_but_not_one_whose_tracks_differ_in_length():
    data = movie([tone(300), tone(500, seconds=9)], "matroska")
    assert not read(Track(data, 1))[1]
    assert "damaged or cut short" in read(Track(data[: len(data) * 2 // 3], 2))[1][0]


def test_audio_in_memory_keeps_its_sound_in_opposite_phase():
    stereo = Audio(np.stack([tone(440), -tone(440)], 1), RATE)
    assert stereo.mono().samples.std() > 0.45 * tone(440).std()
