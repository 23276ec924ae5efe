"""Kokoro on its real weights, with Whisper as the listener."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import kokoro as published
from support.serving import served

import tonearm
from tonearm.catalog.published import KOKORO
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest
from tonearm.models.kokoro import voices
from tonearm.tasks import checkpoints, choice

pytestmark = pytest.mark.slow
SPANISH = "Me has dado 3 libros."  # Two of its words are English too.


@pytest.fixture(scope="module")
def folder():
    return published.folder()


@pytest.fixture(scope="module")
def kokoro(folder):
    with tonearm.load(folder) as tts:
        yield tts


def test_a_listener_understands_each_accent(kokoro):
    with tonearm.load("whisper-base") as whisper:
        for options, language, text in [
            ({}, "en", "The bottle is on the kitchen floor."),
            ({"voice": "BM_George"}, "en", "Where is the boat?"),
            ({"language": "Italian"}, "it", "Grazie, ci vediamo domani."),
        ]:
            audio = kokoro.speak(text, **options)
            heard = whisper.transcribe(audio, language=language).text
            assert re.findall(r"\w+", heard.lower()) == re.findall(r"\w+", text.lower())
            assert audio.rate == 24_000 and np.abs(audio.samples[:3600]).max() > 0.01


def test_the_named_voices_are_the_published_ones(folder, kokoro):
    files = {path.stem for path in folder.glob("voices/*.bin") if path.stem[0] not in "jz"}
    assert set(voices.PUBLISHED) == files == set(kokoro.voices) and len(files) == 41
    assert choice.default_for(SpeechRequest(voice="bf_emma"), LoadOptions(), "") == KOKORO


def test_text_is_read_in_the_language_of_its_voice(kokoro):
    assert kokoro.preview(SPANISH, voice="ef_dora")[0].text == SPANISH
    assert kokoro.preview("7.")[0].text == "seven."
    assert kokoro.preview("Ana: Tengo 3.", cast={"Ana": "ef_dora"})[0].text == "Tengo 3."
    script, cast = "Ana: Me has dado 3.\nBo: 3.", {"Ana": "ef_dora", "Bo": "bm_george"}
    assert [piece.text for piece in kokoro.preview(script, cast=cast)] == [
        "Me has dado 3.",
        "three.",
    ]


def test_a_book_is_read_in_the_language_of_its_voice(kokoro, tmp_path):
    book = replace(tonearm.read_book(SPANISH.encode()), language=None)
    narration = tonearm.Narration(book, tmp_path / "a.wav", kokoro, voice="ef_dora")
    assert narration.report().pieces[-1].text == SPANISH


def test_a_stock_voice_gives_way_to_the_language(folder):
    with served(models=[f"own={folder}"]) as server:
        assert server.speech(input="Bonjour.", voice="alloy", language="fr").status_code == 200


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Hi.", dict(voice="../af_heart"), "choose from af_alloy"),
        ("Hi.", dict(voice="jf_alpha"), "Unknown voice"),
        ("Hi.", dict(language="de"), "choose from auto, en, es"),
        ("Hi.", dict(voice="af_heart", language="fr"), "choose from ff_siwis"),
        ("Hi.", dict(temperature=1), "has no temperature"),
        ("你好，世界。", dict(voice="ff_siwis"), "cannot read the script"),
        ("Le train part à dix heures, et il arrive dans la nuit.", {}, "not seem to be in English"),
    ],
)
def test_what_kokoro_cannot_do_is_refused(kokoro, text, options, message):
    with pytest.raises(tonearm.Error, match=message):
        kokoro.speak(text, **options)


def test_the_users_folder_comes_first_and_a_damaged_voice_is_named(kokoro, tmp_path, monkeypatch):
    monkeypatch.setattr(voices, "data_folder", lambda: tmp_path)
    (tmp_path / "kokoro").mkdir()
    (tmp_path / "kokoro" / "af_heart.bin").write_bytes(bytes(5000))
    with pytest.raises(tonearm.Error, match=r"kokoro.af_heart\.bin is truncated"):
        kokoro.speak("Hi.")


def test_a_stream_is_heard_whole_and_opens_with_a_clause(kokoro):
    text = "When the bell rang, the children ran down to the harbor to see the boats come in."
    chunks = list(kokoro.stream(text, words=True))
    assert [word.text for word in chunks[0].words] == text.split()[:4]
    assert [word.text for chunk in chunks for word in chunk.words] == text.split()
    with tonearm.load("whisper-base") as whisper:
        heard = whisper.transcribe(tonearm.Audio.join(chunks), language="en").text
    assert re.findall(r"\w+", heard.lower()) == re.findall(r"\w+", text.lower())


def test_the_published_model_passes_its_check(folder):
    findings = {finding.name: finding.is_ok for finding in checkpoints.check(folder)}
    assert findings == {"durations": True, "loudness": True, "round trip": True}
    assert "none left over" in checkpoints.inspect(folder)["tensors"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "is truncated or is not an ONNX model"),
        (bytes(4096), "is damaged, in the tensor"),
        (b"\xf7" * 8, "is damaged, in the tensor"),
    ],
    ids=["cut", "a lost page", "stray bytes"],
)
def test_a_damaged_model_is_named_before_any_work(folder, tmp_path, damage, message):
    for name in ("config.json", "tokenizer.json", "voices"):
        (tmp_path / name).symlink_to(folder / name)
    (path := tmp_path / "onnx/model.onnx").parent.mkdir()
    with shutil.copyfile(folder / "onnx/model.onnx", path).open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(damage) if damage else file.truncate()
    with pytest.raises(tonearm.Error, match=rf"model\.onnx {message}"):
        tonearm.load(tmp_path)
    path.unlink()
