"""The models that listen to a speaker: Whisper for the check, and an aligner for word times."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tonearm import notices
from tonearm.catalog.resolve import resolve
from tonearm.contracts.speech import PreparedModel
from tonearm.errors import Error
from tonearm.tasks.checking.checker import Checker
from tonearm.tasks.loading import load, sized
from tonearm.tasks.speech.checked import checked
from tonearm.tasks.speech.relay import relayed
from tonearm.tasks.speech.roles import Role, shared_language
from tonearm.tasks.speech.spoken_words import aligned
from tonearm.text.script import NARRATOR

Roles = Mapping[str, Role]


def needs_check(roles: Roles) -> bool:
    """Whether whole speech is checked when the request does not say."""
    if roles[NARRATOR].request.max_frames or roles[NARRATOR].options.random_weights:
        return False
    return any(role.synthesizer.may_skip_words for role in roles.values())


def needs_aligner(roles: Roles) -> bool:
    is_timed = all(role.synthesizer.times_words for role in roles.values())
    return roles[NARRATOR].request.words and not is_timed


def default_aligner(roles: Roles, sample: str) -> str:
    """Whisper, unless all the speech is known to be English."""
    from tonearm.tasks.transcription.aligner import model_for  # It imports torch.

    languages = {role.language for role in roles.values()}
    if "auto" in languages and not sample:  # The text is still to come.
        return "whisper"
    models = {model_for(sample, language) for language in languages}
    return models.pop() if len(models) == 1 else "whisper"


def tell_unchecked(reason: object) -> None:
    notices.tell(f"The speech is not checked, so it may lack words. {reason}")


@dataclass(frozen=True)
class Listening:
    """What listens to one request's takes. Each is loaded when its function is called."""

    roles: Roles
    checker: Callable[[], Checker | None] | None
    aligner: Callable[[], Any] | None

    def over(self, reader: PreparedModel) -> PreparedModel:
        if self.checker and (checker := self.checker()):
            takes_differ = any(role.has_other_takes for role in self.roles.values())
            reader = relayed(reader, partial(checked, checker, takes_differ))
        if self.aligner:
            languages = {speaker: role.language for speaker, role in self.roles.items()}
            reader = relayed(reader, partial(aligned, self.aligner(), languages))
            reader = replace(reader, follows_live_text=False)
        return reader


class Listeners:
    """Loads each when a request first needs it, and keeps it until `close`."""

    def __init__(self, device: str | None) -> None:
        self._device, self._lock = device, threading.Lock()
        self._models: dict[str, Any] = {}
        self._failure: str | None = None  # Kept, or every request would wait for the network.
        self._is_closed = False

    def plan(
        self, roles: Roles, check: Any, aligner: Any, is_streamed: bool, sample: str
    ) -> Listening | None:
        """Refuses what cannot be had, and loads nothing."""
        narrator, get_aligner = roles[NARRATOR], None
        get_checker: Callable[[], Checker | None] | None = None
        if check is None and not is_streamed and needs_check(roles):
            get_checker = partial(self._default_checker, shared_language(roles))
        elif check is not None and check is not False:
            _refuse_check(check, narrator, is_streamed)
            recogniser = "whisper" if check is True else check
            get_checker = partial(self._checker, recogniser, shared_language(roles))
        if aligner is not None:
            if not narrator.request.words:
                raise Error("An aligner is only for word times; ask for words too.")
            _refuse_other("Word times need", aligner, "align", "wav2vec2", "whisper")
        if aligner is not None or needs_aligner(roles):
            get_aligner = partial(self._aligner, aligner, roles, sample)
        return Listening(roles, get_checker, get_aligner) if get_checker or get_aligner else None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._models:
                self._models.popitem()[1].close()

    def _checker(self, recogniser: Any, language: str) -> Checker:
        return Checker(self._loaded(recogniser), language)

    def _default_checker(self, language: str) -> Checker | None:
        """Speech that nobody asked to have checked does not fail for want of a Whisper."""
        if self._failure is None:
            try:
                recogniser = self._loaded("whisper")
            except Error as error:
                self._failure = str(error)
            else:
                return Checker(recogniser, language)
        tell_unchecked(self._failure)
        return None

    def _aligner(self, wish: Any, roles: Roles, sample: str) -> Any:
        return self._loaded(default_aligner(roles, sample) if wish is None else wish)

    def _loaded(self, model: Any) -> Any:
        if not isinstance(model, str | os.PathLike):
            return model
        name = str(model := sized(model, self._device))
        with self._lock:
            if self._is_closed:
                raise Error("The model is closed.")
            if name not in self._models:
                self._models[name] = load(model, device=self._device)
                _claim_memory(self._models[name])
            return self._models[name]


def _claim_memory(model: Any) -> None:
    """Have a Whisper's pools grow once, since the speech model's may take all that is free."""
    for brief in (True, False) if hasattr(model, "transcribe") else ():
        model.transcribe(np.zeros(16_000, np.float32), temperature=0, vad=False, brief=brief)


def _refuse_check(check: Any, narrator: Role, is_streamed: bool) -> None:
    if is_streamed:
        raise Error(
            "A stream cannot be checked, since it is heard as it is made; ask for a whole file."
        )
    if narrator.request.max_frames:
        raise Error("Speech that max_frames cuts cannot be checked; leave one of them out.")
    if check is not True:
        _refuse_other("The check needs", check, "transcribe_each", "whisper")
    elif narrator.options.random_weights:
        raise Error("Random weights say no words, so they cannot be checked.")


def _refuse_other(needs: str, model: Any, method: str, *families: str) -> None:
    is_named = isinstance(model, str | os.PathLike)
    if not (resolve(model).family in families if is_named else hasattr(model, method)):
        raise Error(f"{needs} a {' or '.join(families)} model, which {model} is not.")
