"""What Kokoro's front end costs for each sentence of a book, and the words that get no tokens.

python benchmarks/spelling.py BOOK
"""

import sys
import time

import tonearm
from tonearm.catalog.published import KOKORO
from tonearm.models.kokoro.spelling import Speller
from tonearm.text.pieces import SENTENCE_SIZE, split
from tonearm.weights.configs import read_json


def main(path: str) -> None:
    vocab = read_json(KOKORO.fetch(KOKORO.files[:1]) / KOKORO.files[0])["model"]["vocab"]
    blocks = [block for chapter in tonearm.read_book(path).chapters for block in chapter.blocks]
    texts = [piece.text for b in blocks if b.text for piece in split(b.text, SENTENCE_SIZE, "en")]
    speller = Speller(vocab, "a")
    for reading in ("first", "second"):
        began = time.process_time()
        words = [word for text in texts for part in speller.spell(text) for word in part.words]
        print(f"{reading} reading: {(time.process_time() - began) / len(texts) * 1000:.2f} ms")
    silent = [text for text, first, last in words if first == last and any(map(str.isalnum, text))]
    print(f"{len(texts):,} sentences, {len(words):,} words, {len(silent)} with no tokens:", *silent)


if __name__ == "__main__":
    main(sys.argv[1])
