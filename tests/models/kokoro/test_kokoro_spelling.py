"""Kokoro's front end: token ids, and which of them belong to each word."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rapidfuzz.distance import Levenshtein
from support.tools import ORACLE, require

import tonearm
from tonearm.catalog.published import KOKORO
from tonearm.models.kokoro.spelling import Speller
from tonearm.models.kokoro.voices import ACCENTS, MAX_PHONEMES
from tonearm.text import ipa
from tonearm.weights.configs import read_json

ODD_WORDS = """the of a in on I am not there is 7777777 3.5 U.S. Dr. — ... wait—no (so) "yes," x/y
& * hot-dog l'eau été don't ?! [[a]] NASA e.g. - $5 a.m. नमस्ते 😀 Mr. A ь ﷺ 東京"""


@pytest.fixture(scope="module")
def vocab():
    return read_json(KOKORO.fetch(["tokenizer.json"]) / "tokenizer.json")["model"]["vocab"]


@pytest.fixture(scope="module")
def american(vocab):
    return Speller(vocab, "a")


def sounds(speller, text):
    return [
        sentence.phonemes[first:last]
        for sentence in speller.spell(text)
        for _, first, last in sentence.words
    ]


@pytest.mark.parametrize(
    ("accent", "text", "phonemes"),
    [
        ("a", "The bird chose my water.", "ðə bˈɜɹd ʧˈOz mI wˈɔTəɹ."),
        ("a", "A little hello", "ɐ lˈɪTᵊl həlˈO"),
        ("a", "Factory, around, curious", "fˈæktəɹi, əɹˈWnd, kjˈʊɹiəs"),
        ("a", "Recorded before the button", "ɹəkˈɔɹdᵻd bəfˌɔɹ ðə bˈʌtᵊn"),
        ("a", "The apple", "ði ˈæpᵊl"),
        ("b", "Go there, nation.", "ɡˌQ ðˈɛː, nˈAʃᵊn."),
        ("i", "Adesso grazie", "adˈɛSo ɡɾˈaʦje"),
    ],
)
def test_phonemes_are_spelt_as_in_training(vocab, accent, text, phonemes):
    (sentence,) = Speller(vocab, accent).spell(text)
    assert sentence.phonemes == phonemes
    assert sentence.ids == [vocab[symbol] for symbol in phonemes]


@pytest.mark.parametrize(("accent", "name"), [("a", "us_gold.json"), ("b", "gb_gold.json")])
def test_words_are_spelt_nearly_as_in_misakis_dictionary(vocab, accent, name):
    path = ORACLE / "misaki" / "data" / name
    if sys.version_info >= (3, 13):
        pytest.skip("misaki cannot be installed on this Python")
    require(path.exists(), "needs the misaki oracle, which scripts/test installs")
    entries = [(w, p) for w, p in read_json(path).items() if w.islower() and isinstance(p, str)]
    sample = dict(random.Random(0).sample([e for e in entries if e[0].isalpha()], 2000))
    theirs = [spelt.replace("ɾ", "T").replace("ʔ", "t") for spelt in sample.values()]
    ours = list(map(Speller(vocab, accent).phonemes, sample))
    errors = sum(map(Levenshtein.distance, ours, theirs)) / sum(map(len, theirs))
    assert errors < 0.13
    assert set("".join(ours)) <= {*"".join(theirs), " "}


def test_words_that_espeak_joins_or_divides_keep_their_own_tokens(american):
    assert sounds(american, "He did not sit on the 21 mats, — ever.") == [
        *("hi", "dɪd", "nˌɑt", "sˈɪt", "ɔn", "ðə", "twˈɛnti wˈʌn", "mˈæts", "", "ˈɛvəɹ")
    ]


@pytest.mark.parametrize(
    ("accent", "text"),
    [
        ("b", "There is a cup of tea for a friend in the hall."),
        ("e", "Va a ir a la casa de un amigo y yo también."),
        ("f", "Il y a un an, les enfants ont eu à y aller en été."),
        ("h", "मैं आज घर जा रहा हूँ।"),
        ("i", "Lei è a casa e io ho un po' di fame."),
        ("p", "Ele é o dono e a filha está à porta."),
    ],
)
def test_each_short_word_gets_its_sounds(vocab, accent, text):
    assert all(sound and " " not in sound for sound in sounds(Speller(vocab, accent), text))


@pytest.mark.parametrize("accent", ACCENTS)
def test_every_word_has_its_place_in_order(vocab, accent):
    speller, draw = Speller(vocab, accent), random.Random(0)
    for count in [*range(1, 40), 150, 300]:
        words = draw.choices(ODD_WORDS.split(), k=count)
        sentences = speller.spell(" ".join(words))
        assert [word for sentence in sentences for word, _, _ in sentence.words] == words
        for sentence in sentences:
            assert 1 <= len(sentence.ids) == len(sentence.phonemes) <= MAX_PHONEMES
            bounds = [0, *(n for word in sentence.words for n in word[1:]), len(sentence.ids)]
            assert bounds == sorted(bounds)


def test_a_long_sentence_is_split_at_its_punctuation_or_else_between_words(american):
    clause = "purple elephants wander slowly through quiet gardens"
    parts = american.spell(", ".join([clause] * 12) + ".")
    assert [(len(part.words), part.phonemes[-1]) for part in parts] == [(42, ","), (42, ".")]
    assert sounds(american, "elephants " * 70) == ["ˈɛlɪfənts"] * 70
    assert american.phonemes("7777777 " * 20).count("mˈɪli") == 20


def test_words_in_another_script_do_not_move_their_neighbours(american):
    assert sounds(american, "One ь two ﷺ three")[::2] == ["wˈʌn", "tˈu", "θɹˈi"]


def test_one_word_that_is_too_long_loses_nothing(american):
    parts = american.spell(ipa.tokens("bˈa" * 400))
    assert "".join(part.phonemes for part in parts) == "bˈa" * 400
    assert [len(part.words) for part in parts] == [1, 0, 0]


def test_ipa_is_respelt_and_a_sound_that_is_lacking_is_refused(american):
    text = f"The {ipa.tokens('ˈwɪdʒɪt')}, the {ipa.tokens('ˈeɪ.kɔrn')}."
    assert american.phonemes(text) == "ðə wˈɪʤɪt, ði ˈAkɔɹn."
    with pytest.raises(tonearm.Error, match=r"Kokoro has no phoneme 'ʘ' .* /ʘa/ needs"):
        american.spell(ipa.tokens("ʘa"))
    with pytest.raises(tonearm.Error, match="has no sounds"):
        american.spell(ipa.tokens("ˈ"))


def test_threads_with_different_accents_do_not_mix(vocab):
    spellers = [Speller(vocab, accent) for accent in ACCENTS] * 20

    def spell(speller):
        return speller.spell("Radio 25, hotel 7.")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(spell, spellers)) == list(map(spell, spellers))
