"""Phonemes within a text: a token for each word, which prints as IPA between slashes.

An invisible character stands at each end of a token. It is taken out of all that users write, so
only a pronunciation or SSML's `phoneme` can make one.
"""

import re

FENCE = "\u2063"
TOKEN = re.compile(rf"{FENCE}/([^\s/{FENCE}]+)/{FENCE}")  # Its group is the word's IPA.


def tokens(phonemes: str) -> str:
    """Of IPA with a space between words."""
    words = re.findall(rf"[^\s/{FENCE}]+", phonemes)
    return " ".join(f"{FENCE}/{word}/{FENCE}" for word in words)


def with_s(said: str) -> str:
    """What ends in a token, with the sound that English gives to 's after it."""
    stem = said.removesuffix(f"/{FENCE}")
    sound = "ɪz" if stem[-1] in "szʃʒʧʤ" else "s" if stem[-1] in "ptkfθ" else "z"
    return f"{stem}{sound}/{FENCE}"
