"""The figures of `tonearm narrate`.

python benchmarks/narration.py speed               ten hours on a GPU, with random weights
python benchmarks/narration.py faults BOOK         faults planted in real Piper takes
python benchmarks/narration.py errors BOOK AUDIO   the word error rate of a finished book
"""

import math
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import numpy as np

import tonearm
from tonearm.tasks.bench.measures import peak_gigabytes, words
from tonearm.tasks.checking import checker as checking
from tonearm.tasks.checking.checker import Checker, said_words
from tonearm.tasks.choice import has_cuda
from tonearm.text.books.outline import Block, Book, Chapter
from tonearm.text.pieces import Piece

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import faults as planting

WORDS_PER_HOUR = 11_600  # Random weights give a word 1.3 ids, and an id three frames of 80 ms.
CHAPTER_WORDS = 4000
PASSES = {"pieces": "to lossless pieces", "check": "with one pass of the check", "m4b": "to an m4b"}


@click.group()
def main():
    pass


class AllMade(Exception):
    pass


def stop_when_made(progress):
    if progress.done == progress.total:
        raise AllMade


def invent_book(count):
    """Paragraphs of one to six sentences, none of which comes twice."""
    chapters, written = [], 0
    while written < count:
        if written >= CHAPTER_WORDS * len(chapters):
            title = words(4)
            chapters.append(Chapter(title, [Block(title, level=1)]))
        lengths = [random.randint(5, 30) for _ in range(random.randint(1, 6))]
        chapters[-1].blocks.append(Block(" ".join(f"{words(length)}." for length in lengths)))
        written += sum(lengths)
    return Book("Benchmark", chapters)


@main.command()
@click.option("--model", default="qwen3-tts-1.7b-customvoice")
@click.option("--check", default="whisper", help="The recogniser.")
@click.option("--hours", default=10.0)
@click.option("--only", type=click.Choice(PASSES), multiple=True, help="[default: every pass]")
def speed(model, check, hours, only):
    """Each pass is timed from the book's text, and starts with no pieces. The first one also
    captures the graphs. Loading the weights is left out."""
    tts = tonearm.load(model, random_weights=True)
    checking.DOUBTFUL = math.inf  # Random weights would have every short take heard twice.
    for name in only or PASSES:
        whisper = name == "check" and tonearm.load(check, random_weights=True)
        progress = None if name == "m4b" else stop_when_made
        book = invent_book(hours * WORDS_PER_HOUR)
        with tempfile.TemporaryDirectory() as folder:
            # A WAV file's encoding would begin only once all the pieces are made.
            output = Path(folder, "book.wav" if progress else "book.m4b")
            started = time.perf_counter()
            narration = tonearm.Narration(book, output, tts, language="en", check=whisper, takes=1)
            with suppress(AllMade):
                narration.run(progress=progress)
            elapsed = time.perf_counter() - started
            spoken = sum(piece.end - piece.start for piece in narration.report().pieces)
        memory = f"{peak_gigabytes(None):.2f} GB on the host"
        memory += f", {peak_gigabytes('cuda'):.1f} GB on the GPU" if has_cuda() else ""
        pace = f"{spoken / 3600:.2f} h in {elapsed:.1f} s, {spoken / elapsed:.0f}x"
        print(f"{PASSES[name]}: {pace}; {memory}", flush=True)


def texts_of(book, tts):
    return [piece.text for piece in tonearm.Narration(book, "unused.m4b", tts).report().pieces]


@main.command()
@click.argument("book")
@click.option("--model", default="en_US-ljspeech-medium")
@click.option("--check", default="whisper-base", help="The recogniser.")
@click.option("--count", default=20, help="Takes with each kind of fault.")
@click.option("--good", default=100, help="Takes with none.")
@click.option("--seed", default=0)
def faults(book, model, check, count, good, seed):
    """On sentences drawn at random from BOOK, which must be English."""
    tts, draws = tonearm.load(model), np.random.default_rng(seed)
    checker, texts = Checker(tonearm.load(check), "en"), texts_of(book, tts)
    long_texts = [text for text in texts if len(text.split()) >= planting.SHORTEST]
    flagged, totals = Counter(), Counter()
    for kind in [*planting.KINDS * count, *["none"] * good]:
        text = str(draws.choice(texts if kind == "none" else long_texts))
        take = planting.plant(kind, tts, text, draws)
        (verdict,) = checker.check([(Piece(0, 0, text), take)], lambda _: None)
        totals[kind] += 1
        flagged[kind] += bool(verdict.fault)
        if bool(verdict.fault) == (kind == "none"):
            print(f"{kind}, judged {verdict.fault}:\n  {text}\n  {verdict.heard}", flush=True)
    for kind, total in totals.items():
        print(f"{kind}: {flagged[kind]} of {total} would be made again")


@main.command()
@click.argument("book")
@click.argument("audio")
@click.option("--check", default="whisper-base", help="The recogniser.")
def errors(book, audio, check):
    """Transcribe all of AUDIO afresh. Case, punctuation and the form of numbers do not count."""
    import jiwer

    transcript = tonearm.load(check).transcribe(audio, language="en")
    text = " ".join(texts_of(book, tonearm.load()))
    expected, heard = (said_words(side, "en") for side in (text, transcript.text))
    rate = jiwer.wer(" ".join(expected), " ".join(heard))
    print(f"{rate:.2%} of {len(expected):,} words, in {transcript.duration / 60:.1f} minutes")


if __name__ == "__main__":
    main()
