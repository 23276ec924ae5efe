"""What the check of whole speech costs, and how often it is right.

python benchmarks/checked_speech.py cost            real Piper and the device's Whisper
python benchmarks/checked_speech.py cost --random   Qwen3-TTS and Whisper with no download
python benchmarks/checked_speech.py retakes BOOK    good takes, and takes with one word changed
python benchmarks/checked_speech.py overhead        the work around a model, for each sentence
"""

import random
import re
import statistics
import time
from collections import Counter
from dataclasses import replace

import click
import numpy as np

import tonearm
from tonearm import Audio, Word
from tonearm.audio.loudness import trimmed
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import PreparedModel
from tonearm.models.piper.synthesizer import Synthesizer as Piper
from tonearm.tasks.bench.measures import words
from tonearm.tasks.checking import checker as checking
from tonearm.tasks.checking.checker import Checker, Verdict

SENTENCES = [
    "The last train had left before we reached the station, so we turned back.",
    "My brother carried the heavy bag, and I carried the lamp.",
    "The road climbed slowly through a wood, and came out beside the old school.",
    "Somebody had painted the door green since our last visit.",
    "We waited under a tree for nearly an hour, telling each other stories.",
]
SECOND_HEARINGS = 0.1  # The share of real takes that are heard again in full.
NUMBERS = {"two": "ten", "three": "thirty", "four": "five", "ten": "two", "fifteen": "fifty"}
CHANGES = {
    "lost negation": (r"\b(?:not|never) ", ""),
    "changed number": (rf"\b(?:{'|'.join(NUMBERS)})\b", lambda match: NUMBERS[match[0]]),
}


@click.group()
def main():
    pass


def timed(runs, work):
    """The median after one more run, which warms up, and the last result."""
    seconds = []
    for _ in range(runs + 1):
        started, result = time.perf_counter(), work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:]), result


def pass_every_take():
    """Random weights say nothing, so do all the judging and then find what real takes would."""
    judge, draws = checking.judge, random.Random(0)

    def lenient(*arguments):
        judge(*arguments)
        return Verdict(badness=checking.DOUBTFUL * (draws.random() < SECOND_HEARINGS))

    checking.judge = lenient


@main.command()
@click.option("--model", help="[default: Piper, or with --random, qwen3-tts-1.7b-customvoice]")
@click.option("--check", default="whisper", help="The recogniser.")
@click.option("--random", "is_random", is_flag=True, help="Random weights of full size.")
@click.option("--sentences", default=[1, 20, 200], multiple=True, help="The length of a text.")
@click.option("--runs", default=3)
def cost(model, check, is_random, sentences, runs):
    """A random Whisper writes as many tokens as real speech of that length has."""
    model = model or ("qwen3-tts-1.7b-customvoice" if is_random else DEFAULT_PIPER)
    tts = tonearm.load(model, random_weights=is_random and model != DEFAULT_PIPER)
    whisper = tonearm.load(check, random_weights=is_random)
    if is_random:
        pass_every_take()
    print(f"{model}, checked by {whisper.name}")
    for count in sentences:
        text = " ".join(SENTENCES[index % len(SENTENCES)] for index in range(count))
        (plain, audio), (checked, _) = (
            timed(runs, lambda t=text, c=listener: tts.speak(t, language="en", seed=1, check=c))
            for listener in (False, whisper)
        )
        print(
            f"{audio.duration:.0f} s of speech: {plain:.2f} s unchecked, {checked:.2f} s checked; "
            f"the check alone runs at {audio.duration / (checked - plain):.0f}x",
            flush=True,
        )


@main.command()
@click.argument("book")
@click.option("--model", default=DEFAULT_PIPER)
@click.option("--voice")
@click.option("--check", default="whisper-base", help="The recogniser.")
@click.option("--good", default=300, help="Takes with no fault.")
@click.option("--count", default=30, help="Takes with each change, if the book has as many.")
@click.option("--seed", default=0)
def retakes(book, model, voice, check, good, count, seed):
    """On sentences of BOOK, which must be English. narration.py plants the longer faults."""
    tts, checker = tonearm.load(model), Checker(tonearm.load(check), "en")
    blocks = (block for chapter in tonearm.read_book(book).chapters for block in chapter.blocks)
    options, draws = dict(voice=voice, language="en"), random.Random(seed)
    pieces = tts.preview("\n\n".join(block.text for block in blocks), **options)
    draws.shuffle(pieces)
    cases = [("none", piece, piece.text) for piece in pieces[:good]]
    for kind, change in CHANGES.items():
        edits = ((kind, piece, re.sub(*change, piece.text, count=1)) for piece in pieces)
        cases += [edit for edit in edits if edit[2] != edit[1].text][:count]
    flagged, totals = Counter(), Counter()
    for kind, piece, said in cases:
        audio = tts.speak(said, normalize=False, check=False, seed=draws.getrandbits(32), **options)
        take = Audio(trimmed(audio.samples, audio.rate), audio.rate)
        (verdict,) = checker.check([(piece, take)], lambda _: None)
        totals[kind] += 1
        flagged[kind] += bool(verdict.fault)
        if bool(verdict.fault) == (kind == "none"):
            print(f"{kind}, judged {verdict.fault}:\n  {piece.text}\n  {verdict.heard}", flush=True)
    for kind, total in totals.items():
        print(f"{kind}: {flagged[kind]} of {total} would be made again")


@main.command()
@click.option("--sentences", default=[100, 1000, 4000], multiple=True)
def overhead(sentences):
    """With a voice that takes no time over a sentence of five seconds."""
    silence = Audio(np.zeros(5 * 24_000, np.float32), 24_000)

    def prepare(self, request, is_live):
        def start(takes):
            for take in takes:
                said = take.piece.text.split() if request.words else ()
                take.emit(replace(silence, words=[Word(0, 1, word) for word in said]))
                take.finish()

        return PreparedModel(silence.rate, 512, False, start)

    Piper.prepare, Piper.times_words = prepare, True
    tts = tonearm.Speaker(DEFAULT_PIPER, LoadOptions())
    for count in sentences:
        text = " ".join(f"{words(14)}." for _ in range(count))
        steps = {
            "splitting": lambda text=text: tts.preview(text),
            "in all": lambda text=text: tts.speak(text, progress=float),
            "with words": lambda text=text: tts.speak(text, progress=float, words=True),
        }
        costs = (f"{1000 * timed(1, work)[0] / count:.2f} {name}" for name, work in steps.items())
        print(f"{count} sentences, ms each: {', '.join(costs)}", flush=True)


if __name__ == "__main__":
    main()
