"""A finished take, and the record from which it can be made again."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any, BinaryIO

import numpy as np

from tonearm.audio.clip import Audio
from tonearm.audio.decode import read_audio
from tonearm.audio.encode import Encoder, format_for
from tonearm.contracts.music import SongRequest
from tonearm.contracts.song_plan import MAX_SECONDS, Plan
from tonearm.errors import Error
from tonearm.files import PathLike, check_writable, user_path
from tonearm.outputs import Outputs
from tonearm.text.versioned_json import dump_document, read_document

SUFFIX = ".json"
MIN_SOURCE_SECONDS = 1
SILENCE = 1e-4


@dataclass(frozen=True)
class Input:
    """A source or reference recording. A recipe keeps where it was and what it sounded like."""

    path: str | None
    sha256: str
    audio: Audio | None = field(default=None, repr=False, compare=False)

    @staticmethod
    def read(source: PathLike | bytes | Audio, role: str) -> "Input":
        is_path = isinstance(source, str | os.PathLike)
        name = str(source) if is_path else f"The {role}"
        audio = (
            source if isinstance(source, Audio) else read_audio(source, MAX_SECONDS, is_stereo=True)
        )
        if not isinstance(audio.rate, Integral) or audio.rate < 1:
            raise Error(f"{name}'s rate must be a positive integer, not {audio.rate!r}.")
        if (dtype := np.asarray(audio.samples).dtype).kind != "f":
            raise Error(f"{name}'s samples must be floats from -1 to 1, not {dtype}.")
        samples = np.asarray(audio.samples, np.float32)
        if samples.shape[1:] not in ((), (1,), (2,)) or not np.isfinite(samples).all():
            raise Error(f"{name} must be finite samples, as [samples] or [samples, 2].")
        if not MIN_SOURCE_SECONDS <= audio.duration <= MAX_SECONDS:
            raise Error(f"{name} must last between {MIN_SOURCE_SECONDS} and {MAX_SECONDS} seconds.")
        if max(samples.max(), -samples.min()) < SILENCE:
            raise Error(f"{name} is silent.")
        if audio is source:  # The caller may change its own samples later.
            samples = np.broadcast_to(samples.reshape(len(samples), -1), (len(samples), 2)).copy()
        path = str(user_path(str(source)).absolute()) if is_path else None
        return Input(path, hashlib.sha256(samples.data).hexdigest(), Audio(samples, audio.rate))

    def again(self, replacement: PathLike | bytes | Audio | None, role: str) -> "Input":
        """With its audio, which must be the same as when the recipe was written."""
        if self.audio and replacement is None:
            return self
        source = self.path if replacement is None else replacement
        if source is None:
            raise Error(f"The recipe's {role} came from memory, so it must be given again.")
        found = Input.read(source, role)
        if found.sha256 != self.sha256:
            raise Error(
                f"{found.path or 'This audio'} is not the {role} that the take was made from."
            )
        return found


@dataclass(frozen=True)
class Recipe:
    model: dict[str, Any]  # The arguments of `tonearm.load`.
    plan: Plan
    settings: SongRequest  # with the seed, and every default written out
    source: Input | None = None
    reference: Input | None = None
    read_from: str | None = field(default=None, compare=False, repr=False)

    @property
    def inputs(self) -> list[str]:
        """The files that its take is made from: recordings and takes, each with its recipe."""
        paths = [each.path for each in (self.source, self.reference) if each and each.path]
        return with_recipes(paths + ([self.read_from[: -len(SUFFIX)]] if self.read_from else []))

    def dump(self, file: BinaryIO) -> None:
        inputs = {"source": self.source, "reference": self.reference}
        values = {
            "model": self.model,
            "settings": self.settings.as_options(),
            **{role: i and {"path": i.path, "sha256": i.sha256} for role, i in inputs.items()},
            "plan": asdict(self.plan),
        }
        dump_document(file, "recipe", values)

    @staticmethod
    def load(path: PathLike) -> "Recipe":
        """From a recipe's file, or from the audio file that it lies beside."""
        path = path if str(path).lower().endswith(SUFFIX) else f"{path}{SUFFIX}"
        values = read_document(path, "recipe")
        try:
            source, reference = [
                values[role] and Input(values[role]["path"], values[role]["sha256"])
                for role in ("source", "reference")
            ]
            plan, settings = Plan.from_dict(values["plan"]), SongRequest.parse(values["settings"])
            return Recipe(
                dict(values["model"]),
                plan,
                settings,
                source,
                reference,
                str(user_path(path).absolute()),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise Error(f"{path} is a damaged recipe: {problem}.") from error


@dataclass(frozen=True, eq=False)
class Song(Audio):
    recipe: Recipe = field(kw_only=True)

    @property
    def plan(self) -> Plan:
        return self.recipe.plan

    @property
    def seed(self) -> int | None:
        return self.recipe.settings.seed

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the audio, and its recipe beside it with `.json` added to the name.

        Without `overwrite`, a file of that second name must be a recipe just as tonearm wrote it.
        """
        outputs = Outputs(self.recipe.inputs, overwrite=overwrite)
        claim_song(outputs, path)
        self.write(outputs, path)

    def write(self, outputs: Outputs, path: PathLike) -> None:
        """After `claim_song`. Both files are whole before either replaces another."""
        audio = self.checked()
        with outputs.write(path) as file:
            with Encoder(file, format_for(path), path) as encoder:
                encoder.write(audio.samples, audio.rate)
            file.flush()
            with outputs.write(f"{path}{SUFFIX}") as beside:
                self.recipe.dump(beside)


def claim_song(outputs: Outputs, path: PathLike, is_typed: bool = True) -> None:
    """Fail now, rather than after the long work, if a song could not be saved there."""
    format_for(path)
    (outputs.typed if is_typed else outputs.chosen)(path)
    outputs.chosen(f"{path}{SUFFIX}")
    check_writable(path)  # A chosen name's folder would not be made.


def with_recipes(recordings: Iterable[str]) -> list[str]:
    return [f"{path}{suffix}" for path in recordings for suffix in ("", SUFFIX)]
