"""Words at their places in a recording."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    start: float  # seconds
    end: float
    text: str  # with its punctuation, and no space around it
    confidence: float = 1.0  # from 0 to 1

    def shifted(self, seconds: float) -> "Word":
        return Word(self.start + seconds, self.end + seconds, self.text, self.confidence)
