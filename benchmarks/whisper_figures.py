"""Whisper's accuracy, its speed beside faster-whisper, its memory, and the delay of live text.

    python benchmarks/whisper_figures.py accuracy
    python benchmarks/whisper_figures.py speed --peer-python VENV/bin/python --peer-model base-ct2
    python benchmarks/whisper_figures.py memory --hours 3
    python benchmarks/whisper_figures.py live long-lj001.opus

The recordings are those in ../shared/data/audio/speech. The peer's model comes from
`ct2-transformers-converter --model openai/whisper-base --quantization int8`.
"""

import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import click
import numpy as np

SPEECH = Path(__file__).parents[2] / "shared/data/audio/speech"
LONG, SHORT = ("long-lj001.opus", "long-three-readers.mp3"), "ls-1688-142285-0002.flac"
RATE = 16_000
# For each line of "way path" that it reads, the peer writes its seconds and its text.
PEER = """
import json, sys, time
from faster_whisper import BatchedInferencePipeline, WhisperModel
model = WhisperModel(sys.argv[1], compute_type="int8", cpu_threads=int(sys.argv[2]))
ways = {"sequential": model, "batched": BatchedInferencePipeline(model)}
for line in sys.stdin:
    way, path = line.strip().split(maxsplit=1)
    started = time.perf_counter()
    segments, _ = ways[way].transcribe(
        path, language="en", beam_size=1, temperature=0, condition_on_previous_text=False
    )
    text = "".join(segment.text for segment in segments)
    print(json.dumps([time.perf_counter() - started, text]), flush=True)
"""


def table(name):
    with (SPEECH / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@cache
def normaliser():
    from huggingface_hub import hf_hub_download
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    path = hf_hub_download("openai/whisper-base", "normalizer.json")
    return EnglishTextNormalizer(json.loads(Path(path).read_bytes()))


def error_rate(references, texts):
    import jiwer

    sides = ([normaliser()(text) for text in side] for side in (references, texts))
    return f"WER {jiwer.wer(*sides):.1%}"


def said(*names):
    texts = {row["file"]: row["text"] for row in table("transcripts.tsv")}
    return [texts[name] for name in names]


def samples(name):
    from tonearm.transcripts.recording import Sound

    return np.concatenate(list(Sound(SPEECH / name).samples()))


@click.group()
@click.option("-m", "--model", default="whisper-base")
@click.pass_context
def main(context, model):
    import tonearm

    context.obj = cache(lambda: tonearm.load(model, device="cpu"))


@main.command()
@click.pass_obj
def accuracy(load):
    files = (row["file"] for row in table("transcripts.tsv"))
    clips = [name for name in files if re.match("ls-|lj-|fleurs-en", name)]
    for label, names in [*((name, [name]) for name in LONG), (f"{len(clips)} clips", clips)]:
        transcripts = load().transcribe_many([SPEECH / name for name in names])
        print(label, error_rate(said(*names), [each.text for each in transcripts]), flush=True)


@main.command()
@click.argument("names", nargs=-1)
@click.option("--peer-python", required=True)
@click.option("--peer-model", required=True)
@click.option("--runs", default=3)
@click.pass_obj
def speed(load, names, peer_python, peer_model, runs):
    """From the file to its text, in turns, with the models loaded and warm."""
    command = [peer_python, "-c", PEER, peer_model, str(os.cpu_count())]
    peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(way, name):
        if way == "tonearm":
            started = time.perf_counter()
            text = load().transcribe(SPEECH / name).text
            return time.perf_counter() - started, text
        print(way, SPEECH / name, file=peer.stdin, flush=True)
        return json.loads(peer.stdout.readline())

    ways = ("tonearm", "sequential", "batched")
    with peer:
        for way in ways:
            run(way, SHORT)
        for name in names or (SHORT, *LONG):
            rounds = [[run(way, name) for way in ways] for _ in range(runs)]
            for way, results in zip(ways, zip(*rounds, strict=True), strict=True):
                seconds = statistics.median(seconds for seconds, _ in results)
                print(f"{name}, {way}: {seconds:.2f} s, {error_rate(said(name), [results[0][1]])}")


@main.command()
@click.option("--hours", default=3.0)
def memory(hours):
    """The command's resident peak, on the long recordings over and over."""
    import resource
    import wave

    pcm = (np.concatenate([samples(name) for name in LONG]).clip(-1, 1) * 32_767).astype("<i2")
    with tempfile.TemporaryDirectory() as folder:
        with wave.open(f"{folder}/long.wav", "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            for _ in range(int(np.ceil(hours * 3600 * RATE / len(pcm)))):
                file.writeframes(pcm)
        arguments = [f"{folder}/long.wav", "-o", f"{folder}/long.srt", "--device", "cpu"]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tonearm", "transcribe", *arguments], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"{peak / 1e9:.2f} GB, {time.perf_counter() - started:.0f} s")


@main.command()
@click.argument("name")
@click.option("--clips", type=int, help="Stop after this many of the joined clips.")
@click.pass_obj
def live(load, name, clips):
    """At speaking pace. A delay is from the end of a joined clip's speech to its last word."""
    from difflib import SequenceMatcher

    clips = table(f"{Path(name).stem}.segments.tsv")[:clips]
    model, audio = load(), samples(name)[: int((float(clips[-1]["end"]) + 0.3) * RATE)]
    offline = model.transcribe(audio, words=True)

    def chunks():
        for start in range(0, len(audio), RATE // 10):
            time.sleep(max(0, started + start / RATE + 0.1 - time.perf_counter()))
            yield audio[start : start + RATE // 10]

    started, text, arrivals = time.perf_counter(), "", []
    for piece in model.listen(chunks()):
        text += piece
        arrivals += [time.perf_counter() - started] * (len(text.split()) - len(arrivals))
    sides = [word.text for word in offline.words], text.split()
    plain = ([re.sub(r"\W", "", word.lower()) for word in side] for side in sides)
    matches = SequenceMatcher(None, *plain, autojunk=False).get_opcodes()
    delays = []
    for clip in clips:
        last = sum(word.start < float(clip["end"]) for word in offline.words) - 1
        first, _, start, stop = next(m[1:] for m in matches if m[1] <= last < m[2])
        delays.append(arrivals[min(start + last - first, stop - 1)] - offline.words[last].end)
    reference = [" ".join(clip["text"] for clip in clips)]
    print(f"live {error_rate(reference, [text])}, offline {error_rate(reference, [offline.text])}")
    print(f"delay: median {np.median(delays):.2f} s, most {max(delays):.2f} s of {len(delays)}")


if __name__ == "__main__":
    main()
