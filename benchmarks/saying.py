"""How long it takes to turn text into the pieces that a model is given.

python benchmarks/saying.py [FILE...]
"""

import sys
import time

from tonearm.text.decode import read_file
from tonearm.text.pieces import SENTENCE_SIZE, split

RUNS = 5
SENTENCES = {
    "plain": "The old man walked slowly down to the harbour, and watched the boats come in. ",
    "numbers": "On 3 May 1999, Dr. Oak paid $2.50 for a 60 W lamp at 221B Baker Street. ",
    "ssml": '<speak>Your table is ready.<break time="300ms"/> Please come in.</speak> ',
}


def main() -> None:
    texts = {name: sentence * 1000 for name, sentence in SENTENCES.items()}
    for name, text in (texts | {path: read_file(path) for path in sys.argv[1:]}).items():
        seconds = []
        for _ in range(RUNS):
            start = time.perf_counter()
            pieces = split(text, SENTENCE_SIZE, "en")
            seconds.append(time.perf_counter() - start)
        print(f"{name}: {1000 * min(seconds) / len(pieces):.3f} ms a sentence")


if __name__ == "__main__":
    main()
