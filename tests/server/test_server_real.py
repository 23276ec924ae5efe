"""A server with no settings, on real Piper and Whisper: it speaks, and then hears itself."""

import asyncio
import io
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from support import tiny
from support.serving import (
    as_file,
    as_pcm,
    audio_of,
    b64,
    from_pcm,
    read_aloud,
    refusal,
    served,
    until,
)
from support.tools import eventually
from wyoming import asr, info, tts
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.event import Event

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.audio.encode import Encoder, Format
from tonearm.audio.packing import MEDIA_TYPES

pytestmark = pytest.mark.slow
FIRST, SECOND = "The kitchen window is open.", "Please bring the yellow boat."
BOTH = f"{FIRST} {SECOND}"
HEARD = "conversation.item.input_audio_transcription"


def plain(text):
    return re.findall(r"[a-z]+", text.lower())


@pytest.fixture(scope="module")
def server():
    with served(device="cpu", wyoming_port=0) as client:
        yield client


@pytest.fixture(scope="module")
def said(server):
    return {
        text: from_pcm(server.speech(input=text, seed=1).content) for text in (FIRST, SECOND, BOTH)
    }


def transcribe(server, file, **options):
    file = as_file(file) if isinstance(file, tonearm.Audio) else file
    return server.openai.audio.transcriptions.create(model="whisper-1", file=file, **options)


def test_all_six_formats_end_on_the_last_word(server):
    lengths = []
    for format in MEDIA_TYPES:
        data = server.openai.audio.speech.create(
            model="tts-1", voice="alloy", input=BOTH, response_format=format, extra_body={"seed": 1}
        ).content
        file = as_file(from_pcm(data)) if format == "pcm" else data
        lengths.append(read_audio(file, 60).duration)
        assert plain(transcribe(server, ("a.wav", file), language="en").text) == plain(BOTH), format
    assert np.ptp(lengths) < 0.1


def test_stock_voices_are_a_woman_and_a_man(server):
    voices = ("nova", "en_US-ljspeech-medium", "onyx", "en_US-john-medium")
    nova, woman, onyx, man = (server.speech(voice=voice, seed=1).content for voice in voices)
    assert nova == woman != onyx == man
    assert 0 < from_pcm(server.speech(input="* * *").content).duration < 1


def pitch(audio):
    """The median over the loud frames, by autocorrelation."""
    frames = audio.samples[: len(audio.samples) // 960 * 960].reshape(-1, 960)
    frames = frames[frames.std(1) > audio.samples.std()]
    likeness = np.fft.irfft(np.abs(np.fft.rfft(frames, 1920)) ** 2)[:, 60:320]
    return audio.rate / np.median(60 + likeness.argmax(1))


@pytest.mark.parametrize("is_streamed", [True, False])
def test_speed_keeps_the_pitch_and_the_words(server, said, is_streamed):
    fast = from_pcm(server.speech(input=BOTH, seed=1, speed=1.5, stream=is_streamed).content)
    assert said[BOTH].duration / fast.duration == pytest.approx(1.5, rel=0.15)
    assert pitch(fast) == pytest.approx(pitch(said[BOTH]), rel=0.1)
    assert plain(transcribe(server, fast).text) == plain(BOTH)


def test_a_stream_of_several_sentences_is_one_file(server):
    pcm, wav, mp3 = (
        server.speech(input=f"{BOTH} " * 4, seed=1, response_format=format).content
        for format in ("pcm", "wav", "mp3")
    )
    assert wav[44:] == pcm
    # A second encoder would add its own delay at each join.
    assert read_audio(mp3, 99).duration == pytest.approx(from_pcm(pcm).duration, abs=0.075)


def test_callers_at_once_get_the_bytes_that_each_would_get_alone(server):
    def ask(n):
        voice, text = ("nova", "onyx")[n % 2], (FIRST, SECOND)[n // 2 % 2]
        return server.speech(input=text, voice=voice, seed=n).content

    alone = list(map(ask, range(8)))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(8))) == alone
    assert len(set(alone)) == 8


def test_a_request_leaves_nothing_to_the_next(server, said):
    before = transcribe(server, said[SECOND], response_format="verbose_json")
    server.speech(input=FIRST, voice="onyx", speed=2)
    transcribe(server, said[FIRST], language="de", prompt="Das Küchenfenster.")
    assert transcribe(server, tonearm.Audio(np.zeros(48000, "f4"), 16000)).text == ""
    assert transcribe(server, said[SECOND], response_format="verbose_json") == before
    assert server.speech(input=SECOND, seed=1).content == as_pcm(said[SECOND].samples)


def test_a_browsers_recording_is_read_and_fields_that_cannot_apply_are_named(server, said):
    with Encoder(file := io.BytesIO(), Format("webm", "libopus")) as encoder:
        encoder.write(said[FIRST].resample(48000).samples, 48000)
    reply = server.openai.audio.transcriptions.with_raw_response.create(
        model="gpt-transcribe",
        file=("blob", file.getvalue()),
        keywords=["kitchen", "window"],
        languages=["en"],
        include=["logprobs"],
        chunking_strategy={"type": "server_vad", "threshold": 0.9},
        extra_body={"tags": ["a", "b"]},
    )
    assert plain(reply.parse().text) == plain(FIRST)
    ignored = set(reply.headers["x-ignored-fields"].split(", "))
    assert ignored == {"include", "chunking_strategy", "tags"}


def test_transcripts_come_in_every_format(server, said):
    assert plain(transcribe(server, said[BOTH], response_format="text")) == plain(BOTH)
    assert re.match(r"1\n00:00:00,\d+ --> ", transcribe(server, said[FIRST], response_format="srt"))
    assert transcribe(server, said[FIRST], response_format="vtt").startswith("WEBVTT\n")
    verbose = transcribe(server, said[BOTH], response_format="verbose_json")
    assert (verbose.language, verbose.words) == ("english", None)
    assert verbose.duration == pytest.approx(said[BOTH].duration, abs=0.01)
    openai.types.audio.TranscriptionVerbose.model_validate(verbose.to_dict())
    assert -1 < verbose.segments[0].avg_logprob < 0

    *deltas, done = transcribe(server, said[BOTH], stream=True)
    assert plain(done.text) == plain(BOTH) and "".join(each.delta for each in deltas) == done.text
    translate = server.openai.audio.translations.create
    assert plain(translate(model="whisper-1", file=as_file(said[FIRST])).text) == plain(FIRST)


@pytest.mark.parametrize("name", ["timestamp_granularities[]", "timestamp_granularities"])
def test_word_times_come_with_or_without_brackets(server, said, name):
    fields = {"response_format": "verbose_json", name: "word"}
    upload = {"file": ("blob", as_file(said[FIRST], "m4a"))}
    words = server.http.post("/v1/audio/transcriptions", data=fields, files=upload).json()["words"]
    assert plain(" ".join(word["word"] for word in words)) == plain(FIRST)
    times = [word[edge] for word in words for edge in ("start", "end")]
    assert times == sorted(times)


@pytest.mark.parametrize("route", ["transcriptions", "translations", "alignments"])
def test_a_missing_file_is_named(server, route):
    reply = server.http.post(f"/v1/audio/{route}", json={"text": "Hello.", "file": None})
    assert refusal(reply, param="file") == "The field file is missing."


def test_open_webuis_json_upload_works(server, said):
    body = {"input_audio": {"data": b64(as_file(said[FIRST], "mp3")), "format": "wav"}}
    assert plain(server.http.post("/v1/audio/transcriptions", json=body).json()["text"]) == plain(
        FIRST
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"response_format": "diarized_json"}, "does not label speakers"),
        ({"known_speaker_names": ["A"]}, "does not label speakers"),
        ({"language": "klingon"}, "Unknown language"),
        ({"timestamp_granularities": ["word"]}, "verbose_json"),
        ({"temperature": 9}, "temperature"),
        ({}, "not audio"),
        ({"stream": True}, "not audio"),
    ],
)
def test_a_mistake_is_a_400(server, options, words):
    with pytest.raises(openai.BadRequestError, match=words):
        transcribe(server, b"Dear diary", **options)


def test_alignment_keeps_the_texts_spelling_and_doubts_a_wrong_text(server, said):
    def align(text, **fields):
        upload = {"file": as_file(said[BOTH])}
        return server.http.post("/v1/audio/alignments", data={"text": text} | fields, files=upload)

    right, wrong = align(BOTH).json(), align("Seven quick wizards jump.").json()
    assert [word["word"] for word in right["words"]] == BOTH.split()
    assert right["words"][5]["start"] == pytest.approx(said[FIRST].duration + 0.2, abs=0.4)
    assert wrong["confidence"] < 0.5 < right["confidence"]
    assert FIRST in align(BOTH, response_format="srt", model="whisper").text
    refusal(align(" "))


def test_voices_are_uploaded_designed_kept_and_deleted(checkpoint, said, tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(
        "tonearm.contracts.speech.least_seconds", lambda _: 0
    )  # Its designer's pace.
    models = [f"{checkpoint(f'1.7B-{kind}')}" for kind in ("CustomVoice", "Base")]
    sample, fixed = as_file(said[BOTH]), {"max_frames": 4, "seed": 1}
    with served(models=[*models, f"{designer(checkpoint, tmp_path)}"]) as server:
        create = server.openai.audio.voices.create
        voice = create(name="Mine", audio_sample=sample, consent="cons_1")
        assert (voice.id, voice.type) == ("mine", "audio_sample")
        assert plain(tonearm.voices.get("mine").text) == plain(BOTH)
        spoken = server.speech(voice={"id": voice.id}, **fixed).content
        assert len(spoken) == 2 * 4 * 1920 and spoken != server.speech(**fixed).content
        assert len(server.speech(ref_audio=b64(sample), ref_text=BOTH, **fixed).content) == len(
            spoken
        )
        designed = create(
            name="deep", type="prompt", prompt="A low voice.", model="auto", extra_body={"seed": 1}
        )
        assert (designed.type, designed.prompt) == ("prompt", "A low voice.")
        for name in ("mine", "../out", "/tmp/out", "a\r\nx-header: b", ".", "con"):
            upload = {"audio_sample": sample}
            refusal(
                server.http.post("/v1/audio/voices", data={"name": name}, files=upload),
                param="name",
            )
        with pytest.raises(openai.BadRequestError, match="not audio"):
            create(name="text", audio_sample=b"Dear diary", consent="cons_1")
    assert sorted(path.name for path in tmp_path.rglob("voices/*")) == ["deep.json", "mine.json"]

    with served(models=models) as server:
        listed = {each["id"]: each for each in server.http.get("/v1/audio/voices").json()["voices"]}
        assert listed["mine"]["consent"] == "cons_1"
        assert server.speech(voice="MINE", **fixed).content == spoken
        assert server.openai.audio.voices.delete("mine").deleted
        assert "Unknown voice" in refusal(server.speech(voice="mine"))
        refusal(server.http.delete("/v1/audio/voices/mine"), 404)


def designer(checkpoint, folder):
    """A tiny VoiceDesign checkpoint that does stop speaking."""

    def favour_the_end(tensors):
        tensors["talker.codec_head.weight"][2150] *= 3

    return tiny.edited(checkpoint("1.7B-VoiceDesign"), folder, favour_the_end)


def test_realtime_reads_queued_texts_aloud_in_order_and_cancels_one(server):
    with server.realtime("gpt-realtime-2.1-mini") as connection:
        for number, text in enumerate([FIRST, BOTH * 50, SECOND]):
            read_aloud(connection, text, instructions="Read this.", metadata={"n": str(number)})
        events = until(connection, "response.done")
        while len(created := [e.response for e in events if e.type == "response.created"]) < 3:
            events.append(connection.recv())
        connection.response.cancel(response_id=created[1].id)
        events += until(connection, "response.done") + until(connection, "response.done")
    ends = [
        (e.response.metadata["n"], e.response.status) for e in events if e.type == "response.done"
    ]
    assert ends == [("0", "completed"), ("1", "cancelled"), ("2", "completed")]
    audio = audio_of(e for e in events if getattr(e, "response_id", None) != created[1].id)
    assert plain(transcribe(server, from_pcm(audio)).text) == plain(BOTH)


def speak_into(connection, *parts):
    """Audio, and seconds of silence, in frames of 50 ms."""
    parts = [np.zeros(24000 * p, "f4") if isinstance(p, int) else p.samples for p in parts]
    data = as_pcm(np.concatenate(parts))
    for start in range(0, len(data), 2400):
        connection.input_audio_buffer.append(audio=b64(data[start : start + 2400]))


def test_realtime_finds_each_turn_and_transcribes_it(server, said):
    with server.realtime("gpt-4o-mini-transcribe", intent="transcription") as connection:
        assert connection.recv().session.type == "transcription"
        speak_into(connection, 2, said[FIRST], 1, said[SECOND], 1)
        events = until(connection, f"{HEARD}.completed") + until(connection, f"{HEARD}.completed")
        starts, done = (
            [e for e in events if e.type.endswith(k)] for k in ("_started", "completed")
        )
        assert [plain(event.transcript) for event in done] == [plain(FIRST), plain(SECOND)]
        assert [event.item_id for event in done] == [event.item_id for event in starts]
        expected = np.array([2, 3 + said[FIRST].duration]) - 0.3
        assert [event.audio_start_ms / 1000 for event in starts] == pytest.approx(expected, abs=0.2)

        changes = {"type": "transcription", "audio": {"input": {"turn_detection": None}}}
        connection.session.update(session=changes)
        speak_into(connection, said[FIRST], 1, said[SECOND])
        connection.input_audio_buffer.commit()
        events = until(connection, f"{HEARD}.completed")
        assert "".join(e.delta for e in events if e.type.endswith("delta")) == events[-1].transcript
        assert plain(events[-1].transcript) == plain(BOTH)


def test_realtime_answers_a_turn_and_speech_interrupts_it(lfm, said):
    with served(models=[f"{lfm}"]) as server, server.realtime() as connection:
        turns = {"turn_detection": {"type": "semantic_vad", "eagerness": "high"}}
        connection.session.update(session={"max_output_tokens": 2000, "audio": {"input": turns}})
        speak_into(connection, said[FIRST], 1)
        until(connection, "response.output_audio.delta")
        speak_into(connection, said[SECOND])
        response = until(connection, "response.done")[-1].response
        assert (response.status, response.status_details.reason) == ("cancelled", "turn_detected")


def exchange(server, *steps):
    """Writes each event, and for each name reads up to an event of that type."""

    async def run():
        events = []
        async with AsyncTcpClient(*server.server.wyoming_listener.getsockname()) as client:
            for step in steps:
                if not isinstance(step, str):
                    await client.write_event(step if isinstance(step, Event) else step.event())
                while isinstance(step, str) and (not events or events[-1].type != step):
                    events.append(await client.read_event())
                    assert step == "error" or events[-1].type != "error", events[-1]
        return events

    return asyncio.run(run())


def sound_in(events):
    chunks = [AudioChunk.from_event(event) for event in events if event.type == "audio-chunk"]
    return from_pcm(b"".join(chunk.audio for chunk in chunks), chunks[0].rate)


def test_wyoming_describes_speaks_and_hears(server):
    about = info.Info.from_event(*exchange(server, Event("unknown"), info.Describe(), "info"))
    (speaker,), (listener,) = about.tts, about.asr
    assert speaker.supports_synthesize_streaming and listener.supports_transcript_streaming
    assert (speaker.voices[1].languages, "de" in listener.models[0].languages) == (["en_US"], True)

    voice = tts.SynthesizeVoice(name=speaker.voices[0].name)
    audio = sound_in(exchange(server, tts.Synthesize(BOTH, voice), "audio-stop")).resample(16000)
    data = as_pcm(np.concatenate([audio.samples, np.zeros(32000, "f4")]))
    chunks = [AudioChunk(16000, 2, 1, data[n : n + 2048]) for n in range(0, len(data), 2048)]
    home = ["kitchen lamp", "garden gate"] * 500
    wish = asr.Transcribe(listener.models[0].name, "en", transcript_names=home)
    start = wish, AudioStart(16000, 2, 1)
    events = exchange(server, *start, *chunks, "transcript-chunk", AudioStop(), "transcript-stop")
    assert (events[0].type, events[-2].type) == ("transcript-start", "transcript")
    assert plain(events[-2].data["text"]) == plain(events[-3].data["text"]) == plain(BOTH)


def test_wyoming_speaks_streamed_text_once_and_before_it_ends(server):
    opening = tts.SynthesizeStart(), tts.SynthesizeChunk(f"{FIRST} Please bring"), "audio-chunk"
    rest = tts.SynthesizeChunk(" the yellow boat."), tts.Synthesize(BOTH), tts.SynthesizeStop()
    events = exchange(server, *opening, *rest, "synthesize-stopped")
    assert [e.type for e in events if e.type != "audio-chunk"][:2] == ["audio-start", "audio-stop"]
    assert plain(transcribe(server, sound_in(events)).text) == plain(BOTH)


def test_wyoming_reads_ssml_whole_or_streamed(server):
    text = f'<speak><sub alias="{FIRST}">One</sub><break time="3s"/></speak>'
    whole = tts.Synthesize(text, text_format="ssml"), "audio-stop"
    chunks = [tts.SynthesizeChunk(text[n : n + 5]) for n in range(0, len(text), 5)]
    streamed = tts.SynthesizeStart(text_format="ssml"), *chunks, tts.SynthesizeStop()
    for steps in (whole, (*streamed, "synthesize-stopped")):
        audio = sound_in(exchange(server, *steps))
        assert plain(transcribe(server, audio).text) == plain(FIRST)
        assert np.abs(audio.samples[-2 * audio.rate :]).max() < 0.001


def test_wyoming_reports_mistakes_and_drops_what_is_not_its_protocol(server):
    wish = tts.Synthesize("Hi.", tts.SynthesizeVoice(name="nobody"))
    assert "Unknown voice" in exchange(server, wish, "error")[0].data["text"]
    wish = Event("synthesize", {"text": "Hi.", "text_format": "braille"})
    assert "text_format" in exchange(server, wish, "error")[0].data["text"]
    exchange(
        server, AudioStart(16000, 2, 1), AudioChunk(16000, 2, 1, bytes(64)), "transcript-start"
    )
    for opening in (b"POST / HTTP/1.1\r\n", b'{"type": "a", "payload_length": 1000000000000}\n'):
        with socket.create_connection(server.server.wyoming_listener.getsockname()) as connection:
            connection.sendall(opening + b'{"type": "ping"}\n')
            assert (
                b'"error"' in (answer := connection.makefile("rb").read()) and b"pong" not in answer
            )
    eventually(server.is_idle)
