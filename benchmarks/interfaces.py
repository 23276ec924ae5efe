"""Each feature that has real weights, through the library, the command and the server.

    python benchmarks/interfaces.py [FEATURE ...] [--sentences 1 12 120]

The text is from Python's reference manual, and the recordings are that text in a Piper voice. The
library and the server are warm; the command is a new process, with its files already on disk.
"""

import argparse
import itertools
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics

import requests

import tonearm

VOICE, RECOGNISER, ALIGNER = "en_US-ljspeech-medium", "whisper-base", "wav2vec2"
COMMAND = [sys.executable, "-m", "tonearm"]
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


def features(ask, folder):
    """For each feature, its three ways, as functions of a text file and a recording of it."""
    tts, whisper, aligner = map(tonearm.load, (VOICE, RECOGNISER, ALIGNER))

    def out(suffix):
        return folder / f"{next(names)}.{suffix}"

    def upload(route, audio, **fields):
        ask(route, files={"file": audio.read_bytes()}, data=fields | {"response_format": "srt"})

    def serve_book(text, _):
        book = "books/" + ask("books", files={"file": text.read_bytes()}).json()["id"]
        ask(f"{book}/narrate", json={"model": VOICE})
        while (status := ask(book, "GET").json()["status"]) != "completed":
            assert status != "failed"
            time.sleep(0.1)
        ask(f"{book}/content", "GET")
        ask(book, "DELETE")

    return {
        "speak": (
            lambda text, _: tts.speak(text.read_text()).save(out("mp3")),
            lambda text, _: run("speak", "-f", text, "-m", VOICE, "-o", out("mp3")),
            lambda text, _: ask("audio/speech", json={"model": VOICE, "input": text.read_text()}),
        ),
        "transcribe": (
            lambda _, audio: whisper.transcribe(audio).save(out("srt")),
            lambda _, audio: run("transcribe", audio, "-m", RECOGNISER, "-o", out("srt")),
            lambda _, audio: upload("audio/transcriptions", audio, model=RECOGNISER),
        ),
        "align": (
            lambda text, audio: aligner.align(audio, text.read_text()).save(out("srt")),
            lambda text, audio: run("align", audio, text, "-o", out("srt")),
            lambda text, audio: upload("audio/alignments", audio, text=text.read_text()),
        ),
        "narrate": (
            lambda text, _: tonearm.narrate(text, out("m4b"), model=tts, check=whisper),
            lambda text, _: run("narrate", text, "-m", VOICE, "-o", out("m4b")),
            serve_book,
        ),
    }


def seconds(way, *inputs):
    started = time.perf_counter()
    way(*inputs)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("features", nargs="*")
    parser.add_argument("--sentences", type=int, nargs="+", default=[1, 12, 120])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, server() as ask:
        inputs = [(Path(name, f"in{n}.txt"), Path(name, f"in{n}.mp3")) for n in given.sentences]
        for count, (text, audio) in zip(given.sentences, inputs, strict=True):
            text.write_text(prose(count))
            speech = tonearm.load("en_US-john-medium").speak(prose(count), seed=count)
            speech.save(audio)
            print(f"{count} sentences: {len(speech.samples) / speech.rate:.0f} s of speech")
        for feature, ways in features(ask, Path(name)).items():
            if feature not in (given.features or [feature]):
                continue
            for way in ways:
                way(*inputs[0])
            for count, pair in zip(given.sentences, inputs, strict=True):
                times = "library {:.2f}, command {:.2f}, server {:.2f}"
                times = times.format(*(seconds(way, *pair) for way in ways))
                print(f"{feature}, {count} sentences: {times}", flush=True)


if __name__ == "__main__":
    main()
