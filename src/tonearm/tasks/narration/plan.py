"""A book as the lines to record: what is said, by whom, after what pause, and kept by what key."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from tonearm.contracts.checkpoint import Checkpoint
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error
from tonearm.models.kokoro import voices as kokoro
from tonearm.tasks.speech.designed_voice import SAMPLE_SIZE
from tonearm.tasks.speech.roles import Role, diction_of
from tonearm.text.alphabets import LATIN_LANGUAGES, romanised
from tonearm.text.books.outline import CHAPTER, PART, Book, Chapter
from tonearm.text.ipa import TOKEN
from tonearm.text.normalize.numbers import ROMAN, roman_value
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import SENTENCE_PAUSE, Piece, Splitter, split
from tonearm.text.script import NARRATOR, Script

# Pauses in seconds. Takes are trimmed, so these are longer than those between a model's own.
SENTENCE, PARAGRAPH, HEADING, SCENE = 0.3, 0.7, 1.2, 1.8


@dataclass(frozen=True)
class BookPiece:
    number: int  # from 1, through the whole book
    piece: Piece
    key: str  # Lines with the same words and voice share it, and so share one take.
    own_key: str = ""  # For a take of its own, once it is redone while others share its key.


Chapters = list[tuple[str, list[BookPiece]]]  # each one's title and lines


def plan(book: Book, roles: Mapping[str, Role]) -> Chapters:
    identities = {speaker: identity(role) for speaker, role in roles.items()}
    chapters, count, occurrences = [], 0, Counter[str]()
    for chapter in book.chapters:
        try:
            pieces = _pieces(chapter, roles)
            for piece in pieces:
                _validate(roles[piece.speaker], piece)
        except Error as error:
            raise Error(f"In the chapter {chapter.title!r}: {error}") from error
        lines = []
        for number, piece in enumerate(pieces, count + 1):
            key = digest(identities[piece.speaker], piece.text)
            occurrences[key] += 1
            lines.append(BookPiece(number, piece, key, f"{key}x{occurrences[key]}"))
        count += len(lines)
        chapters += [(chapter.title, lines)] if lines else []
    if not chapters:
        raise Error("The book has no text to read.")
    return chapters


def lines_of(chapters: Chapters) -> list[BookPiece]:
    return [line for _, lines in chapters for line in lines]


def sample_line(role: Role, lines: Sequence[BookPiece]) -> BookPiece:
    """For a designed voice to say. Its key leaves the text out, so that edits keep the voice."""
    text = " ".join(line.piece.text for line in lines[:SAMPLE_SIZE])
    piece = split(text, SAMPLE_SIZE, "auto", Diction(normalize=False))[0]
    return BookPiece(1, piece, digest(identity(role)))


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def identity(role: Role) -> str:
    """Of all that decides how a text sounds. Speed does not, being applied to finished takes."""
    checkpoint, request = _as_keyed(role.checkpoint), role.request
    model: list[object] = [checkpoint.repo, checkpoint.revision, checkpoint.files]
    if checkpoint.folder:  # Its files can change under the same name.
        model += _states(checkpoint.folder / name for name in checkpoint.files)
    settings = {
        option.name: _contents(value) if isinstance(value, VoiceData) else value
        for option in fields(request)
        if option.compare and (value := getattr(request, option.name)) is not None
    }
    # Not `role.language`, which would change the keys of pieces that are already stored.
    language = role.synthesizer.language if request.language == "auto" else request.language
    settings |= {"speed": None, "language": language}
    return digest(
        checkpoint.name, model, role.options.weights, role.options.random_weights, settings
    )


def stamp(role: Role) -> str:
    """Of every file of the user's that the voice may read. Keys, which are stored, cover fewer."""
    checkpoint = _as_keyed(role.checkpoint)
    paths = list(checkpoint.paths_in(checkpoint.folder)) if checkpoint.folder else []
    if checkpoint.family == "kokoro":
        paths += kokoro.files_of(checkpoint, role.request.voice)
    return digest(_states(paths))


def _as_keyed(checkpoint: Checkpoint) -> Checkpoint:
    """Stored keys and stamps count Kokoro's first voice among its files."""
    if checkpoint.family != "kokoro":
        return checkpoint
    return replace(checkpoint, files=(*checkpoint.files, "voices/af_heart.bin"))


def _states(paths: Iterable[Path]) -> list[tuple[int, int]]:
    return [(path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()]


def _contents(voice: VoiceData) -> list[object]:
    arrays = voice.audio and voice.audio.samples, voice.codes, voice.embedding
    sums = [hashlib.sha256(np.asarray(a).tobytes()).hexdigest() for a in arrays if a is not None]
    return [voice.text, voice.audio and voice.audio.rate, sums]


def _validate(role: Role, piece: Piece) -> None:
    """What speaking it would refuse or tell, since a dry run and a resumed one may never do so."""
    role.check_phonemes(piece)
    if role.synthesizer.reads_phonemes and role.language in LATIN_LANGUAGES:
        romanised(TOKEN.sub(" ", piece.text))  # IPA has Greek letters.


def _pieces(chapter: Chapter, roles: Mapping[str, Role]) -> list[Piece]:
    request, language = roles[NARRATOR].request, roles[NARRATOR].language
    size = min(role.synthesizer.piece_size for role in roles.values())
    splitter, script = Splitter(size, language, diction_of(roles)), Script(roles)
    pause = 0.0
    for block in chapter.blocks:
        turns = script.turns(block.text) if request.cast else [(NARRATOR, block.text)]
        if block.level:
            script.speaker, pause = NARRATOR, max(pause, HEADING)
            turns = [(NARRATOR, _heading(block.text) if request.normalize else block.text)]
        for speaker, text in turns:
            if text:
                splitter.begin(speaker, pause)
                first = len(splitter.pieces)
                splitter.add(f"{text}\n\n")
                if block.level:
                    splitter.rest()
                    _restore_written(splitter.pieces[first:], block.text)
                pause = HEADING if block.level else PARAGRAPH
        pause = pause if block.text else SCENE
    splitter.add("", is_last=True)
    for piece in splitter.pieces:
        if piece.pause == SENTENCE_PAUSE and not piece.is_pause_given:
            piece.pause = SENTENCE
    return splitter.pieces


def _restore_written(pieces: Sequence[Piece], heading: str) -> None:
    """For subtitles. `_heading` keeps the number of words, though markup in them may not."""
    counts, words = [len(piece.written.split()) for piece in pieces], heading.split()
    if sum(counts) == len(words):
        for piece, count in zip(pieces, counts, strict=True):
            piece.written, words = " ".join(words[:count]), words[count:]


def _heading(text: str) -> str:
    """As a sentence: with a full stop, no shouting, and its numeral as a number."""
    text = re.sub("[Ⅰ-Ⅽⅰ-ⅽ]+", lambda match: unicodedata.normalize("NFKC", match[0]).upper(), text)
    text = re.sub(rf"\A({PART}|{CHAPTER}|{ROMAN})\n", r"\1. ", text).replace("\n", " ")
    text = re.sub(rf"\A{ROMAN}(?=[.:]|\Z)", lambda match: str(roman_value(match[0])), text)
    text = re.sub(r"\A0+(?=[1-9]\d{0,2}(?:[.:]?\s|\.?\Z))", "", text)
    if text.isupper():
        text = re.sub(rf"\b(?!{ROMAN})\w[\w'’]+", lambda match: match[0].capitalize(), text)
    return f"{text}." if text[-1].isalnum() and text[-1].isascii() else text
