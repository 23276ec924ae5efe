"""The talker's prompt, as rows of ids.

A row is a text id, a flag that adds the speaker's embedding, and one row of the talker's code
table for each codebook.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tonearm.models.qwen3_tts.config import Config
from tonearm.models.qwen3_tts.talker import code_offsets
from tonearm.runtime.waits import Ints
from tonearm.text.tokenizer import Tokenizer

TEXT, SPEAKER, CODES = 0, 1, 2


@dataclass(frozen=True)
class SpeakerPrompt:
    """Who speaks, and how."""

    language: int | None = None
    style: str | None = None
    speaker: int | None = None
    embedding: NDArray[np.float32] | None = None
    transcript: str = ""
    codes: Ints = field(default_factory=lambda: np.zeros((0, 1), np.int32))  # of the transcript


class Prompt:
    """The part that a request's pieces share, and the way to add a piece's text to it.

    The whole feed puts all the text in the prompt. The streamed feed puts one text id beside each
    frame, so that speech can start before the text has ended.
    """

    def __init__(
        self, config: Config, tokenizer: Tokenizer, speaker_prompt: SpeakerPrompt, is_streamed: bool
    ) -> None:
        self.speaker_prompt, self.is_streamed = speaker_prompt, is_streamed
        self._ids, self._codebooks = config.ids, config.codebooks
        *offsets, self._no_code = code_offsets(config)
        ids, encode = config.ids, tokenizer.encode

        roles = [ids.im_start, *encode("assistant\n")]
        if speaker_prompt.style:
            roles[:0] = [
                ids.im_start,
                *encode(f"user\n{speaker_prompt.style}"),
                ids.im_end,
                *encode("\n"),
            ]
        tags = [ids.no_think, ids.think_bos, ids.think_eos]
        if speaker_prompt.language is not None:
            tags = [ids.think, ids.think_bos, speaker_prompt.language, ids.think_eos]
        head = [self._rows(roles), self._rows([ids.text_pad] * len(tags), tags)]
        if speaker_prompt.speaker is not None:
            head.append(self._rows([ids.text_pad], speaker_prompt.speaker))
        elif speaker_prompt.embedding is not None:
            head.append(self._rows([ids.text_pad]))
            head[-1][:, SPEAKER] = 1
        self._head = np.concatenate([*head, self._rows([ids.text_bos], ids.pad)])

        self._transcript = encode(speaker_prompt.transcript)
        self._sounds = self._rows([ids.text_pad] * (1 + len(speaker_prompt.codes)))
        self._sounds[0, CODES] = ids.bos
        self._sounds[1:, CODES:] = speaker_prompt.codes + np.array(offsets)

    def most_rows(self, text_ids: int) -> int:
        """The rows of the whole feed. The streamed one has fewer, and queues the other ids."""
        return len(self._head) + len(self._transcript) + text_ids + 1 + len(self._sounds)

    def build(self, text: list[int], is_complete: bool) -> tuple[Ints, list[int]] | None:
        """The rows, and the ids left to feed beside new frames; None if more text must come."""
        words = self._transcript + text + [self._ids.text_eos] * is_complete
        if not is_complete and (not self.is_streamed or len(words) < len(self._sounds)):
            return None
        if not self.is_streamed:
            return np.concatenate([self._head, self._rows(words, self._ids.pad), self._sounds]), []
        body = self._sounds.copy()
        body[: len(words), TEXT] = words[: len(body)]
        return np.concatenate([self._head, body]), words[len(body) :]

    def _rows(self, text: list[int], codes: list[int] | int | None = None) -> Ints:
        rows = np.full((len(text), CODES + self._codebooks), self._no_code, np.int32)
        rows[:, TEXT], rows[:, SPEAKER] = text, 0
        if codes is not None:
            rows[:, CODES] = codes
        return rows
