import base64
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support.tools import shared, voiced

from tonearm import Audio, Error, Voice
from tonearm.audio.clip import to_pcm
from tonearm.audio.decode import read_audio, read_live
from tonearm.audio.encode import FORMATS, Encoder, Format, open_output

pytest.importorskip("av")


def tone(seconds, rate=24000, pitch=440):
    return Audio(
        0.5 * np.sin(2 * np.pi * pitch * np.arange(seconds * rate) / rate).astype("f4"), rate
    )


def pitch_of(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize("rate", [22050, 24000])
@pytest.mark.parametrize("extension", FORMATS)
def test_every_format_keeps_the_length_and_the_end(tmp_path, extension, rate):
    audio, path = (
        Audio.join([tone(1.2, rate), tone(0.1, rate, 1000)]),
        tmp_path / f"a.{extension.upper()}",
    )
    with open_output(path) as encoder:
        for part in np.array_split(audio.samples, 7):
            encoder.write(part, rate)
    decoded = read_audio(path, 10)
    assert decoded.duration == pytest.approx(1.3, abs=0.05)
    end = decoded.samples[int(1.2 * decoded.rate) : int(1.3 * decoded.rate)]
    assert pitch_of(end, decoded.rate) == pytest.approx(1000, abs=15) and end[-200:].std() > 0.2

    # One continuous encoder: the chunks leave no trace, and the bytes repeat.
    audio.save(tmp_path / f"b.{extension}")
    assert (tmp_path / f"b.{extension}").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_keeps_the_pitch_and_the_end(speed):
    from tonearm.audio.tempo import Tempo

    tempo, audio = Tempo(speed, 24000), Audio.join([tone(1.6), tone(0.4, pitch=1000)])
    parts = [tempo.push(part) for part in np.array_split(audio.samples, 25)]
    samples = np.concatenate([*parts, tempo.flush()])
    assert len(samples) == round(48000 / speed)
    assert pitch_of(samples[: len(samples) // 2], 24000) == pytest.approx(440, abs=5)
    assert pitch_of(samples[-len(samples) // 8 :], 24000) == pytest.approx(1000, abs=20)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.mp3"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_output(path) as encoder:
        encoder.write(tone(1).samples, 24000)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_saving_keeps_a_link_and_the_files_permissions(tmp_path):
    target, link = tmp_path / "private.wav", tmp_path / "link.wav"
    target.touch(0o600)
    link.symlink_to(target)
    tone(1).save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert read_audio(target, 2).duration == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", "end its name in .wav"), ("no/a.wav", "No such file"), ("dir.wav", "a folder")],
)
def test_outputs_that_cannot_be_written(tmp_path, name, message):
    (tmp_path / "dir.wav").mkdir()
    with pytest.raises(Error, match=message):
        tone(1).save(tmp_path / name)


def test_a_full_disk_is_reported():
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(28, "No space left on device")

    with pytest.raises(Error, match="No space left"), open_output(Full()) as encoder:
        encoder.write(tone(1).samples, 24000)


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_an_interruption_while_waiting_on_a_pipe_is_not_lost_inside_pyav(interrupt):
    def wait(_):
        raise interrupt

    pipe = SimpleNamespace(read=wait, write=wait, seekable=lambda: False)
    with pytest.raises(interrupt), open_output(pipe) as encoder:
        encoder.write(tone(1).samples, 24000)
    with pytest.raises(interrupt):
        list(read_live(pipe))


def test_ffmpeg_never_writes_through_a_buffer_which_would_look_for_signals(tmp_path):
    class Buffered(io.BufferedWriter):
        def write(self, data):
            raise KeyboardInterrupt

    with Buffered(io.FileIO(tmp_path / "a.wav", "w")) as file, open_output(file) as encoder:
        encoder.write(tone(1).samples, 24000)
    assert read_audio(tmp_path / "a.wav", 2).duration == 1


def test_audio_is_written_and_read_from_where_an_open_file_stands():
    (file := io.BytesIO()).write(b"a preamble")
    with open_output(file) as encoder:
        encoder.write(tone(1).samples, 24000)
    file.seek(0)
    assert file.read(10) == b"a preamble" and read_audio(file, 2).duration == 1


def test_pcm_and_a_numpy_rate_are_saved_as_they_sound(tmp_path):
    Audio((tone(1).samples * 32768).astype("i2"), np.int64(24000)).save(tmp_path / "a.wav")
    saved = read_audio(tmp_path / "a.wav", 2)
    np.testing.assert_allclose(saved.samples, tone(1).samples, atol=1e-4)


def test_a_notebook_gets_a_player():
    data = re.search(r'<audio controls src=".*base64,(.*)"', tone(1)._repr_html_())[1]
    assert read_audio(base64.b64decode(data), 2).duration == 1


def test_the_loudspeaker_gets_every_sample(monkeypatch):
    miniaudio = pytest.importorskip("miniaudio")
    from tonearm.audio import play

    heard, start = [], miniaudio.PlaybackDevice.start

    def tap(source):
        frames = yield b""
        while True:
            heard.append(source.send(frames))
            frames = yield heard[-1]

    def start_tapped(device, source):
        next(tapped := tap(source))
        start(device, tapped)

    monkeypatch.setattr(play, "BACKENDS", [miniaudio.Backend.NULL])
    monkeypatch.setattr(miniaudio.PlaybackDevice, "start", start_tapped)
    play.play([tone(0.1), tone(0.2)])
    assert b"".join(heard) == Audio.join([tone(0.1), tone(0.2)]).samples.tobytes()


def test_references_are_told_by_their_bytes(tmp_path):
    Audio(voiced(1), 24000).save(tmp_path / "a.m4a")
    path = (tmp_path / "a.m4a").rename(tmp_path / "a.wav")
    for source in (path, path.read_bytes()):
        assert Voice.from_clip(source).audio.duration == pytest.approx(1, abs=0.05)


def test_real_recordings_in_every_format_give_the_same_sound():
    def loudness(audio):  # Lossy codecs shift the waveform, but not its outline.
        return audio.samples[:40_000].reshape(-1, 800).std(1)

    folder = shared("audio/formats")
    expected = read_audio(folder / "say-f32-16k.wav", 10)
    for path in folder.glob("say*"):
        audio = Voice.from_clip(path).audio.resample(16000)
        assert audio.duration == pytest.approx(expected.duration, abs=0.1), path
        assert np.corrcoef(loudness(audio), loudness(expected))[0, 1] > 0.95, path


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("webm", "libopus"),
        ("wav", "pcm_s16le"),
        ("wav", "pcm_f32le"),
        ("aiff", "pcm_s16be"),
        ("au", "pcm_s16be"),
        ("mp3", "libmp3lame"),
        ("flac", "flac"),
    ],
)
def test_a_file_that_is_shorter_than_it_states_is_reported(caplog, container, codec):
    with Encoder(file := io.BytesIO(), Format(container, codec, 64_000)) as encoder:
        encoder.write(voiced(4), 24000)
    data = file.getvalue()
    assert read_audio(data, 9).duration == pytest.approx(4, abs=0.05) and not caplog.text
    assert read_audio(data[: len(data) // 2], 9).duration < 3
    assert "damaged or cut short" in caplog.text


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_that_was_streamed_is_read_whole_with_no_warning(caplog, size):
    with open_output(file := io.BytesIO()) as encoder:
        encoder.write(voiced(4), 24000)
    header, _, rest = file.getvalue().partition(b"data")
    data = header + b"data" + size.to_bytes(4, "little") + rest[4:]
    assert read_audio(data, 9).duration == 4 and not caplog.text


def test_an_mp3_with_no_stated_length_is_not_doubted(caplog):
    """FFmpeg guesses that of these joined files from the first one's low bit rate."""
    data = b""
    for bits in (16_000, 128_000):
        bare = Format("mp3", "libmp3lame", bits, {"write_xing": "0", "id3v2_version": "0"})
        with Encoder(file := io.BytesIO(), bare) as encoder:
            encoder.write(voiced(8), 24000)
        data += file.getvalue()
    assert read_audio(data, 99).duration == pytest.approx(16, abs=0.2) and not caplog.text


def test_bad_references_are_refused(tmp_path):
    tone(1).save(tmp_path / "other.wav")
    Audio(np.zeros(24000, "f4"), 24000).save(tmp_path / "silent.wav")
    Audio(np.zeros(8000 * 121, "f4"), 8000).save(tmp_path / "long.flac")
    tone(0.1).save(tmp_path / "short.wav")
    (tmp_path / "empty.wav").touch()
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile other.wav\n")
    for name, message in [
        ("silent.wav", "is silent"),
        ("long.flac", "limit of 120 seconds"),
        ("short.wav", "must last between"),
        ("empty.wav", "is empty"),
        ("list.ffconcat", "is not audio"),
        ("missing.wav", "No such file"),
    ]:
        with pytest.raises(Error, match=f"{name}.*{message}"):
            Voice.from_clip(tmp_path / name)
    with pytest.raises(Error, match="finite"):
        Voice.from_embedding([np.nan])
    with pytest.raises(Error, match="transcript is empty"):
        Voice.from_clip(tone(1), text=" ")


def test_tags_that_are_not_utf8_do_not_stop_a_recording(tmp_path):
    tone(1).save(tmp_path / "a.wav")
    data, tags = (tmp_path / "a.wav").read_bytes(), b"LIST\x12\0\0\0INFOINAM\x06\0\0\0caf\xe9s\0"
    assert read_audio(data.replace(b"data", tags + b"data", 1), 2).duration == 1


def test_pcm_is_rounded_to_the_nearest_even_step_and_clipped():
    halves = (np.arange(-70_000, 70_000) / 65_536).astype("f4")  # Every step and every tie.
    loud = np.array([127, 128, 129, 384, 385, 1e9, np.inf], "f4")
    samples = np.concatenate(
        [halves, np.nextafter(halves, 2), np.nextafter(halves, -2), loud, -loud]
    )
    for shaped in (samples, samples.reshape(2, -1).T, samples[:0]):
        expected = np.rint(shaped.astype("f8") * 32768).clip(-32768, 32767).astype("<i2")
        assert to_pcm(shaped) == expected.tobytes()
