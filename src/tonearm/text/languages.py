"""Languages by ISO 639-1 code, whichever way a user names them."""

import re

LAST_LATIN = "\u024f"
# Scripts that put no space between words: Thai, Lao, Burmese, Khmer, Chinese and Japanese.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff01-\uff65"
NAMES = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "el": "greek",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "he": "hebrew",
    "it": "italian",
    "ja": "japanese",
    "ko": "korean",
    "nl": "dutch",
    "pl": "polish",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
    "zh": "chinese",
}
_ACCENTED = re.compile(f"[À-ÖØ-öø-{LAST_LATIN}]")
_CODES = {name: code for code, name in NAMES.items()}
# Frequent words: those of English alone, those that it shares, and those of its neighbours.
_ENGLISH, _SHARED, _FOREIGN = (
    frozenset(words.split())
    for words in (
        """the and that this these those with you your it it's its she his him they their them
        there then than what when where which who why how would could should have has been were
        from about after before into only some our very just now here yes please thanks today
        call tomorrow chapter cost costs paid years people said says each every does did if""",
        """of to is was are be he her we my me on at by for as but or not so all had can will
        up out one an am us""",
        """der das und ist nicht ein eine ich sie mit auf den dem von zu im um sind uhr le la les
        des du de et est une un je il elle nous vous que qui dans pour pas au avec el los las y es
        en una por con para del se di che non sono della ha e da em um uma os het een van ik niet
        zijn op och att det og er jeg ikke har på nie jest na ja ei oli bir ve bu yang dan""",
    )
)


def language_code(name: str) -> str:
    """ "English", "en" and "en-GB" all give "en". Any other name is left for a model to refuse."""
    name = name.lower()
    primary = name.replace("_", "-").partition("-")[0]
    return _CODES.get(name, primary if len(primary) == 2 else name)


def _sample(text: str) -> str:
    """Without SSML's attributes, whose phonemes would pass for another script."""
    return re.sub(r"""\b[\w-]{2,12}=(?:"[^"<>]*"|'[^'<>]*')""", "", text[:10_000])


def is_mostly_latin(text: str) -> bool:
    if text.isascii():
        return True
    letters = re.findall(r"[^\W\d_]", _sample(text))
    return 4 * sum(letter > LAST_LATIN for letter in letters) <= len(letters)


def is_common_english(word: str) -> bool:
    word = word.lower()
    return word in _ENGLISH or word in _SHARED or word in ("a", "i", "in", "no")


def english_evidence(word: str) -> int:
    """Above zero for a word that suggests English, and below for one that suggests otherwise."""
    word = word.strip(".,;:!?\"'“”‘’()").lower().replace("’", "'")
    if word in _ENGLISH or word.endswith(("n't", "'ll", "'re")):
        return 2
    if not is_mostly_latin(word):
        return -6
    if word in _FOREIGN or _ACCENTED.search(word):
        return -2
    return int(word in _SHARED)


def is_foreign(text: str) -> bool:
    """Plainly not English, which is more than not being plainly English. Names prove nothing."""
    words = (word for word in _sample(text).split() if not word[0].isupper())
    has_foreign_words = sum(map(english_evidence, words)) < -4
    return not is_mostly_latin(text) or (has_foreign_words and not is_english(text))


def is_english(text: str) -> bool:
    return is_mostly_latin(text) and sum(map(english_evidence, _sample(text).split())) > 1
