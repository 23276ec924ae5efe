"""The check of whole speech: each take is heard, and a faulty one is made again."""

from collections.abc import Iterator
from dataclasses import replace

from tonearm.audio.clip import Audio
from tonearm.audio.loudness import trimmed
from tonearm.audio.words import Doubt
from tonearm.contracts.speech import Take
from tonearm.tasks.checking.checker import Checker
from tonearm.tasks.checking.retakes import Retakes, most_takes, wording
from tonearm.tasks.speech.batching import ATTEMPTS, derived_seed
from tonearm.tasks.speech.relay import Relay


def checked(
    checker: Checker, takes_differ: bool, relay: Relay
) -> Iterator[tuple[Take, Audio | BaseException]]:
    """Each take's best draft. The first has the take's own seed, so a good one is as unchecked."""
    pending = {take: Retakes() for take in relay.takes}
    attempts = most_takes(ATTEMPTS, takes_differ)
    for attempt in range(attempts):
        if not pending:
            return
        relay.draft(
            {t: (wording(t.piece, attempt, takes_differ), _seed(t, attempt)) for t in pending}
        )
        results = {take: relay.result(take) for take in pending}
        drafts = {take: audio for take, audio in results.items() if isinstance(audio, Audio)}
        verdicts = checker.check([(t.piece, _trimmed(a)) for t, a in drafts.items()], relay.go_on)
        settled = {
            take
            for (take, audio), verdict in zip(drafts.items(), verdicts, strict=True)
            if pending[take].add(verdict, audio)
        }
        for take, result in results.items():
            is_spent = take.attempt + attempt + 1 >= attempts
            if not (best := pending[take].best):  # A runaway is retried as any other is.
                del pending[take]
                yield take, result
            elif take in settled or is_spent:
                del pending[take]
                verdict, audio = best
                if verdict.fault:
                    text, heard = take.piece.written or take.piece.readable, verdict.heard or ""
                    doubt = Doubt(0, audio.duration, text, verdict.fault, heard)
                    audio = replace(audio, doubts=(doubt,))
                yield take, audio


def _seed(take: Take, attempt: int) -> int:
    return derived_seed(take.seed, attempt) if attempt else take.seed


def _trimmed(audio: Audio) -> Audio:
    return Audio(trimmed(audio.samples, audio.rate), audio.rate)
