"""When a piece that failed the check is made again, and how. Books and `speak` share the rules."""

import re
from dataclasses import replace

from tonearm.audio.clip import Audio
from tonearm.tasks.checking.checker import Verdict
from tonearm.text.pieces import SENTENCE_END, Piece

HEADING_SIZE = 40  # characters
_FULL_STOP = re.compile(r"(?<=[^\s.])[.。](?=[\"'”’»)]*$)")


class Retakes:
    """What has been heard of one piece, and its best take so far."""

    def __init__(self) -> None:
        self.best: tuple[Verdict, Audio] | None = None
        self._heard: list[str | None] = []

    def add(self, verdict: Verdict, audio: Audio) -> bool:
        """True if another take would not help."""
        if not self.best or verdict.badness < self.best[0].badness:
            self.best = verdict, audio
        # Two takes that are heard alike point to the recogniser.
        is_repeat = bool(verdict.heard) and verdict.heard in self._heard
        self._heard.append(verdict.heard)
        return not verdict.fault or is_repeat


def most_takes(wanted: int, takes_differ: bool) -> int:
    """A voice that ignores the seed has one take for each wording."""
    return wanted if takes_differ else min(wanted, 2)


def wording(piece: Piece, attempt: int, takes_differ: bool) -> Piece:
    """The piece for its take of this number, from 0.

    A voice can garble a few words at one closing mark, whatever the seed, so every other take
    drops the full stop or adds one. A longer piece keeps its tune if a new seed can help instead.
    """
    if attempt % 2 == 0 or (takes_differ and len(piece.text) > HEADING_SIZE):
        return piece
    if SENTENCE_END.search(piece.text):  # A question must stay one.
        return replace(piece, text=_FULL_STOP.sub("", piece.text))
    return replace(piece, text=f"{piece.text}.")
