"""Composing and editing, on tiny ACE-Step checkpoints."""

import json
import re
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from support import tiny
from support.tools import eventually, voiced

import tonearm
from tonearm import Audio, Plan
from tonearm.audio.decode import read_audio
from tonearm.catalog.resolve import resolve
from tonearm.cli import cli
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.models.ace_step import rendering
from tonearm.models.ace_step.rendering import Rendering
from tonearm.nn.conv import SnakeStack
from tonearm.runtime import offload
from tonearm.runtime.precision import choose_precision
from tonearm.tasks.music.song import Recipe

PLAN = Plan("slow waltz", "[Verse]\nLa la", 84, 10, "F# minor", 3, "fr")
QUICK = dict(duration=10, use_planner=False, seed=1)


def recording(seconds, rate=48000):
    return Audio(np.stack([voiced(seconds, rate, pitch) for pitch in (110, 170)], 1), rate)


SOURCE = recording(6.01)


@pytest.fixture
def scenes(monkeypatch):
    """What each render's diffusion was given."""
    seen, diffuse = [], rendering.diffuse
    monkeypatch.setattr(rendering, "diffuse", lambda *args: seen.append(args[2]) or diffuse(*args))
    return seen


def test_a_new_song_is_stereo_normalised_and_reports_each_stage(music):
    told = []
    song = music.compose("slow waltz", duration=10.3, seed=1, progress=lambda *e: told.append(e))
    assert (song.samples.shape, song.rate) == ((51 * 9600, 2), 48000)
    assert np.abs(song.samples).max() == pytest.approx(0.891, abs=1e-3)
    assert song.codes[:, 0].tolist() == list(song.plan.codes) and song.seed == 1
    stages = ["planning", "reading", "conditioning", "rendering", "decoding"]
    assert [stage for stage, share in told if share == 1] == stages


def test_takes_in_a_batch_or_on_threads_equal_takes_alone(music):
    takes = music.compose_many(PLAN, takes=3, seed=5)
    with ThreadPoolExecutor(3) as threads:
        threaded = list(threads.map(lambda seed: music.compose(PLAN, seed=seed), [5, 6, 7]))
    assert [take.seed for take in takes] == [5, 6, 7] and len({t.plan for t in takes}) == 3
    for take, other in zip(takes, threaded, strict=True):
        assert take.plan == other.plan == music.plan(PLAN, seed=take.seed)
        np.testing.assert_array_equal(take.samples, other.samples)


def test_a_take_with_a_random_seed_is_made_again_from_its_files(music, tmp_path):
    recording(2, 44100).save(tmp_path / "voice.flac")
    song = music.compose(PLAN, sampler="sde", reference=tmp_path / "voice.flac")
    song.save(tmp_path / "song.flac")
    assert read_audio(tmp_path / "song.flac", 11, True).samples == pytest.approx(
        song.samples, abs=2e-7
    )
    recipe = json.loads((tmp_path / "song.flac.json").read_text())
    assert (recipe["version"], recipe["settings"]["temperature"]) == (2, 0.85)

    with tonearm.load(**recipe["model"]) as fresh:
        again = fresh.remake(tmp_path / "song.flac")
    np.testing.assert_array_equal(again.samples, song.samples)
    assert again.recipe == song.recipe

    (tmp_path / "voice.flac").rename(tmp_path / "moved.flac")
    recording(3, 44100).save(tmp_path / "voice.flac")
    with pytest.raises(tonearm.Error, match="is not the reference that the take was made from"):
        music.remake(tmp_path / "song.flac")
    again = music.remake(tmp_path / "song.flac.json", reference=tmp_path / "moved.flac")
    np.testing.assert_array_equal(again.samples, song.samples)


def test_a_take_is_remade_with_a_model_that_has_moved(ace, music, tmp_path, caplog):
    song = music.compose("pop", **QUICK)
    with tonearm.load(shutil.copytree(ace, tmp_path / "moved"), weights="fp32") as moved:
        again = moved.remake(song)
    np.testing.assert_array_equal(again.samples, song.samples)
    assert "made with model=" in caplog.text and again.recipe.model["model"] == moved.model["model"]


def test_retakes_stray_as_far_as_they_are_told(music, monkeypatch):
    # In latents, because a random VAE turns any small change into a large one.
    latents, decode = [], Rendering.decode
    monkeypatch.setattr(
        Rendering, "decode", lambda job, vae: latents.append(job.latents) or decode(job, vae)
    )
    song = music.compose("pop", **QUICK)
    near, far = (music.remake(song, retake=share, retake_seed=2) for share in (0.05, 0.9))
    assert 0 < (latents[1] - latents[0]).std() < (latents[2] - latents[0]).std() / 3
    first, second = music.remake(song, retake=0.05, retake_seed=2, takes=2)
    np.testing.assert_array_equal(first.samples, near.samples)
    assert (second.seed, second.recipe.settings.retake_seed) == (1, 3)
    np.testing.assert_array_equal(
        music.remake(far, retake=0.05, retake_seed=2).samples, near.samples
    )
    with pytest.raises(tonearm.Error, match="number of takes must be"):
        music.remake(song, takes=0)


def test_a_plan_is_saved_edited_and_rendered_later(music, tmp_path):
    path, plan = tmp_path / "plan.json", music.plan("déjà vu 雨", duration=10, seed=3)
    plan.save(path)
    assert Plan.load(path) == plan and len(path.read_text("utf-8").splitlines()) < 20
    expected = music.compose("déjà vu 雨", duration=10, seed=3).samples
    np.testing.assert_array_equal(music.compose(Plan.load(path), seed=3).samples, expected)

    edited = path.read_text("utf-8").replace("déjà vu 雨", "polka").replace("\n", "\r\n")
    path.write_bytes(edited.encode("utf-16"))
    assert Plan.load(path) == replace(plan, caption="polka")
    path.write_text(edited.replace('"version": 2', '"version": "1"'))
    with pytest.raises(tonearm.Error, match="format version '1'"):
        Plan.load(path)


@pytest.mark.parametrize(
    "change", [dict(duration=20), dict(lyrics="Oh"), dict(bpm=99), dict(key="C")], ids=str
)
def test_codes_are_not_kept_for_other_words_or_numbers(music, change):
    plan = replace(PLAN, codes=range(50))
    expected = music.plan(PLAN, seed=1, **change)
    assert music.compose(plan, seed=1, steps=1, **change).plan == expected
    assert music.plan(plan, seed=1, **change) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_is_the_same_after_another_program_has_saved_it(music, tmp_path, encoding):
    song = music.compose(replace(PLAN, caption="déjà vu", codes=range(50)), seed=2**63 + 1, steps=1)
    song.save(tmp_path / "a.wav")
    path = tmp_path / "a.wav.json"
    text = json.dumps(json.loads(path.read_bytes()), indent="\t", sort_keys=True)
    text = re.sub(r"(?<=\s)\d+(?=,?\n)", r"\g<0>.0", text)
    path.write_text(text, encoding, newline="\r\n")
    assert '"steps": 1.0' in text and Recipe.load(path) == song.recipe


def test_a_recipe_gives_its_plan(music, tmp_path):
    song = music.compose(replace(PLAN, codes=range(50)), key="f#m")
    song.save(tmp_path / "a.wav")
    assert Plan.load(tmp_path / "a.wav.json") == song.plan


def test_editing_a_song_can_keep_its_words_and_numbers(music):
    song, kept = music.compose(PLAN, seed=1), replace(PLAN, duration=None)
    assert music.compose("solo", repaint=song, span=(2, 4)).plan == replace(kept, caption="solo")
    changed = music.compose("solo", "", repaint=song, span=(2, 4), bpm=99).plan
    assert (changed.lyrics, changed.bpm, changed.key) == ("[Instrumental]", 99, PLAN.key)
    longer = music.compose(song.plan, extend=song, after=2)
    assert (longer.plan, longer.duration) == (kept, 12)


def test_plans_take_values_as_people_type_them():
    typed = Plan(
        " a\tb ",
        "\ufeffone  \r\n\r\n\r\n\rtwo\n",
        key="bbm",
        time_signature="6/8",
        language="EN-us",
    )
    assert typed == Plan("a b", "one\n\ntwo", key="Bb minor", time_signature=6, language="en")
    assert repr(Plan("a", bpm=84.0, time_signature=3.0)) == repr(
        Plan("a", bpm=84, time_signature=3)
    )
    assert Plan("a", bpm="", key=" ", time_signature="", language="") == Plan("a")
    assert Plan("a", "\x1b[32mbeau\xadtiful\x1b[0m\x1a").lyrics == "beautiful"
    assert Plan("a", " \n").lyrics == Plan("a", None).lyrics == "[Instrumental]"


@pytest.mark.parametrize(
    "setting",
    [
        *[
            dict(sampler="heun"),
            dict(sampler="sde"),
            dict(dcw=True),
            dict(shift=2),
            dict(guidance=3),
        ],
        *[dict(guidance_method="adg"), dict(guidance_interval=(0, 0.5)), dict(reference=SOURCE)],
        *[dict(lyrics="La"), dict(bpm=99), dict(key="Am"), dict(language="ja")],
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_every_render_setting_has_an_effect(composer, setting):
    plain, changed = (composer("base").compose("pop", steps=3, **QUICK, **s) for s in ({}, setting))
    assert np.abs(plain.samples - changed.samples).max() > 1e-3


@pytest.mark.parametrize(("rate", "strength"), [(48000, None), (44100, 1)])
def test_repainting_again_and_again_changes_only_the_span(music, rate, strength):
    song = original = recording(6.01, rate)
    for seed in range(5):
        before = song
        song = music.compose(repaint=song, span=(2, 3.5), repaint_strength=strength, seed=seed)
        changed = np.flatnonzero((song.samples != original.samples).any(1)) / rate
        assert (song.rate, song.samples.shape) == (rate, original.samples.shape)
        assert 1.97 < changed[0] < 2 and 3.5 < changed[-1] < 3.53
        assert (song.samples - before.samples)[2 * rate : 3 * rate].std() > 0.01


def test_extending_keeps_the_source_between_what_is_added(music, scenes):
    mono = Audio(voiced(3, 22050), 22050)
    song = music.compose("pop", extend=mono, before=1, after=2, seed=1)
    assert song.duration == 6 and song.samples[:20000].std() > 0 and song.samples[-40000:].std() > 0
    np.testing.assert_array_equal(song.samples[23050:87200, 1], mono.samples[1000:-1000])
    assert scenes[0].keep.nonzero().flatten().tolist() == list(range(25, 100))


def test_each_task_shows_the_model_the_right_source_and_mask(composer, scenes):
    music, options = composer("base"), dict(steps=2, seed=1)
    silence = music._pipeline.parts.silence[:151]
    songs = [
        music.compose(repaint=SOURCE, span=(2, 3), **options),
        music.compose(lego=SOURCE, tracks="Drums", span=(2, 3), **options),
        music.compose(extract=SOURCE, tracks=["vocals"], **options),
        music.compose(complete=SOURCE, tracks=["bass", "drums"], **options),
        music.compose("jazz", cover=SOURCE, quantise=False, **options),
        music.compose("jazz", cover=SOURCE, cover_strength=0.5, cover_noise=0.4, **options),
    ]
    assert all(song.samples.shape == SOURCE.samples.shape for song in songs)
    peaks = [float(np.abs(song.samples).max()) for song in songs]
    assert [0.8 < peak < 0.892 for peak in peaks] == [False] * 4 + [True] * 2

    source, span = scenes[0].source.cpu(), torch.zeros(151, 64)
    span[50:75] = 1
    repaint, lego, *whole, cover = (scene.conditions.context.cpu().chunk(2, 1) for scene in scenes)
    assert torch.equal(repaint[0], silence.where(span > 0, source)) and torch.equal(
        repaint[1], span
    )
    assert torch.equal(lego[0], source) and torch.equal(lego[1], span)
    assert all(torch.equal(hints, source) and mask.all() for hints, mask in whole)
    assert not torch.equal(cover[0], source) and cover[1].all()
    assert torch.equal(scenes[-1].loosened.context[:, :64].cpu(), silence)
    assert len({float(scene.conditions.tokens.sum()) for scene in scenes[:5]}) == 5


def test_a_stem_that_would_clip_is_turned_down(ace, tmp_path):
    def amplify(tensors):
        tensors["decoder.conv2.weight_g"] *= 100

    folder = tiny.edited(ace, tmp_path, amplify, "vae/diffusion_pytorch_model.safetensors")
    with tonearm.load(folder / "acestep-v15-base") as music:
        song = music.compose(complete=SOURCE, steps=2, seed=1)
    assert np.abs(song.samples).max() == pytest.approx(0.891, abs=1e-3)


def test_the_command_shows_a_rewritten_caption(ace, tmp_path):
    options = ["--duration", "10", "--rewrite-caption", "--max-reasoning-tokens", "9"]
    arguments = ["compose", "pop", *options, "--seed", "1", "-m", str(ace)]
    run = CliRunner().invoke(cli, [*arguments, "-o", str(tmp_path / "a.wav")])
    caption = Plan.load(tmp_path / "a.wav.json").caption
    assert caption != "pop" and caption in run.stderr


def test_a_recording_is_understood_through_its_codes(music):
    plan = music.understand(recording(10.1), max_reasoning_tokens=4, max_lyric_tokens=4, seed=1)
    assert len(plan.codes) == 51 and plan.bpm
    assert music.compose(plan, seed=1).duration == 10.2
    with pytest.raises(tonearm.Error, match="Samples need their rate"):
        music.understand(SOURCE.samples)


def test_writing_a_plan_reports_progress(music):
    told = []
    options = dict(max_reasoning_tokens=2, max_lyric_tokens=2, progress=lambda *e: told.append(e))
    music.inspire("rain", **options)
    music.format("rain", **options)
    music.understand([0] * 50, **options)
    assert told == [("writing", 0), ("writing", 1)] * 3


def test_limits_on_words_that_are_not_written_are_refused(music):
    with pytest.raises(tonearm.Error, match="has no max_lyric_tokens"):
        music.inspire("rain", instrumental=True, max_lyric_tokens=5)
    with pytest.raises(tonearm.Error, match="has no max_reasoning_tokens"):
        music.plan("rain", max_reasoning_tokens=5)


@pytest.mark.parametrize(
    ("variant", "options", "message"),
    [
        ("turbo", dict(caption=" "), "no caption"),
        ("turbo", dict(duration=601), "duration must be a number from 10 to 600"),
        ("turbo", dict(bpm=20), "bpm must be a whole number from 30 to 300"),
        ("turbo", dict(key="H minor"), "such as 'F# minor'"),
        ("turbo", dict(time_signature="5/4"), "choose from 2, 2/4"),
        ("turbo", dict(language="tlh"), "choose from ar, az"),
        ("turbo", dict(caption="x " * 200), "caption is too long for the model by"),
        ("turbo", dict(lyrics="la\n" * 900), "lyrics are too long for the model by"),
        ("turbo", dict(lyrics="<|audio_code_1|>"), "control token"),
        ("turbo", dict(guidance=7), "turbo model has no guidance"),
        ("turbo", dict(steps=50), "at most 8 steps"),
        ("turbo", dict(span=(1, 2)), "song task has no span"),
        ("turbo", dict(use_planner=False, top_p=0.5), "has no top_p"),
        ("turbo", dict(retake_seed=1), "no retake has no retake_seed"),
        ("turbo", dict(max_lyric_tokens=5), "writes no lyrics has no max_lyric_tokens"),
        ("turbo", dict(max_reasoning_tokens=5), "no rewrite_caption has no max_reasoning_tokens"),
        ("turbo", dict(takes=2), "use compose_many"),
        ("turbo", dict(bpm=84.5), "bpm must be a whole number"),
        ("turbo", dict(cover=Audio(SOURCE.samples, 48000.0)), "rate must be a positive integer"),
        ("turbo", dict(cover=Audio(SOURCE.samples, 0)), "rate must be a positive integer"),
        ("turbo", dict(cover=Audio(np.ones(99_000, "i2"), 48000)), "must be floats"),
        ("base", dict(lego=SOURCE, repaint_strength=1), "no span has no repaint_strength"),
        ("turbo", dict(tempo=1), "Unknown option 'tempo'"),
        ("turbo", dict(repaint=SOURCE), "needs a span"),
        ("turbo", dict(repaint=SOURCE, span=(5, 9)), "past the source's 6.01 s"),
        ("turbo", dict(repaint=SOURCE, span=(3, 2)), "must end after it starts"),
        ("turbo", dict(repaint=SOURCE, cover=SOURCE), "Choose a task"),
        ("turbo", dict(cover=SOURCE, duration=30), "length from its source"),
        ("turbo", dict(cover=b"words"), "is not audio"),
        ("turbo", dict(cover=Audio(np.zeros(99_000, "f4"), 48000)), "is silent"),
        ("turbo", dict(extend=SOURCE), "seconds to add"),
        ("turbo", dict(extend=SOURCE, after=595), "over the limit of 600"),
        ("turbo", dict(extend=recording(1, 768_000), after=599), "limited to 150 seconds"),
        ("turbo", dict(extract=SOURCE), "cannot do the extract task"),
        ("sft", dict(lego=SOURCE), "cannot do the lego task"),
        ("base", dict(extract=SOURCE, tracks="kazoo"), "choose from backing_vocals"),
        ("base", dict(extract=SOURCE, tracks=["bass", "drums"]), "one track at a time"),
    ],
)
def test_bad_requests_are_refused_before_any_stage(composer, variant, options, message):
    with pytest.raises(tonearm.Error, match=message):
        composer(variant).compose(progress=pytest.fail, **{"caption": "pop"} | options)


@pytest.mark.parametrize(
    ("name", "tensor", "factor", "message"),
    [
        ("vae/diffusion_pytorch_model.safetensors", "decoder.conv2.weight_g", 1e-5, "silence"),
        ("acestep-v15-turbo/model.safetensors", "decoder.norm_out.weight", torch.inf, "not finite"),
        ("acestep-5Hz-lm-1.7B/model.safetensors", "norm.weight", torch.nan, "planner produced"),
    ],
)
def test_a_failed_render_is_never_a_success(ace, tmp_path, name, tensor, factor, message):
    folder = tiny.edited(ace, tmp_path, lambda tensors: tensors[tensor].mul_(factor), name)
    with tonearm.load(folder) as music:
        for plan in (PLAN, Plan("pop", duration=10)):
            with pytest.raises(tonearm.Error, match=message):
                music.compose(plan)


def test_a_gpu_without_bf16_gets_fp32_and_never_fp16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    for weights in (None, "int8", "int4"):
        precision = choose_precision(torch.device("cuda"), weights, None)
        assert precision.dtype == precision.cache == torch.float32
    with pytest.raises(tonearm.Error, match="fp16"):
        choose_precision(torch.device("cuda"), "fp16", None)


def test_a_long_song_is_decoded_in_the_same_small_windows_with_progress(music, monkeypatch):
    frames, decode = [], SnakeStack.decode
    monkeypatch.setattr(
        SnakeStack, "decode", lambda own, ops, x: frames.append(x.shape[1]) or decode(own, ops, x)
    )
    music.compose("pop", **QUICK)
    widest, told = max(frames), set()
    song = music.compose("pop", **QUICK | dict(duration=60), progress=lambda *e: told.add(e))
    assert song.duration == 60 and max(frames) == widest
    assert any(stage == "decoding" and 0 < share < 1 for stage, share in told)


def test_ctrl_c_frees_the_planners_slots(music):
    def interrupt(stage, share):
        if share > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        music.compose_many(replace(PLAN, duration=600), takes=2, progress=interrupt)
    pool = music._pipeline._residency.use(
        music._pipeline.parts.planner, lambda planner: planner.pool
    )
    eventually(lambda: pool.in_use == 0)


def test_a_progress_callback_can_close_the_model(ace):
    music, errors = tonearm.load(ace), []
    loaded = music._pipeline._residency._loaded

    def compose():
        try:
            music.compose("pop", duration=600, progress=lambda _, share: share and music.close())
        except tonearm.Error as error:
            errors.append(error)

    threading.Thread(target=compose, daemon=True).start()
    eventually(lambda: errors)
    assert not loaded


def test_parts_take_turns_on_a_small_device_and_the_song_is_the_same(ace, music, monkeypatch):
    expected = music.compose(PLAN, seed=1).samples
    with tonearm.load(ace, weights="fp32") as small:
        loaded = small._pipeline._residency._loaded
        planner = weakref.ref(loaded[small._pipeline.parts.planner])
        loaded.pop(small._pipeline.parts.dit)
        monkeypatch.setattr(offload, "WORKING_BYTES", 1e18)
        with ThreadPoolExecutor(2) as threads:
            for song in threads.map(lambda _: small.compose(PLAN, seed=1), range(2)):
                np.testing.assert_array_equal(song.samples, expected)
        assert len(loaded) == 1 and planner() is None

        monkeypatch.setattr(offload, "free_bytes", lambda _: 0)
        with pytest.raises(tonearm.Error, match=r"needs .* GB but .* choose .*a smaller one"):
            small.compose(PLAN, progress=pytest.fail)

        loaded.clear()
        monkeypatch.setattr(offload, "free_bytes", lambda _: small._pipeline.parts.dit.size / 3)
        with pytest.raises(tonearm.Error, match="choose int8 weights, a smaller one"):
            small._pipeline._residency.prepare(small._pipeline.parts.dit)


def test_speech_goes_on_between_a_songs_slices(composer, tts):
    heard = []

    def speak_meanwhile(stage, share):
        if stage == "rendering" and 0 < share < 1 and not heard:
            heard.append(tts.speak("Hi.", max_frames=1))
        elif heard and stage == "rendering":
            heard.append(share)

    options = dict(duration=60, use_planner=False, steps=200, progress=speak_meanwhile)
    composer("base").compose("pop", **options)
    assert heard[1] < 1


def test_a_small_device_reads_each_part_once_for_a_song(ace, music, monkeypatch):
    read, bring_in = [], offload.Residency._bring_in

    def noting(self, part):
        read.extend([part.name] * (part not in self._loaded))
        return bring_in(self, part)

    monkeypatch.setattr(offload.Residency, "_bring_in", noting)
    monkeypatch.setattr(offload.Residency, "_fits", lambda self, _: len(self._loaded) < 2)
    with tonearm.Composer(resolve(ace), LoadOptions(weights="fp32")) as small:
        small.compose(PLAN, seed=1)
    assert read == [part.name for part in music._pipeline.parts.all]
