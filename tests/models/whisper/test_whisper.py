"""Whisper's maths and engine, on a tiny random checkpoint and on the published weights."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from support import tiny, tiny_whisper
from support.tools import eventually, shared, voiced

import tonearm
from tonearm import Error
from tonearm.contracts.transcription import TranscriptionRequest
from tonearm.models.whisper import engine as engine_module
from tonearm.models.whisper.config import published, read_config
from tonearm.models.whisper.engine import Order
from tonearm.models.whisper.word_times import _warp
from tonearm.tasks import checkpoints
from tonearm.tasks.bench import bench
from tonearm.transcripts.cues import WORD
from tonearm.transcripts.recording import Sound

GREEDY = TranscriptionRequest("en", temperatures=(0,))
SOUND = voiced(3, 16_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whisper.write_checkpoint(tmp_path_factory.mktemp("whisper") / "tiny")


@pytest.fixture
def model(folder, monkeypatch):
    monkeypatch.setattr(engine_module, "MAX_TOKENS", 70)  # Past the first page.
    with tonearm.load(folder, weights="fp32") as loaded:
        yield loaded


def hear(model, *orders):
    inner = model._model
    return inner.jobs.run([inner.hear(order) for order in orders])


def oracle_for(folder):
    from transformers import WhisperForConditionalGeneration

    return WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")


def features_of(model, samples, frames=3000):
    encoder = model._model.load()[1500].stages.encoder
    return encoder.features(torch.tensor(samples, device=encoder.hann.device), frames).T[None].cpu()


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0.01, 3, 29.99, 30])
def test_features_are_those_of_transformers(model, seconds):
    from transformers import WhisperFeatureExtractor

    samples = voiced(seconds, 16_000)
    expected = WhisperFeatureExtractor()(samples, sampling_rate=16_000).input_features
    np.testing.assert_allclose(features_of(model, samples), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("beams", "positions"), [(1, 1500), (3, 1500), (1, 640)])
def test_tokens_odds_and_attention_are_those_of_transformers(model, folder, beams, positions):
    from transformers import GenerationConfig, GenerationMixin

    request = replace(GREEDY, language="de", translate=True, prompt="Hi", beam_size=beams)
    request = replace(request, brief=positions < 1500)
    (ours,) = hear(model, Order(SOUND, request))
    end, oracle = tiny_whisper.END, oracle_for(folder)
    features, encoder = features_of(model, SOUND, 2 * positions), oracle.model.encoder
    table = encoder.embed_positions.weight[:positions]
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(table)
    encoder.config.max_source_positions = positions
    opening = [end + 8, *model.tokenizer.encode(" Hi"), end + 1, end + 4, end + 5, end + 10]
    settings = GenerationConfig(
        max_new_tokens=70,
        num_beams=beams,
        early_stopping=True,
        renormalize_logits=True,
        suppress_tokens=[1, 2, 7, *range(end + 1, end + 11)],
        begin_suppress_tokens=[220, end],
        eos_token_id=end,
        pad_token_id=end,
        decoder_start_token_id=opening[0],
    )
    expected = GenerationMixin.generate(
        oracle, features, settings, decoder_input_ids=torch.tensor([opening])
    )
    assert ours.draft.tokens == expected[0, len(opening) :].tolist()
    assert len(ours.tokens) > 64 and len(set(ours.tokens)) > 20

    (known,) = hear(model, Order(SOUND, request, ours.tokens, is_known=True))
    with torch.inference_mode():
        forced = oracle(features, decoder_input_ids=expected[:, :-1], output_attentions=True)
    logprobs = forced.logits[0, len(opening) - 1 : -1, : end + 1].log_softmax(1)
    expected_logprobs = logprobs[range(len(ours.tokens)), ours.tokens]
    np.testing.assert_allclose(known.logprobs[:-1], expected_logprobs, atol=1e-4)
    attention = forced.cross_attentions[1][0, 0, len(opening) - 1 :, :150]
    attention = attention / attention.sum(1, keepdim=True)
    scores = (attention - attention.mean(0)) / attention.std(0, correction=0)
    for hearing in (ours, known):
        np.testing.assert_allclose(hearing.attention, scores, atol=2e-3)
        assert hearing.peaks.tolist() == attention[:-1].argmax(1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "clip", "options"),
    [
        ("base", "ls-1688-142285-0001.flac", dict(language="en", task="transcribe")),
        ("base", "fleurs-de-000.ogg", dict(task="translate")),
        ("tiny.en", "lj-LJ001-0001.flac", {}),
    ],
)
def test_real_weights_give_the_greedy_tokens_of_transformers(size, clip, options):
    samples = np.concatenate(list(Sound(shared(f"audio/speech/{clip}")).samples()))
    translate = options.get("task") == "translate"
    request = replace(GREEDY, language=options.get("language"), translate=translate)
    with tonearm.load(f"whisper-{size}", weights="fp32") as model:
        (ours,) = hear(model, Order(samples, request))
        features = features_of(model, samples)
    folder = checkpoints.pull(f"whisper-{size}")
    expected = oracle_for(folder).generate(features, num_beams=1, **options)
    assert ours.tokens == expected[0].tolist() and len(ours.tokens) > 15
    real, built_in = read_config(folder), published(f"whisper-{size}")
    assert (real.encoder, real.decoder, real.ids) == (
        built_in.encoder,
        built_in.decoder,
        built_in.ids,
    )


def test_brief_changes_only_a_window_that_is_short_enough(model):
    for seconds, is_changed in ((10.5, True), (10.6, False)):
        sound, requests = voiced(seconds, 16_000), (GREEDY, replace(GREEDY, brief=True))
        full, brief = (hear(model, Order(sound, request))[0] for request in requests)
        assert np.array_equal(full.logprobs, brief.logprobs) != is_changed


def test_a_batch_gives_what_each_window_gives_alone(model):
    orders = [
        Order(voiced(seconds, 16_000, pitch), replace(GREEDY, **changes))
        for seconds, pitch, changes in [
            (2, 100, {}),
            (9, 200, dict(prompt="A longer prompt than the others have.")),
            (4, 300, dict(beam_size=2)),
            (4, 150, dict(beam_size=2, language="zh")),
            (1, 250, dict(temperatures=(0.8,), seed=3)),
        ]
    ]
    together = [hearing.tokens for hearing in hear(model, *orders)]
    assert together == [hear(model, order)[0].tokens for order in orders]
    assert len(set(map(tuple, together))) == len(orders)


def test_a_failed_text_is_tried_again_warmer_and_the_best_is_kept(model, monkeypatch):
    request = replace(GREEDY, temperatures=(0, 1, 2))
    (greedy,), (best,) = hear(model, Order(SOUND, GREEDY)), hear(model, Order(SOUND, request))
    assert not greedy.draft.is_good and best.tokens == greedy.tokens
    np.testing.assert_allclose(best.attention, greedy.attention, atol=2e-3)

    monkeypatch.setattr(engine_module.Draft, "is_good", property(lambda d: d.temperature > 0))
    first, again, other = hear(model, *(Order(SOUND, replace(request, seed=n)) for n in (1, 1, 5)))
    assert first.draft.temperature == 1 and first.tokens == again.tokens != other.tokens


def test_a_doubtful_text_for_a_window_with_no_speech_is_dropped(model, monkeypatch):
    monkeypatch.setattr(engine_module, "MAX_NO_SPEECH", 0)
    assert not model.transcribe(SOUND, vad=False).segments


def test_a_known_start_is_continued(model):
    (whole,) = hear(model, Order(SOUND, GREEDY))
    (rest,) = hear(model, Order(SOUND, GREEDY, whole.tokens[:20]))
    assert rest.tokens[: len(whole.tokens)] == whole.tokens


def test_stopping_frees_every_slot(model):
    def stop(share):
        if engine.texts.in_use:
            raise KeyboardInterrupt

    engine, long = model._model.load()[1500], np.tile(SOUND, 100)
    with pytest.raises(KeyboardInterrupt):
        model.transcribe(long, vad=False, beam_size=2, progress=stop)
    eventually(lambda: not engine.texts.in_use and not engine.windows.in_use)
    model.close()
    with pytest.raises(Error, match="closed"):
        model.transcribe(SOUND)


def test_threads_share_a_model_that_takes_one_window_at_a_time(folder, model):
    options = dict(vad=False, temperature=0, beam_size=4)
    with tonearm.load(folder, weights="fp32", max_batch=1) as narrow, ThreadPoolExecutor() as pool:
        texts = set(pool.map(lambda _: narrow.transcribe(SOUND, **options).text, range(3)))
    assert texts == {model.transcribe(SOUND, **options).text} != {""}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(language="klingon"), "Unknown language 'klingon'"),
        (dict(language="French"), "choose from auto, de, en, zh"),
        (dict(beam_size=0), "beam_size must be"),
        (dict(beam_size=2, temperature=0.5), "needs a temperature of 0"),
        (dict(temperature=[0, "hot"]), "temperature must be"),
        (dict(words="yes"), "True or False"),
        (dict(prompt="a" * 10_001), "limit of 10,000"),
        (dict(speed=2), "Unknown option 'speed'"),
    ],
)
def test_bad_options_are_refused_before_any_work(model, options, message):
    with pytest.raises(Error, match=message):
        model.segments("missing.wav", **options)


def test_languages_go_by_code_or_name(model):
    for name in ("de", "German", "de-AT"):
        assert model.transcribe(SOUND, language=name, vad=False, temperature=0).language == "de"


def test_only_models_trained_to_translate_say_that_they_can():
    sizes = ("base", "base.en", "large-v3", "large-v3-turbo")
    configs = [published(f"whisper-{size}") for size in sizes]
    assert [config.translates for config in configs] == [True, False, True, False]
    assert [config.languages[-1] for config in configs] == ["su", "en", "yue", "yue"]


def test_inspect_names_a_tensor_that_does_not_fit(folder, tmp_path):
    assert checkpoints.inspect(folder)["languages"] == "en, zh, de"
    broken = tiny.edited(folder, tmp_path, lambda t: t.pop("model.encoder.layers.1.fc1.bias"))
    with pytest.raises(Error, match=r"lacks the tensor model\.encoder\.layers\.1\.fc1\.bias"):
        checkpoints.inspect(broken)


def test_weights_that_are_not_finite_are_an_error(folder, tmp_path):
    def spoil(tensors):
        tensors["model.encoder.conv1.bias"][0] = torch.nan

    with (
        tonearm.load(tiny.edited(folder, tmp_path, spoil), weights="fp32") as model,
        pytest.raises(Error, match="not finite"),
    ):
        model.transcribe(SOUND, vad=False)


def test_random_weights_write_a_scripted_number_of_tokens():
    with tonearm.load("whisper-tiny", random_weights=True) as model:
        assert len(model.transcribe(SOUND, words=True).words) == 12


@pytest.mark.slow
def test_bench_times_a_turn_and_a_recording():
    results = bench("whisper-tiny", runs=1, duration=2)["results"]
    assert results["transcription_x"] > 0 and results["long_transcription_x"] > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_warp_is_the_best_path(seed):
    scores = np.random.default_rng(seed).normal(size=(4, 9))

    def worth(starts):
        return sum(
            row[a:b].sum() for row, a, b in zip(scores, starts, [*starts[1:], 9], strict=True)
        )

    best = max(((0, *rest) for rest in combinations(range(1, 9), 3)), key=worth)
    assert tuple(_warp(scores)) == best
    assert (np.diff(_warp(scores.T)) >= 0).all()  # More tokens than positions.


@pytest.mark.parametrize(
    "parts",
    [
        ['"Well,', " it's", " $3.50", " (or", " so)."],
        ["¿Qué?", " « Oui » —", " non !"],
        ["雨", "停", "了。", "「走", "吧！」", "OK，", "好"],
    ],
)
def test_punctuation_stays_with_its_word(parts):
    assert WORD.findall("".join(parts)) == parts
