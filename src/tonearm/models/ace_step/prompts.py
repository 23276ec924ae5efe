"""The prompts of the planner and of the renderer's text encoders."""

from collections.abc import Sequence
from typing import Any

import yaml

from tonearm.contracts.music import SongRequest
from tonearm.contracts.song_plan import Plan
from tonearm.errors import Error
from tonearm.text.tokenizer import Tokenizer

MAX_CAPTION_TOKENS, MAX_LYRIC_TOKENS = 256, 2048  # with the text around them

FROM_CODES = "Generate audio semantic tokens based on the given conditions:"
FROM_NOTHING = "Fill the audio semantic mask based on the given conditions:"
REPAINT = "Repaint the mask area based on the given conditions:"
INSPIRE = "Expand the user's input into a more detailed and specific musical description:"
FORMAT = "Format the user's input into a more detailed and specific musical description:"
UNDERSTAND = "Understand the given musical conditions and describe the audio semantics accordingly:"

# What the planner calls each field of a plan, in the order in which it writes them.
FIELDS = {
    "bpm": "bpm",
    "caption": "caption",
    "duration": "duration",
    "genres": "genres",
    "key": "keyscale",
    "language": "language",
    "time_signature": "timesignature",
}


def instruction(request: SongRequest, has_codes: bool) -> str:
    tracks = " | ".join(track.upper() for track in request.tracks or ())
    track = f"{tracks} track".lstrip()
    return {
        "song": FROM_CODES if has_codes else FROM_NOTHING,
        "cover": FROM_CODES,
        "repaint": REPAINT,
        "extend": REPAINT,
        "extract": f"Extract the {track} from the audio:",
        "lego": f"Generate the {track} based on the audio context:",
        "complete": f"Complete the input track{tracks and ' with '}{tracks}:",
    }[request.task]


class Prompts:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self._encode = tokenizer, tokenizer.encode
        # Qwen's control tokens follow its vocabulary, and the audio codes follow those.
        self.end_of_text, self.im_start, self.im_end = range(tokenizer.size, tokenizer.size + 3)
        self.think, self.end_think, self.first_code = range(
            tokenizer.size + 24, tokenizer.size + 27
        )

    def chat(self, task: str, user: str | Sequence[int]) -> list[int]:
        """The planner's prompt, for a user's text or audio codes."""
        system = self._encode(f"system\n# Instruction\n{task}\n\n")
        if isinstance(user, str):
            said = self._encode(f"user\n{user}")
        else:
            said = self._encode("user\n") + [self.first_code + code for code in user]
        turn = [self.im_end, *self._encode("\n"), self.im_start]
        return [self.im_start, *system, *turn, *said, *turn, *self._encode("assistant\n")]

    def song(self, plan: Plan) -> list[int]:
        return self.chat(FROM_CODES, f"{described(plan)}\n")

    def reasoning(self, metadata: dict[str, Any]) -> list[int]:
        """What follows a prompt to ask for codes. The unguided row has no metadata."""
        named = {FIELDS[name]: value for name, value in metadata.items()}
        text = yaml.dump(named, allow_unicode=True, sort_keys=True).strip() if named else ""
        return [self.think, *self._encode(f"\n{text}\n"), self.end_think, *self._encode("\n\n")]

    def caption(self, task: str, plan: Plan, seconds: float) -> list[int]:
        return _within("caption is", self._caption(task, plan, seconds), MAX_CAPTION_TOKENS)

    def caption_excess(self, task: str, plan: Plan, seconds: float) -> int:
        return len(self._caption(task, plan, seconds)) - MAX_CAPTION_TOKENS

    def _caption(self, task: str, plan: Plan, seconds: float) -> list[int]:
        metas = {"bpm": plan.bpm, "timesignature": plan.time_signature, "keyscale": plan.key}
        lines = "".join(f"- {name}: {value or 'N/A'}\n" for name, value in metas.items())
        text = (
            f"# Instruction\n{task}\n\n# Caption\n{plan.caption}\n\n"
            f"# Metas\n{lines}- duration: {int(seconds)} seconds\n"
        )
        # The published tokenizer adds the last end-of-text, here and to the lyrics.
        return [*self._encode(text), self.end_of_text, *self._encode("\n"), self.end_of_text]

    def lyrics(self, plan: Plan) -> list[int]:
        text = f"# Languages\n{plan.language or 'unknown'}\n\n# Lyric\n{plan.lyrics}"
        ids = [*self._encode(text), self.end_of_text, self.end_of_text]
        return _within("lyrics are", ids, MAX_LYRIC_TOKENS)


def described(plan: Plan) -> str:
    return f"# Caption\n{plan.caption}\n\n# Lyric\n{plan.lyrics}"


def _within(subject: str, ids: list[int], limit: int) -> list[int]:
    if len(ids) > limit:
        raise Error(
            f"The {subject} too long for the model by {len(ids) - limit} tokens "
            f"(a token is about three quarters of an English word)."
        )
    return ids
