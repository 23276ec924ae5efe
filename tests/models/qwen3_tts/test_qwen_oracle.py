"""Our maths against Qwen's own package, on tiny checkpoints in fp32."""

import numpy as np
import pytest
import torch
from support.tiny import VARIANTS
from support.tools import ask_oracle, engine_of, voiced

import tonearm
from tonearm.kernels import reference
from tonearm.kernels.ops import Draw
from tonearm.runtime.sampling import Sampling

pytestmark = pytest.mark.slow

FRAMES = 80  # Past the codec's window, a page of the cache, and several chunks.
TEXT = "When the rain stopped... we walked home, singing. 你好！"
LONG_TEXT = "And the rain kept falling on the roof and the garden " * 4 + "all night."
TRANSCRIPT = "Words of the reference."
REFERENCE = voiced(2.03)
LONG_CLIP = voiced(21.37)
LONG_CODES = np.random.default_rng(0).integers(0, 2048, (331, 16), dtype=np.int32)
LOGITS = np.random.default_rng(1).normal(0, 2, 96).astype("f4")
HISTORY = [int(index) for index in np.argsort(LOGITS)[[0, -1, -3, -20]]]
SAMPLINGS = [
    Sampling(0.9, 50, 1.0, 1.05),
    Sampling(1.5, 0, 0.8, 1.0),
    Sampling(2.0, 12, 0.7, 1.6),
    Sampling(0.5, 3, 1.0, 1.0),
]

REQUESTS = [
    ("0.6B-CustomVoice", TEXT, dict(voice="Ryan", language="english")),
    ("0.6B-CustomVoice", TEXT, dict(voice="eric", language="auto")),
    ("1.7B-CustomVoice", TEXT, dict(voice="dylan", language="chinese", style="calm and slow")),
    ("1.7B-CustomVoice", TEXT, dict(voice="dylan", language="german")),
    ("1.7B-CustomVoice", LONG_TEXT, dict(voice="sohee", language="auto", style=LONG_TEXT)),
    ("1.7B-VoiceDesign", TEXT, dict(language="auto", style="an old sailor")),
    ("1.7B-VoiceDesign", TEXT, dict(language="french", style="a child")),
    *(
        (variant, text, dict(language="english", transcript=transcript))
        for variant in ("0.6B-Base", "1.7B-Base")
        for text, transcript in ((TEXT, TRANSCRIPT), ("Hi", "Oh"), (TEXT, None))
    ),
]
CASES = [(*request, feed) for request in REQUESTS for feed in ("whole", "streamed")]


def oracle_case(folder, text, options, feed):
    kind = folder.name.partition("-")[2]
    arguments = dict(text=text, language=options["language"], max_new_tokens=FRAMES + 1)
    arguments["non_streaming_mode"] = feed == "whole"
    if kind == "Base":
        arguments |= dict(method="generate_voice_clone", ref_audio=(REFERENCE, 24000))
        arguments["ref_text"] = options["transcript"]
        arguments["x_vector_only_mode"] = options["transcript"] is None
    elif kind == "VoiceDesign":
        arguments |= dict(method="generate_voice_design", instruct=options["style"])
    else:
        arguments |= dict(method="generate_custom_voice", speaker=options["voice"])
        arguments["instruct"] = options.get("style")
    return "generate", str(folder), arguments


@pytest.fixture(scope="module")
def oracle(checkpoint, ending, tmp_path_factory):
    cases = {case: oracle_case(checkpoint(v), *rest) for case, (v, *rest) in enumerate(CASES)}
    for voice in ("ryan", "aiden", "vivian"):
        cases[voice] = oracle_case(ending, TEXT, dict(voice=voice, language="auto"), "whole")
    base = str(checkpoint("1.7B-Base"))
    cases["decode"] = "decode", base, dict(codes=LONG_CODES)
    cases["encode"] = "encode", base, dict(samples=LONG_CLIP)
    for sampling in SAMPLINGS:
        options = dict(logits=LOGITS.tolist(), history=HISTORY, **vars(sampling))
        del options["window"]
        cases[repr(sampling)] = "probabilities", None, options
    return ask_oracle(cases, tmp_path_factory.mktemp("oracle"))


def assert_same_speech(audio, expected):
    codes, samples = expected
    np.testing.assert_array_equal(audio.codes, codes)
    # The oracle cuts a reference off in floating point, and sometimes keeps one sample of it.
    assert len(samples) - len(audio.samples) in (0, 1)
    assert samples.std() > 0.02 and (np.abs(samples) < 1).mean() > 0.9
    assert np.abs(audio.samples - samples[-len(audio.samples) :]).max() < 1e-4


def test_every_variant_is_covered():
    assert {case[0] for case in CASES} == set(VARIANTS)


@pytest.mark.parametrize("case", range(len(CASES)), ids=lambda i: f"{CASES[i][0]}-{CASES[i][3]}")
def test_greedy_codes_and_waveform(case, load, oracle):
    variant, text, options, feed = CASES[case]
    options = dict(options, feed=feed, temperature=0, max_frames=FRAMES)
    if "transcript" in options:
        clip = tonearm.Audio(REFERENCE, 24000)
        options["voice"] = tonearm.Voice.from_clip(clip, options.pop("transcript"))
    tts = load(variant)
    assert_same_speech(tts.speak(text, **options), oracle[case])
    chunks = tts.stream(iter(text) if feed == "streamed" else text, **options)
    assert_same_speech(tonearm.Audio.join(list(chunks)), oracle[case])


@pytest.mark.parametrize("voice", ["ryan", "aiden", "vivian"])
def test_speech_ends_where_the_oracle_ends(voice, ending, oracle, monkeypatch):
    monkeypatch.setattr("tonearm.contracts.speech.least_seconds", lambda _: 0)  # It ends at random.
    assert 2 <= len(oracle[voice][0]) < FRAMES
    with tonearm.load(ending, weights="fp32") as tts:
        assert_same_speech(tts.speak(TEXT, voice=voice, temperature=0), oracle[voice])


def test_codec_past_300_frames(load, oracle):
    (synthesizer,) = load("1.7B-Base")._synthesizers.values()
    samples, _ = synthesizer.decode(LONG_CODES)
    assert np.abs(samples - oracle["decode"]).max() < 1e-4


def test_encoders_past_their_windows(load, oracle):
    networks = engine_of(load("1.7B-Base", device="cpu")).networks
    codes, embedding = oracle["encode"]
    np.testing.assert_array_equal(networks.encoder(torch.from_numpy(LONG_CLIP)), codes)
    np.testing.assert_allclose(
        networks.speaker_encoder(torch.from_numpy(LONG_CLIP)), embedding, atol=1e-4
    )


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=repr)
def test_sampler_distribution(sampling, oracle):
    draws, expected = 40_000, oracle[repr(sampling)]
    rows = torch.from_numpy(np.stack([sampling.row(seed) for seed in range(200)])).repeat(200, 1)
    rows[:, Draw.STEP] = 1 + torch.arange(draws) // 200
    seen = torch.zeros(draws, len(LOGITS), dtype=torch.int32)
    seen[:, HISTORY] = 1
    tokens, table = torch.empty(draws, dtype=torch.int32), torch.zeros(len(LOGITS), 1)
    logits = torch.from_numpy(LOGITS).expand(draws, -1)
    reference.sample(logits, rows, 0, tokens, table, seen=seen, owners=torch.arange(draws))

    counts = np.bincount(tokens, minlength=len(LOGITS))
    assert not counts[expected == 0].any()
    spread = np.sqrt(draws * expected * (1 - expected))
    assert (np.abs(counts - draws * expected) <= 4 * spread + 1).all()
