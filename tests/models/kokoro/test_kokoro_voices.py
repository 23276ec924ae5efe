"""Blends of Kokoro's voices, its letters for languages, and its voice files."""

import numpy as np
import pytest
from support import kokoro as real
from support.serving import refusal, served

import tonearm
from tonearm.catalog.published import KOKORO
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest
from tonearm.models.kokoro import voices
from tonearm.tasks import choice


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Saves a voice file of the user's."""
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    (tmp_path / "kokoro").mkdir()

    def save(name, value, rows=510):
        np.full((rows, 256), value, "<f4").tofile(tmp_path / "kokoro" / f"{name}.bin")

    return save


@pytest.mark.parametrize(
    ("voice", "mean"),
    [
        ("af_one", 1),
        ("af_one(3)", 1),
        ("af_one+bm_four", 2.5),
        ("af_one(2)+bm_four(1)", 2),
        (" AF_One (.5) + bm_four( 0.25 ) ", 2),
        ("af_one+bm_four+af_one", 2),
        ("af_one(2e+300)+bm_four(1e300)", 2),
    ],
)
def test_a_blend_is_the_weighted_mean_of_its_voices(own, voice, mean):
    own("af_one", 1)
    own("bm_four", 4, rows=512)
    accent, styles = voices.load(KOKORO, voice)
    assert (accent, styles.shape, styles.dtype) == ("a", (510, 256), np.float32)
    np.testing.assert_allclose(styles, mean, rtol=1e-6)
    assert choice.default_for(SpeechRequest(voice=voice), LoadOptions(), "") == KOKORO


@pytest.mark.parametrize(
    ("voice", "language", "accent"),
    [
        ("bm_george+af_sky", "auto", "b"),
        ("af_sky+ff_siwis", "fr", "f"),
        ("af_sky", "b", "b"),
        ("af_sky", "e", "e"),
        (None, "p", "p"),
    ],
)
def test_the_first_voice_or_the_language_sets_the_accent(voice, language, accent):
    assert voices.choose(KOKORO, voice, language).accent == accent


@pytest.mark.parametrize(
    ("voice", "language", "message"),
    [
        ("af_bella+af_skye", "auto", "Unknown voice 'af_skye'; choose from af_alloy"),
        ("bella+af_sky", "auto", "Unknown voice 'bella'"),
        *(
            (f"af_sky+af_bella({weight})", "auto", "weight of af_bella must be a positive number")
            for weight in ("0", "-1", "two", "", "nan", "inf", "1e308", "1,5")
        ),
        *(
            (voice, "auto", "write a blend as af_bella")
            for voice in ("af_sky+", "+af_sky", "af_sky(2", "af_sky-af_bella", "af_sky,af_bella")
        ),
        ("+".join(["af_sky"] * 65), "auto", "at most 64 voices"),
        ("af_sky+af_bella", "fr", "does not speak fr"),
        ("af_sky", "j", "Unknown language 'ja'"),
    ],
)
def test_a_bad_blend_is_refused_before_any_work(voice, language, message):
    with (
        tonearm.Speaker(None, LoadOptions()) as tts,
        pytest.raises(tonearm.Error, match=message),
    ):
        tts.preview("Hi.", voice=voice, language=language)


@pytest.mark.parametrize(
    ("value", "rows"), [(1, 0), (1, 509), (1, 600), (0, 510), (np.nan, 510), (1e20, 510)]
)
def test_a_damaged_voice_file_is_named_even_after_it_was_read(own, value, rows):
    own("af_one", 1)
    own("af_two", 2, rows=511)
    voices.load(KOKORO, "af_one+af_two")
    own("af_two", value, rows)
    with pytest.raises(tonearm.Error, match=r"af_two\.bin is \w+ or is not a Kokoro voice"):
        voices.load(KOKORO, "af_one+af_two")


@pytest.mark.slow
def test_the_server_speaks_kokoro_fastapis_blends_and_letters():
    with served(device="cpu", models=["en_US-ljspeech-medium", f"own={real.folder()}"]) as server:

        def said(**fields):
            reply = server.speech(**{"input": "Water.", "model": "tts-1", "seed": 1} | fields)
            assert reply.status_code == 200, reply.text
            return reply.content

        blend = said(voice="af_alloy+af_nova")
        assert blend == said(voice="nova(3)+alloy(3)", lang_code="a") != said(voice="af_nova")
        assert blend == said(input="Ann: Water.", model="own", cast={"Ann": "af_alloy+af_nova"})
        assert blend != said(voice="af_alloy+af_nova", lang_code="b")
        assert said(voice="alloy", lang_code="a") == said(voice="alloy")
        assert "positive" in refusal(server.speech(voice="af_sky(0)+af_nova"), param="voice")


@pytest.mark.slow
def test_every_published_voice_is_taken_as_sound():
    checkpoint = resolve(real.folder())
    assert all(voices.load(checkpoint, name)[0] == name[0] for name in voices.PUBLISHED)


@pytest.mark.slow
def test_a_book_in_a_blend_is_kept_until_the_blend_or_one_of_its_files_changes(own, tmp_path):
    def kept(voice):
        narration = tonearm.Narration(b"Go.", tmp_path / "a.wav", tts, voice=voice)
        return bool(narration.report().pieces[-1].takes)

    mine = tmp_path / "kokoro" / "af_mine.bin"
    mine.write_bytes((real.folder() / "voices" / "af_sky.bin").read_bytes())
    with tonearm.load(real.folder()) as tts:
        book, blend = tonearm.read_book(b"Go."), "af_bella+af_mine"
        tonearm.narrate(book, tmp_path / "a.wav", model=tts, voice=blend, check=False)
        assert kept(blend) and not kept("af_bella(2)+af_mine")
        own("af_mine", 0.1, rows=511)
        assert not kept(blend)
