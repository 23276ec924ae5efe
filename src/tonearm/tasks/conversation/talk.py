"""A chat held aloud: turns end at pauses, replies are played, and speaking interrupts them."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.pauses import SILENCE
from tonearm.audio.play import PERIOD, Loudspeaker, Microphone
from tonearm.contracts.chat import Event
from tonearm.options import number
from tonearm.tasks.closable import Closable
from tonearm.tasks.conversation.assistant import Chat
from tonearm.vad.detector import Detector
from tonearm.vad.silero import RATE

AHEAD = 0.3  # Text is shown this many seconds before the audio that follows it.
PAUSE, PADDING, LONGEST_TURN = 0.6, 0.2, 120  # seconds
ECHO_MARGIN = 2  # A voice must be this much louder than the echo is expected to be.
# In periods: how much playback the echo is judged by, and how much of the newest is left out,
# because it may hold the start of an interruption.
ECHO_MEMORY, ECHO_DELAY = round(10 / PERIOD), round(0.5 / PERIOD)


class Talk(Closable):
    """Replies run on a thread of its own, which gives `show` each event as it is played.

    An empty event ends each reply, with `is_cut` if that was broken off. A turn ends after
    `pause` seconds of silence.
    """

    def __init__(
        self,
        chat: Chat,
        show: Callable[[Event], None] = lambda event: None,
        *,
        plays: bool = True,
        pause: float = PAUSE,
        barge_in: bool = True,
    ) -> None:
        self._chat, self._show, self._barge_in = chat, show, barge_in
        self._pause = number("pause", pause, (float, 0.1, 10))
        self._resources = ExitStack()
        self._loudspeaker = self._resources.enter_context(closing(Loudspeaker())) if plays else None
        self._replier = self._resources.enter_context(ThreadPoolExecutor(1, "tonearm-talk"))
        self._resources.callback(self.interrupt)  # After the microphone has given its last turn.
        self._lock, self._is_wanted = threading.RLock(), threading.Event()
        self._reply: Future[None] | None = None
        self._echoes: deque[float] = deque(maxlen=ECHO_MEMORY)
        self._detector = Detector(silence=self._pause, padding=PADDING)
        self._held = np.zeros(0, np.float32)
        self._first = self._start = 0  # the places of what is held, and of the turn in it

    @property
    def is_replying(self) -> bool:
        return bool(self._reply and not self._reply.done())

    def say(self, said: Any) -> Future[None]:
        """Interrupt any reply with a turn, as `Chat.send` takes it. The result is its reply's."""
        with self._lock:
            self.interrupt()
            self._is_wanted = threading.Event()
            self._is_wanted.set()
            self._reply = self._replier.submit(self._answer, said, self._is_wanted.is_set)
            return self._reply

    def report(self, work: Future[None]) -> None:
        """Show a failure as a notice, for work whose result nobody waits for."""

        def tell(_: object) -> None:
            if error := work.exception():
                self._show(Event(notice=str(error)))

        work.add_done_callback(tell)

    def interrupt(self) -> None:
        """The model forgets what has not been heard of its reply."""
        with self._lock:
            self._is_wanted.clear()
            self._chat.interrupt()

    def listen(self) -> None:
        """Take turns from the microphone, from now until `close`."""
        listener = self._resources.enter_context(ThreadPoolExecutor(1, "tonearm-microphone"))
        microphone = self._resources.enter_context(closing(Microphone(RATE)))

        def hear_all() -> None:
            for samples in microphone:
                self.hear(samples)

        self.report(listener.submit(hear_all))

    def hear(self, samples: Samples) -> None:
        """Take about 50 ms of 16 kHz audio, as `listen` does from the microphone."""
        self._held = np.concatenate([self._held, samples])
        is_overlong = len(self._held) > LONGEST_TURN * RATE
        heard = np.zeros_like(samples) if self._is_echo(samples) else samples
        for is_start, place in self._detector.add(heard, is_overlong):
            if is_start:
                self._start = place
                self.interrupt()
            else:
                turn = self._held[self._start - self._first : place - self._first]
                self.report(self.say(Audio(turn, RATE)))
        settled = self._detector.settled
        self._held, self._first = self._held[settled - self._first :], settled
        if is_overlong:
            self._detector = Detector(silence=self._pause, padding=PADDING)
            self._held, self._first = self._held[:0], 0

    def close(self) -> None:
        self._resources.close()

    def _is_echo(self, samples: Samples) -> bool:
        """Whether it is no louder than what is playing has lately been at the microphone."""
        played = self._loudspeaker.level if self._loudspeaker else 0
        if not self._barge_in:
            return self.is_replying or played > SILENCE
        if played <= SILENCE or not len(samples):
            return False
        self._echoes.append(float(samples.std()) / played)
        known = list(self._echoes)[: max(len(self._echoes) - ECHO_DELAY, 2 * ECHO_DELAY)]
        return bool(self._echoes[-1] <= ECHO_MARGIN * np.quantile(known, 0.95, method="higher"))

    def _answer(self, said: Any, is_wanted: Callable[[], bool]) -> None:
        loudspeaker, given, is_whole = self._loudspeaker, 0.0, False
        # A turn that was itself interrupted is still sent, so that the model knows all of it.
        with closing(self._chat.send(said)) as events:
            try:
                while is_wanted() and (event := next(events, None)):
                    self._show(event)
                    if event.audio and loudspeaker:
                        given += event.audio.duration
                        loudspeaker.write(event.audio)
                        loudspeaker.wait(AHEAD, is_wanted)
                if loudspeaker:
                    loudspeaker.wait(0, is_wanted)
                    if not is_wanted():
                        self._chat.interrupt(max(given - loudspeaker.clear(), 0))
                is_whole = is_wanted()
            finally:
                if loudspeaker:
                    loudspeaker.clear()
                self._show(Event(is_cut=not is_whole))
