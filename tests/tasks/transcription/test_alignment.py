"""Word times for a known text: the search on made-up probabilities, and real wav2vec2."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from support.tools import shared

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.cli import cli
from tonearm.models.wav2vec2 import trellis
from tonearm.models.wav2vec2.trellis import Trellis
from tonearm.tasks import checkpoints
from tonearm.tasks.transcription import aligner as alignment
from tonearm.transcripts import known_text

RATE, BLANK, GAP, LABELS = 16_000, 0, 1, 28
SILLY = "audio/speech/ls-1688-142285-0002.flac"
slow = pytest.mark.slow


def random_words(count, seed):
    random = np.random.default_rng(seed)
    return [random.integers(2, LABELS, random.integers(2, 8)).tolist() for _ in range(count)]


def search(text, said):
    """Each letter is a spike with a blank after it. Returns where each said word starts too."""
    frames, starts = [], []
    for word in said:
        starts.append(len(frames))
        frames += [label for letter in word for label in (letter, BLANK)] + [GAP, BLANK]
    found, most_held = Trellis(text, BLANK, GAP), 0
    for first in range(0, len(frames), 650):
        found.add(np.where(np.eye(LABELS)[frames[first : first + 650]], -0.01, -10))
        most_held = max(most_held, sum(block.steps.nbytes for block in found._blocks))
    found.finish()
    assert most_held <= 2 * trellis.BAND * (trellis.UNDECIDED + 650)
    return found, starts


def test_a_text_far_longer_than_the_band_is_placed_exactly():
    words = random_words(3000, 0)
    found, starts = search(words, words)
    assert found.starts.tolist() == starts and found.confidences.min() > 0.98
    assert (found.ends - found.starts).tolist() == [2 * len(word) - 1 for word in words]


def test_unwritten_speech_and_unspoken_text_leave_the_other_words_in_place():
    a, unwritten, b, unspoken, c, tail = (random_words(250, seed) for seed in range(6))
    found, starts = search(a + b + unspoken + c + tail, unwritten + a + unwritten + b + c)
    expected = starts[250:500] + starts[750:1000] + [-1] * 250 + starts[1000:] + [-1] * 250
    assert found.starts.tolist() == expected
    assert found.confidences.round().tolist() == [float(start >= 0) for start in expected]


def test_words_are_read_as_they_are_said():
    text = 'Chapter 2\r\n\r\n* * *\r\n"Dr. Zoë’s" well-\rworn hat — $2.4 million! Yes.'
    heading, sentence, last = known_text.sentences_of(known_text.checked(text), "en")
    assert (heading, last) == (["Chapter", " 2"], ["Yes."])
    assert sentence == ['"Dr.', ' Zoë’s"', " well-", " worn", " hat —", " $2.4", " million!"]
    said = [" ".join(word.split()) for word in alignment._as_said(sentence)]
    assert said[0] == '" Doctor' and said[-2:] == ["two point four", "million dollars !"]


@pytest.mark.parametrize(
    "text",
    [
        "1\r\n00:00:01,000 --> 00:00:02,000\r\n{\\an8}<i>Salt &\r\nRope</i>\r\n\r\n"
        "2\r\n00:00:03,000 --> 00:00:04,000\r\n- 1984\r\n- Été là",
        "\ufeffWEBVTT\nKind: captions\n\nNOTE a\nb\n\nfirst\n00:01.000 --> 00:02.000 line:0\n"
        "<v Ann>Salt &amp; <00:01.500>Rope\n\n00:03.000 --> 00:04.000\n- 1984\n- Été là\n",
        "Salt & Rope\n- 1984\n- Été\n  là",
    ],
    ids=["srt", "vtt", "lines"],
)
def test_subtitles_give_only_their_words(text):
    sentences = known_text.sentences_of(known_text.checked(text), "fr")
    assert list(map("".join, sentences)) == ["Salt & Rope", "- 1984", "- Été là"]


def test_a_reading_sees_only_its_neighbourhood_of_a_line_with_no_spaces(monkeypatch):
    sizes, reading_at = [], alignment.english.reading_at
    monkeypatch.setattr(
        alignment.english, "reading_at", lambda t, at: sizes.append(len(t)) or reading_at(t, at)
    )
    *_, price = alignment._as_said(["a-" * 2000, " $5"])
    assert price.split() == ["five", "dollars"] and max(sizes) < 400


@pytest.mark.parametrize(
    ("text", "language", "model"),
    [
        ("Good morning, Zoë. How are you?", None, "wav2vec2"),
        ("Das ist nicht der Zug.", None, "whisper"),
        ("雨停了。", None, "whisper"),
        ("Hello", "German", "whisper"),
        ("La Traviata", "en-GB", "wav2vec2"),
    ],
)
def test_the_model_follows_the_language(text, language, model):
    assert alignment.model_for(text, language) == model


@pytest.fixture(scope="module")
def aligner():
    with tonearm.load("wav2vec2") as model:
        yield model


@slow
def test_wav2vec2_gives_transformers_probabilities():
    from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

    samples, folder = read_audio(shared(SILLY), 5).samples, checkpoints.pull("wav2vec2")
    inputs = Wav2Vec2FeatureExtractor()(samples, sampling_rate=RATE, return_tensors="pt")
    with torch.inference_mode():
        # In fp32 its own rounding would be four times ours.
        oracle = Wav2Vec2ForCTC.from_pretrained(folder).double()
        logits = oracle(inputs.input_values.double()).logits[0]
    with tonearm.load("wav2vec2", weights="fp32", device="cpu") as model:
        ours = model._model.run(samples)
    np.testing.assert_allclose(ours, logits.log_softmax(1), atol=2e-3)
    assert all(finding.is_ok for finding in checkpoints.check("wav2vec2"))


@slow
def test_times_hold_across_windows_and_for_a_quiet_voice_beside_a_loud_one(aligner):
    clip, samples = read_audio(shared(SILLY), 5).samples, np.zeros(19 * RATE, "f4")
    starts, shares = [1, 11.9, 15.5], []
    for start, gain in zip(starts, [1, 1, 0.02], strict=True):
        samples[int(start * RATE) :][: len(clip)] = gain * clip
    line = "“You DON’T mean—that you thought me so silly?”"
    transcript = aligner.align(samples, f"{line}\n" * 3, progress=shares.append)
    assert [segment.text for segment in transcript.segments] == [line] * 3
    for start, segment in zip(starts, transcript.segments, strict=True):
        assert [word.text for word in segment.words] == line.split()
        times = segment.start - start, segment.words[4].start - start, segment.end - start
        assert times == pytest.approx((0.22, 1.12, 2.26), abs=0.08)
    assert transcript.confidence > 0.9 and shares == sorted(shares) and shares[-1] == 1


@slow
def test_confidence_exposes_a_wrong_word_and_a_wrong_text(aligner):
    words = aligner.align(shared(SILLY), "You don't mean that you kicked me so silly").words
    assert [word.text for word in words if word.confidence < 0.5] == ["kicked"]
    wrong = aligner.align(shared(SILLY), "Printing differs from most of the arts. 好")
    times = [time for word in wrong.words for time in (word.start, word.end)]
    assert wrong.confidence < 0.2 and times == sorted(times) and times[-1] <= wrong.duration


@slow
def test_the_command_writes_subtitles_and_json(tmp_path):
    text = tmp_path / "said.txt"
    text.write_bytes("You don’t mean that\r\nyou thought me so silly?\r\n".encode("utf-16"))
    arguments = ["align", str(shared("audio/formats/say-aac.m4a")), str(text)]
    CliRunner().invoke(cli, [*arguments, "-o", str(tmp_path / "a.srt")], catch_exceptions=False)
    _, timing, *lines = (tmp_path / "a.srt").read_text("utf-8").strip().splitlines()
    assert timing.startswith("00:00:00,2") and len(lines) == 2
    assert " ".join(lines) == "You don’t mean that you thought me so silly?"
    retimed = [*arguments[:2], str(tmp_path / "a.srt"), "--format", "vtt", "--width", "60"]
    _, _, timing, line = CliRunner().invoke(cli, retimed).stdout.strip().splitlines()
    assert timing.startswith("00:00:00.2") and line == " ".join(lines)
    document = json.loads(CliRunner().invoke(cli, arguments).stdout)
    assert document["confidence"] > 0.9 and len(document["segments"][0]["words"]) == 9


@slow
def test_another_language_goes_to_whisper():
    rows = shared("audio/speech/transcripts.tsv").read_text("utf-8").splitlines()
    name, _, text = next(row.split("\t") for row in rows if row.startswith("fleurs-de"))
    transcript = tonearm.align(shared(f"audio/speech/{name}"), text, device="cpu")
    assert transcript.language == "de" and transcript.text == text and transcript.confidence > 0.3
    assert {segment.language for segment in transcript.segments} == {"de"}


@slow
@pytest.mark.parametrize("model", ["wav2vec2", "whisper-base"])
def test_unwritten_speech_and_unspoken_text_are_passed_over(model, caplog):
    rows = shared("audio/speech/transcripts.tsv").read_text("utf-8").splitlines()
    texts = {name: text for name, _, text in (row.split("\t") for row in rows)}
    names = [f"ls-1998-15444-000{n}.flac" for n in range(5)]
    clips = [read_audio(shared(f"audio/speech/{name}"), 30).samples for name in names]
    parts = [texts[name] for name in (names[1], "lj-LJ001-0001.flac", names[2], names[4])]
    transcript = tonearm.align(np.concatenate(clips), "\n\n".join(parts), model=model)
    first, unspoken, *others = transcript.segments
    edges = np.cumsum([0, *(len(clip) / RATE for clip in clips)])
    for clip, segment in zip([1, 2, 4], [first, *others], strict=True):
        assert 0 < segment.start - edges[clip] < 1 > edges[clip + 1] - segment.end > 0
    assert not any(word.confidence for word in unspoken.words)
    assert "27 words of the text were not heard" in caplog.text


@slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.wav long.txt", "a.wav is too short for its text"),
        ("a.wav blank.txt", "blank.txt has no words"),
        ("short.txt short.txt", "short.txt is not audio"),
        ("missing.wav short.txt", "missing.wav: No such file"),
        ("a.wav short.txt -o short.txt", "would overwrite"),
        ("a.wav short.txt --width 30", "is for srt and vtt"),
        ("a.wav short.txt -o a.doc", "format of a.doc"),
        ("a.wav short.txt -m wav2vec2 --language de", "only English"),
        ("a.wav short.txt -m qwen3-tts", "cannot align"),
        ("a.wav short.txt --language klingon", "Unknown language"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    tonearm.Audio(np.zeros(RATE, "f4"), RATE).save("a.wav")
    for name, text in dict(long="the word " * 50, blank=" …\n", short="Hello.").items():
        (tmp_path / f"{name}.txt").write_text(text, "utf-8")
    error = CliRunner().invoke(cli, ["align", *arguments.split()]).exception
    assert isinstance(error, tonearm.Error) and message in str(error)
