"""The speech interface and the engine under it, on tiny Qwen3-TTS checkpoints."""

import asyncio
import itertools
import logging
import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import tiny
from support.tools import engine_of, eventually, shared, voiced

import tonearm
from tonearm import Audio, Voice
from tonearm.audio.decode import read_audio
from tonearm.contracts import speech
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.models.lfm3_audio import engine as lfm_engine
from tonearm.models.qwen3_tts import engine
from tonearm.models.qwen3_tts.synthesizer import Synthesizer
from tonearm.runtime import device, pool, stage
from tonearm.tasks.speech.speaker import Speaker

TEXT = "When the rain stopped, we walked home."
TEXTS = ["Yes.", TEXT, "A longer text, of the kind that needs another bucket. " * 3]
LONG_TEXT = "One fish.\n\nTwo birds.\n\nThree cats."


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.codes, expected.codes)
    np.testing.assert_allclose(actual.samples, expected.samples, atol=1e-4)


def assert_pools_are_free(tts):
    state = engine_of(tts).pool
    eventually(lambda: state.in_use == 0)
    for bank in (state.slots, state.pages):
        eventually(lambda bank=bank: sorted(bank.free) == list(range(1, bank.size + 1)))


@pytest.fixture(params=["plain", "padded and read late"])
def any_runner(request, monkeypatch):
    """The second case gives a CPU the buckets and the lookahead that a GPU has."""
    if request.param != "plain":
        monkeypatch.setattr(stage.Runner, "has_fixed_shapes", True)
        monkeypatch.setattr(device.scheduler_for(device.choose_device(None)), "_lookahead", 1)


@pytest.fixture
def ends(ending):
    with tonearm.load(ending, weights="fp32") as tts:
        yield tts


def test_a_stream_starts_with_one_frame_and_equals_the_offline_result(any_runner, tts):
    chunks = list(tts.stream(TEXT, seed=1, max_frames=51))
    assert [len(chunk.codes) for chunk in chunks] == [1, 1, 2, 4, 8, 16, 16, 3]
    assert all(len(chunk.samples) == 1920 * len(chunk.codes) for chunk in chunks)
    whole = tts.speak(TEXT, seed=1, max_frames=51)
    assert (whole.rate, whole.samples.dtype) == (24000, np.float32)
    assert_same(Audio.join(chunks), whole)


def test_batched_equals_alone_when_texts_end_at_different_times(any_runner, ends):
    together = ends.speak_many(TEXTS * 3, seed=5)
    assert len({len(audio.codes) for audio in together}) == 3
    for index, text in enumerate(TEXTS):
        assert_same(together[index + 3], ends.speak(text, seed=5))
    assert_pools_are_free(ends)


@pytest.mark.parametrize("feed", ["whole", "streamed"])
@pytest.mark.parametrize("variant", ["1.7B-CustomVoice", "0.6B-Base"])
def test_a_stream_that_joins_a_crowd_equals_one_alone(any_runner, load, monkeypatch, variant, feed):
    voice = Voice.from_clip(Audio(voiced(1), 24000), "Ah.") if "Base" in variant else None
    tts, options = load(variant), dict(voice=voice, feed=feed, seed=2, max_frames=12)
    alone = tts.speak(TEXT, **options)
    monkeypatch.setattr(engine, "CROWD", 0)
    monkeypatch.delattr(engine_of(tts), "_first_frame")
    assert_same(tts.speak(TEXT, **options), alone)


def test_among_very_many_a_stream_opens_with_a_larger_chunk(tts, monkeypatch):
    whole = tts.speak(TEXT, seed=1, max_frames=20)
    monkeypatch.setattr(engine, "STREAMS_A_FRAME", 1 / 8)
    chunks = list(tts.stream(TEXT, seed=1, max_frames=20))
    assert [len(chunk.codes) for chunk in chunks] == [4, 4, 8, 4]
    assert_same(Audio.join(chunks), whole)


@pytest.mark.parametrize("family", ["qwen", "lfm"])
def test_warming_up_meets_every_later_shape_and_disturbs_no_stream(
    family, checkpoint, lfm, monkeypatch
):
    shapes = set()

    class Noting(stage.Runner):
        has_fixed_shapes = True

        def repeats(self, batch, length):
            return True

        def run(self, key, function, rows):
            shapes.add(key[:3])
            return super().run(key, function, rows)

    for module in (engine, lfm_engine):
        monkeypatch.setattr(module, "runner_for", Noting)
    monkeypatch.setattr(stage.Stage, "capacity", lambda *_: 2)
    folder, options = checkpoint() if family == "qwen" else lfm, dict(seed=1, max_frames=40)
    with tonearm.load(folder, weights="fp32", max_batch=2) as tts:
        chunks = tts.stream(TEXT, **options)
        first = next(chunks)
        tts.warm_up()
        beside = Audio.join([first, *chunks])
        shapes.clear()
        tts.warm_up()
        rehearsed = set(shapes)
        assert_same(beside, tts.speak_many([TEXT, "Yes."], **options)[0])
        assert len(Audio.join(list(tts.stream("No.", max_frames=9))).codes) > 0
    assert shapes == rehearsed


def test_threads_keep_their_own_voices_and_random_streams(load):
    tts = load("0.6B-Base", max_batch=3)
    voices = [Voice.from_clip(Audio(voiced(1, pitch=p), 24000), "Ah.") for p in (90, 260)]

    def speak(number):
        return tts.speak(TEXT, voice=voices[number % 2], seed=number // 2, max_frames=6)

    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(speak, range(8)))
    assert len({audio.codes.tobytes() for audio in together}) == 8
    assert engine_of(tts).pool.slots.size <= 3
    for number, audio in enumerate(together):
        assert_same(audio, speak(number))


def test_a_seed_repeats_exactly_whatever_ran_before(tts):
    first = tts.speak("Gate five is open.", seed=11, max_frames=8)
    for bank in (engine_of(tts).pool.slots, engine_of(tts).pool.pages):
        for tensor in bank.tensors:
            tensor.fill_(torch.nan if tensor.is_floating_point() else 1)
    again = tts.speak("Gate five is open.", seed=11, max_frames=8)
    assert again.samples.tobytes() == first.samples.tobytes()
    unseeded = [tts.speak("Gate five is open.", max_frames=2).codes for _ in range(2)]
    assert not np.array_equal(*unseeded)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *[("temperature", 2), ("top_k", 2), ("top_p", 0.1), ("repetition_penalty", 0.2)],
        *[("predictor_temperature", 2), ("predictor_top_k", 2), ("predictor_top_p", 0.1)],
        *[("voice", "Vivian"), ("language", "de-AT"), ("style", "calm"), ("feed", "streamed")],
    ],
)
def test_every_setting_has_an_effect(tts, setting, value):
    plain, changed = (
        tts.speak("Hi.", seed=1, max_frames=48, **options).codes
        for options in ({}, {setting: value})
    )
    assert not np.array_equal(plain, changed)


def test_zero_temperature_is_greedy_at_every_level(tts):
    first, second = (tts.speak(TEXT, seed=seed, temperature=0, max_frames=4) for seed in (1, 2))
    assert_same(first, second)
    assert_same(first, tts.speak(TEXT, top_k=1, predictor_top_k=1, max_frames=4))


def test_live_text_is_spoken_before_it_ends_and_waits_for_more(any_runner, tts):
    fragments = queue.Queue()
    chunks = tts.stream(iter(fragments.get, None), seed=2, max_frames=40)
    fragments.put("When the ra")
    # "When the" is five ids, and the unfinished word is held back.
    heard = []
    while sum(len(chunk.codes) for chunk in heard) < 5:
        heard.append(next(chunks))
    device.scheduler_for(device.choose_device(None)).drain()
    assert engine_of(tts)._frames.steps.max() == 5
    for fragment in ("in stopped.", "..", " we walked home.", None):
        fragments.put(fragment)
    whole = tts.speak(
        "When the rain stopped... we walked home.", seed=2, max_frames=40, feed="streamed"
    )
    assert_same(Audio.join([*heard, *chunks]), whole)


def test_live_text_that_rests_after_a_sentence_is_spoken_to_its_end(ends):
    fragments, heard = queue.Queue(), []
    expected = ends.speak("Hi there.", seed=2, feed="whole")
    chunks = ends.stream(iter(fragments.get, None), seed=2, feed="whole")
    fragments.put("Hi there.")
    while sum(len(chunk.codes) for chunk in heard) < len(expected.codes):
        heard.append(next(chunks))
    assert_same(Audio.join(heard), expected)

    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(next, chunks)
        ends.close()
        with pytest.raises(tonearm.Error, match=r"closed|cancelled"):
            waiting.result()


def test_speech_that_ends_before_its_live_text_does_is_an_error(ends):
    fragments = queue.Queue()
    fragments.put("and the rain " * 30)
    with pytest.raises(tonearm.Error, match="was still arriving"):
        ends.speak(iter(fragments.get, None), seed=1)


def test_a_stream_is_admitted_ahead_of_work_that_nobody_waits_for(load):
    tts = load(max_batch=1)
    first = tts.stream(TEXT, max_frames=8192)
    next(first)
    scheduler = device.scheduler_for(device.choose_device(None))
    with ThreadPoolExecutor(2) as threads:
        offline = threads.submit(tts.speak, TEXT * 9, max_frames=8192)
        eventually(lambda: scheduler._lines)
        urgent = threads.submit(lambda: list(tts.stream(TEXT, max_frames=2)))
        eventually(lambda: sum(map(len, scheduler._lines.values())) == 2)
        first.close()
        assert len(urgent.result()) == 2 and not offline.done()
        tts.close()


def test_an_idle_pool_makes_room_for_another_model(tts, load):
    expected = tts.speak_many([TEXT] * 4, seed=1, max_frames=3)[0]
    assert engine_of(tts).pool.pages.size >= 4
    load("0.6B-Base")
    assert engine_of(tts).pool.pages.size == 0
    assert_same(tts.speak(TEXT, seed=1, max_frames=3), expected)


def test_a_model_refuses_to_run_in_a_forked_child(tts, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(tonearm.Error, match="after a fork"):
        patch.setattr("os.getpid", lambda: -1)
        tts.speak(TEXT)


def test_a_cut_ends_text_that_never_does(tts):
    assert len(tts.speak(itertools.repeat("and so on "), max_frames=5).codes) == 5
    assert_pools_are_free(tts)


def test_an_error_in_the_callers_iterator_reaches_the_caller(tts):
    def fragments():
        yield "Some words and "
        raise KeyError("theirs")

    with pytest.raises(KeyError, match="theirs"):
        tts.speak(fragments())
    assert_pools_are_free(tts)


def test_async_streams_take_async_text_and_stop_when_cancelled(tts):
    async def words():
        for word in TEXT.split(" "):
            await asyncio.sleep(0)
            yield f"{word} "

    async def listen(text, **options):
        return Audio.join([chunk async for chunk in tts.astream(text, seed=1, **options)])

    async def main():
        endless = asyncio.create_task(listen(TEXT, max_frames=8192))
        results = await asyncio.gather(listen(TEXT, max_frames=9), listen(words(), max_frames=9))
        endless.cancel()
        return results

    whole, live = asyncio.run(main())
    assert_same(whole, tts.speak(TEXT, seed=1, max_frames=9))
    assert_same(live, tts.speak(TEXT, seed=1, max_frames=9, feed="streamed"))
    assert_pools_are_free(tts)


def test_an_event_loop_is_woken_once_for_a_batch_of_chunks(ends, monkeypatch):
    takes, calls = [], []
    reader = speech.PreparedModel(24000, 1, False, takes.extend)
    monkeypatch.setattr(Synthesizer, "prepare", lambda *_: reader)

    async def listen():
        return [len(chunk.samples) async for chunk in ends.astream(TEXT)]

    def perform():
        for length, take in enumerate(takes, 1):
            take.emit(Audio(np.zeros(length, "f4"), 24000))
            take.finish()

    async def main():
        listeners = [asyncio.create_task(listen()) for _ in range(4)]
        await asyncio.sleep(0)
        listeners.pop(1).cancel()
        loop = asyncio.get_running_loop()
        call = loop.call_soon_threadsafe
        monkeypatch.setattr(loop, "call_soon_threadsafe", lambda f: calls.append(call(f)))
        with ThreadPoolExecutor() as scheduler:
            scheduler.submit(perform).result()
        return await asyncio.gather(*listeners)

    assert asyncio.run(main()) == [[1], [3], [4]] and len(calls) == 1


def test_only_a_loaded_models_own_voice_is_prepared_on_the_event_loop(checkpoint, monkeypatch):
    is_on_loop, prepare = [], Synthesizer.prepare

    def watched(*arguments):
        is_on_loop.append(threading.current_thread() is caller)
        return prepare(*arguments)

    async def listen(**options):
        assert [chunk async for chunk in tts.astream(TEXT, max_frames=1, **options)]

    caller = threading.current_thread()
    monkeypatch.setattr(Synthesizer, "prepare", watched)
    with Speaker(checkpoint(), LoadOptions(weights="fp32")) as tts:
        asyncio.run(listen())
        tts.load()
        asyncio.run(listen())
        asyncio.run(listen(style="Calm."))
    with tonearm.load(checkpoint("1.7B-Base"), weights="fp32") as tts:
        asyncio.run(listen(voice=Voice.from_clip(Audio(voiced(3), 24000))))
    assert is_on_loop == [False, True, False, False]


def test_pieces_are_batched_and_joined_by_pauses_with_no_step(ends, monkeypatch):
    batches, launch = [], stage.Stage.launch
    monkeypatch.setattr(
        stage.Stage, "launch", lambda s, rows, n: batches.append(len(rows)) or launch(s, rows, n)
    )
    shares = []
    audio = ends.speak(LONG_TEXT, seed=4, progress=shares.append)
    assert max(batches) == 3 and shares == sorted(set(shares)) and (shares[0], shares[-1]) == (0, 1)
    assert len(audio.samples) == 1920 * len(audio.codes) + 2 * int(0.62 * 24000)

    first = ends.speak("One fish.", seed=4).samples
    bridge = audio.samples[len(first) - 1 :][: int(0.62 * 24000) + 2]
    assert abs(first[-1]) > 0.01 and np.abs(np.diff(bridge)).max() < 1 / 200
    assert_same(Audio.join(list(ends.stream(LONG_TEXT, seed=4))), audio)


def test_a_cut_counts_frames_across_pieces_and_adds_nothing(ends):
    whole = ends.speak(LONG_TEXT, seed=4)
    limit = len(whole.codes) - 1
    for cut in ends.speak_many([LONG_TEXT] * 2, seed=4, max_frames=limit):
        np.testing.assert_array_equal(cut.codes, whole.codes[:limit])
        assert len(cut.samples) == 1920 * limit


@pytest.mark.parametrize("speed", [0.3, 1.5])
def test_speed_applies_streamed_or_not_and_keeps_the_codes(tts, speed):
    options = dict(seed=1, max_frames=12, speed=speed)
    for audio in (tts.speak(TEXT, **options), Audio.join(list(tts.stream(TEXT, **options)))):
        assert len(audio.codes) == 12
        assert audio.duration == pytest.approx(0.96 / speed, abs=0.001)


@pytest.mark.parametrize("text", ["Hm?", "7.", "3个", "ok ครับ да"])
def test_a_runaway_is_made_again_with_a_new_seed(ends, monkeypatch, caplog, text):
    lengths = [len(ends.speak(text, seed=seed).codes) for seed in range(8)]
    cap = max(lengths) - 1
    monkeypatch.setattr(speech, "frame_cap", lambda _: cap)
    with caplog.at_level(logging.INFO):
        audio = ends.speak(text, seed=int(np.argmax(lengths)))
    assert len(audio.codes) < cap and "trying a new seed" in caplog.text


def test_a_take_too_short_for_its_text_is_made_again_and_is_never_a_success(ends):
    lengths = [len(ends.speak(TEXT, seed=seed, max_frames=200).codes) for seed in range(20)]
    least, seed = speech.least_seconds(TEXT), int(np.argmin(lengths))
    assert min(lengths) * 0.08 < least
    assert len(ends.speak(TEXT, seed=seed).codes) * 0.08 >= least
    with pytest.raises(tonearm.RunawayError, match="stopped too soon to have said 'When the"):
        list(ends.stream(TEXT, seed=seed))
    assert_pools_are_free(ends)


def test_no_real_reader_is_too_quick_for_the_text():
    folder = shared("audio/speech")
    rows = [line.split("\t") for line in (folder / "transcripts.tsv").read_text().splitlines()[1:]]
    shares = [speech.least_seconds(t) / read_audio(folder / f, 999).duration for f, _, t in rows]
    assert len(shares) > 50 and max(shares) < 0.75
    assert speech.least_seconds("Noooooooooooooooo!!!") == speech.least_seconds("No")


def test_a_runaway_is_never_a_success(tts, monkeypatch, tmp_path):
    monkeypatch.setattr(speech, "frame_cap", lambda _: 4)
    with pytest.raises(tonearm.RunawayError, match=r"did not stop speaking '7\.' in 4 attempts"):
        tts.speak_to(tmp_path / "out.wav", "7.", seed=1)
    assert not list(tmp_path.iterdir())

    fragments = queue.Queue()
    chunks = tts.stream(iter(fragments.get, None), seed=1)
    fragments.put("Hm ")
    next(chunks)
    fragments.put(None)
    with pytest.raises(tonearm.RunawayError, match="did not stop speaking 'Hm'; try"):
        list(chunks)
    assert_pools_are_free(tts)


def test_a_failing_text_does_not_harm_its_batch(checkpoint, tmp_path):
    def poison(tensors):
        tensors["talker.model.text_embedding.weight"][ord("Z") - ord("!")] = torch.nan

    with tonearm.load(tiny.edited(checkpoint(), tmp_path, poison), weights="fp32") as tts:
        options = dict(seed=1, max_frames=5)
        bad, good, empty = tts.speak_many(["Zoo.", TEXT, " "], return_errors=True, **options)
        assert "not finite" in str(bad) and "no text" in str(empty)
        assert_same(good, tts.speak(TEXT, **options))
        with pytest.raises(tonearm.Error, match="Text 2 of 2: The model produced"):
            tts.speak_many([TEXT, "Zoo."], **options)
        assert_pools_are_free(tts)


def test_a_closed_stream_and_ctrl_c_free_their_slots(ends, tts):
    chunks = tts.stream(TEXT, max_frames=8192)
    next(chunks)
    assert engine_of(tts).pool.in_use == 1
    chunks.close()
    assert_pools_are_free(tts)

    def interrupt(share):
        if share > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ends.speak(f"{LONG_TEXT}\n\n" * 4, progress=interrupt)
    assert_pools_are_free(ends)


def test_streams_wait_for_memory_and_one_that_can_never_fit_is_refused(tts, monkeypatch):
    expected = tts.speak(TEXT, seed=1, max_frames=3)
    monkeypatch.setattr(pool, "free_bytes", lambda _: 0)
    for audio in tts.speak_many([TEXT] * 3, seed=1, max_frames=3):
        assert_same(audio, expected)
    with pytest.raises(tonearm.Error, match="too little memory"):
        tts.speak(TEXT, max_frames=5000)
    assert_pools_are_free(tts)


def test_closing_stops_streams_and_frees_the_weights(tts):
    chunks = tts.stream(TEXT, max_frames=8192)
    next(chunks)
    weights = weakref.ref(engine_of(tts).networks.talker.code_table)
    tts.close()
    assert weights() is None
    with pytest.raises(tonearm.Error, match="cancelled"):
        list(chunks)
    with pytest.raises(tonearm.Error, match="closed"):
        tts.speak(TEXT)


def test_voices_from_codes_and_embeddings(load):
    tts, options = load("1.7B-Base"), dict(seed=1, max_frames=5)
    clip = Voice.from_clip(Audio(voiced(1.5, rate=44100), 44100), "Some words.")
    expected = tts.speak(TEXT, voice=clip, **options)
    (synthesizer,) = tts._synthesizers.values()
    heard = synthesizer._voices[clip][0]
    assert len(heard.codes) == 19

    from_codes = Voice.from_codes(heard.codes.tolist(), "Some words.", heard.embedding)
    assert_same(tts.speak(TEXT, voice=from_codes, **options), expected)
    assert_same(
        tts.speak(TEXT, voice=Voice.from_embedding(heard.embedding), **options),
        tts.speak(TEXT, voice=Voice.from_clip(clip.audio), **options),
    )
    assert len(tts.speak(TEXT, voice=Voice.from_codes(heard.codes, "Some."), **options).codes) == 5


@pytest.mark.parametrize("text", ["🙂", "* * *", "..."])
def test_symbols_alone_give_a_short_silence(tts, text):
    audio = tts.speak(text)
    assert audio.duration == 0.25 and not audio.samples.any()


CLONE = Voice.from_embedding(np.ones(48))


@pytest.mark.parametrize(
    ("variant", "text", "options", "message"),
    [
        ("1.7B-CustomVoice", " \n", {}, "no text to speak"),
        ("1.7B-CustomVoice", iter(["", " "]), {}, "no text to speak"),
        ("1.7B-CustomVoice", b"Hi", {}, "must be a string, not bytes"),
        ("1.7B-CustomVoice", "a<|im_end|>", {}, r"control token <\|im_end\|>"),
        ("1.7B-CustomVoice", iter(["a <tts_", "pad> b"]), {}, "control token <tts_pad>"),
        ("1.7B-CustomVoice", "Hi", dict(style="<|im_start|>"), "style contains the control token"),
        ("1.7B-CustomVoice", "Hi", dict(voice="nobody"), "'nobody'; choose from aiden, dylan"),
        ("1.7B-CustomVoice", "Hi", dict(language="beijing_dialect"), "choose from auto, de, en"),
        ("1.7B-CustomVoice", "Hi", dict(voice=CLONE), "cannot clone"),
        ("1.7B-CustomVoice", "Hi", dict(speed=float("nan")), "speed must be a number from 0.25"),
        ("1.7B-CustomVoice", "Hi", dict(seed=1.5), "seed must be a whole number"),
        ("1.7B-CustomVoice", "Hi", dict(max_frames=0), "from 1 to 8192"),
        ("1.7B-CustomVoice", "Hi", dict(feed="fast"), "choose from streamed, whole"),
        ("1.7B-CustomVoice", "Hi", dict(pitch=2), "Unknown option 'pitch'"),
        ("1.7B-CustomVoice", "Hi", dict(style="语" * 1500), "no room for text"),
        ("0.6B-CustomVoice", "Hi", dict(style="calm"), "0.6B CustomVoice has no style"),
        ("1.7B-VoiceDesign", "Hi", {}, "needs a style"),
        ("1.7B-VoiceDesign", "Hi", dict(style="low", voice="ryan"), "has no voice"),
        ("1.7B-Base", "Hi", dict(voice="ryan"), "only clones"),
        ("1.7B-Base", "Hi", dict(voice=CLONE, style="calm"), "has no style"),
        ("0.6B-Base", "Hi", dict(voice=CLONE), "has 48 values, but .* needs 32"),
        ("0.6B-Base", "Hi", dict(voice=Voice.from_codes([[2048] * 16] * 9, "a")), "0 to 2047"),
    ],
)
def test_bad_requests_are_refused(load, variant, text, options, message):
    with pytest.raises(tonearm.Error, match=message):
        load(variant).speak(text, **options)
