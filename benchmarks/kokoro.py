"""Kokoro's speed and accuracy. TEXT is a file of English prose, such as a chapter of a novel.

python benchmarks/kokoro.py peer TEXT             beside ONNX Runtime, on a CPU
python benchmarks/kokoro.py speed TEXT --random   on the default device, with no download
python benchmarks/kokoro.py accuracy TEXT         Whisper's WER on its first 30 sentences
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np

import tonearm
from tonearm.audio.loudness import trimmed
from tonearm.catalog.resolve import resolve
from tonearm.models.kokoro import voices
from tonearm.models.kokoro.spelling import Speller

RATE, REST = 24_000, 0.1  # ONNX Runtime's threads spin after a run, which would slow the next one.
VOICES = "af_heart", "am_michael", "bf_emma"
text_argument = click.argument("text", type=click.File(encoding="utf-8"))
model_option = click.option("--model", default="kokoro")


@click.group()
def main():
    pass


class Peer:
    """The published graph in ONNX Runtime, with its default settings and our phonemes."""

    def __init__(self, model):
        import onnxruntime

        self.checkpoint = resolve(model)
        folder = self.checkpoint.fetch(self.checkpoint.files[:2])
        vocab = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
        self.spellers = {accent: Speller(vocab, accent) for accent in "ab"}
        self.session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")

    def speak(self, piece, voice=VOICES[0]):
        (accent, styles), parts = voices.load(self.checkpoint, voice), []
        for ids, *_ in self.spellers[accent].spell(piece):
            inputs = {"input_ids": np.array([[0, *ids, 0]]), "style": styles[None, len(ids) - 1]}
            parts.append(self.session.run(None, inputs | {"speed": np.ones(1, "f4")})[0][0])
        return tonearm.Audio(trimmed(np.concatenate(parts), RATE), RATE)


def sentences_of(tts, text):
    return [piece.text for piece in tts.preview(text.read())]


def nearest(sentences, letters, count):
    return sorted(sentences, key=lambda sentence: abs(len(sentence) - letters))[:count]


def timed(work, *arguments):
    started, result = time.perf_counter(), work(*arguments)
    return time.perf_counter() - started, result


def first_audio(tts, sentences, count=20):
    """Of long texts that begin at different sentences, in milliseconds."""
    waits = []
    for start in range(count):
        started = time.perf_counter()
        next(stream := tts.stream(" ".join(sentences[start : start + 40])))
        waits.append(1000 * (time.perf_counter() - started))
        stream.close()
        time.sleep(0.5)
    print(f"first audio: median {statistics.median(waits):.0f} ms, most {max(waits):.0f} ms")


@main.command()
@text_argument
@model_option
@click.option("--weights")
def peer(text, model, weights):
    tts = tonearm.load(model, device="cpu", weights=weights)
    sentences = sentences_of(tts, text)
    tts.speak(" ".join(nearest(sentences, 1000, 3)))
    first_audio(tts, sentences)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
    other = Peer(model)
    other.speak("Hello.")
    groups = {f"{size} letters": nearest(sentences, size, 6) for size in (15, 40, 90, 250)}
    for name, group in (groups | {"the first 30": sentences[:30]}).items():
        totals = {tts.speak: np.zeros(2), other.speak: np.zeros(2)}
        for sentence in group:
            for speak, total in totals.items():
                time.sleep(REST)
                seconds, audio = timed(speak, sentence)
                total += audio.duration, seconds
        ours, theirs = (heard / spent for heard, spent in totals.values())
        print(f"{name:13} {ours:5.1f}x, ONNX Runtime {theirs:4.1f}x: {ours / theirs:.2f} times")
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "tonearm", "speak", groups["90 letters"][0], "-m", model]
        line += ["--device", "cpu", "-o", Path(folder, "a.wav")]
        run = partial(subprocess.run, line, check=True, capture_output=True)
        print(f"a new process: {statistics.median(timed(run)[0] for _ in range(5)):.2f} s")


@main.command()
@text_argument
@model_option
@click.option("--random", is_flag=True)
@click.option("--weights")
def speed(text, model, random, weights):
    seconds, tts = timed(partial(tonearm.load, model, random_weights=random, weights=weights))
    print(f"load {seconds:.1f} s, warm-up {timed(tts.warm_up)[0]:.1f} s")
    sentences = sentences_of(tts, text)
    for letters in (15, 40, 90, 250):
        runs = [timed(tts.speak, sentence) for sentence in nearest(sentences, letters, 20)]
        pace = statistics.median(audio.duration / seconds for seconds, audio in runs)
        wait = 1000 * statistics.median(seconds for seconds, _ in runs)
        print(f"one sentence of {letters} letters: {wait:.1f} ms, {pace:.0f}x")
    unread = cycle(sentences)
    for count in (4, 16, 64, 512):
        runs = [timed(tts.speak_many, [*islice(unread, count)]) for _ in range(3)]
        paces = [sum(audio.duration for audio in many) / seconds for seconds, many in runs]
        print(f"{count} sentences of mixed lengths: {statistics.median(paces):.0f}x")
    seconds, audio = timed(tts.speak, " ".join(sentences))
    print(f"the whole text, {audio.duration / 60:.0f} minutes: {audio.duration / seconds:.0f}x")
    first_audio(tts, sentences)


@main.command()
@text_argument
@model_option
def accuracy(text, model):
    from whisper_figures import error_rate

    whisper, speakers = tonearm.load("whisper-base"), {"ONNX Runtime": Peer(model)}
    speakers |= {name: tonearm.load(model, weights=name) for name in ("fp32", "int8")}
    sentences = sentences_of(speakers["fp32"], text)[:30]
    for name, speaker in speakers.items():
        said = (speaker.speak(sentence, voice=voice) for voice in VOICES for sentence in sentences)
        heard = [whisper.transcribe(audio, language="en").text for audio in said]
        print(f"{name:13} {error_rate(sentences * len(VOICES), heard)}", flush=True)


if __name__ == "__main__":
    main()
