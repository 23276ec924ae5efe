"""The request for a song that every interface uses: its task, and how to plan and render it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from tonearm.contracts.song_plan import CODES_PER_SECOND, MAX_SECONDS, MIN_SECONDS
from tonearm.errors import Error
from tonearm.options import SAMPLING, SEED, Limits, given, number, one_of, refuse, string
from tonearm.text.words import check_text

SOURCE_TASKS = ("cover", "repaint", "extend", "extract", "lego", "complete")
STEM_TASKS = ("extract", "lego", "complete")
TRACKS = (
    *("woodwinds", "brass", "fx", "synth", "strings", "percussion"),
    *("keyboard", "guitar", "bass", "drums", "backing_vocals", "vocals"),
)
Progress = Callable[[str, float], None] | None  # told a stage's name, and the share that is done
MAX_CODES = CODES_PER_SECOND * MAX_SECONDS
MAX_PROMPT_TOKENS, MAX_WRITTEN_TOKENS = 8192, 2048

PLANNER_DEFAULTS = {
    "rewrite_caption": False,
    "temperature": 0.85,
    "top_k": 0,
    "top_p": 0.9,
    "plan_guidance": 2.0,
    "negative_prompt": "NO USER INPUT",
    "max_prompt_tokens": 4096,
    "max_reasoning_tokens": 512,
    "max_lyric_tokens": 2000,
    "max_code_tokens": MAX_CODES,
}
# The settings that only some tasks have, with their defaults.
TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "song": {"use_planner": True},
    "cover": {"cover_strength": 1.0, "cover_noise": 0.0, "quantise": True},
    "repaint": {"span": None, "repaint_strength": 0.5},
    "extend": {"before": 0.0, "after": 0.0, "repaint_strength": 0.5},
    "extract": {"tracks": ()},
    "lego": {"tracks": (), "span": None, "repaint_strength": 0.5},
    "complete": {"tracks": ()},
}

_SHARE: Limits = (float, 0, 1)
_LIMITS: dict[str, Limits] = {
    **SAMPLING,
    **dict.fromkeys(("seed", "retake_seed"), SEED),
    **dict.fromkeys(("retake", "cover_strength", "cover_noise", "repaint_strength"), _SHARE),
    **dict.fromkeys(("before", "after"), (float, 0, MAX_SECONDS)),
    **dict.fromkeys(("guidance", "plan_guidance"), (float, 1, 50)),
    **dict.fromkeys(("max_reasoning_tokens", "max_lyric_tokens"), (int, 1, MAX_WRITTEN_TOKENS)),
    "max_prompt_tokens": (int, 1, MAX_PROMPT_TOKENS),
    "max_code_tokens": (int, CODES_PER_SECOND * MIN_SECONDS, MAX_CODES),
    "steps": (int, 1, 200),
    "shift": (float, 0.1, 10),
}
_CHOICES = {
    "task": ("song", *SOURCE_TASKS),
    "sampler": ("euler", "heun", "sde"),
    "guidance_method": ("apg", "adg"),
}


@dataclass(frozen=True)
class SongRequest:
    """None leaves a setting to its default. Settled, a request has every setting that applies."""

    task: str = "song"
    seed: int | None = None

    use_planner: bool | None = None
    rewrite_caption: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    plan_guidance: float | None = None
    negative_prompt: str | None = None
    max_prompt_tokens: int | None = None
    max_reasoning_tokens: int | None = None
    max_lyric_tokens: int | None = None
    max_code_tokens: int | None = None

    steps: int | None = None
    shift: float | None = None
    sampler: str | None = None
    dcw: bool | None = None
    guidance: float | None = None
    guidance_method: str | None = None
    guidance_interval: tuple[float, float] | None = None
    retake: float | None = None
    retake_seed: int | None = None

    cover_strength: float | None = None
    cover_noise: float | None = None
    quantise: bool | None = None
    span: tuple[float, float] | None = None
    before: float | None = None
    after: float | None = None
    repaint_strength: float | None = None
    tracks: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, options: dict[str, Any]) -> "SongRequest":
        """Check what depends on neither the model nor the source."""
        values = given(options, [field.name for field in fields(cls)])
        request = cls(**{name: _parse_value(name, value) for name, value in values.items()})
        task = request.task
        others = {name for names in TASK_DEFAULTS.values() for name in names}
        refuse(request, f"The {task} task", *sorted(others - set(TASK_DEFAULTS[task])))
        if task != "song" or request.use_planner is False:
            refuse(request, "A request that does not use the planner", *PLANNER_DEFAULTS)
        if request.retake is None:
            refuse(request, "A request with no retake", "retake_seed")
        if task == "repaint" and request.span is None:
            raise Error("Repainting needs a span: the seconds at which it starts and ends.")
        if task == "extend" and not (request.before or request.after):
            raise Error("Extending needs the seconds to add, before or after the source.")
        if task in ("extract", "lego") and len(request.tracks or ()) > 1:
            raise Error(f"The {task} task takes one track at a time.")
        return request

    def as_options(self) -> dict[str, Any]:
        """What `parse` takes."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def with_defaults(self, defaults: dict[str, Any]) -> "SongRequest":
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})


def _parse_value(name: str, value: Any) -> Any:
    if name in _LIMITS:
        return number(name, value, _LIMITS[name])
    if name in _CHOICES:
        return one_of(name, value, _CHOICES[name])
    if name in ("span", "guidance_interval"):
        return _interval(name, value, (float, 0, MAX_SECONDS) if name == "span" else _SHARE)
    if name == "tracks":
        names = value if isinstance(value, list | tuple) else [value]
        return tuple(one_of("track", track, TRACKS) for track in names)
    if name == "negative_prompt":
        check_text(string(name, value), name)
        return value.strip() or None
    if not isinstance(value, bool):
        raise Error(f"The {name} must be True or False, not {value!r}.")
    return value


def _interval(name: str, value: Any, limits: Limits) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise Error(f"The {name} must be two numbers, a start and an end.")
    start, end = (number(f"{name}'s start and end", edge, limits) for edge in value)
    if start >= end:
        raise Error(f"The {name} must end after it starts.")
    return start, end
