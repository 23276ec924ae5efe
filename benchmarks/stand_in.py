"""The `tonearm` command, with a Qwen3-TTS that does no arithmetic.

It hands out noise in the real model's chunks, each stream at the pace that it has when 512 share an
H100. All else is real, so what is left to time is the library's Python and the server's.
"""

import heapq
import itertools
import queue
import threading
import time

import numpy as np

from tonearm.audio.clip import Audio
from tonearm.cli import main
from tonearm.contracts.speech import PreparedModel
from tonearm.models.qwen3_tts.synthesizer import Synthesizer

PACE, RATE, FRAME, LONGEST = 2, 24_000, 1920, 32
NOISE = np.random.default_rng(0).normal(0, 0.1, LONGEST * FRAME).astype(np.float32)


def perform(arrivals):
    waiting, order = [], itertools.count()
    while True:
        try:
            patience = max(0, waiting[0][0] - time.monotonic()) if waiting else None
            take, due, sent = arrivals.get(timeout=patience), time.monotonic(), 0
        except queue.Empty:
            due, _, take, sent = heapq.heappop(waiting)
        frames = take.frame_limit(len(take.piece.text) // 4, is_random=True)
        count = min(sent or 1, LONGEST, frames - sent)
        take.emit(Audio(NOISE[: count * FRAME].copy(), RATE, np.zeros((count, 16), np.int32)))
        sent += count
        if take.is_cancelled or sent == frames:
            take.finish()
        else:
            following = min(sent, LONGEST, frames - sent) * FRAME / RATE
            heapq.heappush(waiting, (due + following / PACE, next(order), take, sent))


def install():
    arrivals = queue.Queue()
    threading.Thread(target=perform, args=[arrivals], daemon=True).start()
    reader = PreparedModel(RATE, 1, False, lambda takes: [arrivals.put(take) for take in takes])
    Synthesizer.load = Synthesizer.warm_up = lambda self: None
    Synthesizer.prepare = lambda self, *wish: reader


if __name__ == "__main__":
    install()
    main()
