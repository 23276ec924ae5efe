"""Each feature through the library, the command and the server.

    python benchmarks/interfaces.py [FEATURE ...] [--sentences 1 12 120] [--large]

The text is from Python's reference manual, and the recordings are that text in a Piper voice. The
library and the server are timed twice, since the first time may load a model or capture graphs.
The command is a new process, with its files already on disk. With --large, the large families run
on random weights instead, and books are not checked. All of them together need a GPU.
"""

import argparse
import base64
import itertools
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import random_weights
import requests

import tonearm

VOICE, RECOGNISER, ALIGNER = "en_US-ljspeech-medium", "whisper-base", "wav2vec2"
COMMAND = [sys.executable, "-m", "tonearm"]
SINGER, TALKER = "ace-step", "lfm3-audio"
LONGEST_SONG = 600  # seconds
names = map(str, itertools.count())  # A book under an old name would resume.


def prose(count):
    manual = " ".join(" ".join(topics.values()).split())
    sentences = dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z, ]{50,130}\.", manual))
    return " ".join(itertools.islice(sentences, count))


def run(*arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)


@contextmanager
def server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [*COMMAND, "serve", "--port", str(port), "--max-text", "100000"]
    with subprocess.Popen(line, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if b"Ready" in line)
        threading.Thread(target=process.stderr.read, daemon=True).start()

        def ask(route, method="POST", **options):
            reply = requests.request(method, f"http://127.0.0.1:{port}/v1/{route}", **options)
            reply.raise_for_status()
            return reply

        try:
            yield ask
        finally:
            process.terminate()


def features(ask, folder, voice, recogniser, is_checked):
    """For each feature, its three ways, as functions of a text file and a recording of it."""
    model, unchecked = cache(tonearm.load), [] if is_checked else ["--no-check"]

    def out(suffix):
        return folder / f"{next(names)}.{suffix}"

    def upload(route, audio, **fields):
        ask(route, files={"file": audio.read_bytes()}, data=fields | {"response_format": "srt"})

    def finish(job):
        while (status := ask(job, "GET").json()["status"]) != "completed":
            assert status != "failed"
            time.sleep(0.05)
        ask(f"{job}/content", "GET")
        ask(job, "DELETE")

    def serve_speech(text, _, **fields):
        ask("audio/speech", json={"model": voice, "input": text.read_text()} | fields)

    def serve_book(text, _):
        book = "books/" + ask("books", files={"file": text.read_bytes()}).json()["id"]
        ask(f"{book}/narrate", json={"model": voice, "check": is_checked})
        finish(book)

    def song(text):
        """A song lasts about as long as the text would."""
        words = text.read_text().split()
        return " ".join(words[:30]), min(max(10, len(words) // 3), LONGEST_SONG)

    def compose(text, _):
        caption, length = song(text)
        model(SINGER).compose(caption, duration=length).save(out("flac"))

    def command_song(text, _):
        caption, length = song(text)
        run("compose", caption, "--duration", length, "-o", out("flac"))

    def serve_song(text, _):
        order = dict(zip(("caption", "duration"), song(text), strict=True))
        finish("songs/" + ask("songs", json=order | {"response_format": "flac"}).json()["id"])

    def chat(_, audio):
        with model(TALKER).chat() as conversation:
            list(conversation.send(audio))

    def serve_chat(_, audio):
        said = {"data": base64.b64encode(audio.read_bytes()).decode(), "format": "mp3"}
        turn = {"role": "user", "content": [{"type": "input_audio", "input_audio": said}]}
        ask("chat/completions", json={"messages": [turn], "modalities": ["text", "audio"]})

    return {
        "speak": (
            lambda text, _: model(voice).speak_to(out("mp3"), text.read_text()),
            lambda text, _: run("speak", "-f", text, "-m", voice, "-o", out("mp3")),
            partial(serve_speech, stream=False),
        ),
        "stream": (
            lambda text, _: list(model(voice).stream(text.read_text())),
            lambda text, _: run("speak", "-f", text, "-m", voice, "-o", "-"),
            partial(serve_speech, response_format="wav"),
        ),
        "transcribe": (
            lambda _, audio: model(recogniser).transcribe(audio).save(out("srt")),
            lambda _, audio: run("transcribe", audio, "-m", recogniser, "-o", out("srt")),
            lambda _, audio: upload("audio/transcriptions", audio, model=recogniser),
        ),
        "align": (
            lambda text, audio: model(ALIGNER).align(audio, text.read_text()).save(out("srt")),
            lambda text, audio: run("align", audio, text, "-o", out("srt")),
            lambda text, audio: upload("audio/alignments", audio, text=text.read_text()),
        ),
        "narrate": (
            lambda text, _: tonearm.narrate(
                text, out("m4b"), model=model(voice), check=is_checked and model(recogniser)
            ),
            lambda text, _: run("narrate", text, "-m", voice, "-o", out("m4b"), *unchecked),
            serve_book,
        ),
        "compose": (compose, command_song, serve_song),
        "chat": (chat, lambda _, audio: run("chat", "--audio", audio, "-o", out("d")), serve_chat),
    }


def seconds(way, *inputs):
    started = time.perf_counter()
    way(*inputs)
    return time.perf_counter() - started


def compare(ways, inputs):
    library, command, served = ways
    times = (seconds(way, *inputs) for way in (library, library, command, served, served))
    return "library {:.2f} then {:.2f}, command {:.2f}, server {:.2f} then {:.2f}".format(*times)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("features", nargs="*")
    parser.add_argument("--sentences", type=int, nargs="+", default=[1, 12, 120])
    parser.add_argument("--large", action="store_true")
    given = parser.parse_args()
    voice, reader, recogniser = VOICE, "en_US-john-medium", RECOGNISER
    usual = ["speak", "stream", "transcribe", "align", "narrate"]
    if given.large:
        random_weights.install()
        COMMAND[1:] = [random_weights.__file__]
        voice, reader, recogniser = "qwen3-tts", "qwen3-tts", "whisper-large-v3-turbo"
        usual = ["speak", "stream", "transcribe", "narrate", "compose", "chat"]
    with tempfile.TemporaryDirectory() as name, server() as ask:
        inputs = [(Path(name, f"in{n}.txt"), Path(name, f"in{n}.mp3")) for n in given.sentences]
        for count, (text, audio) in zip(given.sentences, inputs, strict=True):
            text.write_text(prose(count))
            with tonearm.load(reader) as tts:
                speech = tts.speak(prose(count), seed=count)
            speech.save(audio)
            print(f"{count} sentences: {len(speech.samples) / speech.rate:.0f} s of speech")
        table = features(ask, Path(name), voice, recogniser, not given.large)
        for feature in given.features or usual:
            for count, pair in zip(given.sentences, inputs, strict=True):
                print(f"{feature}, {count} sentences: {compare(table[feature], pair)}", flush=True)


if __name__ == "__main__":
    main()
