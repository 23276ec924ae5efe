"""Standing between a request and its model, to listen to takes before they are delivered."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.contracts.speech import PreparedModel, Take
from tonearm.errors import Error, ModelError
from tonearm.runtime.job import in_background
from tonearm.text.pieces import Piece


class Relay:
    """One wave of a request's takes. The model makes drafts, from which the takes are filled."""

    def __init__(self, reader: PreparedModel, takes: Sequence[Take]) -> None:
        self._reader, self.takes = reader, takes
        self._changed, self._is_cancelled = threading.Event(), False
        self._drafts: dict[Take, Take] = {}
        for take in takes:
            take.wake = partial(self._on_wake, take)

    def draft(self, orders: Mapping[Take, tuple[Piece, int]]) -> None:
        """Have the model start on these takes together, each with a wording and a seed."""
        for take, (piece, seed) in orders.items():
            tick = partial(self._on_change, take)
            draft = Take(
                piece,
                seed,
                take.max_frames,
                tick,
                is_streamed=take.is_streamed,
                is_urgent=False,
                size=take.size,
                attempt=take.attempt,
            )
            draft.deadline = take.deadline
            self._drafts[take] = draft
        self._reader.start([self._drafts[take] for take in orders])

    def result(self, take: Take) -> Audio | BaseException:
        """Wait for the take's draft."""
        draft = self._drafts[take]
        while not draft.is_finished:
            self.go_on()
            self._changed.wait()
            self._changed.clear()
        del self._drafts[take]
        if draft.error or not draft.outputs:
            return draft.error or ModelError(f"The model made no sound for {take.piece.excerpt}.")
        return Audio.join(list(draft.outputs))

    def go_on(self, _share: float = 0) -> None:
        """Raises if the request has been given up, so it serves as a listener's `progress`."""
        if self._is_cancelled:
            raise Error("The request was cancelled.")

    def run(self, fill: "Fill") -> None:
        try:
            with in_background() if self.takes[0].can_wait else nullcontext():
                for take, result in fill(self):
                    if isinstance(result, Audio):
                        take.emit(result)
                    take.finish(None if isinstance(result, Audio) else result)
        except Exception as error:
            for draft in self._drafts.values():
                draft.cancel()
            for take in self.takes:
                if not take.is_finished:
                    take.finish(error)

    def _on_change(self, take: Take) -> None:
        if draft := self._drafts.get(take):
            take.report(draft.seconds)
        self._changed.set()

    def _on_wake(self, take: Take) -> None:
        self._is_cancelled |= take.is_cancelled
        self._changed.set()


Fill = Callable[[Relay], Iterable[tuple[Take, Audio | BaseException]]]


def relayed(reader: PreparedModel, fill: Fill) -> PreparedModel:
    """A reader whose takes get what `fill` gives them, which runs on a thread for each wave."""

    def start(takes: Sequence[Take]) -> None:
        run = notices.carried(Relay(reader, takes).run)
        threading.Thread(target=run, args=[fill], name="tonearm-listener").start()

    return replace(reader, start=start)
