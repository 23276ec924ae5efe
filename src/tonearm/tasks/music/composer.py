"""Songs from words and from other songs: the model that `tonearm.load` returns for ACE-Step."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.decode import WHOLE_RATE
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.music import PLANNER_DEFAULTS, SOURCE_TASKS, Progress, SongRequest
from tonearm.contracts.song_plan import (
    CODES_PER_SECOND,
    MAX_SECONDS,
    MIN_SECONDS,
    MUSICAL,
    PLAN_FIELDS,
    Plan,
)
from tonearm.errors import Error, LimitError
from tonearm.files import PathLike, user_path
from tonearm.options import SAMPLING, Limits, given, number, refuse
from tonearm.tasks.closable import Closable
from tonearm.tasks.music.song import Input, Recipe, Song

if TYPE_CHECKING:
    from tonearm.models.ace_step.pipeline import Pipeline

Recording = PathLike | bytes | Audio
TAKES: Limits = (int, 1, 32)
MAX_SAMPLES = 32 * MAX_SECONDS * 48_000  # in all the takes of a call, which are held together
UNPLANNED_SECONDS = 120  # The length of a song for which neither user nor planner chooses one.
METADATA = ("bpm", "duration", "key", "time_signature", "language")
WRITING = ("seed", *SAMPLING, *(name for name in PLANNER_DEFAULTS if name.endswith("_tokens")))
RENDERING = asdict(SongRequest()).keys() - {"task", "use_planner", *PLANNER_DEFAULTS}


class Composer(Closable):
    """Safe to share between threads, whose songs are planned in the same batches.

    Methods take the fields of `Plan` and of `SongRequest` as keyword options.
    """

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        if checkpoint.family != "ace_step":
            raise Error(f"{checkpoint.name} does not make music; choose ace-step.")
        if options.lora is None:
            refuse(options, "A model with no lora", "lora_strength")
        self._pipeline: Pipeline = checkpoint.module("pipeline").Pipeline(checkpoint, options)
        self.model = {
            "model": _name(checkpoint),
            "planner": _name(self._pipeline.parts.planner_checkpoint),
            "lora": options.lora and str(user_path(options.lora).absolute()),
            "lora_strength": options.lora_strength,
            **self._pipeline.precision.options(),
            "random_weights": options.random_weights,
        }

    def load(self) -> None:
        """Fetch and read every part now, rather than when a request first needs it."""
        self._pipeline.load()

    def compose(self, caption: str | Plan = "", lyrics: str | None = None, **options: Any) -> Song:
        """One take, from a caption or a plan. `progress` is told each stage and its share done.

        To work on a recording, give it as `cover`, `repaint`, `extend`, `extract`, `lego` or
        `complete`. A `reference` recording lends its timbre to any of these or to a new song.
        """
        if "takes" in options:
            raise Error("compose makes one take; use compose_many for several.")
        return self.compose_many(caption, lyrics, takes=1, **options)[0]

    def compose_many(
        self,
        caption: str | Plan = "",
        lyrics: str | None = None,
        *,
        takes: int,
        reference: Recording | None = None,
        progress: Progress = None,
        **options: Any,
    ) -> list[Song]:
        """Several takes, planned in one batch, whose seeds count up from `seed`."""
        recipe, is_planned = self._settle(_read_order(caption, lyrics, takes, reference, options))
        return self._make(recipe, takes, is_planned, progress)

    def check(
        self,
        caption: str | Plan = "",
        lyrics: str | None = None,
        *,
        takes: int = 1,
        reference: Recording | None = None,
        **options: Any,
    ) -> None:
        """Refuse now whatever `compose_many` would refuse before it starts its work."""
        recipe, is_planned = self._settle(_read_order(caption, lyrics, takes, reference, options))
        source = recipe.source.audio if recipe.source else None
        self._pipeline.check(recipe.plan, recipe.settings, source, is_planned)

    def plan(
        self,
        caption: str | Plan,
        lyrics: str | None = None,
        *,
        progress: Progress = None,
        **options: Any,
    ) -> Plan:
        """Fill a plan's blanks and write its codes, to look at, edit, and compose later."""
        given(options, [*METADATA, "seed", *PLANNER_DEFAULTS])
        start = replace(caption, codes=None) if isinstance(caption, Plan) else caption
        plan, request = _parse(start, lyrics, options)
        _refuse_unused_limits(request)
        (request,) = _seeded(request.with_defaults(PLANNER_DEFAULTS), 1)
        self._pipeline.check(plan, request, None, is_planned=True, is_heard=False)
        return self._pipeline.plan(plan, [request], progress)[0]

    def remake(
        self,
        take: Song | Recipe | PathLike,
        *,
        source: Recording | None = None,
        reference: Recording | None = None,
        takes: int | None = None,
        progress: Progress = None,
        **changes: Any,
    ) -> Any:
        """A take again from its recipe, with any changes to how it is rendered.

        `retake=0.3` gives a variation, and with `takes` a list of them. A retake of a retake
        strays from the original take. A `source` or `reference` is needed only if it has moved or
        came from memory.
        """
        recipe = take.recipe if isinstance(take, Song) else take
        recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
        if recipe.plan.has_stale_codes:
            raise Error(
                "The recipe's lyrics or numbers were changed, so its melody no longer fits; "
                "compose from it as a plan (--plan) to have a new one written."
            )
        for name in ("model", "lora", "lora_strength", "random_weights"):
            # A path that differs may be the same weights, moved.
            if (theirs := recipe.model.get(name)) != (ours := self.model[name]):
                notices.tell(f"The take was made with {name}={theirs!r}; using {ours!r}.")
        changes = given(changes, RENDERING)
        if "retake" in changes:
            changes.setdefault("retake_seed", None)
        request = self._pipeline.settle(SongRequest.parse(asdict(recipe.settings) | changes))
        inputs: dict[str, Any] = {}
        for role, replacement in (("source", source), ("reference", reference)):
            kept: Input | None = getattr(recipe, role)
            if kept is None and replacement is not None:
                raise Error(f"The take was made with no {role}.")
            inputs[role] = kept and kept.again(replacement, role)
        if (request.task == "song") != (inputs["source"] is None) or not (
            recipe.source or recipe.plan.duration
        ):
            raise Error("The recipe is damaged: its task, source and duration do not agree.")
        model = self.model | {"planner": recipe.model.get("planner")}
        count = 1 if takes is None else takes
        _check_size(inputs["source"], request, count)
        recipe = replace(recipe, model=model, settings=request, **inputs)
        songs = self._make(recipe, count, False, progress)
        return songs[0] if takes is None else songs

    def inspire(
        self, idea: str, *, instrumental: bool = False, progress: Progress = None, **options: Any
    ) -> Plan:
        """A whole plan, with a caption and lyrics, from a few words."""
        if instrumental and options.get("max_lyric_tokens") is not None:
            raise Error("An instrumental has no max_lyric_tokens setting; leave it out.")
        plan, request = _parse_writing(idea, None, options, top_p=1.0)
        return self._pipeline.inspire(plan.caption, plan, request, instrumental, progress)

    def format(
        self, caption: str, lyrics: str | None = None, *, progress: Progress = None, **options: Any
    ) -> Plan:
        """A rough caption and lyrics, rewritten in the form that the model knows best."""
        return self._pipeline.format(*_parse_writing(caption, lyrics, options, top_p=1.0), progress)

    def understand(
        self, music: Recording | Sequence[int], *, progress: Progress = None, **options: Any
    ) -> Plan:
        """The plan of a recording or of audio codes: its caption, numbers and lyrics."""
        given(options, WRITING)
        request = SongRequest.parse(options).with_defaults({"temperature": 0.3, "top_p": 1.0})
        (request,) = _seeded(request.with_defaults(PLANNER_DEFAULTS), 1)
        if isinstance(music, np.ndarray) and music.dtype.kind == "f":
            raise Error("Samples need their rate; give them as tonearm.Audio(samples, rate).")
        codes: Any = music
        if not isinstance(music, list | tuple | np.ndarray):
            audio = Input.read(music, "recording").audio  # type: ignore[arg-type]
            if not audio or audio.duration < MIN_SECONDS:
                raise Error(
                    f"A recording must last at least {MIN_SECONDS} seconds to be described."
                )
            codes = self._pipeline.hear(audio, request.seed or 0)
        codes = np.ravel(codes).tolist()
        plan = Plan("", duration=len(codes) / CODES_PER_SECOND, codes=codes)
        return self._pipeline.understand(plan, request, progress)

    def close(self) -> None:
        """Stop all requests, and give back weights, graphs and pools."""
        self._pipeline.close()

    def _settle(self, order: Recipe) -> tuple[Recipe, bool]:
        """With this model and its defaults, and whether the planner has work to do."""
        plan, request = order.plan, self._pipeline.settle(order.settings)
        is_planned = bool(request.use_planner) and not plan.codes
        if not (is_planned or order.source or plan.duration):
            plan = replace(plan, duration=UNPLANNED_SECONDS)
        request = request.with_defaults(PLANNER_DEFAULTS if is_planned else {})
        return replace(order, model=self.model, plan=plan, settings=request), is_planned

    def _make(self, recipe: Recipe, takes: int, is_planned: bool, progress: Progress) -> list[Song]:
        studio, requests = self._pipeline, _seeded(recipe.settings, takes)
        source, reference = (
            item.audio if item else None for item in (recipe.source, recipe.reference)
        )
        studio.check(recipe.plan, recipe.settings, source, is_planned)
        plans = (
            studio.plan(recipe.plan, requests, progress) if is_planned else [recipe.plan] * takes
        )
        pairs = list(zip(plans, requests, strict=True))
        return [
            Song(
                audio.samples,
                audio.rate,
                np.array(plan.codes, np.int32)[:, None] if plan.codes else None,
                recipe=replace(recipe, plan=plan, settings=request),
            )
            for audio, (plan, request) in zip(
                studio.render(pairs, source, reference, progress), pairs, strict=True
            )
        ]


def check_request(
    caption: str | Plan = "",
    lyrics: str | None = None,
    *,
    takes: int = 1,
    reference: Recording | None = None,
    **options: Any,
) -> None:
    """The part of `Composer.check` that needs no model."""
    _read_order(caption, lyrics, takes, reference, options)


def _read_order(
    caption: str | Plan,
    lyrics: str | None,
    takes: int,
    reference: Recording | None,
    options: dict[str, Any],
) -> Recipe:
    """A recipe that has no model and no defaults yet."""
    sources = given({task: options.pop(task, None) for task in SOURCE_TASKS}, SOURCE_TASKS)
    if len(sources) > 1 or "task" in options:
        raise Error(f"Choose a task by giving a recording as one of {', '.join(SOURCE_TASKS)}.")
    task = next(iter(sources), "song")
    start = _for_source(caption, sources) if sources else caption
    plan, request = _parse(start, lyrics, options | {"task": task})
    if sources and plan.duration:
        raise Error(f"The {task} task takes its length from its source; leave the duration out.")
    if plan.has_stale_codes:
        fate = "is left out" if request.use_planner is False else "is planned again"
        notices.tell(f"The plan's lyrics or numbers were changed, so its melody {fate}.")
        plan = replace(plan, codes=None)
    if plan.codes:
        refuse(request, "A plan that has its codes", *PLANNER_DEFAULTS)
    _refuse_unused_limits(request)
    source = Input.read(sources[task], "source") if sources else None
    _check_size(source, request, takes)
    timbre = None if reference is None else Input.read(reference, "reference")
    return Recipe({}, plan, request, source, timbre)


def _check_size(source: Input | None, request: SongRequest, takes: int) -> None:
    """Each take has the source's rate, so even a short file could take any memory."""
    number("number of takes", takes, TAKES)
    if not (audio := source.audio if source else None):
        return
    seconds = audio.duration + (request.before or 0) + (request.after or 0)
    limit = min(MAX_SECONDS * WHOLE_RATE, MAX_SAMPLES // takes) // audio.rate
    if min(seconds, MAX_SECONDS) > limit:
        songs = "a song" if takes == 1 else f"each of {takes} takes"
        raise LimitError(
            f"At the source's {audio.rate:,} Hz, {songs} is limited to {limit} seconds; "
            "lower its sample rate."
        )


def _name(checkpoint: Checkpoint) -> str:
    """One that finds it again from any folder."""
    if checkpoint.gguf_files or not checkpoint.folder:
        return checkpoint.name
    return str(checkpoint.folder)


def _for_source(start: str | Plan, sources: dict[str, Recording]) -> Plan:
    """A source sets the length and stands in for the codes. A repainted song keeps its words."""
    if isinstance(start, Plan):
        return replace(start, duration=None, codes=None)
    if isinstance(song := sources.get("repaint"), Song):
        return Plan(start, **{name: getattr(song.plan, name) for name in MUSICAL})
    return Plan(start)


def _refuse_unused_limits(request: SongRequest) -> None:
    """Planning a song writes no lyrics, and a caption only when asked to."""
    refuse(request, "A request that writes no lyrics", "max_lyric_tokens")
    if not request.rewrite_caption:
        refuse(request, "A request with no rewrite_caption", "max_reasoning_tokens")


def _parse(
    caption: str | Plan, lyrics: str | None, options: dict[str, Any]
) -> tuple[Plan, SongRequest]:
    values = given({"lyrics": lyrics} | {name: options.get(name) for name in METADATA}, PLAN_FIELDS)
    plan = replace(caption, **values) if isinstance(caption, Plan) else Plan(caption, **values)
    request = SongRequest.parse({k: v for k, v in options.items() if k not in METADATA})
    if request.task == "song" and not (plan.caption or plan.codes):
        raise Error("There is no caption; say what the music should be like.")
    return plan, request


def _parse_writing(
    caption: str, lyrics: str | None, options: dict[str, Any], **defaults: Any
) -> tuple[Plan, SongRequest]:
    given(options, [*METADATA, *WRITING])
    plan, request = _parse(caption, lyrics, options)
    return plan, _seeded(request.with_defaults(PLANNER_DEFAULTS | defaults), 1)[0]


def _seeded(request: SongRequest, takes: int) -> list[SongRequest]:
    """A request for each take. Retakes share their seed, and differ in the other one."""
    names = ["seed"] if request.retake is None else ["seed", "retake_seed"]
    request = request.with_defaults({name: secrets.randbits(32) for name in names})
    first = getattr(request, names[-1])
    return [replace(request, **{names[-1]: (first + take) % 2**64}) for take in range(takes)]
