"""Filling a plan's blanks, writing its codes, and describing music, with the planner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tonearm import notices
from tonearm.contracts.music import SongRequest
from tonearm.contracts.song_plan import CODES_PER_SECOND, MAX_SECONDS, Plan
from tonearm.errors import Error
from tonearm.models.ace_step import prompts
from tonearm.models.ace_step.constraints import MAX_GENRE_TOKENS, Rules, Writer, Writing
from tonearm.models.ace_step.planner import Planner
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.waits import Work
from tonearm.text.words import without_control_tokens

NUMBERS = ("bpm", "duration", "key", "time_signature")
METADATA_TOKENS = 96 + MAX_GENRE_TOKENS  # All that the planner can write but the caption.


class Planning:
    """For one take, whose request is settled."""

    def __init__(self, rules: Rules, request: SongRequest) -> None:
        self._rules, self._prompts, self._settings = rules, rules.prompts, vars(request)
        self._sampling = Sampling(*(self._settings[n] for n in ("temperature", "top_k", "top_p")))
        self._max_seconds = self._settings["max_code_tokens"] // CODES_PER_SECOND

    def check(self, plan: Plan) -> None:
        self.check_prompt(self._prompts.song(plan))
        self._unguided()
        if plan.code_count > (limit := self._settings["max_code_tokens"]):
            raise Error(f"The song needs {plan.code_count} codes, over max_code_tokens of {limit}.")

    def check_prompt(self, prompt: list[int]) -> list[int]:
        if len(prompt) > (limit := self._settings["max_prompt_tokens"]):
            raise Error(f"The prompt has {len(prompt)} tokens, over max_prompt_tokens of {limit}.")
        return prompt

    def complete(self, planner: Planner, plan: Plan, report: Callable[[float], None]) -> Work[Plan]:
        prompt, given = self._prompts.song(plan), _metadata(plan)
        metadata = {name: given[name] for name in NUMBERS}
        if None in metadata.values() or self._settings["rewrite_caption"]:
            skipped = {"genres"} if self._settings["rewrite_caption"] else {"genres", "caption"}
            fields = [name for name in prompts.FIELDS if name not in skipped]
            writing = self._metadata(Writer(self._rules, prompt), fields, given)
            metadata = yield from self._write(planner, prompt, writing)
            plan = self._filled(plan, metadata)
            if "caption" in metadata:
                metadata["caption"] = plan.caption

        both = prompt + self._prompts.reasoning(metadata), self._unguided()
        guidance, seed = self._settings["plan_guidance"], self._settings["seed"]
        codes = yield from planner.codes(
            both, plan.code_count, self._sampling, guidance, seed, report
        )
        return replace(plan, codes=codes)

    def describe(
        self, planner: Planner, prompt: list[int], plan: Plan, has_lyrics: bool
    ) -> Work[Plan]:
        """Write every field, the caption anew, and then lyrics unless there are to be none."""
        writer = Writer(self._rules, prompt)

        def writing() -> Writing[dict[str, Any]]:
            values = yield from self._metadata(writer, list(prompts.FIELDS), _metadata(plan))
            if has_lyrics:
                values["lyrics"] = yield from writer.lyrics(self._settings["max_lyric_tokens"])
            return values

        return self._filled(plan, (yield from self._write(planner, prompt, writing())))

    def _unguided(self) -> list[int]:
        prompt = self._prompts.chat(prompts.FROM_CODES, self._settings["negative_prompt"])
        return self.check_prompt(prompt) + self._prompts.reasoning({})

    def _metadata(
        self, writer: Writer, fields: Sequence[str], given: dict[str, Any]
    ) -> Writing[dict[str, Any]]:
        return writer.metadata(
            fields, given, self._max_seconds, self._settings["max_reasoning_tokens"]
        )

    def _write(
        self, planner: Planner, prompt: list[int], writing: Writing[dict[str, Any]]
    ) -> Work[dict[str, Any]]:
        most = self._settings["max_reasoning_tokens"] + self._settings["max_lyric_tokens"]
        room = len(prompt) + METADATA_TOKENS + most
        return planner.write(writing, room, self._sampling, self._settings["seed"])

    def _filled(self, plan: Plan, written: dict[str, Any]) -> Plan:
        """What the user gave stays, but for words that the planner was asked to write."""
        blanks = {name: value for name, value in written.items() if getattr(plan, name) is None}
        texts: dict[str, Any] = {
            n: without_control_tokens(written[n])
            for n in ("caption", "genres", "lyrics")
            if written.get(n, "").strip()
        }
        filled = replace(plan, **blanks | texts, planned_for=None)  # These describe any codes.
        plan = replace(filled, caption=filled.caption or plan.caption)
        if "caption" not in texts:
            return plan
        caption = plan.caption
        while self._prompts.caption_excess(prompts.FROM_CODES, plan, MAX_SECONDS) > 0:
            plan = replace(plan, caption=plan.caption[:-8].rpartition(" ")[0] or plan.caption[:-8])
        if plan.caption != caption:
            notices.tell("The planner's caption was cut to the length that the model can read.")
        return plan


def _metadata(plan: Plan) -> dict[str, Any]:
    """The given values as the planner writes them; it knows only whole seconds."""
    given = {name: getattr(plan, name) for name in (*NUMBERS, "language")}
    return given | {"duration": plan.duration and int(plan.duration)}
