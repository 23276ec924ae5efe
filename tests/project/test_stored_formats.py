"""What users have stored keeps opening. tonearm 0.1.0 wrote the files in `stored/`.

Those files and the keys here are never brought up to date: a failure needs a migration.
"""

import base64
import json
import os
import shutil
from datetime import UTC

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import Tab, chromium
from support.serving import served
from support.tools import STORED, voiced

import tonearm
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest
from tonearm.tasks.correction import read_transcript
from tonearm.tasks.narration.plan import digest, identity, stamp
from tonearm.text.script import NARRATOR
from tonearm.weights import hub
from tonearm.weights.configs import read_json
from tonearm.weights.stored import open_tensors

BOOK_ID = "book_77d74d4722869ae88938ac1d"
PLAN = tonearm.Plan(
    "Slow folk, with a fiddle",
    "[Verse]\nCafé lights\nin the rain",
    bpm=84,
    duration=10,
    key="F# minor",
    time_signature=3,
    language="en",
    genres="folk",
    codes=range(0, 50_000, 1000),
)
RAMP = np.arange(8000, dtype=np.float32) / 8192
CLONE = tonearm.Voice(tonearm.Audio(RAMP, 8000), "Good morning.")
CODED = tonearm.Voice.from_codes(np.arange(160).reshape(10, 16), "Hello.", RAMP[:2048])
SAMPLED = dict(temperature=0.7, top_k=20, top_p=0.9, repetition_penalty=1.1, feed="whole")
SAMPLED |= dict(predictor_temperature=0.5, predictor_top_k=10, predictor_top_p=0.8, seed=3)
# In browser.json, an object stands for each value that JSON lacks.
FILL_BROWSER = """async (text) => {
  const revive = (_, value) => {
    if (value?.float32) return new Float32Array(value.float32);
    if (!value?.base64) return value;
    const bytes = [Uint8Array.from(atob(value.base64), (letter) => letter.charCodeAt())];
    return value.name ? new File(bytes, value.name, value) : new Blob(bytes, value);
  };
  const stored = JSON.parse(text, revive);
  Object.assign(localStorage, stored.localStorage);
  const opening = indexedDB.open("tonearm", 1);
  opening.onupgradeneeded = () => {
    const items = opening.result.createObjectStore("items");
    for (const [key, item] of stored.items) items.put(item, key);
  };
  await new Promise((resolve) => (opening.onsuccess = resolve));
  opening.result.close();
}"""


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def weightless_hub(monkeypatch, tmp_path):
    """Published models have their settings and nothing else, so none of them can speak."""
    piper = dict(num_symbols=1, num_speakers=1, phoneme_id_map={})
    piper |= dict(audio={"sample_rate": 22050}, espeak={"voice": "en-us"})
    symbols = [chr(code) for code in (*range(32, 127), *range(0x250, 0x2D1))]
    kokoro = {"model": {"vocab": {symbol: 1 + n % 177 for n, symbol in enumerate(symbols)}}}

    def fetch(repo, revision, files):
        for name in files:
            (path := tmp_path / "hub" / name).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".json":
                path.write_text(json.dumps(kokoro if "Kokoro" in repo else piper))
            elif path.suffix == ".bin":
                path.write_bytes(bytes(510 * 256 * 4))
        return tmp_path / "hub"

    monkeypatch.setattr(hub, "fetch", fetch)


@pytest.fixture
def own_voice(home):
    """A piece's stamp holds the size and the time of the voice file that made it."""
    (path := home / "kokoro" / "af_heart.bin").parent.mkdir()
    path.write_bytes(bytes(510 * 256 * 4))
    os.utime(path, (1_700_000_000, 1_700_000_000))


def role_of(model, options, weights=None):
    with tonearm.Speaker(model, LoadOptions("cpu", weights)) as tts:
        return tts.roles(SpeechRequest.parse(options))[NARRATOR]


@pytest.mark.parametrize(
    ("model", "weights", "options", "key"),
    [
        (None, None, {}, "546503a88c70a37e8344adc5"),
        ("en_US-ljspeech-medium", None, dict(speed=2, normalize=False), "546503a88c70a37e8344adc5"),
        (
            "en_US-ljspeech-medium",
            None,
            dict(seed=3, temperature=0.5, language="English"),
            "cb8962e0dbbb78d77b912e86",
        ),
        ("en_US-john-medium", None, {}, "42e7c2895ea4885dc680302d"),
        (None, None, dict(voice="en_US-john-medium"), "ca5adab0862b2297fe6ade3d"),
        ("kokoro", None, {}, "bc30c383d8c41dc421165745"),
        ("kokoro", "fp32", {}, "5775eb5b5bc7d749c0d70798"),
        (None, None, dict(voice="af_heart"), "1bd397c802a77e31640c9adc"),
        ("kokoro", None, dict(voice="BM_George", seed=3), "43b54ada1af9fb1790bd7aec"),
        ("kokoro", None, dict(language="es"), "d5f83a6fbd7beca350ec6ce6"),
        ("qwen3-tts", None, {}, "ea40bf81061b255f5aa7e210"),
        (
            "qwen3-tts",
            "int8",
            dict(voice="ryan", style="Calm.", language="de"),
            "0d34e6ed63d9835f1b18a6c1",
        ),
        ("qwen3-tts", None, dict(style="A low, calm voice."), "f11ab604736fa0e84f1199c3"),
        ("qwen3-tts-0.6b", None, SAMPLED, "15d6118f67b4067008f75f96"),
        ("qwen3-tts", None, dict(voice=CLONE), "cff09afc3fedbbcd5fc900b4"),
        (
            "qwen3-tts-0.6b",
            None,
            dict(voice=CLONE, language="fr", seed=3),
            "2e3af7544727e5d1e9955431",
        ),
        ("qwen3-tts", None, dict(voice=CODED), "ee4243a0476f13e0c36131d4"),
        ("lfm3-audio", None, {}, "2a7249d009a35ff5250f48ec"),
    ],
)
def test_a_piece_keeps_its_key(weightless_hub, model, weights, options, key):
    assert digest(identity(role_of(model, options, weights)), "Café at nine.") == key


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("en_US-ljspeech-medium", {}, "bebd1ecb245f07fd9baac6a6"),
        ("kokoro", {}, "bebd1ecb245f07fd9baac6a6"),
        ("kokoro", dict(voice="bm_george"), "bebd1ecb245f07fd9baac6a6"),
        ("kokoro", dict(voice="AF_Heart"), "a73b67ce707c60c4a4b043bb"),
    ],
)
def test_a_piece_keeps_its_stamp(weightless_hub, own_voice, model, options, expected):
    assert stamp(role_of(model, options)) == expected


def test_a_saved_voice_opens(home):
    (home / "voices").mkdir()
    shutil.copy(STORED / "voice.json", home / "voices" / "zoë.json")
    (saved,) = tonearm.voices.list()
    assert (saved.name, saved.description, saved.notes) == ("zoë", "Low and calm.", "For the news.")
    assert saved.created.tzinfo == UTC
    voice = tonearm.voices.get("Zoë")
    assert (voice.text, voice.audio.rate) == ("Good morning.", 8000)
    np.testing.assert_allclose(voice.audio.samples, voiced(0.5, 8000), atol=2**-15)


def test_a_plan_opens():
    assert tonearm.Plan.load(STORED / "plan.json") == PLAN


def test_a_recipe_opens():
    recipe = tonearm.Recipe.load(STORED / "recipe.json")
    written = json.loads((STORED / "recipe.json").read_bytes())
    assert recipe.plan == tonearm.Plan.load(STORED / "recipe.json") == PLAN
    assert recipe.model == written["model"]
    assert recipe.settings.as_options() == written["settings"]
    assert (recipe.source, recipe.reference.sha256) == (None, written["reference"]["sha256"])


def test_a_transcript_opens():
    words = [tonearm.Word(0.25, 0.75, "Good", 0.5), tonearm.Word(0.75, 1.5, "morning.", 1)]
    transcript = read_transcript(json.loads((STORED / "transcript.json").read_bytes()))
    assert (transcript.language, transcript.duration, transcript.words) == ("en", 3.5, words)
    assert [(s.start, s.end, s.text, s.language) for s in transcript.segments] == [
        (0.25, 1.5, "Good morning.", "en"),
        (2, 3, "Ça va ?", "fr"),
    ]


def test_a_kokoro_book_resumes_with_its_finished_pieces(weightless_hub, own_voice, home):
    pieces = shutil.copytree(STORED / "books" / BOOK_ID / "audio.pieces", home / "audio.pieces")
    takes = {path: path.read_bytes() for path in pieces.glob("*.wav")}
    with tonearm.Speaker("kokoro", LoadOptions()) as tts:
        longer = tonearm.Narration(
            b"Go.\n\nStop.\n\nWait.", home / "audio.wav", tts, voice="af_heart"
        )
        kept = {piece.text: piece.heard for piece in longer.report().pieces if piece.takes}
        assert kept == {"Go.": "Go!", "Stop.": "Stop!"}
        book = tonearm.read_book(b"Go.\n\nStop.")
        report = tonearm.narrate(book, home / "audio.wav", model=tts, voice="af_heart")
    assert [piece.seconds for piece in report.pieces] == [0.58, 0.66]
    assert (home / "audio.wav").stat().st_size > sum(map(len, takes.values()))
    assert {path: path.read_bytes() for path in pieces.glob("*.wav")} == takes


def test_a_servers_book_opens(home):
    folder = shutil.copytree(STORED / "books", home / "books") / BOOK_ID
    path = f"/v1/books/{BOOK_ID}"
    with served(device="cpu") as server:
        assert [book["id"] for book in server.http.get("/v1/books").json()["data"]] == [BOOK_ID]
        book = server.http.get(path).json()
        facts = dict(title="note", author="Anon", filename="note.txt", status="completed")
        facts |= dict(format="opus", pieces=2, pieces_made=2, has_content=True)
        assert {name: book[name] for name in facts} == facts
        assert book["settings"] == json.loads((folder / "order.json").read_bytes())["settings"]
        pieces = server.http.get(f"{path}/chapters/1").json()["pieces"]
        assert [(p["text"], p["heard"]) for p in pieces] == [("Go.", "Go!"), ("Stop.", "Stop!")]
        assert server.http.get(f"{path}/content").content == (folder / "audio.opus").read_bytes()
        (take,) = folder.glob("audio.pieces/e316*.wav")
        assert server.http.get(f"{path}/pieces/2/content").content == take.read_bytes()


def test_a_converted_model_opens():
    checkpoint = resolve(STORED / "model.gguf")
    assert (checkpoint.family, checkpoint.weights) == ("whisper", "int4")
    package = checkpoint.open()
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        assert read_json(package / name) == {"name": name}
    stored = open_tensors(package / "model.safetensors")
    steps = (np.arange(64) % 16 - 8).reshape(2, 32) / 8
    for name, values, tolerance in [
        ("encoder.layers.0.fc1.weight", steps, 0),  # Q4_0
        ("decoder.embed_tokens.weight", steps, 0.5 / 127),  # Q8_0
        ("encoder.conv1.weight", steps.reshape(2, 4, 8), 0),  # F16
        ("encoder.conv1.bias", steps[0], 0),  # BF16
        ("encoder.layer_norm.weight", steps[0], 0),  # F32
    ]:
        np.testing.assert_allclose(stored.tensor(f"model.{name}").float(), values, atol=tolerance)


@pytest.mark.slow
def test_what_the_studio_kept_in_a_browser_opens():
    text = (STORED / "browser.json").read_text()
    items = {key[0]: item for key, item in json.loads(text)["items"]}
    with served(device="cpu") as server, chromium() as browser:
        tab = Tab(browser, server.url)
        tab.page.goto(f"{server.url}/health")
        tab.page.evaluate(FILL_BROWSER, text)

        tab.open("speak")
        expect(tab.field("Text")).to_have_value("Go.")
        expect(tab.view.get_by_text("seed 228349")).to_be_visible()
        take = tab.download(tab.button("Download"))[1]
        assert take == base64.b64decode(items["speech"]["blob"]["base64"])

        tab.open("transcribe")
        expect(tab.view.get_by_role("heading", name="morning.opus")).to_be_visible()
        expect(tab.view).to_contain_text("Good morning.")

        tab.open("compose")
        expect(tab.field("Caption")).to_have_value("slow waltz")
        expect(tab.field("BPM")).to_have_value("84")
        song = tab.download(tab.button("Download"))[1]
        assert song == base64.b64decode(items["song"]["file"]["base64"])

        tab.open("voices")
        expect(tab.view).to_contain_text("me.opus")
