"""Word times for a text that is known: `tonearm.align`, and what `load` returns for wav2vec2."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.audio.pauses import Meter
from tonearm.audio.tracks import parse_number
from tonearm.catalog.published import WAV2VEC2
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.models.wav2vec2.aligner import AcousticModel
from tonearm.models.wav2vec2.network import HOP, RATE
from tonearm.models.wav2vec2.trellis import Trellis
from tonearm.options import string
from tonearm.tasks.closable import Closable
from tonearm.tasks.loading import load
from tonearm.text.languages import english_evidence, is_mostly_latin, language_code
from tonearm.text.normalize import english
from tonearm.transcripts.known_text import checked, judged, sentences_of, timed_segments
from tonearm.transcripts.recording import Recording, Sound
from tonearm.transcripts.transcript import Segment, Transcript
from tonearm.transcripts.word_edges import fit_to_sound

REACH = 160  # Characters that a reading sees on each side, or a line with no spaces would be slow.


def align(
    audio: Recording,
    text: str,
    *,
    language: str | None = None,
    track: int | None = None,
    model: PathLike | None = None,
    device: str | None = None,
    weights: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> Transcript:
    """When each word of `text` is said. To align many, `load` a model and use its `align`."""
    text = checked(text)
    model = model or model_for(text, language)
    if resolve(model).family not in ("wav2vec2", "whisper"):
        raise Error(f"{model} cannot align a text; choose wav2vec2 or whisper.")
    with load(model, device=device, weights=weights) as aligner:
        transcript: Transcript = aligner.align(
            audio, text, language=language, track=track, progress=progress
        )
    return transcript


def model_for(text: str, language: str | None = None) -> str:
    """wav2vec2 for English, and Whisper for the rest."""
    if (code := _language(language)) != "auto":
        return WAV2VEC2.name if code == "en" else "whisper"
    evidence = sum(map(english_evidence, text[:10_000].split()))
    return WAV2VEC2.name if is_mostly_latin(text) and evidence >= 0 else "whisper"


class Aligner(Closable):
    """Safe to share among threads."""

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        self.name, self._model = checkpoint.name, AcousticModel(checkpoint, options)
        self._model.load()

    def align(
        self,
        audio: Recording,
        text: str,
        *,
        language: str | None = None,
        track: int | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Transcript:
        """A segment for each sentence, with its words as they are written in `text`."""
        if _language(language) not in ("auto", "en"):
            raise Error(f"{self.name} aligns only English; choose whisper for {language}.")
        network, sound, meter = self._model.load(), Sound(audio, parse_number(track)), Meter()
        sentences = list(sentences_of(checked(text), "en"))
        owners, spellings = [], []  # of each word that is said; "$5" is two of them
        for owner, said in enumerate(said for words in sentences for said in _as_said(words)):
            for word in re.findall(r"[A-Z]+(?:'[A-Z]+)*", _plain_capitals(said)):
                owners.append(owner)
                spellings.append([network.letters[c] for c in word if c in network.letters])
        if not spellings:
            raise Error(f"The text has no English words for {self.name}; choose whisper.")
        trellis = Trellis(spellings, network.blank, network.gap)

        def check_fit(seconds: float) -> None:
            if seconds * RATE < trellis.fewest_frames * HOP:
                raise Error(f"{sound.name} is too short for its text of {len(spellings):,} words.")

        def chunks() -> Iterator[Samples]:
            for index, samples in enumerate(sound.samples()):
                if not index and sound.length:
                    check_fit(sound.length + 1)  # Before the work, by the length that it states.
                yield meter.add(samples)

        frames = 0
        for log_probabilities in self._model.hear(chunks()):
            trellis.add(log_probabilities)
            frames += len(log_probabilities)
            if progress:
                progress(frames * HOP / RATE / max(sound.length, sound.duration))
        check_fit(frames * HOP / RATE)
        trellis.finish()
        if progress:
            progress(1)
        segments = _segments(sentences, np.array(owners), trellis, meter.levels)
        return judged(segments, "en", sound)

    def close(self) -> None:
        self._model.close()


def _language(name: str | None) -> str:
    return language_code(string("language", name or "auto"))


def _as_said(words: list[str]) -> list[str]:
    """With numbers and abbreviations spelt out. Words that are read as one share the reading."""
    text, edges = "".join(words), np.cumsum([len(word) for word in words]).tolist()
    said, place = [""] * len(words), 0
    for atom in re.finditer(r"\w+|\W", text):
        if atom.start() < place:
            continue
        first = bisect_right(edges, atom.start())
        near = max(atom.start() - REACH, 0)
        nearby = text[near : atom.end() + REACH]
        if atom[0] == " " or not (reading := english.reading_at(nearby, atom.start() - near)):
            said[first] += atom[0]
            continue
        place = near + reading[0]
        count = bisect_right(edges, place - 1) - first + 1
        for owner, share in enumerate(np.array_split(reading[1].split(), count), first):
            said[owner] += f" {' '.join(share)} "
    return said


def _plain_capitals(text: str) -> str:
    """With no accents, soft hyphens or curly apostrophes."""
    decomposed = unicodedata.normalize("NFKD", text.replace("’", "'").upper())
    return "".join(c for c in decomposed if unicodedata.category(c) not in ("Mn", "Cf"))


def _segments(
    sentences: list[list[str]], owners: Any, trellis: Trellis, levels: Samples
) -> list[Segment]:
    count, is_heard = sum(map(len, sentences)), trellis.starts >= 0
    spans = np.tile([np.inf, -np.inf], (count, 1))
    np.minimum.at(spans[:, 0], owners[is_heard], trellis.starts[is_heard])
    np.maximum.at(spans[:, 1], owners[is_heard], trellis.ends[is_heard])
    is_placed = np.isfinite(spans[:, 0])
    spans[is_placed] = fit_to_sound(spans[is_placed].astype(int), levels)
    sums, counts = (np.bincount(owners, w, count) for w in (trellis.confidences, None))
    return timed_segments(sentences, spans, sums / np.maximum(counts, 1), len(levels))
