"""Faults like a speech model's, planted in real takes."""

import numpy as np

from tonearm import Audio
from tonearm.audio.loudness import trimmed

KINDS = ("cut ending", "dropped clause", "repeated clause", "babble", "silence")
SHORTEST = 8  # words in a text that has room for any of them


def take(tts, text, random):
    audio = tts.speak(text, seed=int(random.integers(2**32)), normalize=False)
    return Audio(trimmed(audio.samples, audio.rate), audio.rate)


def plant(kind, tts, text, random):
    """Half are said by the voice itself, and so sound natural. Half are edits of a good take."""
    if kind == "none":
        return take(tts, text, random)
    words, is_said = text.split(), random.random() < 0.5
    count = int(random.integers(3, min(8, len(words) - 3)))
    first = int(random.integers(len(words) - count))
    before, clause, after = words[:first], words[first : first + count], words[first + count :]
    if is_said and kind in KINDS[:3]:
        said = {
            "cut ending": words[: 1 - count],
            "dropped clause": before + after,
            "repeated clause": before + clause + clause + after,
        }
        return take(tts, " ".join(said[kind]), random)

    good = take(tts, text, random)
    samples, rate = good.samples, good.rate
    start, stop = (len(samples) * place // len(words) for place in (first, first + count))
    head, middle, tail = np.split(samples, [start, stop])
    if kind == "cut ending":
        parts = [samples[: -int(rate * random.uniform(0.5, min(2, good.duration / 2)))]]
    elif kind == "babble":
        babble = _babble(tts, samples, is_said, random)[: int(rate * random.uniform(1.5, 5))]
        parts = [samples, babble] if random.random() < 0.7 else [head, babble, middle, tail]
    elif kind == "silence":
        hiss = random.normal(0, 3e-4, int(rate * random.uniform(2.5, 6))).astype(np.float32)
        ways = [hiss], [head, hiss, middle, tail], [head, 0 * middle, tail]
        parts = ways[random.integers(3)]
    else:
        parts = [head, tail] if kind == "dropped clause" else [head, middle, middle, tail]
    return Audio(trimmed(np.concatenate(parts), rate), rate)


def _babble(tts, samples, is_said, random):
    if not is_said:
        return samples[::-1]
    syllables = [
        random.choice(list("bdgklmnrstvz")) + random.choice(list("aeiou")) for _ in range(24)
    ]
    return take(tts, " ".join(map("".join, np.reshape(syllables, (-1, 2)))), random).samples
